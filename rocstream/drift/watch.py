"""The sequential test: after each block, do the latest windows lie in the usual range?"""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.drift import noise
from rocstream.drift.history import BEGAN, EVENTS, PLACE, WHEN, History, lead_in, windows
from rocstream.drift.measures import CYCLE, PARTS, SQUARES, TOTAL, WEIGHT
from rocstream.drift.rules import Measure, Rule
from rocstream.drift.settings import DriftSettings
from rocstream.drift.usual import DAY_S, HOUR_S, WEEK_S, Learner, Usual, unfamiliar

# Testing starts after this many blocks, or after the smaller number if blocks are large or the
# reference was given.
_WARM_UP_BLOCKS, DECIDING_BLOCKS = 8, 4
LARGE_BLOCK_EVENTS = 2000
_MAX_REVIEW_BLOCKS = 2048
# Blocks are learned this long after they are tested, so that an alarm can still keep them out.
_LAG_BLOCKS = 24
# The fewest effective observations that a window is judged on.
_MIN_SIZE = 3.5
# The standard errors by which a change must clear the smallest effect.
_MARGIN = 2.2
_RECOVERY_BAR = 3.3
_BACKED_BAR = 3.0
# A window gets the full test if it reaches this share of the bar by sampling error alone.
_SCREEN = 0.65
# The time that an unknown cycle is allowed for its whole swing.
_SWING_S = 5 * HOUR_S
_LASTING_BLOCKS = 32
_YEAR_S = 365 * DAY_S
# A wandering series may alarm this many times its false-alarm chance in a year. The whole model
# needs less of that than its segments do, as it has more events.
_YEARLY, _LARGEST_SHARE = 70.0, 0.15
# A fall in the log-odds of AUC by this much is deep, as from 0.9 to 0.77.
_DEEP = 1.0
_YOUTH_S = 8 * WEEK_S
_YOUNG_BLOCKS, _YOUNG_S = 100, 10 * DAY_S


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
class Standing:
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


