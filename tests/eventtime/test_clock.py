import itertools
import math

import numpy as np
import pytest

from rocstream.eventtime.clock import Clock
from rocstream.packing import pack, unpack

NOON, DAY = 1_714_564_800.0, 86_400.0


def steady(rng, size):
    return NOON + np.cumsum(rng.exponential(10 ** rng.uniform(-3, 3), size))


def misdate(rng, times, rows):
    """By anything from a second to decades, in either direction."""
    times = times.copy()
    times[rows] += rng.choice([-1, 1], len(rows)) * 10 ** rng.uniform(0, 9, len(rows))
    return times


@pytest.mark.parametrize("seed", range(40))
def test_stamps_do_not_depend_on_batches_or_restores_and_never_fall_behind(seed):
    rng = np.random.default_rng(seed)
    times = steady(rng, 1500) + rng.normal(size=1500) * rng.choice([0, 0.1, 10])
    times[rng.integers(1500) :] += rng.choice([0, 30 * DAY])
    times = misdate(rng, times, rng.choice(1500, rng.choice([0, 2, 100])))
    whole, pieces, stamps = Clock(), Clock(), []
    expected = whole.stamp(times)
    cuts = np.unique([0, 1500, *rng.integers(1500, size=rng.choice([3, 30, 3000]))])
    for start, stop in itertools.pairwise(cuts):
        passed = pieces.passed
        stamps += pieces.stamp(times[start:stop]).tolist()
        assert min(stamps[start:]) >= passed
        if rng.random() < 0.05:
            pieces = unpack("clock", pack("clock", pieces.state()), Clock.from_state)
    assert stamps == expected.tolist()
    assert (pieces.now, pieces.passed) == (whole.now, whole.passed)
    assert pieces.misdated == whole.misdated


@pytest.mark.parametrize("seed", range(40))
def test_one_stray_in_a_thousand_moves_the_clock_by_next_to_nothing(seed):
    rng, clock = np.random.default_rng(seed), Clock()
    clean = steady(rng, 20_000)
    rows = np.append(rng.choice(19_000, 19), [0, 19_999][seed % 2])
    stamps = clock.stamp(misdate(rng, clean, rows))
    assert clean[-2] <= clock.now <= clean[-1] + max(clean[-1] - clean[-400], 2)
    assert np.mean(stamps != clean) < 0.03


@pytest.mark.parametrize("start", [0, 30, 5000])
def test_a_run_of_strays_is_outlived_and_counted(start):
    clean, clock = NOON + np.arange(150_000.0), Clock()
    times = clean.copy()
    times[start : start + 150] += DAY
    times[7000] = 0
    stamps = clock.stamp(times)
    assert (clock.now, clock.misdated) == (clean[-1], {"ahead": 150, "behind": 1})
    assert np.array_equal(stamps[start + 150 : 7000], clean[start + 150 : 7000])


def office_hours(rng, first_hour, last_hour, per_day, night_share):
    """Five days and a bit. From 20:00 to 8:00 only a share of the traffic comes."""
    hours = np.sort(rng.uniform(first_hour, 5 * 24 + last_hour, 10 * per_day))
    is_day = (hours % 24 > 8) & (hours % 24 < 20)
    return NOON - DAY / 2 + 3600 * hours[is_day | (rng.random(len(hours)) < night_share)]


