import math
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.drift_streams import DAY, HOUR, MONDAY, cycling, sigmoid, stream
from rocstream.batch import VERSION_FIELD
from rocstream.drift.results import FeedTrouble
from rocstream.monitor.alarms import Alarms
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import MonitorSettings
from rocstream.packing import made
from rocstream.scores import areas
from rocstream.scores.bins import count
from rocstream.scores.inputs import Events
from rocstream.snapshot import SeriesKey
from tests.support import shared_file

WHOLE = SeriesKey("m")


class Traffic:
    """A healthy stream into which faults are planted. Days count from its start."""

    def __init__(self, seed=0, days=20, daily=8000, **options):
        self.time, self.y_true, logit = cycling(seed, days, daily, **options)
        self.y_score, self.rng = sigmoid(logit), np.random.default_rng(seed)
        self.fields = {}

    def by(self, field, values):
        self.fields[field] = self.rng.integers(values, size=len(self.time))
        return self.fields[field]

    def by_uneven(self, field, values):
        shares = 1 / np.arange(1, values + 1)
        self.fields[field] = self.rng.choice(values, len(self.time), p=shares / shares.sum())
        return self.fields[field]

    def during(self, first, last=math.inf):
        return (self.time >= MONDAY + first * DAY) & (self.time < MONDAY + last * DAY)

    def mix_up(self, rows, share=1.0):
        rows = np.flatnonzero(rows & (self.rng.random(len(rows)) < share))
        self.y_score[rows] = self.rng.permutation(self.y_score[rows])

    def send(self, alarms, rows=None, delay=None, timed=True):
        """With a delay, labels come that much later than their predictions."""
        rows = np.ones(len(self.time), dtype=bool) if rows is None else rows
        series = {WHOLE: rows}
        for field, codes in self.fields.items():
            for code in np.unique(codes[rows]):
                series[SeriesKey("m", str(code), None, field)] = rows & (codes == code)
        for key, chosen in series.items():
            events, time = Events(self.y_true[chosen], self.y_score[chosen]), self.time[chosen]
            more = {"predicted": None, "serials": np.flatnonzero(chosen)}
            alarms.add(
                key, events, time if timed else None, labelled=not delay, scored=True, **more
            )
            if delay:
                more["predicted"] = time
                alarms.add(key, events, time + delay, labelled=True, scored=False, **more)

    def run(self, reference=None, **options):
        alarms = new_alarms(reference)
        self.send(alarms, **options)
        alarms.advance(math.inf, 0.0, frozenset())
        return alarms


def new_alarms(reference=None, **settings):
    histograms = {} if reference is None else {WHOLE: reference}
    return Alarms("m", MonitorSettings(**settings), Reference(histograms))


def hours_after(day, time):
    return (time - MONDAY - day * DAY) / HOUR


def blamed(incident):
    return [(cause.field, cause.segment) for cause in incident.causes]


@pytest.mark.parametrize(
    ("days", "daily", "first_day"),
    [(3, 400_000, 0.5), (9, 100_000, 3.2), (30, 8000, 0), (300, 100, 0)],
)
def test_a_healthy_cycle_is_no_incident_from_its_first_day(days, daily, first_day):
    assert Traffic(1, days, daily, start=MONDAY + first_day * DAY).run().incidents() == ()


@pytest.mark.parametrize("day", [0.1, 0.6, 1.6])
def test_a_young_stream_alarms_on_a_fall_too_sudden_for_a_cycle(day):
    traffic = Traffic(2, days=2, daily=200_000)
    traffic.mix_up(traffic.during(day), 0.2)
    (incident,) = traffic.run().incidents()
    assert 0 < hours_after(day, incident.alarm_time) < 0.7


def test_a_fall_within_a_known_cycle_is_caught_in_hours():
    traffic = Traffic(3, days=24, daily=40_000, wander=0.0)
    traffic.mix_up(traffic.during(22.4), 0.22)
    (incident,) = traffic.run().incidents()
    assert 0 < hours_after(22.4, incident.alarm_time) < 6