class Watch:
    """Compares windows of the latest blocks with all the usual blocks before them.

    What is usual changes only at reviews, which come at fixed block numbers. Between two of them
    any number of blocks is tested in one step.
    """

    def __init__(
        self,
        measures: Sequence[Measure],
        rules: Sequence[Rule],
        settings: DriftSettings,
        share: Callable[[float], float],
    ) -> None:
        """`share` gives this series' part of the false-alarm chance at a place."""
        self.rules, self._chance, self._share_at = rules, settings.false_alarm_chance, share
        (
            self._direction,
            self._effect,
            self._relative,
            self._cycle_allowed,
            self._wander,
            self._widest,
            self._is_coin,
        ) = (np.array(column) for column in zip(*measures, strict=True))
        nothing = np.zeros((PARTS, len(measures)))
        self.history = History(len(measures))
        self.standings = {rule.name: Standing(nothing) for rule in rules}
        self.usual = Usual(nothing, np.ones(len(measures)), np.zeros((len(measures), 1)), None)
        self.reviewed = 0
        """The block of the last review, or 0 while warming up."""
        self._learner = Learner(len(measures))
        self.given = nothing
        """The sums of a reference, for the measures whose level is not learned."""
        # The wander and the cycle that another series has lent, until this one knows its own.
        self._lent: Usual | None = None
        self._born_s = math.nan
        # The start and the end of the last incident, on the predictions' clock.
        self._last_incident_s = [math.nan, math.nan]
        # At the last review: its part of the false-alarm chance, the factor on its bars, its age.
        self._terms = [1.0, 1.0, math.nan]
        self._eras = [(0, self.usual)]

    def forget(self, rule: Rule) -> None:
        """Let a rule whose measures have changed their meaning learn their levels anew."""
        if rule in self.rules:
            self.standings[rule.name] = Standing(-self.history.sums[..., -1], self.history.blocks)
            self.given = self.given * ~np.isin(np.arange(self.given.shape[1]), rule.measures)

    def borrow(self, lender: "Watch", place: float, measure: int) -> None:
        """Hold one measure to what was usual in another series at this place."""
        usual = lender.usual_at(lender.history.last_by(place))
        if usual.baseline[WEIGHT, measure]:
            self.given = usual.baseline * (np.arange(len(usual.spread)) == measure)
            self._lent, self._born_s = usual, lender._born_s

    def usual_at(self, block: int) -> Usual:
        """What was usual after this block, which must have come since the last `settle`."""
        return next(usual for start, usual in self._eras[::-1] if start <= block)

    def settle(self) -> None:
        """Forget what was kept for questions about the blocks of the last step."""
        self._eras = [(0, self.usual)]
        history = self.history
        if history.blocks - self._learner.learned >= 2 * _LAG_BLOCKS:
            self._learn(history.blocks)
            history.thin(self._learner.learned)
        elif len(history.marks) > 8 * _LAG_BLOCKS:
            history.thin(self._learner.learned)

    def step(self, sums: Floats, facts: Floats) -> list[Turn]:
        """Test these blocks."""
        history, turns, done = self.history, [], 0
        if math.isnan(self._born_s):
            self._born_s = float(facts[BEGAN, 0])
        while done < facts.shape[1]:
            review = max(history.blocks + 1, DECIDING_BLOCKS)
            if self.reviewed:
                review = max(review, self.reviewed + min(self.reviewed // 2, _MAX_REVIEW_BLOCKS))
            taken = slice(done, done + review - history.blocks)
            first, part = history.blocks + 1, sums[..., taken]
            if self.usual.cycle is not None:
                part[CYCLE] = part[WEIGHT] * self.usual.offsets(facts[WHEN, taken])
            history.extend(part, facts[:, taken])
            done += part.shape[-1]
            if self.reviewed:
                turns += self._test(first)
            if history.blocks == review:
                self._review()
        return turns

    def _test(self, first: int) -> list[Turn]:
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
        for turn in turns:
            if turn.rule.pages:
                self._guard_learning(turn)
        return turns

    def _baselines(self, rule: Rule, measures: Ints, starts: Ints) -> Floats:
        learned = (
            self.history.pick(measures, starts) + self.standings[rule.name].offset[:, measures]
        )
        return np.where(self.given[WEIGHT, measures] > 0, self.given[:, measures], learned)

    def _evidence(
        self, rule: Rule, measures: Ints, starts: Ints, ends: Ints, window: Floats
    ) -> tuple[Floats, Floats]:
        """How many standard errors each window is too high by: in all, and by sampling alone.

        A change that does not clear the smallest effect has none.
        """
        usual, history = self.usual, self.history
        spread, baseline = usual.spread[measures], self._baselines(rule, measures, starts)
        when_s = history.fact(WHEN, ends)
        wander = usual.wander(measures, ends - starts) + usual.wander(measures, starts) / 2
        wander *= _doubt(self.reviewed, when_s - self._born_s)
        wander = self._believed(wander, measures, ends - starts)
        allowed = self._cycle_allowed[measures] * unfamiliar(self._born_s, when_s)
        # A given reference lies mid-swing. A learned one lies near the hour that it was made in.
        given = self.given[WEIGHT, measures] > 0
        reach = np.where(given, 0.6, np.fmin((when_s - self._born_s) / _SWING_S, 1.0))
        z = noise.surprise(window, baseline, spread, wander + (allowed * reach) ** 2)
        if allowed.any():
            # A young series still alarms on what is too sudden for a cycle.
            earlier = np.maximum(lead_in(starts, ends), 0)
            before = history.pick(measures, starts) - history.pick(measures, earlier)
            reach = np.fmin((when_s - history.fact(BEGAN, earlier)) / 2 / _SWING_S, 1.0)
            wander = usual.step(measures, ends - starts) + (allowed * reach) ** 2
            sudden = noise.surprise(window, before, spread, wander)
            sudden *= (allowed > 0) & (earlier >= self.standings[rule.name].floor)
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
            fallen = noise.log_odds(noise.mean(sums[:, rule.auc]))
            deep = (fallen < noise.log_odds(self._level[rule.auc]) - _DEEP) & (fallen > -20)
            bar = np.where(deep, self._deep_bar * rule.haste, bar)
        passed = strength > bar + noise.surcharge(ends - starts)
        backing = row >= len(rule.measures)
        if not rule.needs_one_class and (passed & backing).any():
            # Backing measures also move when scores are only rescaled. So the rule's first
            # measure must have moved too, and keep pace with their strongest evidence so far.
            main = np.full(len(row), rule.measures[0])
            overall, plain = self._evidence(rule, main, starts, ends, sums[:, main[0]])
            order = ends.argsort(kind="stable")
            strongest = np.zeros(ends.max() + 1 - ends.min())
            np.maximum.at(strongest, ends[order] - ends.min(), (strength * backing)[order])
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
        baseline = self._baselines(rule, every, np.full(len(every), start))
        alarm = Alarm(measure, sign, start, end, self.history.at(start), baseline)
        alarm = replace(alarm, mild=self._is_mild(rule, alarm))
        self.standings[rule.name] = replace(standing, alarm=alarm)
        return Turn(rule, alarm, True, start, end)

    def _is_mild(self, rule: Rule, alarm: Alarm) -> bool:
        """Were a young series to leave out every dip, it would never learn how far it wanders."""
        wanders = bool(self.usual.steps.any() or self.standings[rule.name].floor)
        if not (wanders and rule.pages):
            return wanders
        main = rule.measures[0]
        window = (self.history.at(alarm.block) - alarm.at_start)[:, main]
        odds = noise.log_odds(np.array([noise.mean(window), noise.level(alarm.baseline)[main]]))
        return bool(
            not self._terms[2] > _YOUTH_S and abs(odds[0] - odds[1]) < _DEEP and window[WEIGHT]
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
        baseline = self._baselines(rule, measures, marks)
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
        later = (starts >= alarm.block) & (noise.size(sums[:, alarm.measure]) >= _MIN_SIZE)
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
        long = np.maximum(2 * (alarm.block - alarm.start), (ends - alarm.start) / 2)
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
        self.standings[rule.name] = Standing(offset, start)
        return Turn(rule, alarm, False, start, end)

    def _guard_learning(self, turn: Turn) -> None:
        """Keep an incident out of what is learned, unless it comes back by the day or the week."""
        learner, (began_s, ended_s) = self._learner, self._last_incident_s
        self._learn(turn.block)
        if not turn.drifting:
            self._last_incident_s[1] = float(self.history.fact(WHEN, turn.block))
            learner.resume(turn.block)
            return
        now_s = float(self.history.fact(BEGAN, turn.start))
        self._last_incident_s = [now_s, math.nan]
        if not any(
            abs(now_s - began_s - period_s) < period_s / 8 and ended_s - began_s < period_s * 0.75
            for period_s in (DAY_S, WEEK_S)
        ):
            learner.learn(self.history, turn.start, self.usual)
            learner.pause(wander_too=not turn.alarm.mild)

    def _learn(self, block: int) -> None:
        self._learner.learn(self.history, block - min(block // 4, _LAG_BLOCKS), self.usual)

    def _review(self) -> None:
        history, blocks = self.history, self.history.blocks
        large = history.facts[EVENTS, -1] >= LARGE_BLOCK_EVENTS * blocks
        if not (self.reviewed or large or self.given.any() or blocks >= _WARM_UP_BLOCKS):
            return
        marks = history.lasting(blocks)
        baseline, known = np.zeros_like(self.given), np.zeros_like(self.given)
        for rule in self.rules[::-1]:
            standing, rows = self.standings[rule.name], np.array(rule.measures + rule.backing)
            if standing.alarm:
                baseline[:, rows] = known[:, rows] = standing.alarm.baseline[:, rows]
                continue
            known[:, rows] = history.at(blocks)[:, rows] + standing.offset[:, rows]
            # The level that is shown lags, so that it does not follow a slow decay.
            lagging = marks[marks.searchsorted(max(blocks // 2, standing.floor))]
            baseline[:, rows] = self._baselines(rule, rows, np.full(len(rows), lagging))
        spread = np.where(self._is_coin, 1.0, noise.dispersion(known))
        if not self.reviewed:
            self.usual = self.usual._replace(spread=spread)
        self._learn(blocks)
        age_s = float(history.facts[WHEN, -1] - self._born_s)
        usual = self._learner.review(baseline, spread, age_s)
        if self._lent is not None:
            usual = self._with_loan(usual, self._lent)
        self.usual, self.reviewed = usual, blocks
        self._eras.append((blocks, usual))
        caution = 1.0 if self._lent else noise.caution(blocks, history.facts[EVENTS, -1], age_s)
        self._terms = [self._share_at(history.facts[PLACE, -1]), caution, age_s]
        self._derive()

    def _with_loan(self, usual: Usual, lent: Usual) -> Usual:
        """A version varies as its model did, at least until it has been seen for as long."""
        if usual.steps.shape[1] >= lent.steps.shape[1]:
            return usual._replace(cycle=lent.cycle)
        steps = lent.steps.copy()
        known = steps[:, : usual.steps.shape[1]]
        np.maximum(known, usual.steps, out=known)
        return usual._replace(steps=steps, cycle=lent.cycle)

    def _derive(self) -> None:
        usual, (share, caution, age_s) = self.usual, self._terms
        self._bars = {
            rule.name: caution * noise.bar(self._chance * share * rule.chance, self.reviewed)
            for rule in self.rules
        }
        self._deep_bar = math.inf
        if usual.steps.any() and age_s > 2 * WEEK_S:
            # No bar keeps a wandering series quiet for life, so deep falls go by a yearly rate.
            yearly = _YEARLY * self._chance * min(share, _LARGEST_SHARE)
            self._deep_bar = caution * noise.yearly_bar(yearly, self.reviewed * _YEAR_S / age_s)
        level = noise.level(usual.baseline)
        rarer = np.where(self._direction, level, np.minimum(level, 1 - level))
        self._smallest = self._effect * np.where(self._relative, np.maximum(rarer, 1e-6), 1.0)
        if self.given.any() and self._lent is None:
            # A reference may sit anywhere within the swing of the stream.
            swing = 1.5 * usual.swing() * (self.given[WEIGHT] > 0)
            self._smallest = np.maximum(self._smallest, swing)
        self._level = level[:, None]
        bar = _SCREEN * min(*self._bars.values(), self._deep_bar)
        screen = bar * bar * usual.spread * noise.coin(level)
        self._screen = np.where(usual.baseline[WEIGHT] > 0, screen, np.inf).clip(max=1e100)[:, None]

    def state(self) -> dict[str, Any]:
        return {
            "history": self.history.state(),
            "learner": self._learner.state(),
            "standings": {name: astuple(it) for name, it in self.standings.items()},
            "usual": tuple(self.usual),
            "lent": self._lent and tuple(self._lent),
            "plain": [self.reviewed, self.given, self._born_s, self._last_incident_s, self._terms],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.history.restore(state["history"])
        self._learner.restore(state["learner"])
        for name, (offset, floor, alarm) in state["standings"].items():
            if name in self.standings:
                self.standings[name] = Standing(offset, floor, alarm and Alarm(*alarm))
        self.usual, self._lent = Usual(*state["usual"]), state["lent"] and Usual(*state["lent"])
        self.reviewed, self.given, self._born_s, self._last_incident_s, self._terms = state["plain"]
        self._eras = [(0, self.usual)]
        if self.reviewed:
            self._derive()
