"""One flow of blocks over time: when it is tested, when it is learned from, and what is saved."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift import noise
from rocstream.drift.history import BEGAN, EVENTS, PLACE, WHEN, RunningSums
from rocstream.drift.judge import Alarm, Judge, RuleState, Terms, Turn, baselines
from rocstream.drift.measures import CYCLE, PARTS, WEIGHT
from rocstream.drift.rules import MeasureTerms, Rule
from rocstream.drift.settings import DriftSettings
from rocstream.drift.usual import DAY_S, WEEK_S, Learner, Usual

# Testing starts after this many blocks, or after the smaller number if blocks are large or the
# reference was given.
_WARM_UP_BLOCKS, DECIDING_BLOCKS = 8, 4
LARGE_BLOCK_EVENTS = 2000
_MAX_REVIEW_BLOCKS = 2048
# Blocks are learned this long after they are tested, so that an alarm can still keep them out.
_LAG_BLOCKS = 24


class Watch:
    """Passes blocks to a `Judge`, which decides, and later to a `Learner`.

    What is usual changes only at reviews, which come at fixed block numbers. Between two of them
    any number of blocks is tested in one step.
    """

    def __init__(
        self,
        measures: Sequence[MeasureTerms],
        rules: Sequence[Rule],
        settings: DriftSettings,
        share: Callable[[float], float],
    ) -> None:
        """`share` gives this series' part of the false-alarm chance at a place."""
        self.rules, self._chance, self._share_at = rules, settings.false_alarm_chance, share
        self._measures = measures
        nothing = np.zeros((PARTS, len(measures)))
        self.history = RunningSums(len(measures))
        self.standings = {rule.name: RuleState(nothing) for rule in rules}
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
            self.standings[rule.name] = RuleState(-self.history.sums[..., -1], self.history.blocks)
            self.given = self.given * ~np.isin(np.arange(self.given.shape[1]), rule.measures)
            if self.reviewed:
                self._derive()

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
        turns = self._judge.test(first)
        for turn in turns:
            if turn.rule.pages:
                self._guard_learning(turn)
        return turns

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
            baseline[:, rows] = baselines(
                history, standing, self.given, rows, np.full(len(rows), lagging)
            )
        spread = np.where([it.is_coin for it in self._measures], 1.0, noise.dispersion(known))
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
            return usual._replace(cycle=lent.cycle, wanders=lent.wanders)
        steps = lent.steps.copy()
        known = steps[:, : usual.steps.shape[1]]
        np.maximum(known, usual.steps, out=known)
        return usual._replace(steps=steps, cycle=lent.cycle, wanders=lent.wanders)

    def _derive(self) -> None:
        terms = Terms(
            self._chance, self.reviewed, self._born_s, self._lent is not None, *self._terms
        )
        known = self.history, self.standings, self.usual, self.given
        self._judge = Judge(self._measures, self.rules, *known, terms)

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
                self.standings[name] = RuleState(offset, floor, alarm and Alarm(*alarm))
        self.usual, self._lent = Usual(*state["usual"]), state["lent"] and Usual(*state["lent"])
        self.reviewed, self.given, self._born_s, self._last_incident_s, self._terms = state["plain"]
        self._eras = [(0, self.usual)]
        if self.reviewed:
            self._derive()
