"""The sequential test: after each block, do the latest windows lie in the usual range?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.drift import noise
from rocstream.drift.history import BEGAN, WHEN, RunningSums, lead_in, windows
from rocstream.drift.measures import CYCLE, SQUARES, TOTAL, WEIGHT
from rocstream.drift.rules import MeasureTerms, Rule
from rocstream.drift.usual import DAY_S, HOUR_S, WEEK_S, Usual, unfamiliar

# The fewest effective observations that a window is judged on.
_MIN_SIZE = 3.5
_TIED_SIZE = 50
# These four are in standard errors. A change must clear the smallest effect by the first. A
# recovery must improve on its episode by the second. A backing measure counts if the main one has
# moved by the third. A sudden change counts if it is also unusual by the fourth.
_MARGIN, _RECOVERY_BAR, _BACKED_BAR, _UNUSUAL = 2.2, 3.3, 3.0, 2.0
# A window gets the full test if it reaches this share of the bar by sampling error alone.
_SCREEN = 0.65
# The time that an unknown cycle is allowed for its whole swing.
_SWING_S = 5 * HOUR_S
# From this length on, a window is excused no more wander than `MeasureTerms.widest`.
_LASTING_BLOCKS = 32
# A fall in the log-odds of AUC by this much is deep, as from 0.9 to 0.77.
_DEEP = 1.0
# In the measured AUC of a whole model, a fall as from 0.9 to 0.86 is deep.
_DEEP_OVERALL = 0.4
# A wandering series may take this many times its false-alarm chance for deep falls in a year. The
# whole model needs less of that than its segments do, as it has more events.
_YEARLY, _LARGEST_SHARE = 70.0, 0.15
_YEAR_S = 365 * DAY_S
# With no times there are no years, and it may take this many times the chance in its life.
_UNTIMED_DEEP = 5.0
# At this age a series' wander counts double, and up to the last its mild episodes are learned.
_YOUNG_BLOCKS, _YOUNG_S, _YOUTH_S = 100, 10 * DAY_S, 3 * WEEK_S


class Terms(NamedTuple):
    """What sets a series' bars, as of a review."""

    chance: float
    blocks: int
    born_s: float
    lent: bool
    """Whether its given level is another series', rather than a reference."""
    share: float
    """Its part of the model's false-alarm `chance`."""
    caution: float
    age_s: float


@dataclass(frozen=True)
class Alarm:
    """An open episode of one rule. Its sums hold every measure."""

    measure: int
    """The one that decided it."""
    sign: int
    start: int
    """The mark at which the change is estimated to have begun."""
    block: int
    at_start: Floats
    """The running sums at `start`."""
    baseline: Floats
    mild: bool = False
    """Whether it may be wander that is not yet known, and so is learned."""


@dataclass(frozen=True)
class RuleState:
    """Where one rule stands."""

    offset: Floats
    """Added to the running sums, gives the sums of all that was usual up to then."""
    floor: int = 0
    """No window reaches back past this mark, into an earlier episode."""
    alarm: Alarm | None = None


class Turn(NamedTuple):
    """An alarm or a recovery."""

    rule: Rule
    alarm: Alarm
    drifting: bool
    start: int
    block: int
    """The marks around the window that decided it."""


def _doubt(blocks: int, age_s: Floats) -> Floats:
    """A factor on the wander, which a young series has not yet seen the whole of."""
    youth = np.where(np.isnan(age_s), _YOUNG_BLOCKS / blocks, _YOUNG_S / np.maximum(age_s, 1.0))
    factor: Floats = 1 + np.minimum(youth, 4.0)
    return factor


def baselines(
    history: RunningSums, standing: RuleState, given: Floats, measures: Ints, starts: Ints
) -> Floats:
    """For each measure and mark, the sums of the reference, or of all that was usual before."""
    learned = history.pick(measures, starts) + standing.offset[:, measures]
    return np.where(given[WEIGHT, measures] > 0, given[:, measures], learned)


