"""Learning how a series usually varies: by hour and weekday, and at each length of window."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.drift import noise
from rocstream.drift.history import WHEN, RunningSums
from rocstream.drift.measures import PARTS, SQUARES, TOTAL, WEIGHT
from rocstream.drift.noise import TINY

HOUR_S, DAY_S, WEEK_S = 3600.0, 86_400.0, 604_800.0
YOUTH_S = 3 * WEEK_S
"""Up to this age, a series has not yet seen enough to know its cycles and its wander."""
_HOURS = 168
# Hour 0 of the week is the epoch's, a Thursday. These hours are a weekend somewhere on earth.
_WEEKEND = (36, 108)
# The cycle is fitted by hour of the day, then by weekday, then by hour of the week.
_GROUPINGS = [
    ((np.arange(_HOURS) % 24)[:, None] == np.arange(24), DAY_S),
    ((np.arange(_HOURS) // 24)[:, None] == np.arange(7), WEEK_S),
    (np.eye(_HOURS, dtype=bool), WEEK_S),
]
_SEEN, _EXPECTED, _INFORMATION, _PAIRS, _SIGNED = range(5)
# A difference counts for at most this many times the usual variance, so a step is not learned.
_CLIP = 12.0
_FEWEST_PAIRS, _MOST_PAIRS = 3, 400
# The standard errors from which wander begins to count, and from which it is beyond doubt.
_DOUBTFUL, _SURE = 2.0, 4.0
# The square of the standard errors from which the mean of some differences is a trend.
_TREND = 6.0
# The wander that no window averages out, as a multiple of the longest step that was measured.
_TAIL = 0.7


class Usual(NamedTuple):
    """What was known at one review, with an entry for each measure."""

    baseline: Floats
    """The sums that give the usual level."""
    spread: Floats
    """See `noise.dispersion`."""
    steps: Floats
    """For each k, the variance beyond sampling that tells a stretch of 2**k blocks from the next,
    in log-odds."""
    wander_table: Floats
    """The same between a stretch and the usual level."""
    cycle: Floats | None = None
    """What each hour of the week adds to the level. None if nothing does."""
    clustering: Floats | float = 1.0
    """The factor within `spread` that is there because neighbouring events are alike."""
    wanders: bool = False
    """Whether it is beyond doubt that events are not independent."""

    @classmethod
    def unknown(cls, measures: int) -> Self:
        none = np.zeros((measures, 1))
        return cls(np.zeros((PARTS, measures)), np.ones(measures), none, none)

    def wander(self, measures: Ints, lengths: Ints) -> Floats:
        """The variance beyond sampling of windows of these lengths, in log-odds.

        Past the longest that has been measured, it is assumed not to shrink.
        """
        return _between_scales(self.wander_table, measures, lengths)

    def with_loan(self, lent: Self, share: float, shift: int) -> Self:
        """With at least this share of the wander of a series that has 2**shift times the blocks."""
        scales = np.arange(max(self.steps.shape[1], lent.steps.shape[1] - shift))
        steps, table = (
            np.maximum(
                ours.take(scales, 1, mode="clip"),
                share * theirs.take(scales + shift, 1, mode="clip"),
            )
            for ours, theirs in ((self.steps, lent.steps), (self.wander_table, lent.wander_table))
        )
        return self._replace(steps=steps, wander_table=table, wanders=self.wanders or lent.wanders)

    def step(self, measures: Ints, lengths: Ints) -> Floats:
        """The same for the difference between a window and the stretch just before it."""
        return 2 * _between_scales(self.steps, measures, 2 * lengths)

    def offsets(self, when_s: Floats) -> Floats:
        """What the cycle adds to each measure at these times."""
        if self.cycle is None:
            return np.zeros((len(self.spread), len(when_s)))
        offsets: Floats = self.cycle[:, _hour_of_week(when_s)] * np.isfinite(when_s)
        return offsets

    def swing(self) -> Floats:
        """The standard deviation of each measure's true value over time."""
        daily = 0.0 if self.cycle is None else (self.cycle.astype(float) ** 2).mean(axis=1)
        every = np.arange(len(self.spread))
        wander = self.wander(every, np.full(len(every), 4))
        swing: Floats = np.sqrt(daily + wander * noise.coin(noise.level(self.baseline)) ** 2)
        return swing


def _between_scales(table: Floats, measures: Ints, lengths: Ints) -> Floats:
    if not table.any():
        return np.zeros(np.broadcast(measures, lengths).shape)
    scale = np.minimum(np.log2(np.maximum(lengths, 1)), table.shape[1] - 1)
    low, high = table[measures, scale.astype(int)], table[measures, np.ceil(scale).astype(int)]
    value: Floats = low + (high - low) * (scale % 1)
    return value


def _hour_of_week(when_s: Floats) -> Ints:
    return np.where(np.isfinite(when_s), when_s / HOUR_S, 0.0).astype(np.int64) % _HOURS


