import csv
import gzip
import math
import pickle

import numpy as np
import pytest

from benchmarks.drift_streams import SHAPES, dependent_stream, stream
from rocstream.drift.detector import DriftDetector
from rocstream.scores.histogram import ScoreHistogram
from tests.support import shared_file


def changes_of(kind, y_true, y_score, weight=None, **options):
    changes = DriftDetector(**options).update_many(y_true, y_score, weight)
    return [change for change in changes if change.kind == kind]


def histogram(y_true, y_score, weight=None):
    result = ScoreHistogram()
    result.update_many(y_true, y_score, weight)
    return result


def joined(*streams):
    return tuple(np.concatenate(columns) for columns in zip(*streams, strict=True))


def dip(seed=0, prevalence=0.3):
    drop = stream(seed, 20_000, prevalence, later_auc=0.7, at=10_000, how="loose")
    return joined(drop, stream(seed + 1, 10_000, prevalence))


@pytest.mark.parametrize("prevalence", [0.5, 0.05, 0.01])
def test_unchanged_streams_rarely_alarm(prevalence):
    cases = [(auc, shape) for auc in (0.7, 0.85, 0.97) for shape in SHAPES]
    alarmed = [
        bool(DriftDetector().update_many(*stream(seed, 300_000, prevalence, auc, shape=shape)))
        for seed, (auc, shape) in enumerate(cases)
    ]
    assert sum(alarmed) <= 1


def test_repeated_events_are_not_taken_for_evidence():
    for seed in range(5):
        y_true, y_score = stream(seed, 40_000, 0.2)
        assert DriftDetector().update_many(y_true.repeat(5), y_score.repeat(5)) == []


def test_dependent_events_rarely_alarm():
    runs = [DriftDetector().update_many(*dependent_stream(seed, 200_000)) for seed in range(20)]
    assert sum(map(bool, runs)) <= 2


@pytest.mark.parametrize("how", ["sink", "loose"])
@pytest.mark.parametrize("shape", SHAPES)
def test_one_lasting_drop_is_one_episode(how, shape):
    events = stream(3, 200_000, 0.3, later_auc=0.8, at=20_000, how=how, shape=shape)
    (change,) = changes_of("roc_auc", *events)
    assert change.drifting
    assert 20_000 < change.at < 26_000


def test_a_drop_near_the_smallest_effect_does_not_flap():
    for seed in range(5):
        events = stream(seed, 500_000, 0.5, later_auc=0.832, at=70_000)
        assert [change.drifting for change in changes_of("roc_auc", *events)] == [True]


def test_a_drop_below_the_smallest_effect_is_no_alarm():
    events = stream(0, 300_000, 0.5, later_auc=0.83, at=70_000)
    assert not changes_of("roc_auc", *events, min_auc_drop=0.05)


def test_a_finer_smallest_effect_finds_a_finer_drop():
    events = stream(0, 2_000_000, 0.5, later_auc=0.843, at=1_000_000)
    assert len(changes_of("roc_auc", *events, min_auc_drop=0.003)) == 1


def test_an_episode_has_a_start_a_size_and_a_recovery():
    detector = DriftDetector()
    assert {it.state for it in detector.status().kinds.values()} == {"warming_up"}
    began, ended = (it for it in detector.update_many(*dip()) if it.kind == "roc_auc")
    assert 10_000 < began.at < 11_000 and 20_000 < ended.at < 25_000
    assert began.describe().startswith("Ranking got worse: ROC AUC is 0.")
    assert ended.describe().startswith("Ranking recovered")
    status = detector.status()
    (episode,) = (it for it in status.episodes if it.kind == "roc_auc")
    assert (episode.start_event, episode.end_event) == (began.at, ended.at)
    assert episode.size == pytest.approx(-0.15, abs=0.02)
    auc = status.kinds["roc_auc"]
    assert (auc.state, auc.episodes) == ("fine", 1)
    assert auc.reference == pytest.approx(0.85, abs=0.01)


def test_a_short_healthy_stretch_is_enough():
    events = stream(0, 8000, 0.5, later_auc=0.7, at=2000)
    assert 2000 < changes_of("roc_auc", *events)[0].at < 3000


def test_a_collapse_that_error_rates_hide():
    y_true, y_score = stream(0, 60_000, 0.02, 0.92, later_auc=0.48, at=40_000)
    (change,) = changes_of("roc_auc", y_true, y_score * 0.49)
    assert 40_000 < change.at < 44_000


def test_slow_decay_is_caught_and_not_absorbed():
    detector = DriftDetector()
    detector.update_many(*stream(0, 500_000, 0.05, later_auc=0.8, over=500_000))
    auc = detector.status().kinds["roc_auc"]
    assert (auc.state, auc.episodes) == ("drifting", 1)
    assert auc.reference > 0.838


