"""How surprising a window is, given sampling error and the wander that is usual."""

from typing import NamedTuple, Self

import numpy as np

from rocstream.arrays import Bools, Floats
from rocstream.drift.measures import CYCLE, NOISE, SQUARES, TOTAL, WEIGHT

TINY = 1e-100
_EDGE = 1e-9
# An AUC's skill is its log-odds. That wanders in proportion to itself plus this, so a weak model
# that falls to chance has come nearly as far as a strong one.
_SKILL_OFFSET = 0.12
# A fall in skill is measured from this many standard errors above the window.
_BENEFIT = 1.5


def mean(sums: Floats) -> Floats:
    value: Floats = sums[TOTAL] / np.maximum(sums[WEIGHT], TINY)
    return value


def level(sums: Floats) -> Floats:
    """The mean, less what the hours and weekdays of its blocks added to it."""
    value: Floats = (sums[TOTAL] - sums[CYCLE]) / np.maximum(sums[WEIGHT], TINY)
    return value


def variance(sums: Floats) -> Floats:
    """The variance of `mean`, were events independent."""
    value: Floats = sums[NOISE] / np.maximum(sums[WEIGHT] ** 2, TINY)
    return value


def size(sums: Floats) -> Floats:
    """The effective number of observations."""
    value: Floats = sums[WEIGHT] ** 2 / np.maximum(sums[SQUARES], TINY)
    return value


def coin(share: Floats) -> Floats:
    """The variance of a coin with this chance: the most that a measure with this mean can have."""
    value: Floats = np.maximum(share * (1 - share), _EDGE)
    return value


def dispersion(sums: Floats) -> Floats:
    """The variance of one observation, as a multiple of a coin's. It is 1 until there is data."""
    unit = sums[NOISE] / np.maximum(sums[SQUARES], TINY)
    doubt = 0.5 / np.maximum(size(sums), 1e-3)
    value: Floats = (unit + doubt) / (coin(mean(sums)) + doubt)
    return value


def log_odds(share: Floats) -> Floats:
    share = np.minimum(np.maximum(share, _EDGE), 1 - _EDGE)
    value: Floats = np.log(share / (1 - share))
    return value


def skill_kept(auc: Floats, usual: Floats) -> Floats:
    """The share of the usual AUC's log-odds that this one has: 1 if the same, and 0 at chance.

    >>> skill_kept(np.array([0.9, 0.75, 0.5]), np.array(0.9)).round(2)
    array([1. , 0.5, 0. ])
    """
    share: Floats = log_odds(auc) / np.maximum(log_odds(usual), 0.05)
    return share


def expected(window: Floats, baseline: Floats) -> Floats:
    """What the baseline foretells for the window's hours and weekdays."""
    base = level(baseline)
    value = base + window[CYCLE] / np.maximum(window[WEIGHT], TINY)
    lowest, highest = np.maximum(base / 4, 0.0), np.minimum((3 + base) / 4, 1.0)
    bounded: Floats = np.minimum(np.maximum(value, lowest), highest)
    return bounded


class Gap(NamedTuple):
    """How far windows lie above what their baselines foretell."""

    usual: Floats
    rise: Floats
    error: Floats
    """The standard error of `rise`, by sampling alone."""
    window_size: Floats
    baseline_size: Floats
    spread: Floats

    @classmethod
    def between(cls, window: Floats, baseline: Floats, spread: Floats) -> Self:
        """`spread` is the measure's `dispersion`.

        Near 0 and 1 a measure is skewed. Taking its variance a third of the way from the expected
        value to the observed one allows for that, as a likelihood ratio would.
        """
        ours, theirs = np.maximum(size(window), 1e-9), np.maximum(size(baseline), 1e-9)
        usual = expected(window, baseline)
        rise = mean(window) - usual
        midway = coin(usual + rise * (1 + ours / (ours + theirs)) / 3)
        # A measure that varies less than a coin has room to vary more as it moves towards a half.
        room = np.minimum(np.maximum(midway / coin(usual), 1.0), np.minimum(spread, 1.0) ** -2)
        error = np.sqrt(np.maximum(spread * midway * room**0.3 * (1 / ours + 1 / theirs), TINY))
        return cls(usual, rise, error, ours, theirs, spread)

    @property
    def z_sampling(self) -> Floats:
        """The rise in standard errors, were the series free of wander."""
        z: Floats = self.rise / self.error
        return z

    def z(self, wander: Floats, unknown: Floats | float = 0.0) -> Floats:
        """The rise in standard errors of sampling and wander together.

        `wander` is the variance that is usual beyond sampling, and `unknown` that of a cycle which
        may yet show. Both are in log-odds.
        """
        if not np.any(variance := wander + unknown):
            return self.z_sampling
        z: Floats = self.rise / np.sqrt(self.error**2 + variance * self._slope() ** 2)
        return z

    def z_in_skill(self, wander: Floats, unknown: Floats | float = 0.0) -> Floats:
        """The same for an AUC, whose wander shrinks as it falls. Only a fall to chance counts."""
        fall = np.maximum(np.minimum(-self.rise, self.usual - 0.5), 0.0)
        sure = np.maximum(fall - _BENEFIT * self.error, fall / 10)
        usual, now = (
            np.maximum(log_odds(it), 0) + _SKILL_OFFSET for it in (self.usual, self.usual - sure)
        )
        slope = sure / np.maximum(usual * np.log(usual / now), TINY)
        z: Floats = -fall / np.sqrt(
            self.error**2 + wander * slope**2 + unknown * self._slope() ** 2
        )
        return z

    def _slope(self) -> Floats:
        """The rise for each unit of log-odds."""
        # One observation at the expected value keeps the log-odds of an empty window finite.
        edge = 0.5 / (self.baseline_size + 1)
        usual = np.minimum(np.maximum(self.usual, edge), 1 - edge)
        seen = usual + self.rise * self.window_size / (self.window_size + self.spread)
        slope: Floats = self.rise / np.maximum(np.abs(log_odds(seen) - log_odds(usual)), 1e-50)
        return slope

    def z_of(self, wander: Floats, is_auc: Bools | bool) -> Floats:
        """Whichever of the two suits each measure."""
        z = self.z(wander)
        return (
            np.where(is_auc & (z < 0), np.minimum(self.z_in_skill(wander), z), z)
            if np.any(is_auc)
            else z
        )


def band(centre: Floats, sampling: Floats, wander: Floats, is_auc: Bools | bool) -> Floats:
    """The low and the high end of the usual range: 2.5 standard deviations each way.

    `sampling` is a variance as a multiple of a coin's, and `wander` one in log-odds.
    """
    odds, reach = log_odds(centre), 2.5 * np.sqrt(wander)
    skill = np.maximum(odds, 0.0) + _SKILL_OFFSET
    in_skill = skill * -np.expm1(-reach / skill)
    error = 2.5 * np.sqrt(sampling / coin(centre))
    down, up = np.hypot(error, np.where(is_auc, in_skill, reach)), np.hypot(error, reach)
    ends: Floats = 1 / (1 + np.exp(np.array([np.minimum(down, 25), -np.minimum(up, 25)]) - odds))
    return ends
