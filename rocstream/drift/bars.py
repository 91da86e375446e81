"""How many standard errors a window must pass for an alarm."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.drift import noise
from rocstream.drift.history import Windows
from rocstream.drift.measures import WEIGHT
from rocstream.drift.rules import Rule
from rocstream.drift.usual import DAY_S, WEEK_S

# A fall is deep if it leaves less than this share of the skill, as from an AUC of 0.7 to 0.6, or
# takes this much from its log-odds, as from 0.9 to 0.77.
_DEEP_SKILL, _DEEP_LOG_ODDS = 0.5, 1.0
# In the measured AUC of a whole model, a fall as from 0.9 to 0.86 is deep.
_DEEP_OVERALL = 0.82
# Healthy models have bursts of bad hours. A fall is lasting once it has gone on for this long.
_LASTING_DAYS = 2 / 3
# A lasting fall by this much in log-odds, as from 0.9 to 0.67, within so many days, has a bar
# that is so much lower.
_COLLAPSE, _COLLAPSE_DAYS, _COLLAPSE_RELIEF = 1.5, 5, 0.8
# Half of the false-alarm chance is spent within three times this many blocks.
_SPENDING_BLOCKS = 200
# Overlapping windows cross a bar about as often as this many separate tests of each block would.
_TESTS_PER_BLOCK = 1.5
_CAUTIOUS_BLOCKS, _CAUTIOUS_EVENTS, _CAUTIOUS_S = 35, 4500, 10 * DAY_S
# A wandering series may take this many times its false-alarm chance for deep falls in a year. The
# whole model needs less of that than its segments do, as it has more events.
_YEARLY, _LARGEST_SHARE = 33.0, 0.15
# A slow series spends no more than this on a block, since its false alarms take weeks to clear.
_MOST_A_BLOCK = 1e-4
# With no times there are no years. It may take this many times the chance in its life, for falls
# that last this many blocks.
_UNTIMED_DEEP, _UNTIMED_BLOCKS = 5.0, 8
# A deep, lasting fall that began with a version has one possible start, and not thousands. So it
# needs only this bar.
_FROM_DEPLOY_BAR = 3.4


class Terms(NamedTuple):
    """What sets a series' bars, as of a review."""

    share: float = 1.0
    """Its part of the model's false-alarm chance."""
    caution: float = 1.0
    """A factor on all of them."""
    age_s: float = math.nan
    blocks_a_year: float = math.nan


class Bars:
    """The bars of one series from one review to the next.

    The usual bar rises with age, so that the false-alarm chance lasts for ever. No bar keeps a
    series that wanders quiet for life, so there deep falls have a lower one, set by the year.
    """

    def __init__(
        self, chance: float, blocks: int, terms: Terms, wanders: bool, is_deploy: bool
    ) -> None:
        """A series `is_deploy` if it is a version that is held to its model's usual ranking."""
        self._chance, self._blocks, self._terms = chance * terms.share, blocks, terms
        self._timed, self._is_deploy = not math.isnan(terms.age_s), is_deploy and wanders
        self._deep = math.inf
        if wanders and not self._timed:
            self._deep = self._for_life(_UNTIMED_DEEP)
        elif wanders and terms.age_s > 2 * WEEK_S:
            yearly = _YEARLY * chance * min(terms.share, _LARGEST_SHARE)
            self._deep = self._for_chance(min(yearly / terms.blocks_a_year, _MOST_A_BLOCK))

    def _for_chance(self, chance_a_block: float) -> float:
        return -NormalDist().inv_cdf(chance_a_block / _TESTS_PER_BLOCK) * self._terms.caution

    def _for_life(self, part: float) -> float:
        """The chance spent on a block falls with age to the power 1.5, which sums to one."""
        spent = 0.5 * math.sqrt(_SPENDING_BLOCKS) / (self._blocks + _SPENDING_BLOCKS) ** 1.5
        return self._for_chance(self._chance * part * spent)

    def blocks_in(self, days: float) -> float:
        """NaN if events have no times."""
        return self._terms.blocks_a_year / 365 * days if self._timed else math.nan

    def lowest(self, rule: Rule) -> float:
        deep = min(self._deep - _COLLAPSE_RELIEF, _FROM_DEPLOY_BAR if self._is_deploy else math.inf)
        return min(self._for_life(rule.chance), deep if rule.of_auc else math.inf)

    def of(self, rule: Rule, windows: Windows, usual: Floats, by_main: Bools) -> Floats:
        """The bar for each test. `windows` and `usual` are of the rule's first measure, and
        `by_main` says which tests are of that measure.
        """
        lengths = windows.ends - windows.starts
        bar = np.full(len(lengths), self._for_life(rule.chance))
        if rule.of_auc and self._deep < math.inf:
            bar = np.minimum(bar, self._for_deep_falls(rule, windows, usual, by_main))
        bar += _surcharge(lengths)
        return bar

    def _for_deep_falls(
        self, rule: Rule, windows: Windows, usual: Floats, by_main: Bools
    ) -> Floats:
        starts, ends, sums = windows
        auc = np.where(sums[WEIGHT] > 0, noise.level(sums), usual)
        kept, lengths = noise.skill_kept(auc, usual), ends - starts
        deep = is_deep(auc, usual)
        if not self._timed:
            return np.where(deep & (lengths >= _UNTIMED_BLOCKS), self._deep, math.inf)
        overall = by_main & (rule.labelled and self._terms.share > _LARGEST_SHARE)
        eased = (deep | overall & (kept < _DEEP_OVERALL)) & (lengths >= rule.deep_blocks)
        lasting = lengths >= self.blocks_in(_LASTING_DAYS)
        collapse = lasting & (noise.log_odds(usual) - noise.log_odds(auc) > _COLLAPSE)
        collapse &= lengths <= self.blocks_in(_COLLAPSE_DAYS)
        bar = np.where(eased, self._deep - _COLLAPSE_RELIEF * collapse, math.inf)
        from_deploy = self._is_deploy & lasting & (3 * starts <= ends) & deep
        return np.where(from_deploy, np.minimum(bar, _FROM_DEPLOY_BAR), bar)


def is_deep(auc: Floats, usual: Floats) -> Bools:
    fall = noise.log_odds(usual) - noise.log_odds(auc)
    deep: Bools = (fall > _DEEP_LOG_ODDS) | (noise.skill_kept(auc, usual) < _DEEP_SKILL)
    return deep


def _surcharge(lengths: Ints) -> Floats:
    """A short window serves only changes so large that a higher bar hardly slows them."""
    extra: Floats = np.maximum(0.25 * np.log2(6 / lengths), 0.0)
    return extra


def caution(blocks: int, events: float, age_s: float) -> float:
    """A factor on the bar, while too little has passed to show whether events are dependent."""
    early = max(_CAUTIOUS_BLOCKS / blocks, _CAUTIOUS_S / max(age_s, 1.0) if age_s >= 0 else 0.0)
    lacking = min(early, _CAUTIOUS_EVENTS / max(events, 1))
    return min(max(math.pow(lacking, 0.75), 1.0), 3.0)
