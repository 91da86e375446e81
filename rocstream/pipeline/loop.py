"""The one way through: sources, then the label join if there is one, then the monitor."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence

from rocstream.batch import Decoded
from rocstream.commands.options import DEFAULT_LABEL_WAIT, Settings
from rocstream.commands.references import load_reference
from rocstream.decode.errors import InputError
from rocstream.eventtime.clock import watermark
from rocstream.eventtime.streams import Stream
from rocstream.eventtime.times import duration_s
from rocstream.join import JoinStats
from rocstream.metrics import Sample
from rocstream.monitor.engine import Engine
from rocstream.monitor.settings import MonitorSettings
from rocstream.pipeline.joining import Joining, join_samples
from rocstream.pipeline.rejections import RejectionLog
from rocstream.pipeline.source import Source


class Pipeline:
    """`report`, `serve` and `demo` all drive this. The join keeps its rows in `db`."""

    def __init__(
        self,
        settings: Settings,
        monitoring: MonitorSettings,
        sources: Sequence[Source],
        db: sqlite3.Connection,
        live: bool,
    ) -> None:
        self.sources = sources
        self._stamped = bool(settings.id or settings.kafka)
        self.engine = Engine(monitoring, settings.layout(), load_reference(settings), self._stamped)
        self.last_read_s = math.nan
        self._rejections = RejectionLog()
        self._labels_file = settings.labels
        self._latest: Source | None = None
        self._joining = None
        if settings.id:
            wait_s = settings.label_wait or (duration_s(DEFAULT_LABEL_WAIT) if live else math.inf)
            self._joining = Joining(settings, self.engine, db, wait_s, live)

    def step(self, timeout_s: float) -> bool:
        """Take from the first source that has anything, waiting only for the likeliest."""
        sources = [source for source in self.sources if not source.finished]
        if self._stamped:
            # The one furthest behind reads, so that neither side of a join piles up.
            sources.sort(key=_passed)
        likeliest = self._latest if self._latest in sources else next(reversed(sources), None)
        busy = False
        for source in sources:
            if busy := source.pump(self, timeout_s if source is likeliest else 0):
                self._latest = source
                break
        if self._stamped:
            clocks = [source.clocks() for source in self.sources]
            active = [clock for own, _ in clocks for clock in own]
            passed = watermark(active, [clock for _, own in clocks for clock in own])
            if self._joining:
                self._joining.advance(passed)
            self.engine.advance(passed)
        return busy

    def take(
        self,
        decoded: Decoded,
        where: Callable[[int], str],
        stream: Stream | None = None,
        arrival_s: float | None = None,
    ) -> None:
        """Take events from a source. `where` names a row in the source's own terms.

        A source that does not stamp its events gives their `stream`, and if live their arrival.
        """
        self.engine.count(decoded)
        self._rejections.note(decoded.rejections, where)
        if not len(batch := decoded.batch):
            return
        self.last_read_s = time.time()
        if self._joining is None:
            self.engine.add(batch, arrival_s or self.last_read_s)
        elif stream is None:
            self._joining.take(batch, by_arrival=False)
        else:
            self._joining.take(stream.stamp(batch, arrival_s), stream.by_arrival)

    def finish(self) -> None:
        """The input has ended. Raises InputError if none of it was usable."""
        stats, cause = self.join_stats(), self._rejections.first
        if cause and math.isnan(self.last_read_s):
            raise InputError(f"no event is usable; {cause}")
        if cause and stats and self._labels_file and not (stats.labels and stats.predictions):
            raise InputError(f"no {'prediction' if stats.labels else 'label'} is usable; {cause}")
        if self._joining:
            self._joining.finish()
        self.engine.flush(finished=True)

    def join_stats(self) -> JoinStats | None:
        return self._joining.join.stats() if self._joining else None

    def save_join(self) -> None:
        if self._joining:
            self._joining.join.save()

    def health(self) -> Iterator[Sample]:
        yield Sample("last_read_timestamp_seconds", self.last_read_s)
        for source in self.sources:
            yield from source.health()
        if stats := self.join_stats():
            yield from join_samples(stats)


def _passed(source: Source) -> float:
    return min((clock.passed for clock in source.clocks()[0]), default=math.inf)
