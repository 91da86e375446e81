"""Who is compared with whom, and the verdict."""

from dataclasses import replace

import numpy as np
import pytest

from rocstream import Monitor, compare
from rocstream.batch import Batch, Role
from rocstream.monitor.contests import Contests
from rocstream.monitor.settings import WHOLE_STREAM, MonitorSettings

NOON = 1_714_564_800.0


def events(rng, size=3000, prevalence=0.3, separation=1.5):
    y_true = rng.random(size) < prevalence
    return y_true, rng.normal(separation * y_true)


def contests(monitor):
    return [(result.model, result.champion) for result in monitor.snapshot().comparisons]


@pytest.mark.parametrize(
    ("prevalences", "champion", "expected"),
    [
        ({"champion": 0.3, "challenger": 0.3}, None, [("challenger", "champion")]),
        ({"linear": 0.3, "boosted": 0.3}, None, [("boosted", "linear")]),
        ({"fraud": 0.02, "churn": 0.3}, None, []),
        ({"fraud": 0.02, "churn": 0.3}, "churn", [("fraud", "churn")]),
        ({"churn": 0.3, "fraud": 0.02, "fraud-v2": 0.1}, None, [("fraud-v2", "fraud")]),
        ({"churn": 0.3, "fraud": 0.02, "canary": 0.02}, None, [("canary", "fraud")]),
        ({"churn": 0.3, "fraud": 0.02, "fraud2": 0.02}, "fraud2", [("fraud", "fraud2")]),
    ],
)
def test_the_champion_is_the_first_seen_of_related_models(prevalences, champion, expected):
    rng, monitor = np.random.default_rng(0), Monitor(drift=False, champion=champion)
    for model, prevalence in prevalences.items():
        monitor.update_many(*events(rng, prevalence=prevalence), model=model)
    restored = Monitor(drift=False, champion=champion)
    restored.restore(monitor.to_bytes())
    assert contests(monitor) == contests(restored) == expected


def test_a_restored_champion_stays_whatever_the_order_of_scores():
    rng, monitor, restored = np.random.default_rng(0), Monitor(), Monitor()
    y_true, y_score = events(rng)
    monitor.update_many(y_true, {"prod": y_score, "candidate": y_score + rng.normal(size=3000)})
    restored.restore(monitor.to_bytes())
    assert contests(restored) == [("candidate", "prod")]
    for one, scores in (
        (monitor, {"prod": 1, "candidate": 2}),
        (restored, {"candidate": 2, "prod": 1}),
    ):
        one.update(1, scores)
    assert restored.snapshot().comparisons == monitor.snapshot().comparisons


@pytest.mark.parametrize("paired", [True, False])
def test_the_verdict_rests_on_all_events_and_not_on_a_window(paired):
    rng, monitor = np.random.default_rng(0), Monitor([100], drift=False)
    y_true, y_score = events(rng, 10_000)
    scores = {"old": y_score + rng.normal(0, 0.7, 10_000), "new": y_score}
    for model, y_score in [(None, scores)] if paired else scores.items():
        monitor.update_many(y_true, y_score, model=model, time=NOON + np.arange(10_000))
    (result,) = monitor.snapshot().comparisons
    assert (result.overall.verdict, result.windows["100"].verdict) == ("better", "undecided")
    assert result.overall.paired == paired


def test_a_newcomer_is_not_judged_against_the_champions_earlier_life():
    rng, monitor = np.random.default_rng(0), Monitor(drift=False)
    times = NOON + np.arange(20_000.0) * 60
    monitor.update_many(*events(rng, 20_000, separation=0.5), model="old", time=times)
    models = rng.choice(["old", "new"], 20_000)
    monitor.update_many(*events(rng, 20_000), model=models, time=times + 1_200_000)
    assert monitor.snapshot().comparisons[0].overall.verdict == "undecided"


def test_a_successor_is_judged_on_all_events_though_it_took_over_within_a_period():
    rng, monitor = np.random.default_rng(0), Monitor(drift=False)
    times = NOON + np.arange(20_000.0) * 60
    monitor.update_many(*events(rng, 15_001), model="old", time=times[:15_001])
    monitor.update_many(*events(rng, 4999, separation=1.0), model="new", time=times[15_001:])
    assert monitor.snapshot().comparisons[0].overall.verdict == "worse"


def test_a_corrected_label_reaches_the_paired_test():
    rng = np.random.default_rng(0)
    y_true, y_score = events(rng, 500)
    scores, wrong = (
        np.array([y_score, y_score + rng.normal(size=500)]).round(1),
        np.arange(0, 500, 5),
    )
    first = y_true.astype(np.int16)
    first[wrong] ^= 1
    batch = Batch(
        scores, first, np.full(500, NOON), row=np.arange(500), role=np.full(500, Role.PAIR)
    )
    withdrawn = replace(batch.take(wrong), role=np.full(100, Role.WITHDRAWAL))
    corrected = replace(withdrawn, label=1 - withdrawn.label, role=np.full(100, Role.CORRECTION))
    held = Contests(MonitorSettings())
    held.add(Batch.concatenate([batch, withdrawn, corrected]), slice(None), {"a": 0, "b": 1}, NOON)
    found = held._pairs["b", "a"].compare(WHOLE_STREAM, NOON)
    assert found.z == pytest.approx(compare(y_true, scores[1], scores[0]).z)
