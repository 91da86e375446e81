"""Reading a watch: what a stretch of a series was like, beside what is usual."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift import noise
from rocstream.drift.history import BEGAN, EVENTS, PLACE, RECENT_BLOCKS, WHEN, RunningSums
from rocstream.drift.measures import AUC, WEIGHT
from rocstream.drift.noise import Gap
from rocstream.drift.results import Change
from rocstream.drift.rules import Rule
from rocstream.drift.usual import Usual
from rocstream.drift.watch import Watch

_DIGITS = 9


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


class StretchSums(NamedTuple):
    """What a `StretchReading` is worked out from."""

    window: Floats
    baseline: Floats
    spread: float
    wander: float
    is_auc: bool
    events: float


def stretch_sums(
    watch: Watch, measure: int, since: float, until: float, place: float, timed: bool
) -> StretchSums | None:
    """The stretch nearest to these bounds, as it was known at `place`. None if nothing was.

    The place must lie within the last step, so that the answer does not depend on batching.
    """
    history = watch.history
    block = history.last_by(place)
    marks, usual = history.lasting(block), watch.usual_at(block)
    baseline = usual.baseline[:, measure]
    if not (block and baseline[WEIGHT]):
        return None
    facts = history.fact(slice(None), marks)
    begins = np.maximum(facts[BEGAN if timed else PLACE, :-1], -1e18 if timed else 0)
    ends = facts[WHEN if timed else PLACE, 1:]
    # Old marks lie far apart. A span between two counts if most of it, or else half, is inside.
    for part in (0.2, 0.5):
        margin = part * (ends - begins)
        if len(inside := ((begins + margin >= since) & (ends - margin <= until)).nonzero()[0]):
            break
    else:
        return None
    first, last = inside[0], inside[-1] + 1
    window = history.pick(measure, marks[last]) - history.pick(measure, marks[first])
    if noise.size(window) < 1:
        return None
    wander = float(usual.wander(np.array(measure), marks[last] - marks[first]))
    events, is_auc = facts[EVENTS, last] - facts[EVENTS, first], watch.measures[measure].is_auc
    return StretchSums(window, baseline, usual.spread[measure], wander, is_auc, events)


def read(stretches: Sequence[StretchSums]) -> list[StretchReading]:
    """The reading of each stretch. Many at once cost little more than one."""
    if not stretches:
        return []
    columns = (np.array(column).T for column in zip(*stretches, strict=True))
    window, baseline, spread, wander, is_auc, events = columns
    gap, current = Gap.between(window, baseline, spread), noise.mean(window)
    numbers = (
        *(gap.usual, current),
        *noise.band(gap.usual, spread / gap.window_size, wander, is_auc),
        *(gap.z_of(wander, is_auc), gap.z_sampling),
        np.sqrt(spread * noise.coin((gap.usual + current) / 2) / gap.window_size),
        events,
    )
    return [*map(StretchReading._make, np.array(numbers).T.round(_DIGITS).tolist())]


def recent(
    watch: Watch, rules: Sequence[Rule], with_band: bool = True
) -> tuple[Floats, Floats, Floats]:
    """For each measure of these rules: its usual level, its recent value and the range for that."""
    history, usual, baseline = watch.history, watch.usual, watch.usual.baseline.copy()
    rows: list[int] = []
    starts: list[int] = []
    for rule in rules:
        standing = watch.standings[rule.name]
        rows += rule.measures
        starts += [standing.alarm.start if standing.alarm else standing.floor] * len(rule.measures)
        if standing.alarm:
            baseline[:, rule.measures] = standing.alarm.baseline[:, rule.measures]
    measures, marks = np.array(rows), np.maximum(starts, history.blocks - RECENT_BLOCKS)
    window = history.sums[:, measures, -1] - history.pick(measures, marks)
    baseline = baseline[:, measures]
    known = np.where(baseline[WEIGHT] > 0, 0.0, np.nan)
    current, band = np.where(window[WEIGHT] > 0, noise.mean(window), np.nan), known
    if with_band:
        band = known + noise.band(
            noise.expected(window, baseline),
            usual.spread[measures] / np.maximum(noise.size(window), 1.0),
            usual.wander(measures, history.blocks - marks),
            np.array([watch.measures[row].is_auc for row in rows]),
        )
    return noise.level(baseline) + known, current, band


def period_band(usual: Usual, hours_s: Floats, size: float, blocks: float) -> tuple[float, float]:
    """The usual AUC of a period that spans these times, with so many observations and blocks."""
    level = noise.level(usual.baseline)[AUC] + usual.offsets(hours_s)[AUC].mean()
    wander = usual.wander(np.array([AUC]), np.array([round(blocks)]))[0]
    low, high = noise.band(level, usual.spread[AUC] / size, wander, True)
    return reported(low), reported(high)


def reported(value: float | Floats) -> float:
    """Rounded, so that the order in which events were summed does not show."""
    return round(float(value), _DIGITS)
