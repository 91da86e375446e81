"""The two paths from events to findings: one for scores alone, and one for labelled events."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift import measures as m
from rocstream.drift import noise, rules
from rocstream.drift.blocks import Content, Cutter, RawBlocks
from rocstream.drift.cuts import class_cuts, decile_cuts
from rocstream.drift.history import EVENTS, PLACE, WHEN
from rocstream.drift.label_sums import label_sums
from rocstream.drift.panes import BinnedPane, Run
from rocstream.drift.readings import Finding, StretchSums, began_at, recent, reported, stretch_sums
from rocstream.drift.results import Change, Kind, KindStatus, TrackReading
from rocstream.drift.score_sums import cell_rates, population_stability, score_sums
from rocstream.drift.settings import DriftSettings
from rocstream.drift.standings import Alarm, Turn
from rocstream.drift.watch import DECIDING_BLOCKS, Watch
from rocstream.scores.bins import NO_BINS, Bins, Budget, count, merge
from rocstream.scores.calibration import are_probabilities

ChanceShare = Callable[[float], float]
"""A series' part of the false-alarm chance at a place."""

# The first labelled blocks show where each class lies, once they hold this many of both.
_OPENING_PER_CLASS = 150
_OPENING_BUDGET = Budget(256)
_WARMING_UP = KindStatus("warming_up", math.nan, math.nan, 0)