def weak_model(seed, days=60):
    """Its AUC is about 0.68, and its skill wanders by a third from day to day."""
    traffic = Traffic(seed, days, daily=3000, swing=0.0)
    knots = MONDAY + np.arange(days + 2) * DAY
    gap = 0.65 * np.exp(np.interp(traffic.time, knots, traffic.rng.normal(0, 0.35, len(knots))))
    traffic.y_score = sigmoid(traffic.rng.normal(size=len(gap)) + gap * traffic.y_true - 1.5)
    return traffic


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_model_that_wanders_is_quiet_until_it_falls_to_chance(seed):
    traffic = weak_model(seed)
    assert traffic.run().incidents() == ()
    traffic.mix_up(traffic.during(45, 52))
    (incident,) = traffic.run().incidents()
    assert 0 < hours_after(45, incident.alarm_time) < 96
    assert 0 < hours_after(52, incident.end_time) < 96


def test_scores_that_collapse_need_little_more_from_the_labels():
    traffic = weak_model(1)
    broken = traffic.during(45, 47)
    traffic.mix_up(broken, 0.7)
    assert all(hours_after(45, it.alarm_time) > 48 for it in traffic.run().incidents())
    traffic.y_score[broken] = 0.2 + traffic.y_score[broken] / 100
    (incident,) = traffic.run().incidents()
    assert incident.confirmed and incident.kinds == ("roc_auc", "score")
    assert 0 < hours_after(45, incident.alarm_time) < 24
    assert 0 < hours_after(47, incident.end_time) < 24


def test_a_version_that_served_well_is_not_blamed_for_a_later_fault():
    traffic, _ = with_versions()
    traffic.mix_up(traffic.during(15.6), 0.5)
    (incident,) = traffic.run().incidents()
    assert incident.causes == () and abs(hours_after(15.6, incident.began_time)) < 1


