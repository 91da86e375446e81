"""Broken feeds of labels, healthy ones that look odd, and pairs whose labels have had time."""

import math
import sqlite3
from dataclasses import dataclass

import numpy as np
import pytest

from rocstream.batch import NO_LABEL, Batch
from rocstream.drift.results import FeedTrouble
from rocstream.join import LabelJoin, Matured

HOUR, DAY = 3_600.0, 86_400.0
MONDAY = 1_714_348_800.0


@dataclass
class Feed:
    """Times are seconds from the start. A label that never comes has a time of NaN."""

    rng: np.random.Generator
    predicted: np.ndarray
    truth: np.ndarray
    labelled: np.ndarray = None
    label_ids: np.ndarray = None

    @classmethod
    def of(cls, per_hour, days, seed=0, swing=0.8, prevalence=0.2):
        rng = np.random.default_rng(seed)
        times = np.sort(rng.uniform(0, days * DAY, int(2 * per_hour * 24 * days)))
        times = times[2 * rng.random(len(times)) < 1 - swing * np.cos(2 * np.pi * times / DAY)]
        feed = cls(rng, times, (rng.random(len(times)) < prevalence).astype(np.int16))
        feed.label_ids = np.arange(len(times))
        return feed

    def after(self, mean_s):
        self.labelled = self.predicted + self.rng.exponential(mean_s, len(self.predicted))
        return self

    def lose(self, start_s, stop_s, share=1.0):
        lost = (self.labelled >= start_s) & (self.labelled < stop_s)
        self.labelled[lost & (self.rng.random(len(lost)) < share)] = np.nan
        return self

    def run(self, wait_s=7 * DAY, step_s=2 * DAY, restart=False, label_lead_s=0, strays=()):
        """The troubles as they last stood, and the matured pairs."""
        db = sqlite3.connect(":memory:")
        self.join = join = LabelJoin(db, wait_s=wait_s, max_bytes=10**9)
        troubles, matured = {}, []
        for time in strays:
            ids = np.array([10**12 - time])
            join.take(self._batch(np.ones((1, 1)), np.array([NO_LABEL]), np.array([time]), ids))
        for start in np.arange(0, self.predicted[-1], step_s):
            stop = min(start + step_s, self.predicted[-1])
            rows = np.flatnonzero((self.predicted >= start) & (self.predicted < stop))
            scores, unlabelled = np.full((1, len(rows)), 0.5), np.full(len(rows), NO_LABEL)
            join.take(self._batch(scores, unlabelled, self.predicted[rows], rows))
            first = start + label_lead_s if start else -math.inf
            rows = np.flatnonzero((self.labelled >= first) & (self.labelled < stop + label_lead_s))
            columns = self.truth[rows], self.labelled[rows], self.label_ids[rows]
            join.take(self._batch(np.full((1, len(rows)), np.nan), *columns))
            for step in join.advance(MONDAY + stop):
                if isinstance(step, FeedTrouble):
                    troubles[step.alarm_time] = step
                elif isinstance(step, Matured):
                    matured.append(step.pairs)
            if restart:
                join.save()
                self.join = join = LabelJoin(db, wait_s=wait_s, max_bytes=10**9)
        return [*troubles.values()], Batch.concatenate(matured) if matured else None

    def troubles(self, **settings):
        return self.run(**settings)[0]

    @staticmethod
    def _batch(scores, labels, times, ids):
        times = MONDAY + times
        return Batch(scores, labels.astype(np.int16), times, id=ids.astype(np.uint64), stamp=times)


def hours(time):
    return (time - MONDAY) / HOUR


def at_once(feed):
    return feed.after(300)


def over_days(feed):
    return feed.after(DAY)


def five_days_on(feed):
    feed.labelled = feed.predicted + 5 * DAY
    return feed