class Track(ABC):
    """Cuts one flow of events into blocks, measures them, and steps a watch."""

    cutter: Cutter
    watch: Watch
    cuts: Floats | None = None
    # Events that `Change.at` counts although this track was not given them.
    _skipped = 0
    _is_version = False
    _read: tuple[int, TrackReading] | None = None

    @property
    def seen(self) -> int:
        return self._skipped + self.cutter.seen

    @seen.setter
    def seen(self, events: int) -> None:
        self._skipped = events - self.cutter.seen

    @property
    def time_s(self) -> float | None:
        return self.cutter.time_s

    def needs(self) -> tuple[int, int, int, float]:
        return self.cutter.needs()

    def lean_on(self, whole: "Track", is_version: bool) -> None:
        self._is_version = is_version
        self.watch.lean_on(whole.watch, is_version)

    def step(self, pieces: Sequence[Run | BinnedPane]) -> list[Finding]:
        """What these events decide."""
        blocks = [found for piece in pieces if (found := self.cutter.cut(piece))]
        if not blocks:
            return []
        facts = np.concatenate([found.facts for found in blocks], axis=1)
        sums = self._measure([part for found in blocks for part in found.content], facts[PLACE])
        return [self._finding(turn) for turn in self.watch.step(sums, facts)]

    @abstractmethod
    def _measure(self, content: Content, places: Floats) -> Floats:
        """The sums of these blocks."""

    def _finding(self, turn: Turn) -> Finding:
        rule, alarm, history = turn.rule, turn.alarm, self.watch.history
        measure = rule.told_by(alarm.measure)
        window = (history.at(turn.block) - history.at(turn.start))[:, measure]
        place = float(history.fact(PLACE, turn.block))
        change = Change(
            rule.kind,
            turn.drifting,
            self._skipped + int(history.fact(EVENTS, turn.block)),
            None if self.time_s is None else place,
            reported(noise.expected(window, alarm.baseline[:, measure])),
            reported(noise.mean(window)),
            float(self.cuts[measure]) if rule is rules.SCORE and self.cuts is not None else None,
        )
        size = _size(rule, alarm, history.at(turn.block if turn.drifting else turn.start))
        since = began_at(history, turn.start, self.time_s is not None)
        until = place if self.time_s is None else float(history.fact(WHEN, turn.block))
        return Finding(change, size, rule, turn.block, turn.block - turn.start, place, since, until)

    def open_alarms(self) -> list[Finding]:
        """The open alarms, as if the last block had decided them."""
        blocks = self.watch.history.blocks
        alarms = ((rule, self.watch.standings[rule.name].alarm) for rule in self.watch.rules)
        return [self._finding(Turn(rule, it, True, it.start, blocks)) for rule, it in alarms if it]

    def events_by(self, place: float, since: float = math.inf) -> int:
        """The events in the blocks that had ended by this place, or by `since` if sooner."""
        history = self.watch.history
        marks = history.lasting(history.last_by(place))
        mark = marks[history.fact(PLACE, marks).searchsorted(since, side="right") - 1]
        return self._skipped + int(history.fact(EVENTS, mark))

    def episode_size(self, kind: Kind) -> float:
        rule, alarm = rules.BY_NAME[kind], self.watch.standings[kind].alarm
        return _size(rule, alarm, self.watch.history.sums[..., -1]) if alarm else math.nan

    def stretch(self, measure: int, since: float, until: float, place: float) -> StretchSums | None:
        return stretch_sums(self.watch, measure, since, until, place, self.time_s is not None)

    def reading(self) -> TrackReading:
        """The same object until another block is complete."""
        blocks = self.watch.history.blocks
        if self._read is None or self._read[0] != blocks:
            self._read = blocks, self._read_anew()
        return self._read[1]

    @abstractmethod
    def _read_anew(self) -> TrackReading: ...

    def state(self) -> dict[str, Any]:
        return {
            "cutter": self.cutter.state(),
            "skipped": self._skipped,
            "cuts": self.cuts,
            "watch": self.watch.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.cutter.restore(state["cutter"])
        self._skipped, self.cuts = state["skipped"], state["cuts"]
        self.watch.restore(state["watch"])


class ScoreTrack(Track):
    """With an `outlook`, it also tests what the scores foretell while labels are awaited."""

    def __init__(
        self,
        settings: DriftSettings,
        reference: Bins | None,
        share: ChanceShare,
        outlook: "tuple[LabelTrack, float | None] | None",
    ) -> None:
        self.cutter = Cutter(256, first_events=512)
        tested = rules.SCORE_RULES if outlook else (rules.SCORE,)
        self.watch = Watch(rules.score_measures(settings), tested, settings, share)
        self._labels = outlook[0] if outlook else None
        self._threshold = 0.5 if outlook is None or outlook[1] is None else outlook[1]
        self._rates: Floats | None = None
        if reference is not None:
            self.cuts = decile_cuts(reference)
            sums = score_sums([reference], np.append(self.cuts, self._threshold))
            self.watch.given = sums[..., 0]

    def _measure(self, content: Content, places: Floats) -> Floats:
        if self.cuts is None:
            self.cuts = decile_cuts(next(_each_block(content)))
        cuts, labels = np.concatenate([self.cuts, [self._threshold]]), self._labels
        if self._rates is None and labels and labels.cuts is not None:
            self._rates = cell_rates(labels.opening, cuts)
        sums = score_sums(content, cuts, self._rates)
        if labels:
            sums[:, m.ESTIMATE, places <= labels.opened] = 0.0
        return sums

    def _read_anew(self) -> TrackReading:
        if not self.watch.reviewed or self.cuts is None:
            return TrackReading({"score": _WARMING_UP})
        level, current, _ = recent(self.watch, [rules.SCORE], with_band=False)
        psi, ks = population_stability(level, current), np.abs(current - level).max()
        deciles = zip(
            self.cuts.tolist(),
            *(map(reported, it.tolist()) for it in (level, current)),
            strict=True,
        )
        status = KindStatus("fine", math.nan, reported(ks), 0)
        return TrackReading({"score": status}, reported(psi), reported(ks), tuple(deciles))

    def state(self) -> dict[str, Any]:
        return super().state() | {"threshold": self._threshold}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if state["threshold"] != self._threshold:
            self.watch.forget(rules.OUTLOOK)


class LabelTrack(Track):
    def __init__(self, settings: DriftSettings, reference: Bins | None, share: ChanceShare) -> None:
        # Finding a finer drop takes longer windows, and so longer blocks.
        scale = min(max(0.01 / settings.min_auc_drop, 1.0), 100.0) ** 2
        self.cutter = Cutter(round(128 * scale), round(25 * scale))
        self.watch = Watch(rules.label_measures(settings), rules.LABEL_RULES, settings, share)
        self.opening, self.opened = NO_BINS, -math.inf
        """Its first events or its reference, and the place at which those were complete."""
        self._probabilities = True
        if reference is None:
            return
        # A reference that lacks a class has no AUC, and gives nothing to these kinds.
        if rarer := min(reference.positives, reference.events - reference.positives) // 2 * 2:
            self.opening = merge([reference], _OPENING_BUDGET)
            self.cuts, self._probabilities = class_cuts(reference), are_probabilities(reference)
            self.watch.given = self._sums([reference])[..., 0]
            usual = self.cutter.min_per_class * reference.events // rarer
            self.cutter.blocks = 1
            self.cutter.events_in_blocks = max(usual, self.cutter.min_events)
            rate = reference.positives / reference.events
            self.cutter.positives_in_blocks = round(rate * self.cutter.events_in_blocks)

    def _measure(self, content: Content, places: Floats) -> Floats:
        if (blocks := self.watch.history.blocks) < DECIDING_BLOCKS:
            first = islice(_each_block(content), DECIDING_BLOCKS - blocks)
            self._probabilities = self._probabilities and all(map(are_probabilities, first))
        # A version is held to its model's usual ranking, unless a reset has accepted its own.
        if self._is_version and not blocks and not self._skipped:
            self.watch.borrow(m.AUC, places[0])
        opening = 0 if self.cuts is not None else self._open(content, places)
        sums = self._sums(content)
        if opening:
            sums[:, m.HIGH_NEGATIVES :, :opening] = 0.0
        return sums

    def _sums(self, content: Content) -> Floats:
        sums = label_sums(content, self.cuts)
        if not self._probabilities:
            sums[:, [m.BRIER, m.LOG_LOSS]] = 0.0
        return sums

    def _open(self, content: Content, places: Floats) -> int:
        """Add blocks to the opening until it is complete, and say how many that took."""
        taken = 0
        for part in content:
            if isinstance(part, RawBlocks):
                ends = part.edges[1:]
                positives = part.events.y_true.cumsum()[ends - 1] + self.opening.positives
                rarer = np.minimum(positives, ends + self.opening.events - positives)
                last = min(int(rarer.searchsorted(_OPENING_PER_CLASS)), len(ends) - 1)
                part, taken = count(part.events.take(slice(ends[last]))), taken + last
            self.opening = opening = merge([self.opening, part], _OPENING_BUDGET)
            taken += 1
            if min(opening.positives, opening.events - opening.positives) >= _OPENING_PER_CLASS:
                self.cuts, self.opened = class_cuts(opening), float(places[taken - 1])
                break
        return taken

    def _read_anew(self) -> TrackReading:
        shown = [rules.RANKING, rules.PREVALENCE, *[rules.CALIBRATION] * self._probabilities]
        if not self.watch.reviewed:
            return TrackReading({rule.kind: _WARMING_UP for rule in shown})
        level, current, band = recent(self.watch, shown)
        rows = (map(reported, it) for it in np.array([level, current - level, *band]).T.tolist())
        return TrackReading(
            {
                rule.kind: KindStatus("fine", usual, change, 0, (low, high))
                for rule, (usual, change, low, high) in zip(shown, rows, strict=True)
            }
        )

    def state(self) -> dict[str, Any]:
        opening = self.opening.state() if self.opening.events else None
        plain = [opening, self.opened, self._probabilities]
        return super().state() | {"labels": plain}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        opening, self.opened, self._probabilities = state["labels"]
        self.opening = Bins.from_state(opening) if opening else NO_BINS


def _each_block(content: Content) -> Iterator[Bins]:
    for part in content:
        if isinstance(part, Bins):
            yield part
        else:
            for start, end in pairwise(part.edges):
                yield count(part.events.take(slice(start, end)))


def _size(rule: rules.Rule, alarm: Alarm, running: Floats) -> float:
    """The mean change from an episode's start up to these running sums."""
    window, baseline = (
        sums[:, rule.measures] for sums in (running - alarm.at_start, alarm.baseline)
    )
    gap = (noise.mean(window) - noise.expected(window, baseline)) * (window[m.WEIGHT] > 0)
    return reported(gap[0] if len(gap) == 1 else np.abs(gap).max())