def test_knowing_the_versions_names_a_bad_one_and_never_delays_the_alarm():
    gains_s = []
    for seed in range(3, 6):
        traffic = weak_model(seed, days=50)
        traffic.mix_up(traffic.during(42, 49), 0.55)
        (unaware,) = traffic.run().incidents()
        traffic.fields[VERSION_FIELD] = ((traffic.time - MONDAY) // (7 * DAY)).astype(int)
        (aware,) = traffic.run().incidents()
        assert blamed(aware) == [(VERSION_FIELD, "6")]
        gains_s.append(unaware.alarm_time - aware.alarm_time)
    assert min(gains_s) >= 0 and max(gains_s) > HOUR


@pytest.mark.parametrize("model", ["gate", "schedule"])
@pytest.mark.parametrize("delay", [None, 7 * DAY])
def test_a_real_year_of_flights_is_quiet(model, delay):
    flights, traffic = pq.read_table(shared_file("flights.parquet")).to_pandas(), Traffic(days=1)
    traffic.time = np.array([it.timestamp() for it in flights.timestamp])
    traffic.y_true, traffic.y_score = flights.label.to_numpy() > 0, flights[model].to_numpy(float)
    traffic.fields["origin"] = flights.origin.factorize()[0]
    found = traffic.run(delay=delay).incidents()
    assert len(found) <= 4
    assert sum(it.end_time - it.alarm_time for it in found) < 0.02 * np.ptp(traffic.time)


def test_a_fault_that_comes_and_goes_is_few_incidents():
    traffic = Traffic(days=21, daily=4000, swing=0.0, wander=0.0)
    on_and_off = (traffic.time - MONDAY) // (5 * HOUR) % 2 == 0
    traffic.mix_up(traffic.during(16, 19) & on_and_off)
    found = traffic.run().incidents()
    assert 1 <= len(found) <= 2 and 0 < hours_after(18.9, found[-1].end_time) < 30


def test_scores_that_were_rescaled_weeks_ago_make_no_incident_of_noise():
    for seed in range(3):
        traffic = Traffic(seed, days=60, daily=6000)
        traffic.y_score[traffic.during(15)] **= 2
        assert traffic.run().incidents() == ()


def test_a_surge_that_the_scores_foretell_is_no_vanished_class():
    traffic = Traffic(days=20, daily=2000)
    surge = traffic.during(16.5, 16.8)
    high = np.quantile(traffic.y_score[traffic.y_true], traffic.rng.uniform(0.5, 1, surge.sum()))
    traffic.y_true[surge] = True
    assert traffic.run().incidents()[0].summary.startswith("Negative labels vanished")
    traffic.y_score[surge] = high
    assert traffic.run().incidents() == ()


@pytest.mark.parametrize(("swing", "settled_days"), [(1.1, 0), (1.8, 3)])
def test_a_reference_that_gains_from_telling_hours_apart_does_not_page(swing, settled_days):
    def hourly(seed):
        traffic = Traffic(seed, days=14, daily=20_000, swing=0.0, wander=0.0)
        rng, shift = traffic.rng, swing * np.sin(2 * np.pi * traffic.time / DAY) - 2
        traffic.y_true = rng.random(len(shift)) < sigmoid(shift)
        gap = 1.7 * (traffic.y_true - 0.5)
        traffic.y_score = sigmoid(1.7 * (rng.normal(size=len(shift)) + gap) + shift)
        return traffic

    traffic, validation = hourly(0), hourly(1)
    reference = count(Events(validation.y_true, validation.y_score))
    alarms = traffic.run(reference)
    assert all(hours_after(settled_days, it.end_time) < 0 for it in alarms.incidents())
    assert alarms.status(WHOLE).kinds["roc_auc"].reference < areas.roc_auc(reference) - 0.015
    traffic.mix_up(traffic.during(0), 0.15)
    assert traffic.run(reference).incidents()[-1].ended is None


def test_a_quick_swing_is_soon_learned():
    rng, time = np.random.default_rng(0), np.arange(500_000) / 2000
    y_true = rng.random(len(time)) < 0.08
    gap = 2.1 * (1 + 0.08 * np.sin(2 * np.pi * time / 16))
    traffic = Traffic(days=1)
    traffic.time, traffic.y_true = MONDAY + time, y_true
    traffic.y_score = sigmoid(rng.normal(size=len(time)) + gap * y_true - 3)
    assert all(it.alarm_time < MONDAY + 90 for it in traffic.run().incidents())


def test_a_fall_in_every_segment_is_one_incident():
    traffic = Traffic()
    traffic.by("country", 10)
    traffic.mix_up(traffic.during(15.5, 17.5), 0.5)
    (incident,) = traffic.run().incidents()
    assert (incident.kinds, incident.causes, incident.ended) == (("roc_auc",), (), "recovered")
    assert abs(hours_after(15.5, incident.began_time)) < 1
    assert 0 < hours_after(17.5, incident.end_time) < 6
    assert incident.size == pytest.approx(-0.19, abs=0.03)
    assert incident.summary.startswith("Ranking got worse, from about 2026-01-20 1")
    assert "as the same scores now mean something else: ROC AUC is 0." in incident.summary


@pytest.mark.parametrize("timed", [True, False])
def test_two_faults_in_two_segments_are_two_incidents(timed):
    traffic = Traffic(swing=0.3 * timed, wander=0.04 * timed)
    country = traffic.by("country", 8)
    traffic.by("channel", 2)
    traffic.mix_up(traffic.during(14) & (country == 3))
    traffic.mix_up(traffic.during(16, 18) & (country == 5))
    first, second = traffic.run(timed=timed).incidents()
    assert (blamed(first), first.ended) == ([("country", "3")], None)
    assert (blamed(second), second.ended) == ([("country", "5")], "recovered")
    assert first.causes[0].current == pytest.approx(0.5, abs=0.03)
    assert abs(first.began_event - traffic.during(0, 14).sum()) < 4000
    assert (first.alarm_time is not None) == timed


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("segments", "broken"), [(12, 4), (60, 20)])
def test_one_fault_in_segments_of_all_sizes_is_one_incident(segments, broken, seed):
    traffic = Traffic(seed, days=12, daily=30_000)
    shop = traffic.by_uneven("shop", segments)
    traffic.mix_up(traffic.during(10.5) & (shop % (segments // broken) == 1))
    (incident,) = traffic.run().incidents()
    assert all(int(shop) % (segments // broken) == 1 for _, shop in blamed(incident))
    assert ("at least 8 more segments" in incident.summary) == (broken > 10)


@pytest.mark.parametrize("seed", range(10))
def test_a_segment_that_stays_broken_pages_once_and_hides_no_later_fault(seed):
    traffic = Traffic(seed, days=14, daily=25_000, swing=0, wander=0)
    shop = traffic.by_uneven("shop", 12)
    traffic.mix_up(traffic.during(8) & (shop == 8))
    traffic.mix_up(traffic.during(13), 0.4)
    first, second = traffic.run().incidents()
    assert first.ended is None and 0 < hours_after(8, first.alarm_time) < 12
    assert blamed(second) == [] and 0 < hours_after(13, second.alarm_time) < 12


def test_many_segments_are_as_quiet_as_none():
    traffic = Traffic(days=6, daily=60_000, swing=0.0, wander=0.0)
    traffic.by("shop", 120)
    assert traffic.run().incidents() == ()


def test_a_class_that_vanishes_is_named():
    traffic = Traffic()
    country = traffic.by("country", 4)
    traffic.y_true[(country > 0) & (traffic.rng.random(len(country)) < 0.8)] = False
    traffic.y_true[traffic.during(16.5, 18)] = False
    (incident,) = traffic.run().incidents()
    assert incident.summary.startswith("Positive labels vanished, from")
    assert incident.ended == "recovered" and hours_after(16.5, incident.alarm_time) < 2
    assert abs(hours_after(16.5, incident.began_time)) < 1
    assert "the positive rate is 0." in incident.summary


def test_a_change_of_prevalence_is_an_episode_and_no_incident():
    traffic = Traffic()
    kept = ~traffic.during(15) | traffic.y_true | (traffic.rng.random(len(traffic.time)) < 0.3)
    alarms = traffic.run(rows=kept)
    assert alarms.incidents() == ()
    assert alarms.status(WHOLE).kinds["prevalence"].state == "drifting"


def test_more_of_a_hard_segment_is_told_as_a_change_of_mix():
    traffic = Traffic()
    hard = traffic.rng.random(len(traffic.time)) < np.where(traffic.during(16), 0.7, 0.15)
    traffic.fields["channel"] = hard.astype(int)
    traffic.mix_up(hard, 0.6)
    (incident,) = traffic.run().incidents()
    assert "as the mix of traffic changed" in incident.summary


def test_a_reference_a_little_above_a_swinging_stream_does_not_page():
    traffic, validation = Traffic(days=25, daily=20_000), Traffic(5, days=4, swing=0.0, wander=0.0)
    reference = count(Events(validation.y_true, validation.y_score))
    assert traffic.run(reference).incidents() == ()
    traffic.mix_up(traffic.during(0), 0.4)
    assert hours_after(0, traffic.run(reference).incidents()[0].alarm_time) < 12


def with_versions(share=1.0, last=math.inf):
    """Version 1 serves this share from day 15."""
    traffic = Traffic(daily=12_000)
    new = traffic.during(15, last) & (traffic.rng.random(len(traffic.time)) < share)
    traffic.fields[VERSION_FIELD] = new.astype(int)
    traffic.by("country", 3)
    return traffic, new


@pytest.mark.parametrize("share", [0.05, 1.0])
def test_a_worse_version_is_named_and_its_rollback_retires_the_incident(share):
    traffic, new = with_versions(share, last=18)
    traffic.mix_up(new, 0.45)
    (incident,) = (alarms := traffic.run()).incidents()
    assert (blamed(incident), incident.ended) == ([(VERSION_FIELD, "1")], "retired")
    assert hours_after(15, incident.alarm_time) < 30 and 0 < hours_after(18, incident.end_time) < 8
    status = alarms.status(SeriesKey("m", "1", None, VERSION_FIELD))
    assert {it.ended for it in status.episodes} == {"retired"}
    assert status.kinds["roc_auc"].state != "drifting"


@pytest.mark.parametrize("share", [0.1, 0.5, 1.0])
def test_a_version_that_only_rescales_is_no_fall(share):
    traffic, new = with_versions(share)
    traffic.y_score[new] *= 0.05
    alarms = traffic.run()
    assert alarms.incidents() == ()
    assert alarms.status(WHOLE).kinds["roc_auc"].episodes == 0


def test_a_version_that_was_rolled_back_before_its_labels_came_pages_nobody():
    traffic, new = with_versions(last=16)
    traffic.mix_up(new, 0.6)
    (incident,) = traffic.run(delay=2 * DAY).incidents()
    assert (incident.ended, incident.end_time) == ("retired", incident.alarm_time)
    assert incident.began_time == math.floor(traffic.time[new][0])


def test_a_fault_that_only_a_version_showed_is_retired_with_that_version():
    traffic, _ = with_versions(last=18)
    alarms, version = new_alarms(), SeriesKey("m", "1", None, VERSION_FIELD)
    broken = traffic.during(17.5, 18)
    more = {"labelled": True, "scored": True, "predicted": None, "serials": None}
    alarms.add(WHOLE, Events(traffic.y_true, traffic.y_score.copy()), traffic.time, **more)
    traffic.mix_up(broken)
    rows = traffic.during(0, 18)
    alarms.add(
        version, Events(traffic.y_true, traffic.y_score).take(rows), traffic.time[rows], **more
    )
    alarms.advance(math.inf, 0.0, frozenset())
    assert [(it.causes, it.ended) for it in alarms.incidents()] == [((), "retired")]


def test_a_constant_score_is_not_taken_for_wander():
    traffic = Traffic(days=30, daily=4000, swing=0.0, wander=0.0)
    country = traffic.by("country", 5)
    for day, share in enumerate(traffic.rng.uniform(0.3, 0.85, 30)):
        traffic.mix_up(traffic.during(day, day + 1), share)
    traffic.y_score[traffic.during(26) & (country == 2)] = 0.2
    assert blamed(traffic.run().incidents()[-1]) == [("country", "2")]


def test_a_model_that_stops_retires_its_incident():
    traffic = Traffic()
    traffic.mix_up(traffic.during(19))
    alarms = traffic.run()
    alarms.advance(math.inf, 60.0, frozenset())
    assert alarms.incidents()[0].ended is None
    alarms.advance(math.inf, DAY, frozenset())
    assert alarms.incidents()[0].ended == "retired"


def test_scores_open_an_incident_that_late_labels_confirm():
    traffic = Traffic(days=30)
    broken = traffic.during(20.5, 23)
    traffic.mix_up(broken)
    traffic.y_score[broken] *= 0.3
    alarms = new_alarms()
    traffic.send(alarms, delay=5 * DAY)
    alarms.advance(MONDAY + 22 * DAY, 0.0, frozenset())
    (early,) = alarms.incidents()
    assert not early.confirmed and hours_after(20.5, early.alarm_time) < 3
    alarms.advance(math.inf, 0.0, frozenset())
    (incident,) = alarms.incidents()
    assert incident.confirmed and incident.kinds == ("roc_auc", "score")
    assert abs(hours_after(20.5, incident.began_time)) < 1


def test_an_incident_from_late_labels_begins_on_the_predictions_clock():
    traffic = Traffic()
    traffic.mix_up(traffic.during(15.5, 17))
    (incident,) = traffic.run(delay=3 * DAY).incidents()
    assert abs(hours_after(15.5, incident.began_time)) < 1
    assert 0 < hours_after(18.5, incident.alarm_time) < 2


def test_accepting_a_segment_ends_its_incident_for_good():
    traffic, alarms = Traffic(), new_alarms()
    traffic.mix_up(traffic.during(15) & (traffic.by("country", 4) == 1))
    traffic.send(alarms, traffic.during(0, 17))
    alarms.advance(MONDAY + 17 * DAY, 0.0, frozenset())
    key = SeriesKey("m", "1", None, "country")
    alarms.reset([key])
    traffic.send(alarms, traffic.during(17))
    alarms.advance(math.inf, 0.0, frozenset())
    assert [it.ended for it in alarms.incidents()] == ["accepted"]
    assert "accepted" in {it.ended for it in alarms.status(key).episodes}


@pytest.mark.parametrize(("delay", "timed"), [(None, True), (None, False), (0.7 * DAY, True)])
def test_batches_and_restarts_change_nothing(delay, timed):
    traffic, new = with_versions(0.3, last=17)
    traffic.mix_up(new, 0.5)
    traffic.mix_up(traffic.during(10, 12) & (traffic.fields["country"] == 2))
    whole, alarms = traffic.run(delay=delay, timed=timed), new_alarms()
    assert len(whole.incidents()) >= 2
    days = [0, *np.sort(traffic.rng.uniform(0, 20, 25)), 21]
    for first, last in pairwise(days):
        traffic.send(alarms, traffic.during(first, last), delay, timed)
        alarms.advance(MONDAY + last * DAY, 0.0, frozenset())
        if traffic.rng.random() < 0.4:
            state, alarms = made(alarms.state()), new_alarms()
            alarms.restore(state)
    alarms.advance(math.inf, 0.0, frozenset())
    assert alarms.incidents() == whole.incidents()
    assert repr(alarms.status(WHOLE)) == repr(whole.status(WHOLE))


@pytest.mark.parametrize("daily", [400, 20_000])
def test_daily_batches_alarm_on_the_bad_day_and_recover_on_the_next(daily):
    traffic = Traffic(days=12, daily=daily, wander=0.0, swing=0.0)
    day = 6 if daily > 2000 else 10
    traffic.mix_up(traffic.during(day, day + 1))
    traffic.time = traffic.time // DAY * DAY
    (incident,) = traffic.run().incidents()
    times = incident.began_time, incident.alarm_time, incident.end_time
    assert [hours_after(day, time) for time in times] == [0, 0, 24]


def test_a_file_with_one_time_is_tested_in_its_own_order():
    traffic = Traffic(swing=0.0, wander=0.0, days=4)
    traffic.mix_up(traffic.during(3))
    traffic.time[:] = MONDAY
    assert [it.kinds for it in traffic.run().incidents()] == [("roc_auc",)]


def test_another_threshold_keeps_a_reset():
    reference = Events(*stream(0, 20_000, 0.3, 0.95))
    traffic, settings = Traffic(swing=0.0, days=4), MonitorSettings(thresholds={"m": 0.37})
    alarms = traffic.run(count(reference, MonitorSettings().budget), rows=traffic.during(0, 2))
    alarms.reset([WHOLE])
    restarted = new_alarms(count(reference, settings.budget), thresholds=settings.thresholds)
    restarted.restore(made(alarms.state()))
    traffic.send(restarted, traffic.during(2))
    restarted.advance(math.inf, 0.0, frozenset())
    assert [it.ended for it in restarted.incidents()] == ["accepted"]


def test_a_broken_feed_is_an_incident():
    alarms = Traffic(days=1).run()
    for end_time in (None, None, 9.0, 9.0):
        alarms.note(FeedTrouble("labels_stopped", 1.0, 2.0, end_time, -1.0, "Labels stopped."))
    (incident,) = alarms.incidents()
    assert (incident.kinds, incident.end_time) == (("labels_stopped",), 9.0)


def test_matured_pairs_stand_in_for_withheld_kinds():
    traffic, withheld = Traffic(days=4), frozenset({"prevalence", "calibration"})
    alarms = traffic.run()
    alarms.advance(math.inf, 0.0, withheld)
    assert "prevalence" not in alarms.status(WHOLE).kinds
    events = Events(*stream(0, 9000, 0.4))
    more = {"labelled": True, "scored": False, "predicted": None, "serials": None}
    alarms.add(WHOLE, events, np.arange(9000.0), matured=True, **more)
    alarms.advance(math.inf, 0.0, withheld)
    assert alarms.status(WHOLE).kinds["prevalence"].reference == pytest.approx(0.4, abs=0.03)
