"""Weighing windows against what is usual: how far out each lies, and whether that matters."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.drift import noise
from rocstream.drift.history import BEGAN, WHEN, RunningSums, Windows, lead_in
from rocstream.drift.measures import AUC, CYCLE, SQUARES, TOTAL, WEIGHT
from rocstream.drift.noise import Gap
from rocstream.drift.rules import MeasureTerms
from rocstream.drift.standings import RuleState
from rocstream.drift.usual import DAY_S, HOUR_S, Usual, unfamiliar

MIN_SIZE = 3.5
"""The fewest effective observations that a window is judged on."""
_TIED_SIZE = 20
# A change must clear the smallest effect by this many standard errors.
_MARGIN = 2.2
# A sudden change counts if it is also unusual by this many.
_UNUSUAL = 2.0
# The time that an unknown cycle is allowed for its whole swing.
_SWING_S = 5 * HOUR_S
# At this age a series' wander counts double, since it has not yet seen the whole of it.
_YOUNG_BLOCKS, _YOUNG_S = 100, 7 * DAY_S
# Real models lose their skill in bursts, so by skill a window of this many blocks gets twice the
# wander. A long one gets the second share of it, as the learner errs high there.
_BURST_BLOCKS, _LASTING_SHARE = 8, 0.8
# They can even rank worse than chance for hours. So by its size a fall in AUC gets this many times
# the wander, or the second number if it is sudden.
_AUC_TAIL, _SUDDEN_AUC_TAIL = 3.0, 2.0
# But a large, lasting fall is never usual. From this length on, its wander is at most this.
_LASTING_BLOCKS, _WIDEST = 32, 0.21


class Evidence:
    """The scales on which one series is weighed from one review to the next."""

    def __init__(
        self,
        measures: Sequence[MeasureTerms],
        history: RunningSums,
        usual: Usual,
        given: Floats,
        swings: Floats,
        blocks: int,
        born_s: float,
    ) -> None:
        """A change in each measure matters only if it passes so many of its usual `swings`."""
        self.history, self.usual, self.given = history, usual, given
        self._blocks, self._born_s = blocks, born_s
        columns = np.array(measures, dtype=float).T
        self.direction, effect, relative, self._cycle, self._tail, self._brief = columns[:6]
        self.is_auc = columns[6] > 0
        self.level = noise.level(usual.baseline)
        rarer = np.where(self.direction, self.level, np.minimum(self.level, 1 - self.level))
        self.effect = effect * np.where(relative, np.maximum(rarer, 1e-6), 1.0)
        """The smallest change in each measure that the settings care for."""
        self._swings = np.maximum(swings, columns[7])
        known = usual.baseline[WEIGHT] > 0
        self._unit = np.where(known, usual.spread * noise.coin(self.level), np.inf)[:, None]
        # Two signs for each measure: twice the one that is harmful, or both if either way is.
        self._ways = np.where(self.direction, self.direction, [[1], [-1]])[..., None]

    def rough_z(self, sums: Floats) -> Floats:
        """For every measure and window, a quick z by sampling alone."""
        return self._in_errors(self._excess(sums), sums)

    def rough_harm(self, sums: Floats) -> Floats:
        """The same in the direction that alarms, and 0 if the change is too slight to matter."""
        ways = self._excess(sums) * self._ways
        harm = np.maximum(ways[0], ways[1])
        harm[harm <= self.effect[:, None] * sums[WEIGHT]] = 0.0
        return self._in_errors(harm, sums)

    def _excess(self, sums: Floats) -> Floats:
        excess: Floats = sums[TOTAL] - sums[CYCLE] - self.level[:, None] * sums[WEIGHT]
        return excess

    def _in_errors(self, excess: Floats, sums: Floats) -> Floats:
        z: Floats = excess / np.sqrt(self._unit * np.maximum(sums[SQUARES], noise.TINY))
        return z

    def wander(self, measures: Ints, lengths: Ints) -> Floats:
        """The variance beyond sampling that is allowed for windows of these lengths."""
        wander: Floats = self.usual.wander(measures, lengths) * self._tail[measures]
        return wander

    def believed(self, wander: Floats, measures: Ints, lengths: Ints) -> Floats:
        """This wander, as far as it can excuse a change by its size."""
        widest = _WIDEST**2 * np.maximum(_LASTING_BLOCKS / lengths, 1.0) * self._tail[measures] ** 2
        return np.where(self.is_auc[measures], np.minimum(wander, widest), wander)

    @cached_property
    def smallest(self) -> Floats:
        """The smallest change in each measure that matters, given its swings too."""
        smallest: Floats = np.maximum(self.effect, self._swings * self.usual.swing())
        return smallest

    @cached_property
    def _baseline_wander(self) -> Floats:
        """The usual level is itself the mean of a stretch that wandered."""
        every = np.arange(len(self.level))
        return self.wander(every, np.full(len(every), self._blocks)) / 2

    def weigh(self, standing: RuleState, measures: Ints, windows: Windows) -> tuple[Floats, Floats]:
        """How many standard errors each window is too high by: in all, and by sampling alone.

        Each window holds the sums of its own measure. A change that does not clear the smallest
        effect has no z in all.
        """
        starts, ends, sums = windows
        baseline = standing.baselines(self.history, self.given, measures, starts)
        gap = Gap.between(sums, baseline, self.usual.spread[measures])
        smallest = self.smallest[measures] * (1 + self._brief[measures] / (ends - starts))
        tied = self._all_tie(measures, sums)
        clear = np.abs(gap.rise) - smallest * ~tied > _MARGIN * gap.error
        clear &= np.minimum(gap.window_size, gap.baseline_size) >= MIN_SIZE
        if not clear.any():
            return np.zeros(len(starts)), gap.z_sampling
        when_s = self.history.fact(WHEN, ends)
        age_s = when_s - self._born_s
        youth = np.where(np.isnan(age_s), _YOUNG_BLOCKS / self._blocks, _YOUNG_S / age_s.clip(1.0))
        wander = self.wander(measures, ends - starts) + self._baseline_wander[measures]
        wander *= (1 + np.minimum(youth, 4.0)) * ~tied
        cycle = self._cycle[measures] * unfamiliar(self._born_s, when_s)
        # A given reference lies mid-swing. A learned one lies near the hour that it was made in.
        reach = np.where(self.given[WEIGHT, measures] > 0, 0.5, np.fmin(age_s / _SWING_S, 1.0))
        z = self._z(gap, measures, ends - starts, wander, (cycle * reach) ** 2) * clear
        # A change also counts if it is too sudden for wander, or for a cycle that is not yet known.
        (rows,) = (clear & ((cycle > 0) | (np.abs(z) > _UNUSUAL) & (wander > 0))).nonzero()
        if len(rows):
            sudden = self._suddenness(standing, measures[rows], windows.take(rows), cycle[rows])
            z[rows] = np.where(sudden * np.sign(z[rows]) > np.abs(z[rows]), sudden, z[rows])
        return z, gap.z_sampling

    def _all_tie(self, measures: Ints, sums: Floats) -> Bools:
        """An AUC of one half with no variance means one score for all, which is never wander."""
        tied: Bools = self.is_auc[measures] & (measures == AUC)
        tied &= np.abs(noise.mean(sums) - 0.5) < 1e-6
        if tied.any():
            tied &= (noise.variance(sums) < 1e-12) & (noise.size(sums) >= _TIED_SIZE)
        return tied

    def _z(
        self, gap: Gap, measures: Ints, lengths: Ints, wander: Floats, unknown: Floats
    ) -> Floats:
        """A fall in AUC counts by the share of the skill that is lost, or else by its size."""
        if not ((is_auc := self.is_auc[measures]).any() and wander.any()):
            return gap.z(wander, unknown)
        by_size = self.believed(wander * np.where(is_auc, _AUC_TAIL, 1.0), measures, lengths)
        z = gap.z(by_size, unknown)
        in_skill = gap.z_in_skill(wander * (_LASTING_SHARE + _BURST_BLOCKS / lengths), unknown)
        return np.where(is_auc & (z < 0), np.minimum(in_skill, z), z)

    def against(self, earlier: Ints, measures: Ints, windows: Windows) -> Gap:
        """Each window beside the stretch from an earlier mark to its start."""
        before = self.history.pick(measures, windows.starts) - self.history.pick(measures, earlier)
        return Gap.between(windows.sums, before, self.usual.spread[measures])

    def _suddenness(
        self, standing: RuleState, measures: Ints, windows: Windows, cycle: Floats
    ) -> Floats:
        """The z of each window against its lead-in, given the steps that are usual."""
        (starts, ends, _), history = windows, self.history
        earlier = lead_in(starts, ends)
        gap = self.against(earlier, measures, windows)
        span_s = history.fact(WHEN, ends) - history.fact(BEGAN, earlier)
        unknown = (cycle * np.fmin(span_s / 2 / _SWING_S, 1.0)) ** 2
        wander = 1.5 * self.usual.step(measures, ends - starts) * self._tail[measures]
        wander *= np.where(self.is_auc[measures], _SUDDEN_AUC_TAIL, 1.0)
        counts = (earlier >= standing.floor) & (np.abs(gap.rise) > 1.5 * self.effect[measures])
        z: Floats = gap.z(wander, unknown) * counts
        return z
