"""How surprising a window is, and how surprising it must be for an alarm."""

import math
from statistics import NormalDist

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.drift.measures import CYCLE, NOISE, SQUARES, TOTAL, WEIGHT

TINY = 1e-100
# Half of the false-alarm chance is spent within three times this many blocks.
_SPENDING_BLOCKS = 200
# Overlapping windows cross a bar about as often as this many separate tests of each block would.
_TESTS_PER_BLOCK = 1.5
_CAUTIOUS_BLOCKS, _CAUTIOUS_EVENTS, _CAUTIOUS_S = 35, 4500, 10 * 86_400.0
_EDGE = 1e-9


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


def expected(window: Floats, baseline: Floats) -> Floats:
    """What the baseline foretells for the window's hours and weekdays."""
    base = level(baseline)
    value = base + window[CYCLE] / np.maximum(window[WEIGHT], TINY)
    lowest, highest = np.maximum(base / 4, 0.0), np.minimum((3 + base) / 4, 1.0)
    bounded: Floats = np.minimum(np.maximum(value, lowest), highest)
    return bounded


def surprise(window: Floats, baseline: Floats, spread: Floats, wander: Floats | float) -> Floats:
    """By how many standard errors the window lies above what the baseline foretells.

    `spread` is the measure's `dispersion`, and `wander` the variance that it has beyond sampling,
    in log-odds. Near 0 and 1 a measure is skewed. Taking its variance a third of the way from the
    expected value to the observed one allows for that, as a likelihood ratio would.
    """
    ours, theirs = np.maximum(size(window), 1e-9), np.maximum(size(baseline), 1e-9)
    usual = expected(window, baseline)
    gap = mean(window) - usual
    between = coin(usual + gap * (1 + ours / (ours + theirs)) / 3)
    # A measure that varies less than a coin has room to vary more as it moves towards a half.
    room = np.clip(between / coin(usual), 1.0, 1 / np.minimum(spread, 1.0) ** 2) ** 0.3
    error = spread * between * room * (1 / ours + 1 / theirs)
    if np.any(wander):
        # One observation at the expected value keeps the log-odds of an empty window finite.
        usual = np.clip(usual, 0.5 / (theirs + 1), 1 - 0.5 / (theirs + 1))
        odds = log_odds(usual + gap * ours / (ours + spread)) - log_odds(usual)
        error = error + wander * gap * gap / np.maximum(odds * odds, TINY)
    value: Floats = gap / np.sqrt(np.maximum(error, TINY))
    return value


def bar(chance: float, blocks: int) -> float:
    """The standard errors that a window must pass at this age, so that `chance` lasts for ever.

    The chance spent on a block falls with age to the power 1.5, which sums to one.
    """
    share = 0.5 * math.sqrt(_SPENDING_BLOCKS) / (blocks + _SPENDING_BLOCKS) ** 1.5
    return -NormalDist().inv_cdf(chance * share / _TESTS_PER_BLOCK)


def surcharge(lengths: Ints) -> Floats:
    """Standard errors added to the bar for windows of these lengths.

    A short window serves only changes so large that a higher bar hardly slows them.
    """
    extra: Floats = np.maximum(0.25 * np.log2(6 / lengths), 0.0)
    return extra


def yearly_bar(alarms: float, blocks_a_year: float) -> float:
    """The standard errors that a window must pass, for this many false alarms a year."""
    return -NormalDist().inv_cdf(min(alarms / blocks_a_year / _TESTS_PER_BLOCK, 1e-4))


def caution(blocks: int, events: float, age_s: float) -> float:
    """A factor on the bar, while too little has passed to show whether events are dependent."""
    early = max(_CAUTIOUS_BLOCKS / blocks, _CAUTIOUS_S / max(age_s, 1.0) if age_s >= 0 else 0.0)
    lacking = min(early, _CAUTIOUS_EVENTS / max(events, 1))
    return min(max(math.pow(lacking, 0.75), 1.0), 3.0)
