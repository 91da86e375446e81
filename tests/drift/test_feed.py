import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drift_streams import stream
from rocstream.drift.episodes import MAX_EPISODES, Episodes
from rocstream.drift.feed import DriftFeed
from rocstream.drift.results import Change
from rocstream.drift.settings import DriftSettings
from rocstream.packing import pack, unpack
from rocstream.scores.bins import Budget, count
from rocstream.scores.inputs import Events

SETTINGS, BUDGET = DriftSettings(), Budget(2048)


def restored(feed, settings=SETTINGS, reference=None):
    state = unpack("drift", pack("drift", feed.state()), dict)
    feed = DriftFeed(settings, BUDGET, reference)
    feed.restore(state)
    return feed


def timed_dip(prevalence=0.3, weighted=False, size=120_000):
    """A drop in the middle third, in panes of every size from one event to past the budget."""
    rng = np.random.default_rng(0)
    y_true, y_score = stream(1, size, prevalence)
    y_score[::3] = np.round(y_score[::3], 1) + 0.1 - 0.1
    rng.shuffle(y_true[size // 3 : size * 2 // 3 : 2])
    lengths = rng.choice([1, 30, 700, 2500, 6000], size, p=[0.5, 0.3, 0.15, 0.04, 0.01])[:2000]
    stamps = np.repeat(np.arange(len(lengths)) * 2.0, lengths)[:size] + rng.random(size)
    weight = rng.uniform(0.5, 3, size) if weighted else None
    return Events(y_true, np.clip(y_score, 0, 1), weight), stamps


def at_once(events, stamps):
    feed = DriftFeed(SETTINGS, BUDGET)
    feed.add(events, stamps)
    changes = feed.advance(math.inf)
    return changes, feed


CASES = pytest.mark.parametrize(
    ("prevalence", "weighted"), [(0.3, False), (0.3, True), (0.01, False)]
)


@CASES
def test_interleaving_batches_and_restores_change_nothing(prevalence, weighted):
    events, stamps = timed_dip(prevalence, weighted)
    expected, whole = at_once(events, stamps)
    assert any(change.kind == "roc_auc" for change in expected)
    rng = np.random.default_rng(1)
    order = np.argsort(stamps + rng.uniform(0, 9, len(stamps)))
    events, stamps = events.take(order), stamps[order]
    feed, found, start = DriftFeed(SETTINGS, BUDGET), [], 0
    while start < events.size:
        stop = start + int(rng.choice([1, 50, 3000]))
        feed.add(events.take(slice(start, stop)), stamps[start:stop])
        if rng.random() < 0.3:
            feed = restored(feed)
        if rng.random() < 0.7:
            found += feed.advance(stamps[stop:].min(initial=stamps.max()))
        start = stop
    assert found + feed.advance(math.inf) == expected
    assert repr(feed.status()) == repr(whole.status())


@CASES
def test_partial_histograms_give_what_raw_events_do(prevalence, weighted):
    events, stamps = timed_dip(prevalence, weighted)
    expected, whole = at_once(events, stamps)
    feed, rng = DriftFeed(SETTINGS, BUDGET), np.random.default_rng(2)
    panes, worker = np.floor(stamps), rng.integers(3, size=events.size)
    for start_s in rng.permutation(np.unique(panes)):
        for index in (0, 1):
            feed.add_pane(
                start_s, count(events.take((panes == start_s) & (worker == index)), BUDGET)
            )
    feed.add(events.take(worker == 2), stamps[worker == 2])
    assert restored(feed).advance(math.inf) == feed.advance(math.inf) == expected
    assert repr(feed.status()) == repr(whole.status())


def test_scores_first_and_labels_later_give_the_same_changes():
    events, stamps = timed_dip()
    feed = DriftFeed(SETTINGS, BUDGET)
    feed.add(events.take(slice(999)), stamps[:999])
    rest = events.take(slice(999, None))
    feed.add(rest._replace(y_true=~rest.y_true), stamps[999:], labelled=False)
    feed.add(rest, stamps[999:], scored=False)
    assert restored(feed).advance(math.inf) == at_once(events, stamps)[0]


def test_a_pane_waits_for_the_watermark_and_changes_carry_its_time():
    events = Events(*stream(0, 20_000, 0.5, later_auc=0.5, at=19_000))
    feed = DriftFeed(SETTINGS, BUDGET)
    feed.add(events, np.arange(20_000) / 1000)
    assert feed.advance(-math.inf) == feed.advance(19.999) == []
    change = feed.advance(20.0)[0]
    assert (change.kind, change.at, change.time) == ("roc_auc", 20_000, 19.0)


def test_whole_days_warm_up_within_a_week():
    events = Events(*stream(0, 700_000, 0.05, later_auc=0.8, at=500_000))
    changes, _ = at_once(events, np.arange(700_000) // 100_000 * 86_400.0)
    assert [it.at for it in changes if it.kind == "roc_auc"] == [600_000]


def test_binning_does_not_move_a_heavy_tie_across_a_cut():
    def events(seed, size):
        y_true, y_score = stream(seed, size, 0.3)
        y_score[::4] = 0.3217
        return Events(y_true, y_score)

    feed = DriftFeed(SETTINGS, BUDGET, count(events(0, 20_000)))
    feed.add(events(1, 400_000), np.arange(400_000) / 20_000)
    assert feed.advance(math.inf) == []
    assert feed.status().ks < 0.015


@pytest.mark.parametrize(("prevalence", "labelled"), [(0.5, True), (1e-12, True), (0.5, False)])
def test_state_stays_small(prevalence, labelled):
    feed = DriftFeed(SETTINGS, BUDGET)
    for step in range(20):
        stamps = (step * 25_000 + np.arange(25_000)) / 300
        feed.add(Events(*stream(step, 25_000, prevalence)), stamps, labelled=labelled)
        feed.advance(stamps[-1] - 2)
        assert len(pack("drift", feed.state())) < 250_000


def test_episode_history_is_bounded():
    episodes = Episodes()
    for at in range(2 * MAX_EPISODES + 21):
        episodes.record(Change("score", at % 2 == 0, at, None, 0.5, 0.7), 0.2)
    assert episodes.counts["score"] > len(episodes.latest) == MAX_EPISODES
    assert [it.ended for it in episodes.latest[-2:]] == ["recovered", None]


def test_a_restore_with_another_reference_starts_anew():
    events = Events(*stream(0, 20_000, 0.3, later_auc=0.7, at=10_000))
    _, feed = at_once(events, None)
    assert (
        restored(feed, replace(SETTINGS, min_auc_drop=0.02)).status().episodes
        == feed.status().episodes
    )
    feed = restored(feed, reference=count(events.take(slice(10_000, None))))
    assert {episode.end_event for episode in feed.status().episodes} == {20_000}
    feed.add(Events(*stream(1, 5000, 0.3, later_auc=0.7)), None)
    assert feed.advance(math.inf) == []
    assert feed.status().kinds["roc_auc"].reference == pytest.approx(0.7, abs=0.02)