@pytest.mark.parametrize("seed", range(4))
def test_a_steady_decay_is_not_learned_as_wander(seed):
    detector = DriftDetector(min_auc_drop=0.2)  # no alarm keeps it from learning
    detector.update_many(*stream(seed, 600_000, 0.5, later_auc=0.78, over=600_000))
    low, high = detector.status().kinds["roc_auc"].usual
    assert high - low < 0.036  # sampling alone gives 0.03


def test_the_reference_holds_nothing_from_the_window():
    detector = DriftDetector()
    y_true = np.tile([0, 1], 2000)
    detector.update_many(y_true, y_true)
    changes = detector.update_many(y_true, 1 - y_true)
    assert [it.reference for it in changes if it.kind == "roc_auc"] == [1.0]
    assert detector.status().kinds["roc_auc"].reference == 1.0


def test_an_improvement_is_no_alarm():
    changes = DriftDetector().update_many(*stream(0, 100_000, 0.3, later_auc=0.95, at=30_000))
    assert {change.kind for change in changes} == {"score"}


def test_prevalence_and_rescaling_are_not_taken_for_ranking():
    doubled = stream(0, 100_000, 0.05, later_prevalence=0.1, at=50_000)
    kinds = {change.kind for change in DriftDetector().update_many(*doubled)}
    assert "prevalence" in kinds and not kinds & {"roc_auc", "score"}
    y_true, y_score = stream(1, 100_000, 0.3)
    y_score[50_001:] *= 0.01
    kinds = {change.kind for change in DriftDetector().update_many(y_true, y_score)}
    assert kinds == {"score", "calibration"}