def daily(feed):
    """At about six in the morning."""
    day = (feed.predicted // DAY).astype(int)
    feed.labelled = (day + 1) * DAY + feed.rng.uniform(5, 8, day.max() + 1)[day] * HOUR
    return feed


def on_working_days(feed):
    weekday = daily(feed).labelled // DAY % 7
    feed.labelled += np.where(weekday >= 5, 7 - weekday, 0) * DAY
    return feed


def in_office_hours(feed):
    """What comes at night is labelled first thing in the morning."""
    day, since_nine = np.divmod(feed.after(HOUR).labelled - 9 * HOUR, DAY)
    in_the_morning = DAY + (since_nine - 8 * HOUR) / 8
    feed.labelled = (
        day * DAY + 9 * HOUR + np.where(since_nine < 8 * HOUR, since_nine, in_the_morning)
    )
    return feed


def for_a_few(feed):
    return feed.after(HOUR).lose(0, math.inf, 0.9)


def also_for_other_events(feed):
    feed.label_ids[feed.rng.random(len(feed.label_ids)) < 0.7] += 10**9
    return feed.after(HOUR)


def before_the_prediction(feed):
    feed.labelled, feed.predicted = feed.predicted, (feed.predicted // DAY + 1) * DAY
    return feed


def dated_as_the_prediction(feed):
    feed.labelled = feed.predicted.copy()
    return feed.lose(20 * DAY, math.inf)


def with_a_few_too_late(feed):
    return feed.after(2 * DAY)


HEALTHY = [
    *(at_once, over_days, five_days_on, daily, on_working_days, in_office_hours, for_a_few),
    *(also_for_other_events, before_the_prediction, dated_as_the_prediction, with_a_few_too_late),
]


@pytest.mark.parametrize("per_hour", [10, 100])
@pytest.mark.parametrize("labelling", HEALTHY)
def test_a_healthy_feed_is_quiet(labelling, per_hour):
    assert labelling(Feed.of(per_hour, 30)).troubles() == []


@pytest.mark.parametrize("labelling", [at_once, over_days, five_days_on, daily])
def test_labels_may_pause_when_predictions_have(labelling):
    feed = Feed.of(200, 25)
    feed.predicted[feed.predicted > 12 * DAY] += 4 * DAY
    assert labelling(feed).troubles() == []


def test_labels_for_predictions_from_before_the_start_are_no_fault():
    feed = five_days_on(Feed.of(50, 25))
    feed.labelled -= 5 * DAY
    feed.predicted -= 5 * DAY
    assert feed.troubles() == feed.troubles(strays=[-MONDAY, -400 * DAY]) == []


@pytest.mark.parametrize(
    ("labelling", "per_hour", "within_hours"),
    [
        (at_once, 10, 12),
        (at_once, 500, 1),
        (over_days, 10, 8),
        (five_days_on, 10, 12),
        (daily, 10, 36),
    ],
)
def test_labels_that_stop_are_one_trouble_until_they_return(labelling, per_hour, within_hours):
    start = 15 * 24 + 5
    feed = labelling(Feed.of(per_hour, 24)).lose(start * HOUR, (start + 72) * HOUR)
    (trouble,) = feed.troubles()
    assert trouble.kind == "labels_stopped"
    assert start - 24 < hours(trouble.began_time) <= start
    assert start < hours(trouble.alarm_time) <= start + within_hours
    assert start + 72 <= hours(trouble.end_time) <= start + 72 + 12


def test_a_trickle_is_a_stop():
    (trouble,) = at_once(Feed.of(500, 14)).lose(10.5 * DAY, 12.5 * DAY, 0.97).troubles()
    assert trouble.kind == "labels_stopped"
    assert 10.5 * 24 < hours(trouble.alarm_time) < 10.5 * 24 + 12
    assert 12.5 * 24 <= hours(trouble.end_time) < 12.5 * 24 + 6


def test_an_outage_is_not_learned():
    feed = at_once(Feed.of(50, 30)).lose(10 * DAY, 14 * DAY).lose(20 * DAY, 21 * DAY)
    assert len(feed.troubles()) == 2


@pytest.mark.parametrize("wait_s", [7 * DAY, math.inf])
def test_ids_that_cease_to_match(wait_s):
    feed = at_once(Feed.of(50, 15))
    feed.label_ids[feed.labelled > 10.5 * DAY] += 10**9
    (trouble,) = feed.troubles(wait_s=wait_s)
    assert (trouble.kind, trouble.end_time) == ("labels_unmatched", None)
    assert 0 < hours(trouble.alarm_time) - 10.5 * 24 < 6


def test_ids_that_never_match():
    feed = at_once(Feed.of(50, 5))
    feed.label_ids += 10**9
    (trouble,) = feed.troubles(wait_s=DAY, strays=[-MONDAY])
    assert trouble.kind == "labels_unmatched"
    assert 24 < hours(trouble.alarm_time) < 36


@pytest.mark.parametrize("per_hour", [10, 300])
def test_late_labels_name_the_wait_that_would_have_served(per_hour):
    feed = Feed.of(per_hour, 50)
    feed.labelled = feed.predicted + feed.rng.uniform(2, 21, len(feed.predicted)) * DAY
    (trouble,) = feed.troubles()
    assert (trouble.kind, trouble.end_time) == ("labels_unmatched", None)
    assert hours(trouble.alarm_time) < 13 * 24
    assert "--label-wait 21d" in trouble.summary
    delays = (feed.labelled - feed.predicted)[feed.labelled < 50 * DAY]
    assert feed.join.stats().late_labels == pytest.approx((delays > 7 * DAY).sum(), rel=0.1)
    assert feed.troubles(wait_s=21 * DAY) == []


def sooner_for_negatives(feed):
    return feed.after(np.where(feed.truth, 2 * DAY, 2 * HOUR))


def test_nothing_depends_on_batches_restarts_or_the_side_that_is_ahead():
    feed = sooner_for_negatives(Feed.of(40, 26)).lose(15 * DAY, 17 * DAY)
    runs = [
        feed.run(wait_s=1.5 * DAY, **settings)
        for settings in ({}, {"step_s": 9_001, "restart": True}, {"label_lead_s": 3 * DAY})
    ]
    assert runs[0][0]
    for troubles, matured in runs[1:]:
        assert troubles == runs[0][0]
        assert matured.id.tolist() == runs[0][1].id.tolist()
        assert matured.stamp.tolist() == runs[0][1].stamp.tolist()


def test_matured_pairs_hold_the_true_mix_at_every_hour():
    feed = sooner_for_negatives(Feed.of(200, 40))
    _, matured = feed.run(wait_s=math.inf)
    assert feed.join.mix_is_biased
    assert (np.diff(matured.predicted) >= 0).all()
    assert (np.diff(matured.stamp) >= 0).all()
    assert matured.predicted[-1] > MONDAY + 30 * DAY
    night = matured.stamp % DAY < 6 * HOUR
    for some in night, ~night, slice(5_000):
        assert matured.label[some].mean() == pytest.approx(0.2, abs=0.015)
    assert feed.truth[feed.labelled % DAY < 6 * HOUR].mean() > 0.3


@pytest.mark.parametrize("labelling", [at_once, over_days, five_days_on, daily])
def test_even_delays_need_no_maturing(labelling):
    feed = labelling(Feed.of(100, 20))
    assert feed.run()[1] is None
    assert not feed.join.mix_is_biased
