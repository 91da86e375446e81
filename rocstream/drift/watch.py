"""One flow of blocks over time: when it is tested, when it is learned from, and what is saved."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift import noise
from rocstream.drift.bars import Bars, Terms, caution
from rocstream.drift.evidence import Evidence
from rocstream.drift.history import BEGAN, EVENTS, PLACE, WHEN, RunningSums
from rocstream.drift.judge import Judge
from rocstream.drift.measures import AUC, CYCLE, TOTAL, WEIGHT
from rocstream.drift.pooling import pooling_gain
from rocstream.drift.rules import RANKING, MeasureTerms, Rule
from rocstream.drift.settings import DriftSettings
from rocstream.drift.standings import Alarm, RuleState, Turn
from rocstream.drift.usual import DAY_S, WEEK_S, YOUTH_S, Learner, Usual

# Testing starts after this many blocks, or after the smaller number if blocks are large or the
# reference was given.
_WARM_UP_BLOCKS, DECIDING_BLOCKS = 8, 4
LARGE_BLOCK_EVENTS = 2000
_MAX_REVIEW_BLOCKS = 2048
# Blocks are learned this long after they are tested, so that an alarm can still keep them out.
_LAG_BLOCKS = 24
# A segment wanders with its model, yet may have too few events to learn that. It is taken to have
# at least this share of the model's wander. A version has all of it.
_SEGMENT_LOAN = 0.5
# A reference may sit anywhere within the swing of the stream, and some segment is always having a
# bad season. So there a change matters only if it passes this many of the series' usual swings.
_REFERENCE_SWINGS, _SEGMENT_SWINGS = 1.5, 2.0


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
        self.measures = measures
        # A measure's level leaves out the episodes of the first rule to use it, or else the first.
        users = [
            next((it for it in rules if row in it.measures + it.backing), rules[0])
            for row in range(len(measures))
        ]
        self._learned_by = [
            (rule, np.flatnonzero([it is rule for it in users])) for rule in dict.fromkeys(users)
        ]
        self.history = RunningSums(len(measures))
        self.usual = Usual.unknown(len(measures))
        self.standings = {rule.name: RuleState(self.usual.baseline) for rule in rules}
        self.reviewed = 0
        """The block of the last review, or 0 while warming up."""
        self._learner = Learner(len(measures))
        self.given = self.usual.baseline
        """The sums of a reference or the whole model, for measures whose level is not learned."""
        # What the given AUC owes to pooling, as of the last review.
        self._pooling_gain = 0.0
        self._whole: Watch | None = None
        self._is_segment = False
        # Whether it is a version that is held to the whole model's level.
        self._is_deploy = False
        # When its cycle was first seen, on the predictions' clock, and its first block's place.
        self._born_s = self._first_place = math.nan
        # On the predictions' clock: the last incident's start and end, and the start before it.
        self._last_incident_s = [math.nan] * 3
        self._terms = Terms()
        self._eras = [(0, self.usual)]

    def forget(self, rule: Rule) -> None:
        """Let a rule whose measures have changed their meaning learn their levels anew."""
        if rule in self.rules:
            self.standings[rule.name] = RuleState(-self.history.sums[..., -1], self.history.blocks)
            self.given = self.given * ~np.isin(np.arange(self.given.shape[1]), rule.measures)
            if self.reviewed:
                self._derive()

    def lean_on(self, whole: "Watch", is_version: bool) -> None:
        """Learn also from the whole model's watch, which must always be stepped first."""
        self._whole, self._is_segment = whole, not is_version

    def borrow(self, measure: int, place: float) -> None:
        """Hold one measure to what was usual in the whole model at this place."""
        assert self._whole is not None
        usual = self._whole.usual_at(self._whole.history.last_by(place))
        if usual.baseline[WEIGHT, measure]:
            self.given = usual.baseline * (np.arange(len(usual.spread)) == measure)
            self._is_deploy, self._born_s = True, self._whole._born_s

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
        if math.isnan(self._first_place):
            self._first_place = float(facts[PLACE, 0])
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
        """Keep an incident out of what is learned, unless it is part of a cycle of up to a week."""
        learner, (began_s, ended_s, before_s) = self._learner, self._last_incident_s
        self._learn(turn.block)
        if not turn.drifting:
            self._last_incident_s[1] = float(self.history.fact(WHEN, turn.block))
            learner.resume(turn.block)
            return
        now_s = float(self.history.fact(BEGAN, turn.start))
        self._last_incident_s = [now_s, math.nan, began_s]
        if not any(
            abs(now_s - began_s - period_s) < period_s / 8 and ended_s - began_s < period_s * 0.75
            for period_s in (DAY_S, WEEK_S, min(began_s - before_s, WEEK_S))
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
        if RANKING in self.rules and not self._is_deploy:
            self._pooling_gain = pooling_gain(self.given, history.sums[..., -1])
        marks, given = history.lasting(blocks), self._given_for_blocks()
        baseline, known = np.zeros_like(self.given), np.zeros_like(self.given)
        for rule, rows in self._learned_by:
            standing = self.standings[rule.name]
            if standing.alarm:
                baseline[:, rows] = known[:, rows] = standing.alarm.baseline[:, rows]
                continue
            known[:, rows] = history.at(blocks)[:, rows] + standing.offset[:, rows]
            # The level that is shown lags, so that it does not follow a slow decay.
            lagging = marks[marks.searchsorted(max(blocks // 2, standing.floor))]
            baseline[:, rows] = standing.baselines(
                history, given, rows, np.full(len(rows), lagging)
            )
        spread = np.where([it.is_coin for it in self.measures], 1.0, noise.dispersion(known))
        if not self.reviewed:
            self.usual = self.usual._replace(spread=spread)
        self._learn(blocks)
        age_s = float(history.facts[WHEN, -1] - self._born_s)
        usual = self._learner.review(baseline, spread, age_s)
        place = float(history.facts[PLACE, -1])
        self.usual, self.reviewed = self._with_loan(usual, place), blocks
        self._eras.append((blocks, self.usual))
        self._terms = Terms(
            self._share_at(place),
            1.0 if self._is_deploy else caution(blocks, history.facts[EVENTS, -1], age_s),
            age_s,
            self._pace(place) * 365 * DAY_S,
        )
        self._derive()

    def _given_for_blocks(self) -> Floats:
        given = self.given.copy()
        given[TOTAL, AUC] -= self._pooling_gain * given[WEIGHT, AUC]
        return given

    def _pace(self, place: float) -> float:
        """Its blocks for each unit of place, up to this one."""
        return max(self.history.last_by(place), 1) / max(place - self._first_place, 1.0)

    def _with_loan(self, usual: Usual, place: float) -> Usual:
        if (whole := self._whole) is None:
            return usual
        lent = whole.usual_at(whole.history.last_by(place))
        if self._is_deploy:
            usual = usual._replace(cycle=lent.cycle)
        if not lent.wander_table.any():
            return usual
        ratio = whole._pace(place) / self._pace(place)
        shift = round(math.log2(ratio)) if ratio > 1 else 0
        return usual.with_loan(lent, _SEGMENT_LOAN if self._is_segment else 1.0, shift)

    def _derive(self) -> None:
        usual, blocks = self.usual, self.reviewed
        swings = _REFERENCE_SWINGS * (self.given[WEIGHT] > 0) * (not self._is_deploy)
        if self._is_segment:
            swings = np.maximum(swings, [_SEGMENT_SWINGS * it.is_auc for it in self.measures])
        known = self.history, usual, self._given_for_blocks()
        evidence = Evidence(self.measures, *known, swings, blocks, self._born_s)
        bars = Bars(self._chance, blocks, self._terms, usual.wanders, self._is_deploy)
        is_young = not self._terms.age_s > YOUTH_S
        self._judge = Judge(self.rules, self.standings, evidence, bars, is_young)

    def state(self) -> dict[str, Any]:
        return {
            "history": self.history.state(),
            "learner": self._learner.state(),
            "standings": {
                name: (it.offset, it.floor, it.alarm and tuple(vars(it.alarm).values()))
                for name, it in self.standings.items()
            },
            "usual": tuple(self.usual),
            "terms": tuple(self._terms),
            "plain": [getattr(self, name) for name in _PLAIN],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.history.restore(state["history"])
        self._learner.restore(state["learner"])
        for name, (offset, floor, alarm) in state["standings"].items():
            if name in self.standings:
                self.standings[name] = RuleState(offset, floor, alarm and Alarm(*alarm))
        self.usual, self._terms = Usual(*state["usual"]), Terms(*state["terms"])
        for name, value in zip(_PLAIN, state["plain"], strict=True):
            setattr(self, name, value)
        self._eras = [(0, self.usual)]
        if self.reviewed:
            self._derive()


_PLAIN = (
    *("reviewed", "given", "_pooling_gain", "_is_segment", "_is_deploy"),
    *("_born_s", "_first_place", "_last_incident_s"),
)