def test_scores_that_swing_between_blocks_lower_pooled_auc_and_alarm():
    y_true, logit = stream(0, 100_000, 0.5, shape="logits")
    logit[50_000:] += np.where(np.arange(50_000) // 1024 % 2, 3, -3)
    assert histogram(y_true[50_000:], logit[50_000:]).roc_auc() < 0.75
    assert changes_of("score", y_true, logit)[0].drifting


def test_a_class_that_vanishes_is_noticed():
    events = stream(0, 60_000, 0.05, later_prevalence=0.0, at=50_000)
    (change,) = DriftDetector().update_many(*events)
    assert change.kind == "prevalence" and change.at < 55_000


def test_calibration_is_left_out_for_logits():
    detector = DriftDetector()
    detector.update_many(*stream(0, 5000, 0.5, shape="logits"))
    assert list(detector.status().kinds) == ["roc_auc", "score", "prevalence"]


def test_a_large_sample_with_a_tiny_shift_is_no_alarm():
    rng = np.random.default_rng(0)
    detector = DriftDetector(histogram(np.zeros(1_000_000), rng.random(1_000_000)))
    assert detector.update_many(None, rng.random(1_000_000) + 0.005) == []
    assert detector.status().kinds["score"].state == "fine"


def test_a_small_sample_is_no_alarm():
    rng = np.random.default_rng(0)
    detector = DriftDetector(histogram(rng.random(1000) < 0.5, rng.random(1000)))
    assert detector.update_many(rng.random(10) < 0.5, rng.random(10)) == []


def test_psi_is_finite_with_an_empty_cell():
    detector = DriftDetector(histogram([0] * 100, [0.1] * 40 + [0.5] * 40 + [0.9] * 20))
    detector.update_many(None, [0.1, 0.5] * 2048)
    psi = 2 * 0.1 * math.log(0.5 / 0.4) + (1e-4 - 0.2) * math.log(1e-4 / 0.2)
    assert (detector.status().psi, detector.status().ks) == pytest.approx((psi, 0.2))


@pytest.mark.parametrize("later", [0.2, 0.8])
def test_a_constant_score_that_moves(later):
    (change,) = DriftDetector().update_many(None, [0.5] * 5000 + [later] * 1000)
    assert change.kind == "score"


def test_a_given_reference_finds_a_stream_that_is_bad_from_the_start():
    reference = histogram(*stream(0, 50_000, 0.3))
    assert DriftDetector(reference).update_many(*stream(1, 100_000, 0.3)) == []
    bad = stream(2, 20_000, 0.3, later_auc=0.75, how="loose")
    (change,) = changes_of("roc_auc", *bad, reference=reference)
    assert change.at < 3000
    assert change.reference == pytest.approx(reference.roc_auc())


def test_a_reference_of_one_class_leaves_labelled_kinds_to_the_stream():
    _, y_score = stream(5, 20_000, 0.3)
    changes = changes_of("roc_auc", *dip(), reference=histogram(np.zeros(20_000), y_score))
    assert [change.drifting for change in changes] == [True, False]


def test_weights_undo_downsampling():
    y_true, y_score = stream(0, 1_000_000, 0.02)
    keep = y_true | (np.random.default_rng(1).random(len(y_true)) < 0.1)
    detector = DriftDetector(histogram(*stream(2, 500_000, 0.02)))
    assert detector.update_many(y_true[keep], y_score[keep], np.where(y_true, 1, 10)[keep]) == []
    assert changes_of(
        "prevalence", y_true[keep], y_score[keep], reference=histogram(y_true, y_score)
    )


def test_extreme_weights_do_not_blind_it():
    y_true, y_score = stream(0, 200_000, 0.5, later_auc=0.7, at=180_000)
    weight = np.ones(len(y_true))
    weight[[90_000, 90_500]] = 1e50, 1e-50
    changes = changes_of("roc_auc", y_true, y_score, weight)
    assert [180_000 < change.at < 181_000 for change in changes] == [True]


@pytest.mark.parametrize("prevalence", [0.3, 0.03])
def test_batching_and_pickling_change_nothing(prevalence):
    y_true, y_score = dip(prevalence=prevalence)
    whole = DriftDetector()
    expected = whole.update_many(y_true, y_score)
    assert expected
    single, found = DriftDetector(), []
    for row, event in enumerate(zip(y_true.tolist(), y_score.tolist(), strict=True), 1):
        for change in single.update(*event):
            assert change.at == row
            found.append(change)
        if row % 3331 == 0:
            single = pickle.loads(pickle.dumps(single))
    assert found == expected
    assert repr(single.status()) == repr(whole.status())


def test_at_counts_unlabelled_events_too():
    y_true, y_score = dip()
    expected = changes_of("roc_auc", y_true, y_score)[0].at + 701
    detector = DriftDetector()
    detector.update_many(None, y_score[:700])
    detector.update(None, 0.5)
    assert (
        next(c.at for c in detector.update_many(y_true, y_score) if c.kind == "roc_auc") == expected
    )


def test_reset_ends_episodes_and_learns_anew():
    y_true, y_score = stream(0, 40_000, 0.3, later_auc=0.7, how="loose")
    detector = DriftDetector(histogram(*stream(1, 20_000, 0.3)))
    detector.update_many(y_true[:10_000], y_score[:10_000])
    detector.reset()
    detector = pickle.loads(pickle.dumps(detector))
    assert {episode.end_event for episode in detector.status().episodes} == {10_000}
    assert detector.update_many(y_true[10_000:], y_score[10_000:]) == []
    assert detector.status().kinds["roc_auc"].reference == pytest.approx(0.7, abs=0.02)


def test_bad_input_is_refused_and_changes_nothing():
    detector = DriftDetector(pos_label="fraud")
    before = pickle.dumps(detector)
    for event in (("fraud", math.nan), ("", 0.5), ("ok", 0.5, -1)):
        with pytest.raises(ValueError):
            detector.update(*event)
    with pytest.raises(ValueError, match="row 1"):
        detector.update_many(["fraud", "ok"], [0.5, math.inf])
    assert pickle.dumps(detector) == before
    for options, message in (
        ({"false_alarm_chance": 1}, "false_alarm_chance"),
        ({"min_auc_drop": math.nan}, "min_auc_drop"),
        ({"method": "ddm"}, "method must be"),
        ({"reference": [0.1]}, "must be a histogram"),
        ({"reference": ScoreHistogram()}, "no events"),
    ):
        with pytest.raises(ValueError, match=message):
            DriftDetector(**options)


@pytest.fixture(scope="module")
def elec2():
    with gzip.open(shared_file("elec2_events.csv.gz"), "rt") as file:
        rows = [(row["label"] == "1", float(row["score_gbm"])) for row in csv.DictReader(file)]
    return tuple(map(np.array, zip(*rows, strict=True)))


def test_elec2_drifts_and_recovers(elec2):
    drifting = np.zeros(29 * 1344, dtype=bool)
    for change in changes_of("roc_auc", *elec2):
        drifting[change.at :] = change.drifting
    by_block = drifting.reshape(29, -1).mean(axis=1)
    assert not by_block[:3].any() and not by_block[24:27].any()
    assert min(by_block[11:14].mean(), by_block[17:21].mean()) >= 0.8


def test_elec2_shuffled_is_quiet(elec2):
    orders = [np.random.default_rng(seed).permutation(len(elec2[0])) for seed in range(20)]
    runs = [DriftDetector().update_many(*(column[order] for column in elec2)) for order in orders]
    assert sum(map(bool, runs)) <= 1
