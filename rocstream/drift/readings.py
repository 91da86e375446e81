"""Reading a watch: what a stretch of a series was like, beside what is usual."""

from typing import NamedTuple

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift import noise
from rocstream.drift.history import BEGAN, EVENTS, PLACE, RECENT_BLOCKS, WHEN, RunningSums
from rocstream.drift.measures import WEIGHT
from rocstream.drift.results import Change
from rocstream.drift.rules import Rule
from rocstream.drift.usual import Usual
from rocstream.drift.watch import Watch

# The usual range reaches this many standard deviations each way.
_BAND = np.array([[-2.5], [2.5]])


class Finding(NamedTuple):
    """An alarm or a recovery, with what incidents need to know of it."""

    change: Change
    size: float
    """That of its episode."""
    rule: Rule
    block: int
    blocks: int
    """The length of the window that decided it."""
    place: float
    """Where it was decided, on the clock that all of a model's series share."""
    since: float
    """When the change or the recovery began: on the predictions' clock, or else as a place."""
    until: float
    """Where that window ended, on the same clock."""


class StretchReading(NamedTuple):
    """One measure over a stretch of one series."""

    usual: float
    current: float
    low: float
    high: float
    """The usual range for such a stretch."""
    z: float
    """By how many standard errors it is above the usual."""
    z_sampling: float
    """The same, were the series free of wander."""
    error: float
    """The standard error of `current`, by sampling alone."""
    events: float

    @property
    def fall(self) -> float:
        return self.usual - self.current


def began_at(history: RunningSums, mark: int, timed: bool) -> float:
    """When the block after this mark began, as `Finding.since` gives it."""
    return max(float(history.fact(BEGAN if timed else PLACE, mark)), 0.0 if not timed else -np.inf)


def read(
    watch: Watch, measure: int, since: float, until: float, place: float, timed: bool
) -> StretchReading | None:
    """The stretch nearest to these bounds, as it was known at `place`. None if nothing was.

    The place must lie within the last step, so that the answer does not depend on batching.
    """
    history = watch.history
    block = history.last_by(place)
    marks, usual = history.lasting(block), watch.usual_at(block)
    baseline = usual.baseline[:, measure]
    if not (block and baseline[WEIGHT]):
        return None
    begins = history.fact(BEGAN if timed else PLACE, marks[:-1]).clip(min=-1e18 if timed else 0)
    ends = history.fact(WHEN if timed else PLACE, marks[1:])
    # Old marks lie far apart. A span between two counts if most of it, or else half, is inside.
    for part in (0.2, 0.5):
        margin = part * (ends - begins)
        if len(inside := ((begins + margin >= since) & (ends - margin <= until)).nonzero()[0]):
            break
    else:
        return None
    start, end = int(marks[inside[0]]), int(marks[inside[-1] + 1])
    window = (history.at(end) - history.at(start))[:, measure]
    if noise.size(window) < 1:
        return None
    spread, expected = usual.spread[measure], noise.expected(window, baseline)
    wander = usual.wander(np.array([measure]), np.array([end - start]))[0]
    low, high = _band(expected, spread / noise.size(window), wander)[:, 0]
    numbers = (
        *(expected, noise.mean(window), low, high),
        noise.surprise(window, baseline, spread, wander),
        noise.surprise(window, baseline, spread, 0.0),
        np.sqrt(spread * noise.coin((expected + noise.mean(window)) / 2) / noise.size(window)),
        history.fact(EVENTS, end) - history.fact(EVENTS, start),
    )
    return StretchReading(*map(reported, numbers))


def recent(watch: Watch, rule: Rule) -> tuple[Floats, Floats, Floats]:
    """For each of a rule's measures: its usual level, its recent value, and the range for that."""
    history, usual, standing = watch.history, watch.usual, watch.standings[rule.name]
    rows, alarm = np.array(rule.measures), standing.alarm
    start = max(history.blocks - RECENT_BLOCKS, alarm.start if alarm else standing.floor)
    window = (history.sums[..., -1] - history.at(start))[:, rows]
    baseline = (alarm.baseline if alarm else usual.baseline)[:, rows]
    known = np.where(baseline[WEIGHT] > 0, 0.0, np.nan)
    current = np.where(window[WEIGHT] > 0, noise.mean(window), np.nan)
    band = _band(
        noise.expected(window, baseline),
        usual.spread[rows] / np.maximum(noise.size(window), 1.0),
        usual.wander(rows, np.full(len(rows), history.blocks - start)),
    )
    return noise.level(baseline) + known, current, band + known


def period_band(
    usual: Usual, measure: int, hours_s: Floats, size: float, blocks: float
) -> tuple[float, float]:
    """The usual range for a period that spans these times, with so many observations and blocks."""
    level = noise.level(usual.baseline)[measure] + usual.offsets(hours_s)[measure].mean()
    wander = usual.wander(np.array([measure]), np.array([round(blocks)]))[0]
    low, high = _band(level, usual.spread[measure] / size, wander)[:, 0]
    return reported(low), reported(high)


def _band(centre: Floats, sampling: Floats, wander: Floats) -> Floats:
    """`sampling` is a variance as a multiple of a coin's, and `wander` one in log-odds."""
    deviation = np.sqrt(np.minimum(sampling / noise.coin(centre) + wander, 100.0))
    band: Floats = 1 / (1 + np.exp(-noise.log_odds(centre) - _BAND * deviation))
    return band


def reported(value: float | Floats) -> float:
    """Rounded, so that the order in which events were summed does not show."""
    return round(float(value), 9)
