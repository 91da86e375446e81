"""The one way through: a source, event time, the label join if there is one, and the engine."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from rocstream.batch import Batch
from rocstream.drift.results import FeedTrouble
from rocstream.errors import UserError
from rocstream.eventtime.streams import Standing, Timekeeper
from rocstream.metrics import Sample
from rocstream.monitor.engine import Engine
from rocstream.monitor.reference import Reference
from rocstream.monitor.routing import Layout
from rocstream.monitor.settings import MonitorSettings
from rocstream.packing import pack, unpack
from rocstream.pipeline.rejections import RejectionLog
from rocstream.pipeline.source import Delivery, Source
from rocstream.snapshot import Snapshot

if TYPE_CHECKING:
    from rocstream.join import JoinStats
    from rocstream.pipeline.joining import Joining, JoinOutput


class Acceptance(NamedTuple):
    """A reset of the drift reference after this many events. None stands for any."""

    events: int
    model: str | None
    field: str | None
    segment: str | None


class Pipeline:
    """The commands, ``--reference`` and `Monitor` all drive this."""

    def __init__(
        self,
        settings: MonitorSettings,
        layout: Layout,
        reference: Reference | None = None,
        sources: Sequence[Source] = (),
        joining: "Joining | None" = None,
    ) -> None:
        self.sources, self.joining = sources, joining
        self.events = 0
        """How many have been read, good and bad."""
        self.last_read_s = math.nan
        self.watchers: list[Callable[[Batch], None]] = []
        """Each is shown the dated and joined events as they go to the engine."""
        self._engine = Engine(settings, layout, reference)
        self._timekeeper = Timekeeper(for_join=joining is not None)
        self._rejected, self._misdated = Counter[str](), Counter[str]()
        self._rejections = RejectionLog()
        self._acceptances: list[Acceptance] = []
        self._latest: Source | None = None
        self._asked_at = dict.fromkeys(sources, time.monotonic())

    def step(self, timeout_s: float) -> bool:
        """Read from the first source that is at work, waiting only for the likeliest."""
        sources = self._in_turn(timeout_s)
        likeliest = self._latest if self._latest in sources else next(reversed(sources), None)
        deliveries = None
        for source in sources:
            deliveries = source.read(timeout_s if source is likeliest else 0)
            self._asked_at[source] = time.monotonic()
            if deliveries is not None:
                self._latest = source
                break
        for delivery in deliveries or ():
            self.take(delivery)
        self.advance()
        return deliveries is not None

    def _in_turn(self, patience_s: float) -> list[Source]:
        """The sources in the order in which to ask them. None shuts another out for long."""
        sources = [source for source in self.sources if not source.finished]
        if not self.joining:
            return sorted(sources, key=self._asked_at.__getitem__)
        # The one furthest behind reads, so that neither side of the join piles up. But a live one
        # may stay behind for ever, as late labels do, so it lets those pass that have waited.
        sources.sort(key=self._passed)
        end = next((place + 1 for place, it in enumerate(sources) if it.behind), len(sources))
        lately = time.monotonic() - patience_s
        return sorted(sources[:end], key=lambda it: self._asked_at[it] > lately) + sources[end:]

    def _passed(self, source: Source) -> float:
        holding = (standing for standing in source.standings() if not standing.idle)
        return min(map(self._timekeeper.passed, holding), default=math.inf)

    def take(self, delivery: Delivery) -> None:
        for acceptance in self._acceptances[::-1]:
            if self.events < acceptance.events < self.events + delivery.decoded.read:
                # The input is being read again, and a reset fell within these events.
                for half in delivery.split(acceptance.events - self.events):
                    self.take(half)
                return
        batch, read, rejections = delivery.decoded
        self.events += read
        self._rejected.update(rejection.reason for rejection in rejections)
        self._rejected.update(delivery.rejected)
        self._misdated.update(delivery.misdated)
        self._rejections.note(rejections, delivery.where)
        if len(batch) or delivery.counted:
            self.last_read_s = time.time()
        if len(batch) and delivery.stream is None:
            self._engine.add(batch)
        elif len(batch) and delivery.stream is not None:
            batch = self._timekeeper.date(batch, delivery.stream, delivery.arrival)
            foremost = self._timekeeper.foremost
            for part in self.joining.take(batch, foremost) if self.joining else (batch,):
                self._add(part)
        for counted in delivery.counted:
            self._engine.add_counted(counted)
        for acceptance in self._acceptances if read else ():
            if acceptance.events == self.events:
                self.advance()
                self._engine.reset(*acceptance[1:])

    def _add(self, batch: Batch) -> None:
        if len(batch):
            for watcher in self.watchers:
                watcher(batch)
            self._engine.add(self._timekeeper.for_windows(batch))

    def _pass_on(self, output: "JoinOutput") -> None:
        """Drift is first brought up to the moment of any news, so that batches do not matter."""
        if isinstance(output, Batch):
            self._add(output)
        elif isinstance(output, FeedTrouble):
            self._catch_up_to(output.end_time or output.alarm_time)
            self._engine.note_feed(output)
        else:
            self._catch_up_to(output.time_s)
            self._engine.withhold(output.kinds)

    def _catch_up_to(self, time_s: float | None) -> None:
        if time_s is not None and not self._timekeeper.undated:
            self._engine.advance(time_s)
        self._engine.catch_up()

    def advance(self, standings: Sequence[Standing] | None = None, finished: bool = False) -> None:
        """Move on to the time that the streams have passed. By default they are the sources'."""
        if standings is None:
            standings = [standing for source in self.sources for standing in source.standings()]
        watermark = self._timekeeper.watermark(standings, finished)
        if self.joining:
            for output in self.joining.advance(watermark):
                self._pass_on(output)
            self._engine.withhold(self.joining.withheld)
        if not self._timekeeper.undated:
            self._engine.advance(watermark)

    def finish(self, keep_waiting: bool = False) -> None:
        """The input has ended, at least for now. Raises UserError if none of it was usable.

        With `keep_waiting`, predictions with no deadline go on waiting for their labels.
        """
        cause = self._rejections.first
        if cause and math.isnan(self.last_read_s):
            raise UserError(f"no event is usable; {cause}")
        if cause and self.joining and (side := self.joining.empty_side()):
            raise UserError(f"no {side} is usable; {cause}")
        self.advance(finished=True)
        if self.joining:
            for output in self.joining.finish():
                self._pass_on(output)
            if self.joining.has_no_deadlines and not keep_waiting:
                # What is left is dated as it was, behind all that has passed.
                self._engine.rewind()
                for part in self.joining.end_waits():
                    self._add(part)
        self._engine.catch_up(finished=True)

    def catch_up(self) -> None:
        """Give segments and drift the events that wait for them."""
        self._engine.catch_up()

    def name_scores(self, columns: tuple[str, ...]) -> None:
        """From now on the rows of `Batch.scores` are these models'."""
        self._engine.name_scores(columns)

    def reset(
        self, model: str | None = None, field: str | None = None, segment: str | None = None
    ) -> int:
        """Accept the present as normal, and say for how many series."""
        series = self._engine.reset(model, field, segment)
        if series and self.sources and all(source.can_start_over() for source in self.sources):
            self._acceptances.append(Acceptance(self.events, model, field, segment))
        return series

    def snapshot(self, segments: bool = True) -> Snapshot:
        """Without `segments` it is quick, and they and drift may be as they last were."""
        return replace(
            self._engine.snapshot(segments),
            events=self.events,
            rejected=dict(self._rejected),
            misdated=dict(self._misdated + self._timekeeper.misdated()),
            recent_rejections=self._rejections.recent(),
        )

    def join_stats(self) -> "JoinStats | None":
        return self.joining.stats() if self.joining else None

    def health(self) -> Iterator[Sample]:
        yield Sample("last_read_timestamp_seconds", self.last_read_s)
        for source in self.sources:
            yield from source.health()
        if self.joining:
            yield from self.joining.health()

    def state(self) -> dict[str, Any]:
        """A tree of records, of all but the sources' positions and the join's rows."""
        totals = {
            "events": self.events,
            "rejected": dict(self._rejected),
            "misdated": dict(self._misdated),
            "acceptances": self._acceptances,
            "streams": self._timekeeper.state(),
        }
        return self._engine.state() | {"pipeline": pack("pipeline", totals)}

    def restore(self, state: dict[str, Any], without: Collection[str | None] = ()) -> None:
        """Take up a saved state, `without` the segments of some fields. None means ``--by``."""

        def restore_totals(totals: dict[str, Any]) -> None:
            self.events = int(totals["events"])
            self._rejected.update(totals["rejected"])
            self._misdated.update(totals["misdated"])
            self._timekeeper.restore(totals["streams"])

        self.repeat_resets(state)
        unpack("pipeline", state["pipeline"], restore_totals)
        self._engine.restore(state, without)

    def repeat_resets(self, state: dict[str, Any]) -> None:
        """Reset the drift reference wherever the run that saved this state did."""
        saved = unpack("pipeline", state["pipeline"], lambda totals: totals["acceptances"])
        self._acceptances = [*map(Acceptance._make, saved)]