def unfamiliar(born_s: float, when_s: Floats) -> Floats:
    """From 0 to 1, how much of a cycle that the series has not yet seen may show at these times."""
    age_s = when_s - born_s
    if not (age_s < WEEK_S).any():
        return np.zeros(len(when_s))
    daily = np.interp(age_s, [1.25 * DAY_S, 3 * DAY_S], [1.0, 0.0])
    hours = _hour_of_week(np.append(when_s, born_s))
    weekend = (hours >= _WEEKEND[0]) & (hours < _WEEKEND[1])
    weekly = 0.7 * ((weekend[:-1] | weekend[-1]) & (age_s < WEEK_S))
    share: Floats = np.nan_to_num(np.maximum(daily, weekly))
    return share


class Learner:
    """Gathers the evidence for `Usual` from blocks, in order, in a fixed amount of memory."""

    def __init__(self, measures: int) -> None:
        self.learned = 0
        """The blocks that it has taken in or passed over."""
        # The marks from which it takes in wander and the cycle. Infinite during an incident.
        self._wander_from: float = 0
        self._cycle_from: float = 0
        self._pairs = np.zeros((5, measures, 1))
        self._hours: Floats | None = None

    def learn(self, history: RunningSums, upto: int, usual: Usual) -> None:
        """Take in the blocks up to this mark."""
        learned, self.learned = self.learned, max(self.learned, upto)
        if (first := max(learned, self._wander_from)) < upto:
            self._learn_steps(history, int(first), upto, usual)
        if (first := max(learned, self._cycle_from)) < upto:
            self._learn_hours(history, int(first), upto)

    def pause(self, wander_too: bool) -> None:
        self._cycle_from = math.inf
        if wander_too:
            self._wander_from = math.inf

    def resume(self, mark: int) -> None:
        self._cycle_from = min(self._cycle_from, mark)
        self._wander_from = min(self._wander_from, mark)

    def _learn_steps(self, history: RunningSums, first: int, upto: int, usual: Usual) -> None:
        """Compare each stretch of 2**k blocks with the one before it.

        Differences between neighbours take in little of a slow decay, and a step only once.
        """
        ends, lengths = np.arange(first + 1, upto + 1), 1 << np.arange(upto.bit_length())
        due = (ends[:, None] & lengths - 1 == 0) & (
            ends[:, None] - 2 * lengths >= self._wander_from
        )
        row, scale = due.nonzero()
        if not len(row):
            return
        ends, lengths = ends[row], lengths[scale]
        middle = history.at(ends - lengths)
        early, late = middle - history.at(ends - 2 * lengths), history.at(ends) - middle
        sizes = noise.size(early), noise.size(late)
        # Weighing each difference by its information keeps a nearly empty stretch from ruling.
        information = sizes[0] * sizes[1] / np.maximum(sizes[0] + sizes[1], TINY)
        coin = noise.coin(noise.mean(early + late))
        rise = noise.level(late) - noise.level(early)
        seen = information * rise**2 / coin
        information *= coin
        spread = (usual.spread / usual.clustering)[:, None]
        counted = information > 0.2 * spread
        expected = spread * counted
        if usual.baseline[WEIGHT].any():
            steps = usual.steps[:, np.minimum(scale, usual.steps.shape[1] - 1)]
            seen = np.minimum(seen, _CLIP * (expected + 2 * information * steps))
        seen, information = seen * counted, information * counted
        if (lacking := scale.max() + 1 - self._pairs.shape[-1]) > 0:
            self._pairs = np.concatenate([self._pairs, np.zeros((5, len(seen), lacking))], axis=-1)
        values = [seen, expected, information, counted, np.sqrt(seen) * np.sign(rise)]
        self._pairs = _add_in_order(self._pairs, scale, values)

    def _learn_hours(self, history: RunningSums, first: int, upto: int) -> None:
        marks = np.arange(first, upto + 1)
        when_s = history.fact(WHEN, marks[1:])
        if (timed := np.isfinite(when_s)).any():
            sums = history.at(marks)[WEIGHT : TOTAL + 1]
            blocks = (sums[..., 1:] - sums[..., :-1]).compress(timed, axis=-1)
            if self._hours is None:
                self._hours = np.zeros((*blocks.shape[:2], _HOURS))
            self._hours = _add_in_order(self._hours, _hour_of_week(when_s[timed]), blocks)

    def review(self, baseline: Floats, spread: Floats, age_s: float) -> Usual:
        """What is usual, by all that has been learned. Older evidence then fades."""
        ratio = self._pairs[_SEEN, :, 0] / np.maximum(self._pairs[_EXPECTED, :, 0], TINY)
        steps, evidence = self._steps(is_young=age_s < YOUTH_S)
        clustering = np.minimum(np.maximum(ratio / 2, 1.0), 4.0)
        if math.isnan(age_s) and evidence > _SURE - 1:
            # With no times, slight dependence is more likely short runs of like events than wander.
            clustering = np.maximum(clustering, np.minimum(ratio, 1.3))
        # A window is off by its own step, and by those of all the longer stretches that hold it.
        table = steps[:, ::-1].cumsum(axis=1)[:, ::-1] / 2 + _TAIL * steps[:, -1:]
        wanders = evidence > _SURE
        usual = Usual(baseline, spread * clustering, steps, table, None, clustering, wanders)
        self._pairs = self._pairs / np.maximum(self._pairs[_PAIRS] / _MOST_PAIRS, 1.0)
        if self._hours is None or not age_s > DAY_S:
            return usual
        if (cycle := self._cycle(usual, age_s)) is not None and age_s < YOUTH_S:
            # Much of what has passed for wander so far was the cycle, which is now known better.
            self._pairs = self._pairs / np.clip(self._pairs[_PAIRS] / 6, 1.0, 3.0)
        return usual._replace(cycle=cycle)

    def _steps(self, is_young: bool) -> tuple[Floats, float]:
        """`Usual.steps`, and the standard errors by which any of them is above zero."""
        scales = max(int((self._pairs[_PAIRS].max(axis=0) >= _FEWEST_PAIRS).sum()), 1)
        seen, expected, information, pairs, signed = self._pairs[..., :scales]
        # Steps that keep going one way are a trend, and only what is left of them is wander. In a
        # young series they may as well be part of one slow swing.
        trend = signed**2 / np.maximum(pairs, 1)
        rest = (seen - trend) / np.maximum(pairs - 1, 1)
        is_trend = (trend > _TREND * rest) & (pairs >= _FEWEST_PAIRS) & (not is_young)
        seen = np.where(is_trend, rest * pairs, seen)
        error = np.sqrt(3 / np.maximum(pairs, 1))
        ratio = seen / np.maximum(expected, TINY)
        # Unless some measure is clearly past what sampling explains, events are independent.
        evidence = float(((np.cbrt(ratio) - 1) * 3 / error).max())
        if evidence <= _DOUBTFUL:
            return np.zeros_like(seen), evidence
        excess = np.maximum(seen - expected * (1 + error / 2), 0.0) / np.maximum(
            2 * information, TINY
        )
        steps = excess * min(evidence - _DOUBTFUL, 1.0) * (1 + error * error)
        # Where a few pairs happen to agree, the wander has at best averaged out as chance does.
        for scale in range(1, scales):
            floor = steps[:, scale - 1] * np.where(pairs[:, scale] < 16, 0.5, 0.0)
            np.maximum(steps[:, scale], floor, out=steps[:, scale])
        return np.minimum(steps, 25.0), evidence

    def _cycle(self, usual: Usual, age_s: float) -> Floats | None:
        """Each grouping's effects, shrunk by how much of them sampling and wander explain."""
        assert self._hours is not None
        weight, total = self._hours
        whole = np.maximum(weight.sum(axis=1, keepdims=True), TINY)
        centre = total.sum(axis=1, keepdims=True) / whole
        coin, every = noise.coin(centre), np.arange(len(weight))
        per_weight = usual.baseline[SQUARES] / np.maximum(usual.baseline[WEIGHT], TINY)
        unit = (usual.spread * per_weight)[:, None] * coin
        cycle = np.zeros_like(weight)
        for members, period_s in _GROUPINGS:
            if (visits := age_s / period_s) < 1:
                break
            weights = weight @ members
            effect = (total - weight * (centre + cycle)) @ members / np.maximum(weights, TINY)
            groups = np.maximum(np.count_nonzero(weights, axis=1), 1)
            wander = usual.wander(every, (self.learned / visits / groups).astype(np.int64))
            error = unit / np.maximum(weights, TINY) + wander[:, None] * coin**2 / visits
            doubt = 1 + 1.5 / np.sqrt(groups)[:, None]
            beyond = (weights > 0) * weights * (effect**2 - doubt * error)
            real = np.maximum(beyond.sum(axis=1, keepdims=True) / whole, 0.0)
            cycle += (effect * real / np.maximum(real + error, TINY)) @ members.T
        cycle -= (cycle * weight).sum(axis=1, keepdims=True) / whole
        return cycle if cycle.any() else None

    def state(self) -> list[Any]:
        return [self.learned, self._wander_from, self._cycle_from, self._pairs, self._hours]

    def restore(self, state: list[Any]) -> None:
        self.learned, self._wander_from, self._cycle_from, self._pairs, self._hours = state


def _add_in_order(table: Floats, columns: Ints, values: Any) -> Floats:
    """Add values to these columns of a table one at a time, so that batching changes no bit."""
    rows, table = np.arange(0, table.size, table.shape[-1])[:, None], table.copy()
    np.add.at(table.reshape(-1), (rows + columns).ravel(), np.ravel(values))
    return table