class Judge:
    """Tests windows from one review to the next, and keeps `standings` up to date."""

    def __init__(
        self,
        measures: Sequence[MeasureTerms],
        rules: Sequence[Rule],
        history: RunningSums,
        standings: dict[str, RuleState],
        usual: Usual,
        given: Floats,
        terms: Terms,
    ) -> None:
        self.rules, self.history, self.standings = rules, history, standings
        self.usual, self.given, self._terms = usual, given, terms
        columns = np.array(measures, dtype=float).T
        self._direction, self._effect, self._relative, self._cycle_allowed = columns[:4]
        self._wander, self._widest = columns[4:6]
        self._set_bars()

    def _set_bars(self) -> None:
        usual, (chance, blocks, _, lent, share, caution, age_s) = self.usual, self._terms
        self._bars = {
            rule.name: caution * noise.bar(chance * share * rule.chance, blocks)
            for rule in self.rules
        }
        self._deep_bar = math.inf
        if usual.wanders and math.isnan(age_s):
            self._deep_bar = caution * noise.bar(_UNTIMED_DEEP * chance * share, blocks)
        elif usual.wanders and age_s > 2 * WEEK_S:
            # No bar keeps a wandering series quiet for life, so deep falls go by a yearly rate.
            yearly = _YEARLY * chance * min(share, _LARGEST_SHARE)
            self._deep_bar = caution * noise.yearly_bar(yearly, blocks * _YEAR_S / age_s)
        level = noise.level(usual.baseline)
        rarer = np.where(self._direction, level, np.minimum(level, 1 - level))
        self._smallest = self._effect * np.where(self._relative, np.maximum(rarer, 1e-6), 1.0)
        if self.given.any() and not lent:
            # A reference may sit anywhere within the swing of the stream.
            swing = 1.5 * usual.swing() * (self.given[WEIGHT] > 0)
            self._smallest = np.maximum(self._smallest, swing)
        self._level = level[:, None]
        bar = _SCREEN * min(*self._bars.values(), self._deep_bar)
        screen = bar * bar * usual.spread * noise.coin(level)
        self._screen = np.where(usual.baseline[WEIGHT] > 0, screen, np.inf).clip(max=1e100)[:, None]

    def test(self, first: int) -> list[Turn]:
        """The alarms and recoveries from this block to the latest, in order."""
        starts, ends = windows(first, self.history.blocks)
        sums = self.history.at(ends) - self.history.at(starts)
        # Nearly every window fails this cheap test, and is spared the full one.
        gap = sums[TOTAL] - sums[CYCLE] - self._level * sums[WEIGHT]
        harm = np.where(self._direction[:, None], gap * self._direction[:, None], np.abs(gap))
        suspect = (harm > self._smallest[:, None] * sums[WEIGHT]) & (
            harm * harm > self._screen * sums[SQUARES]
        )
        any_suspect, turns = suspect.any(), []
        for rule in self.rules:
            done = 0
            while (alarm := self.standings[rule.name].alarm) or any_suspect:
                rest = starts[done:], ends[done:], sums[..., done:]
                turn = (
                    self._recovery(rule, alarm, *rest)
                    if alarm
                    else self._alarm(rule, suspect[:, done:], *rest)
                )
                if turn is None:
                    break
                turns.append(turn)
                done = int(ends.searchsorted(turn.block, side="right"))
        turns.sort(key=lambda turn: turn.block)
        return turns

    def _evidence(
        self, rule: Rule, measures: Ints, starts: Ints, ends: Ints, window: Floats
    ) -> tuple[Floats, Floats]:
        """How many standard errors each window is too high by: in all, and by sampling alone.

        A change that does not clear the smallest effect has none.
        """
        usual, history = self.usual, self.history
        spread, baseline = (
            usual.spread[measures],
            baselines(self.history, self.standings[rule.name], self.given, measures, starts),
        )
        when_s = history.fact(WHEN, ends)
        wander = usual.wander(measures, ends - starts) + usual.wander(measures, starts) / 2
        wander *= _doubt(self._terms.blocks, when_s - self._terms.born_s)
        wander = self._believed(wander, measures, ends - starts)
        if rule.auc == rule.measures[0]:
            # An AUC of one half with no variance means that all scores tie, which is no wander.
            tied = (noise.variance(window) < 1e-12) & (np.abs(noise.mean(window) - 0.5) < 1e-6)
            wander *= ~(tied & (measures == rule.auc) & (noise.size(window) >= _TIED_SIZE))
        allowed = self._cycle_allowed[measures] * unfamiliar(self._terms.born_s, when_s)
        # A given reference lies mid-swing. A learned one lies near the hour that it was made in.
        given = self.given[WEIGHT, measures] > 0
        reach = np.where(given, 0.6, np.fmin((when_s - self._terms.born_s) / _SWING_S, 1.0))
        z = noise.surprise(window, baseline, spread, wander + (allowed * reach) ** 2)
        # A change also counts if it is too sudden for wander, or for a cycle that is not yet known.
        if (unusual := (allowed > 0) | (np.abs(z) > _UNUSUAL) & (wander > 0)).any():
            earlier = lead_in(starts, ends)
            before = history.pick(measures, starts) - history.pick(measures, earlier)
            reach = np.fmin((when_s - history.fact(BEGAN, earlier)) / 2 / _SWING_S, 1.0)
            wander = usual.step(measures, ends - starts) * 1.5 * self._wander[measures]
            wander += np.nan_to_num(allowed * reach) ** 2
            sudden = noise.surprise(window, before, spread, wander)
            sudden *= unusual & (earlier >= self.standings[rule.name].floor)
            z = np.where(sudden * np.sign(z) > np.abs(z), sudden, z)
        plain = noise.surprise(window, baseline, spread, 0.0)
        gap = np.abs(noise.mean(window) - noise.expected(window, baseline))
        clear = np.abs(plain) * (gap - self._smallest[measures]) > _MARGIN * gap
        clear &= np.minimum(noise.size(window), noise.size(baseline)) >= _MIN_SIZE
        return z * clear, plain

    def _believed(self, wander: Floats, measures: Ints, lengths: Ints) -> Floats:
        """The learned wander as far as it excuses a change: a deep, lasting fall is never usual."""
        widest = self._widest[measures] ** 2 * np.maximum(_LASTING_BLOCKS / lengths, 1.0)
        believed: Floats = np.minimum(wander * self._wander[measures], widest)
        return believed

    def _alarm(
        self, rule: Rule, suspect: Bools, starts: Ints, ends: Ints, sums: Floats
    ) -> Turn | None:
        standing = self.standings[rule.name]
        rows = np.array(rule.measures + rule.backing)
        suspect = suspect[rows] & (starts >= standing.floor)
        if rule.needs_one_class:
            suspect &= self._lacks_a_class(rule, sums)
        row, index = suspect.nonzero()
        if not len(row):
            return None
        measures, starts, ends, sums = rows[row], starts[index], ends[index], sums[..., index]
        window = sums[:, measures, np.arange(len(row))]
        z, _ = self._evidence(rule, measures, starts, ends, window)
        direction = self._direction[measures]
        strength = np.where(direction, z * direction, np.abs(z))
        bar: Floats | float = self._bars[rule.name]
        if rule.auc is not None and self._deep_bar < bar:
            auc = sums[:, rule.auc]
            fall = noise.log_odds(self._level[rule.auc]) - noise.log_odds(noise.level(auc))
            timed = not math.isnan(self._terms.age_s)
            whole = timed and self._terms.share > _LARGEST_SHARE and rule.auc == rule.measures[0]
            depth = np.where((measures == rule.auc) & whole, _DEEP_OVERALL, _DEEP)
            deep = (fall > depth) & (auc[WEIGHT] > 0)
            deep &= ends - starts >= (rule.deep_blocks if timed else _LASTING_BLOCKS / 4)
            bar = np.where(deep, self._deep_bar * rule.haste, bar)
        passed = strength > bar + noise.surcharge(ends - starts)
        backing = row >= len(rule.measures)
        if not rule.needs_one_class and (passed & backing).any():
            # Backing measures also move when scores are only rescaled. So the rule's first
            # measure must have moved too, and keep pace with their strongest evidence so far.
            main = np.full(len(row), rule.measures[0])
            overall, plain = self._evidence(rule, main, starts, ends, sums[:, main[0]])
            strongest = np.zeros(ends.max() + 1 - ends.min())
            np.maximum.at(strongest, ends - ends.min(), strength * backing)
            needed = np.maximum(0.5 * strongest[ends - ends.min()], _BACKED_BAR)
            moved = self._direction[main[0]]
            passed &= ~backing | ((plain * moved > needed) & (overall * moved > 1.5))
        if not passed.any():
            return None
        passed &= ends == ends[passed].min()
        best = int((np.round(strength, 6) * passed).argmax())
        measure, sign, end = int(measures[best]), int(np.sign(z[best])), int(ends[best])
        start = self._change_point(rule, measure, sign, int(starts[best]), end)
        every = np.arange(len(self._direction))
        baseline = baselines(
            self.history, self.standings[rule.name], self.given, every, np.full(len(every), start)
        )
        alarm = Alarm(measure, sign, start, end, self.history.at(start), baseline)
        alarm = replace(alarm, mild=self._is_mild(rule, alarm))
        self.standings[rule.name] = replace(standing, alarm=alarm)
        return Turn(rule, alarm, True, start, end)

    def _is_mild(self, rule: Rule, alarm: Alarm) -> bool:
        """Were a young series to leave out every dip, it would never learn how far it wanders."""
        wanders = bool(self.usual.wanders or self.standings[rule.name].floor)
        if not (wanders and rule.pages):
            return wanders
        main = rule.measures[0]
        window = (self.history.at(alarm.block) - alarm.at_start)[:, main]
        odds = noise.log_odds(np.array([noise.mean(window), noise.level(alarm.baseline)[main]]))
        return bool(
            not self._terms.age_s > _YOUTH_S and abs(odds[0] - odds[1]) < _DEEP and window[WEIGHT]
        )

    def _lacks_a_class(self, rule: Rule, sums: Floats) -> Bools:
        """Which windows have next to none of a class of which they would usually have a dozen."""
        window, usual = sums[:, rule.measures[0]], self._level[rule.measures[0]]
        share = noise.mean(window)
        share, usual = (
            np.where(share < usual, share, 1 - share),
            np.where(share < usual, usual, 1 - usual),
        )
        lacking: Bools = (share <= usual / 50) & (usual * noise.size(window) >= 12)
        return lacking

    def _change_point(self, rule: Rule, measure: int, sign: int, start: int, end: int) -> int:
        """The mark that best parts the usual from what followed, near the window that alarmed."""
        marks = self.history.lasting(end)[:-1]
        marks = marks[marks >= max(2 * start - end, self.standings[rule.name].floor, min(start, 2))]
        measures = np.full(len(marks), measure)
        window = self.history.at(end)[:, measure, None] - self.history.pick(measures, marks)
        baseline = baselines(self.history, self.standings[rule.name], self.given, measures, marks)
        z = noise.surprise(window, baseline, self.usual.spread[measures], 0.0)
        return int(marks[np.round(z * sign, 6).argmax()])

    def _recovery(
        self, rule: Rule, alarm: Alarm, starts: Ints, ends: Ints, sums: Floats
    ) -> Turn | None:
        """Find a window near the usual level that is clearly better than the episode before it.

        An episode too slight for that ends once a longer window than its own shows no change.
        """
        usual, history = self.usual, self.history
        rows = np.array(list(dict.fromkeys([alarm.measure, *rule.measures])))
        later = (starts >= alarm.block) & (noise.size(sums[:, alarm.measure]) >= 3 * _MIN_SIZE)
        shortest = np.maximum(0.6 * (alarm.block - alarm.start), (ends - alarm.start) / 20)
        later &= ends - starts >= np.minimum(shortest, _LASTING_BLOCKS / 2)
        if not later.any():
            return None
        starts, ends, window = starts[later], ends[later], sums[:, rows][..., later]
        baseline, spread = alarm.baseline[:, rows, None], usual.spread[rows, None]
        episode = history.at(starts)[:, rows] - alarm.at_start[:, rows, None]
        gap, depth = (noise.mean(it) - noise.expected(it, baseline) for it in (window, episode))
        direction = self._direction[rows, None]
        sign = np.where(direction, direction, np.sign(depth))
        smallest = self._smallest[rows, None]
        near = gap * sign < np.maximum(depth * sign / 3, smallest)
        near &= noise.size(window) >= _MIN_SIZE
        if not near.any():
            return None
        wander = usual.wander(rows[:, None], ends - starts)
        wander = self._believed(wander, rows[:, None], ends - starts)
        away = noise.surprise(window, baseline, spread, wander)
        # The longer an episode, the more chances it has had to look over by luck.
        bar = _RECOVERY_BAR + 0.25 * np.log2((ends - alarm.start) / (ends - starts))
        better = -sign * noise.surprise(window, episode, spread, wander / 2) > bar
        # A broken model follows no cycle, so its best hours must not pass for a repair.
        better &= sign * (noise.mean(episode) - noise.mean(window)) > np.abs(depth) / 3
        long = np.maximum(2 * (alarm.block - alarm.start), (ends - alarm.start) / 2)
        if rule.deep_blocks > 1:
            # Broken scores can look usual for hours, at a time of day when few are high.
            long = np.maximum(long, _LASTING_BLOCKS)
        calm = (away * sign < 1) & (ends - starts >= long)
        calm &= np.arange(len(rows))[:, None] == 0
        harm = np.where(direction, gap * direction, np.abs(gap))
        still = (np.abs(away) > 2.5) & (harm > smallest) & np.isin(rows, rule.measures)[:, None]
        over = (near & (better | calm))[0]
        if alarm.measure in rule.backing:
            # The first measure must agree, unless it cannot tell, and may also decide alone.
            agrees = (gap * sign < depth * sign / 3)[1] | (noise.size(episode[:, 1]) < _MIN_SIZE)
            over = over & (agrees | rule.needs_one_class) | (near & better)[1]
        over &= ~still.any(axis=0)
        if not over.any():
            return None
        over &= ends == ends[over].min()
        best = int(np.where(over, np.round(away[0] * sign[0], 6), np.inf).argmin())
        start, end = int(starts[best]), int(ends[best])
        offset = self.standings[rule.name].offset
        if not (alarm.mild and end - alarm.block <= alarm.start / 2):
            offset = offset - (history.at(start) - alarm.at_start)
        self.standings[rule.name] = RuleState(offset, start)
        return Turn(rule, alarm, False, start, end)