@pytest.mark.parametrize("per_day", [2000, 50_000])
@pytest.mark.parametrize("night_share", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("last_hour", [20.5, 23, 30])
def test_the_few_events_of_a_first_and_a_last_night_are_no_strays(per_day, night_share, last_hour):
    times, clock = (
        office_hours(np.random.default_rng(0), 1, last_hour, per_day, night_share),
        Clock(),
    )
    for part in np.array_split(times, 7):
        clock.see(part)
        clock = unpack("clock", pack("clock", clock.state()), Clock.from_state)
    clock.settle(math.inf)
    assert (clock.now, clock.misdated) == (times[-1], {})


@pytest.mark.parametrize(("last_hour", "ahead_s"), [(15, 5 * 3600), (20, 2 * DAY)])
def test_quiet_nights_excuse_no_strays_at_another_hour_or_past_their_length(last_hour, ahead_s):
    times, clock = office_hours(np.random.default_rng(0), 9, last_hour, 50_000, 0.0001), Clock()
    clock.see(np.append(times, times[-1] + ahead_s + np.arange(3)))
    clock.settle(math.inf)
    assert (clock.now, clock.misdated) == (times[-1], {"ahead": 3})


def test_a_weekend_excuses_no_stray_on_a_weekday():
    times, clock = office_hours(np.random.default_rng(0), 9, 20, 50_000, 0), Clock()
    times[times > NOON + 2.5 * DAY] += 2 * DAY
    clock.see(np.append(times, times[-1] + 2 * DAY))
    clock.settle(math.inf)
    assert (clock.now, clock.misdated) == (times[-1], {"ahead": 1})


def test_a_stream_that_resumes_after_a_month_is_followed():
    times, clock = NOON + np.arange(51_000.0), Clock()
    times[50_000:] += 30 * DAY
    assert np.array_equal(clock.stamp(times[:50_050]), times[:50_050])
    assert clock.now == times[49_999], "so few could be strays"
    clock.see(times[50_050:50_051])
    assert (clock.now, clock.trusted) == (times[50_050], times[49_999])
    assert np.array_equal(clock.stamp(times[50_051:]), times[50_051:])
    assert clock.now == clock.trusted == times[-1] and not clock.misdated


def test_a_jump_no_longer_than_the_pause_before_it_is_real():
    clock = Clock()
    clock.see(NOON + np.arange(5000.0), arrival_s=1e6)
    clock.see(np.array([NOON + DAY]), arrival_s=1e6 + DAY)
    assert clock.now == NOON + DAY
    clock.settle(quiet_s=1)
    assert clock.trusted == NOON + DAY


@pytest.mark.parametrize("order", ["reversed", "shuffled", "chunks"])
def test_any_order_ends_at_the_newest_time(order):
    rng, clock = np.random.default_rng(0), Clock()
    times = NOON + np.arange(20_000.0)
    chunks = rng.permutation(times.reshape(-1, 100)).ravel()
    clock.see(
        {"reversed": times[::-1], "shuffled": rng.permutation(times), "chunks": chunks}[order]
    )
    assert clock.now == times[-1]


def test_a_burst_is_complete_after_some_quiet_and_a_steady_flow_is_not():
    bursts, flow = Clock(), Clock()
    for day in range(3):
        bursts.see(np.full(200, NOON + day * DAY))
        bursts.settle(quiet_s=5)
        assert bursts.passed == NOON + day * DAY + 1
    flow.see(NOON + np.arange(5000) // 100)
    flow.settle(quiet_s=math.inf)
    assert flow.passed == NOON + 49 - 2


@pytest.mark.parametrize("start", [0, 100_000, 390_000])
def test_a_long_run_of_strays_is_outlived_whatever_the_batches(start):
    times = NOON + np.arange(400_000.0)
    times[start : start + 400] += 30 * DAY
    whole, pieces = Clock(), Clock()
    stamps = whole.stamp(times)
    assert whole.now == times[-1] and np.array_equal(stamps[-5000:], times[-5000:])
    assert np.array_equal(np.concatenate([*map(pieces.stamp, np.array_split(times, 77))]), stamps)
    if start > 380_000:
        assert np.array_equal(stamps, times)


def test_a_backfill_does_not_take_a_real_jump_back():
    times, clock = NOON + np.arange(400_000.0), Clock()
    times[-1000:] += 30 * DAY
    clock.see(np.append(times, times[:20_000]))
    assert clock.trusted == times[-1]
