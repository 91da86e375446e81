"""Dated batches in, snapshots out. One thread at a time may use an engine."""

import json
import math
import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from rocstream.batch import Batch, Role, Rows, by_name
from rocstream.drift.results import FeedTrouble, Kind
from rocstream.logs import log
from rocstream.monitor.budgets import Budgets
from rocstream.monitor.contests import Contests
from rocstream.monitor.model import Model
from rocstream.monitor.reference import Reference
from rocstream.monitor.room import Place, Room
from rocstream.monitor.routing import WHOLE, CountedEvents, Layout, Segment
from rocstream.monitor.series import Series
from rocstream.monitor.settings import MonitorSettings
from rocstream.packing import made, pack, unpack
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import MulticlassResult, SeriesKey, SeriesResult, Snapshot

# Each series costs a fixed time for each pass, so the more series there are, the more events wait.
_WAITING_EVENTS, _MAX_WAITING_EVENTS = 200_000, 1_000_000
_WAITING_PER_SERIES = 25_000
_MAX_WAITING_SCORES = 2_000_000
_MAX_WAITING_BATCHES = 2000


class Engine:
    """Keeps a `Model` for each model, within the cap on series. Only the pipeline calls it."""

    def __init__(
        self, settings: MonitorSettings, layout: Layout, reference: Reference | None = None
    ) -> None:
        if settings.drift and reference and reference.histograms:
            settings.drift.require_histogram("a reference")
        self._settings, self._layout = settings, layout
        self._reference = reference or Reference({})
        self._models: dict[str, Model] = {}
        self._room = Room(settings.max_series // max(len(settings.classes), 1), self._is_idle)
        self._budgets = Budgets(settings)
        self._contests = Contests(settings)
        self._withheld = frozenset[Kind]()
        self._watermark = self._now = -math.inf
        self._waiting: list[Batch] = []
        # The events added in all, and those of them that segments and drift have had.
        self._added = self._caught_up = 0
        self._segment_results: dict[str, list[SeriesResult]] = {}

    def add(self, batch: Batch) -> None:
        """Take in events that have times. Those that have no stamps go to drift by count."""
        if batch.weight is not None and not batch.weight.all():
            batch = batch.take(batch.weight > 0)
        if not len(batch):
            return
        serial = None
        if len(self._layout.columns) > 1:
            serial = np.arange(self._added, self._added + len(batch))
        self._added += len(batch)
        self._waiting.append(replace(batch, id=None, row=serial))
        waiting, series = self._added - self._caught_up, len(self._room.events) * len(batch.scores)
        if (
            waiting >= min(max(_WAITING_EVENTS, _WAITING_PER_SERIES * series), _MAX_WAITING_EVENTS)
            or waiting * len(batch.scores) >= _MAX_WAITING_SCORES
        ):
            self.catch_up()
        elif len(self._waiting) >= _MAX_WAITING_BATCHES:
            self._route()

    def add_counted(self, counted: CountedEvents) -> None:
        key, time_s, stamp, bins = counted
        column = 0 if key.class_name is None else self._settings.classes.index(key.class_name)
        segment, events = Segment(key.field, key.segment), 0 if column else bins.events
        model = self._model(key.model, events if segment == WHOLE else 0)
        if model and (segment == WHOLE or self._admit(model, segment, events)):
            model.add_bins(segment, column, time_s, stamp, bins)
            model.heard_at = model.served_at = self._now = max(self._now, time_s)

    def name_scores(self, columns: tuple[str, ...]) -> None:
        """From now on the rows of `Batch.scores` are these models'."""
        self._route()
        self._layout = replace(self._layout, columns=columns)

    def withhold(self, kinds: frozenset[Kind]) -> None:
        """Report none of these kinds of drift, which the way that events arrive would set off."""
        self._withheld = kinds

    def note_feed(self, trouble: FeedTrouble) -> None:
        """A fault in the feed of labels begins, changes or ends. It concerns the serving models."""
        served_at = max((model.served_at for model in self._models.values()), default=-math.inf)
        for model in self._models.values():
            serving = model.served_at >= min(served_at, trouble.began_time or -math.inf)
            if serving or trouble.end_time is not None:
                model.note_feed(trouble)

    def advance(self, watermark: float) -> None:
        """Every stream has passed this event time."""
        self._watermark = max(self._watermark, watermark)

    def rewind(self) -> None:
        """The labelled events that follow lie behind the watermark, yet are in order."""
        self.catch_up()
        self._watermark = -math.inf
        for model in self._models.values():
            model.time.rewind()

    def catch_up(self, finished: bool = False) -> None:
        """Bring segments and drift up to date. When `finished`, drift waits for no more."""
        self._route()
        self._room.rank_anew()
        self._caught_up = self._added
        trusted = max((it.time.scored.trusted for it in self._models.values()), default=-math.inf)
        # A model's own late labels move the clocks too, and are no sign that another has served.
        served = min(trusted, max((it.served_at for it in self._models.values()), default=trusted))
        for model in list(self._models.values()):
            model.catch_up(partial(self._admit, model), finished)
            silent_s = max(served - model.served_at, 0.0) if served > -math.inf else 0.0
            model.advance(math.inf if finished else self._watermark, silent_s, self._withheld)
            model.free_idle_windows(everywhere=trusted - model.heard_at > self._settings.expiry_s)
        if self._budgets.check_is_due(self._added):
            self._fit_in_memory()

    def _fit_in_memory(self) -> None:
        while not self._budgets.fit(self._series(), self._room.events.values()):
            if not (losers := self._room.tighten()):
                return
            for name, segment in losers:
                self._models[name].close(segment)

    def _series(self) -> list[Series]:
        return [series for model in self._models.values() for series in model.series()]

    def _route(self) -> None:
        """Give each model its waiting events."""
        if not self._waiting:
            return
        batch, self._waiting = Batch.concatenate(self._waiting), []
        assert batch.time is not None
        arrival_s, rows_of = time.time(), {}
        for named, rows in by_name(batch.model):
            columns = {}
            for column, name in enumerate(self._layout.models(named)):
                part, chosen = self._layout.of_column(batch, column, rows)
                if len(part) and (model := self._model(name, len(part))):
                    model.add(part, arrival_s)
                    rows_of[name] = chosen
                    # Before its next clock reading, the model must not look idle.
                    model.heard_at = math.inf
                    if self._layout.columns[column]:
                        columns[name] = column
            if len(columns) > 1 and self._settings.paired:
                trusted = min(self._models[name].trusted.labelled for name in columns)
                self._contests.add(batch, rows, columns, trusted)
        self._note_heard(batch, rows_of)

    def _note_heard(self, batch: Batch, rows_of: dict[str, Rows]) -> None:
        """Tell each model where the foremost clock stood at its last rows of this batch."""
        assert batch.time is not None
        before = self._now
        self._now = max((model.now.scored for model in self._models.values()), default=before)
        times = batch.time
        ends = [_ends(batch, rows) for rows in rows_of.values()]
        # The batch is cut at all of these ends, so that each time in it is looked at only once.
        edges = sorted({0, *(end for pair in ends for end in pair)})
        stretches = (float(times[start:end].max()) for start, end in pairwise(edges))
        newest = dict(zip(edges, accumulate(stretches, max, initial=before), strict=True))
        for name, (heard, served) in zip(rows_of, ends, strict=True):
            self._models[name].heard_at = min(newest[heard], self._now)
            if served:
                self._models[name].served_at = min(newest[served], self._now)

    def _model(self, name: str, events: int) -> Model | None:
        """None if there is no room for it."""
        if not self._make_room(Place(name, WHOLE), events):
            return None
        if name not in self._models:
            known = self._reference.histograms
            class_name = next(iter(self._settings.classes), None)
            if known and self._reference.find(SeriesKey(name, None, class_name)) is None:
                log.warning("the reference has no model %r, which therefore learns its own", name)
            self._models[name] = Model(name, self._settings, self._reference, self._budgets)
        return self._models[name]

    def _admit(self, model: Model, segment: Segment, events: int) -> bool:
        known = (place := Place(model.name, segment)) in self._room.events
        admitted = self._models.get(model.name) is model and self._make_room(place, events)
        if admitted and not known:
            model.open(segment)
        return admitted

    def _make_room(self, place: Place, events: int) -> bool:
        admitted, loser = self._room.admit(place, events)
        if loser and loser.segment == WHOLE:
            del self._models[loser.model]
            self._contests.drop(loser.model)
            log.info("the idle model %r is forgotten, to make room (--max-series)", loser.model)
        elif loser:
            self._models[loser.model].close(loser.segment)
        return admitted

    def _is_idle(self, place: Place) -> bool:
        model = self._models[place.model]
        silent = model.heard_at < self._now - self._settings.expiry_s
        return silent or model.is_idle(place.segment, model.time.scored.now)

    def reset(self, model: str | None, field: str | None, segment: str | None) -> int:
        """Accept the present as normal, for all models or one. Says for how many series."""
        self.catch_up()
        chosen = (found for name, found in self._models.items() if model in (None, name))
        return sum(found.reset(field, segment) for found in chosen)

    def snapshot(self, segments: bool = True) -> Snapshot:
        """Without `segments`, they and drift may stand as they were at the last `catch_up`."""
        self.catch_up() if segments else self._route()
        columns = {name: place for place, name in enumerate(self._layout.columns)}
        models = [
            model for name, model in self._models.items() if not self._is_idle(Place(name, WHOLE))
        ]
        models.sort(key=lambda model: columns.get(model.name, len(columns)))
        if segments:
            self._segment_results = {it.name: it.results(it.segments()) for it in models}
        series = tuple(
            result
            for model in models
            for result in (*model.results([WHOLE]), *self._segment_results.get(model.name, ()))
        )
        ends = {model.name: model.now.labelled for model in models}
        incidents = [incident for model in self._models.values() for incident in model.incidents()]
        return Snapshot(
            windows=tuple(window.name for window in self._settings.windows),
            series=series,
            multiclass=_multiclass(series),
            comparisons=self._contests.results(series, ends),
            overflow=dict(self._room.overflow),
            incidents=tuple(sorted(incidents, key=lambda it: (it.alarm_time or 0, it.alarm_event))),
            window_end=max(filter(math.isfinite, ends.values()), default=None),
        )

    def state(self) -> dict[str, Any]:
        """A tree of records. Its `Deferred` parts must be made before the engine is used again."""
        self.catch_up()
        places = [(it.model, *it.segment, events) for it, events in self._room.events.items()]
        totals = [
            self._added,
            self._watermark,
            dict(self._room.overflow),
            places,
            self._budgets.halvings,
        ]
        return {
            "engine": pack("engine", totals),
            "models": {json.dumps(name): model.state() for name, model in self._models.items()},
            "series": {json.dumps(series.key): series.state() for series in self._series()},
            "contests": self._contests.state(),
        }

    def restore(self, state: dict[str, Any], without: Collection[str | None] = ()) -> None:
        """Take up a saved state, `without` the segments of some fields. None means ``--by``."""
        state = made(state)
        self._added, self._watermark, overflow, places, self._budgets.halvings = unpack(
            "engine", state["engine"], list
        )
        self._caught_up = self._added
        self._room.overflow.update(overflow)
        for name, field, value, events in places:
            self._room.events[Place(name, segment := Segment(field, value))] = events
            if segment == WHOLE:
                self._models[name] = Model(name, self._settings, self._reference, self._budgets)
                self._models[name].restore(state["models"][json.dumps(name)])
            else:
                self._models[name].open(segment)
        for series in self._series():
            series.restore(state["series"][json.dumps(series.key)])
        for place in [it for it in self._room.events if it.segment != WHOLE]:
            if place.segment.field in without:
                del self._room.events[place]
                self._models[place.model].close(place.segment)
        self._now = max((model.now.scored for model in self._models.values()), default=-math.inf)
        self._contests.restore(state.get("contests", {}))


def _ends(batch: Batch, rows: Rows) -> tuple[int, int]:
    """The row after the last of these, and the row after the last new event of them, or else 0."""
    numbers = range(len(batch)) if isinstance(rows, slice) else rows
    end = int(numbers[-1]) + 1
    if batch.role is None:
        return end, end
    last = batch.role[rows].tobytes().rfind(Role.EVENT)
    return end, 0 if last < 0 else int(numbers[last]) + 1


def _multiclass(series: tuple[SeriesResult, ...]) -> tuple[MulticlassResult, ...]:
    families: dict[SeriesKey, list[SeriesResult]] = {}
    for result in series:
        if result.key.class_name is not None:
            families.setdefault(result.key._replace(class_name=None), []).append(result)
    return tuple(
        MulticlassResult(
            key,
            {
                window: ClassReads({it.key.class_name: it.windows[window] for it in classes})
                for window in classes[0].windows
            },
            tuple(classes),
        )
        for key, classes in families.items()
    )
