"""The sequential test: after each block, do the latest windows lie in the usual range?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.drift import noise
from rocstream.drift.backing import BACKED, is_backed
from rocstream.drift.bars import Bars, is_deep
from rocstream.drift.evidence import Evidence
from rocstream.drift.history import Windows
from rocstream.drift.measures import LOW_POSITIVES, WEIGHT
from rocstream.drift.noise import Gap
from rocstream.drift.recovery import find_recovery
from rocstream.drift.rules import Rule
from rocstream.drift.standings import Alarm, RuleState, Turn

# A window gets the full test if its rough z reaches this share of the bar.
_SCREEN = 0.7
# The rise in a rule's `excused_by` that explains a fall of its first measure.
_EXCUSE = 0.03
# A window can show that a class has vanished if it would usually hold this many of the rarer one.
_MISSED_EVENTS = 12
# An episode is a relapse if it follows a recovery within both of the first two.
_RELAPSE_BLOCKS, _RELAPSE_DAYS, _RELAPSE_WINDOW = 48, 14, 22
# Blocks are tested this many at a time while alarms are in doubt, so that little is weighed twice.
_STRIDE_TESTS = 2048


class Judge:
    """Tests windows from one review to the next, and keeps `standings` up to date."""

    def __init__(
        self,
        rules: Sequence[Rule],
        standings: dict[str, RuleState],
        evidence: Evidence,
        bars: Bars,
        is_young: bool,
    ) -> None:
        self._rules, self._standings, self._is_young = rules, standings, is_young
        self._evidence, self._bars, self._history = evidence, bars, evidence.history
        self._screens = [_SCREEN * bars.lowest(rule) for rule in rules]

    def test(self, first: int) -> list[Turn]:
        """The alarms and recoveries from this block to the latest, in order."""
        windows = self._history.windows(first)
        # Nearly every window fails this cheap test, and is spared the full one.
        rough = self._evidence.rough_harm(windows.sums)
        highest, turns = np.maximum.reduce(rough, axis=1).tolist(), []
        for rule, screen in zip(self._rules, self._screens, strict=True):
            in_doubt = max(map(highest.__getitem__, rule.measures + rule.backing)) > screen
            done = 0
            while done < len(windows.ends):
                alarm = self._standings[rule.name].alarm
                if not (alarm or in_doubt):
                    break
                last = windows.ends[min(done + _STRIDE_TESTS, len(windows.ends)) - 1]
                some = slice(done, windows.ends.searchsorted(last, side="right"))
                if alarm:
                    turn = self._recovery(rule, alarm, windows.take(some))
                else:
                    turn = self._alarm(rule, windows.take(some), rough[:, some], screen)
                turns += [turn] if turn else []
                done = int(windows.ends.searchsorted(turn.block if turn else last, side="right"))
        turns.sort(key=lambda turn: turn.block)
        return turns

    def _suspects(
        self, rule: Rule, windows: Windows, rough: Floats, screen: float
    ) -> tuple[Ints, Ints]:
        """The measures and the windows that need the full test."""
        rows = np.array(rule.measures + rule.backing)
        suspect = (rough[rows] > screen) & (windows.starts >= self._standings[rule.name].floor)
        if rule.needs_one_class:
            suspect &= self._lacks_a_class(rule, windows.sums)
        else:
            suspect[len(rule.measures) :] &= rough[rows[0]] > _SCREEN * BACKED
        if rule.excused_by is not None:
            excuse = noise.level(windows.sums[:, rule.excused_by])
            excused = excuse > self._evidence.level[rule.excused_by] + _EXCUSE
            suspect[rows != rule.excused_by] &= ~excused
        row, index = suspect.nonzero()
        return rows[row], index

    def _lacks_a_class(self, rule: Rule, sums: Floats) -> Bools:
        """Which windows are long enough to miss a class, and have next to none of it."""
        window, rate = sums[:, rule.measures[0]], self._evidence.level[rule.measures[0]]
        seen, rarer = noise.mean(window), min(rate, 1 - rate)
        if rate > 0.5:
            seen = 1 - seen
        due = rarer * noise.size(window)
        rarer_gone = (seen <= rarer / 50) & (due >= _MISSED_EVENTS)
        # A real surge can make every event one of the rarer class for a while.
        commoner_gone = (1 - seen <= rarer / 50) & (due >= 3 * _MISSED_EVENTS)
        # Then the scores say so too, and few positives have low ones.
        low = noise.mean(sums[:, LOW_POSITIVES]) / max(self._evidence.level[LOW_POSITIVES], 0.01)
        foretold = (noise.mean(window) > rate) & (low < 0.7) & (sums[WEIGHT, LOW_POSITIVES] > 0)
        lacking: Bools = (rarer_gone | commoner_gone) & ~foretold
        return lacking

    def _alarm(self, rule: Rule, windows: Windows, rough: Floats, screen: float) -> Turn | None:
        evidence, standing, main = self._evidence, self._standings[rule.name], rule.measures[0]
        measures, index = self._suspects(rule, windows, rough, screen)
        if not len(index):
            return None
        starts, ends = windows.starts[index], windows.ends[index]
        tests = Windows(starts, ends, windows.sums[:, measures, index])
        z, _ = evidence.weigh(standing, measures, tests)
        strength = np.where(evidence.direction[measures], z * evidence.direction[measures], abs(z))
        if strength.max() < screen:
            return None
        of_main = tests._replace(sums=windows.sums[:, main, index])
        bar = self._bars.of(rule, of_main, evidence.level[main], measures == main)
        passed = strength > bar
        backing = np.isin(measures, rule.backing)
        if not rule.needs_one_class and (passed & backing).any():
            full = windows.take(index)
            passed &= ~backing | is_backed(
                evidence, standing, rule, measures, full, z * backing, bar
            )
        if not passed.any():
            return None
        passed &= ends == ends[passed].min()
        best = int((np.round(strength, 6) * passed).argmax())
        measure, sign, end = int(measures[best]), int(np.sign(z[best])), int(ends[best])
        start = self._change_point(rule, measure, sign, int(starts[best]), end)
        every = np.arange(len(evidence.level))
        marks = np.full(len(every), start)
        baseline = standing.baselines(self._history, evidence.given, every, marks)
        alarm = Alarm(measure, sign, start, end, self._history.at(start), baseline)
        alarm = replace(alarm, mild=self._is_mild(rule, alarm))
        self._standings[rule.name] = replace(standing, alarm=alarm)
        return Turn(rule, alarm, True, start, end)

    def _change_point(self, rule: Rule, measure: int, sign: int, start: int, end: int) -> int:
        """The mark that best parts the usual from what followed, near the window that alarmed."""
        history, evidence, standing = self._history, self._evidence, self._standings[rule.name]
        marks = history.lasting(end)[:-1]
        marks = marks[marks >= max(2 * start - end, standing.floor, min(start, 2))]
        if rule.needs_one_class:
            since = history.at(end)[..., None] - history.at(marks)
            marks = marks[self._lacks_a_class(rule, since) | (marks >= start)]
        measures = np.full(len(marks), measure)
        window = history.at(end)[:, measure, None] - history.pick(measures, marks)
        baseline = standing.baselines(history, evidence.given, measures, marks)
        # By least squares. A z would favour diluted windows, whose variance is taken as smaller.
        gap = Gap.between(window, baseline, evidence.usual.spread[measures])
        fit = gap.rise * sign / np.sqrt(1 / gap.window_size + 1 / gap.baseline_size)
        return int(marks[np.round(fit, 6).argmax()])

    def _is_mild(self, rule: Rule, alarm: Alarm) -> bool:
        """Were a young series to leave out every dip, it would never learn how far it wanders."""
        wanders = bool(self._evidence.usual.wanders or self._standings[rule.name].floor)
        if not (wanders and rule.pages):
            return wanders
        measure = rule.told_by(alarm.measure)
        window = (self._history.at(alarm.block) - alarm.at_start)[:, measure]
        now, usual = noise.mean(window), noise.level(alarm.baseline)[measure]
        deep = np.abs(noise.log_odds(now) - noise.log_odds(usual)) > 1
        if self._evidence.is_auc[measure]:
            deep = is_deep(now, usual)
        return bool(self._is_young and not deep and window[WEIGHT])

    def _recovery(self, rule: Rule, alarm: Alarm, windows: Windows) -> Turn | None:
        standing = self._standings[rule.name]
        # After a relapse, a recovery must outlast the quiet spell before it, up to a limit.
        quiet = min(1.5 * (alarm.block - standing.floor), _RELAPSE_WINDOW)
        soon = np.fmin(_RELAPSE_BLOCKS, self._bars.blocks_in(_RELAPSE_DAYS))
        if standing.floor and alarm.start - standing.floor <= soon:
            windows = windows.take((windows.ends - windows.starts >= quiet).nonzero()[0])
        if (found := find_recovery(self._evidence, rule, alarm, windows)) is None:
            return None
        (start, end), offset = found, standing.offset
        # What the episode added to the running sums is not usual, unless it was mild and short.
        if not (alarm.mild and end - alarm.block <= alarm.start / 2):
            offset = offset - (self._history.at(start) - alarm.at_start)
        self._standings[rule.name] = RuleState(offset, start)
        return Turn(rule, alarm, False, start, end)
