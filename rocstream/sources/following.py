"""Files as a live source: all that they hold, and then whatever is added.

It reads in rounds. A round is all that was unread at one look, and it always gives the same events
in the same order. So the position is the round and a count of its events.
"""

import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rocstream.batch import Decoded
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.eventtime.streams import Standing
from rocstream.logs import Throttle
from rocstream.pipeline.source import Delivery, Source
from rocstream.pipeline.store import StateError
from rocstream.sources.background import Background
from rocstream.sources.files import DECODING_WAIT_S, Disorder, delivery_of, frees_the_gil, title_of
from rocstream.sources.ledger import Ledger
from rocstream.sources.marks import Mark, checksum_of_ends
from rocstream.sources.overlap import Overlap
from rocstream.sources.parts import find_parts, is_remote
from rocstream.sources.reading import PartError, read_span, read_spans
from rocstream.sources.sorting import in_time_order
from rocstream.sources.spans import Span

log = logging.getLogger("rocstream")

_LOOK_S, _REMOTE_LOOK_S = 0.25, 5.0
# Looking for new rows takes at most this share of the time, however many parts there are.
_LOOK_SHARE = 0.05


class _Round(NamedTuple):
    marks: dict[str, Mark]
    """As they will be when it has been read."""
    spans: Sequence[Span] = ()
    by_time: bool = False


class _Pause(NamedTuple):
    """Nothing more can be read just now."""

    marks: dict[str, Mark]
    complete: bool
    """False if a last row is to be read in a moment."""
    problem: str | None


class FollowedFiles(Source):
    """With `by_time`, or with more than one file, each round is put in order of time.

    So is the first round of one file, if its first events are out of order.
    """

    def __init__(self, name: str, paths: Sequence[str], fields: Fields, by_time: bool) -> None:
        # Rows that are added later are read under the first header.
        fields = replace(fields, one_header=True)
        self.name, self.title, self.behind = name, title_of(paths), True
        self._paths, self._fields, self._by_time = sorted(paths), fields, by_time
        self._ledger = Ledger(self._paths, fields)
        self._round, self._round_events, self._events = _Round({}), 0, 0
        self._problem: str | None = None
        self._disorder = Disorder(self.title)
        self._items = Background(name, self._follow, ahead=False)
        # A directory may be empty as yet, but a path that is not there is most likely mistyped.
        find_parts(self._paths, may_be_empty=True)

    def read(self, timeout_s: float) -> list[Delivery] | None:
        item = self._items.next(DECODING_WAIT_S if self.behind else timeout_s)
        if isinstance(item, Decoded):
            delivery = delivery_of(item, self.name, self.title, self._events)
            self._round_events += item.read
            self._events += item.read
            return [delivery]
        if isinstance(item, _Round):
            self._round, self._round_events, self.behind = item, 0, True
        elif item:
            self._round, self._round_events, self.behind = _Round(item.marks), 0, False
            self._problem = item.problem
            if item.complete and not self.caught_up:
                self.caught_up = True
                log.info("read %s to its end: %d events; following it", self.title, self._events)
        # While it is only decoding, the other side of a join must not run ahead of it.
        return [] if self.behind else None

    def _follow(self) -> Iterator[Decoded | _Round | _Pause]:
        """This thread alone uses the ledger once it has started."""
        ledger, throttle = self._ledger, Throttle()
        least_s = _REMOTE_LOOK_S if any(map(is_remote, self._paths)) else _LOOK_S
        if self._round.spans:
            yield from self._events_of(self._round, self._round_events)
        for turn in itertools.count():
            start, problem = time.monotonic(), None
            try:
                ledger.look()
            except (InputError, OSError) as error:
                if not turn:
                    raise
                problem = f"cannot look for new rows: {error}"
                if throttle.allows():
                    log.warning("%s", problem)
            spans = [] if problem else ledger.unread()
            looked_s = time.monotonic() - start
            yield from self._next_round(spans, strict=not (turn or ledger.marks))
            yield _Pause(ledger.marks, not ledger.expecting, problem or ledger.problem())
            if self._items.closed.wait(max(least_s, looked_s / _LOOK_SHARE)):
                return

    def _next_round(self, spans: list[Span], strict: bool) -> Iterator[Decoded | _Round]:
        """A part that cannot be read is set aside. If `strict`, some part must be readable.

        Several parts are all read before an event is given, so none of that part's has counted.
        """
        ledger, disordered = self._ledger, False
        while spans:
            by_time = self._by_time or disordered or len(spans) > 1 or not ledger.one_file
            try:
                begun = _Round(ledger.count(spans), spans, by_time)
                overlap = None if ledger.one_file else Overlap(ledger.marks, spans)
                events = self._events_of(begun, 0, overlap)
                first = _first_events(events)
            except PartError as error:
                spans = [span for span in spans if span.part is not error.part]
                if strict and not spans and (ledger.one_file or ledger.is_at_rest(error.part)):
                    raise
                ledger.set_aside(error.part, error)
                continue
            if strict and not by_time and self._disorder.found:
                log.info("reading %s again, to sort it", self.title)
                disordered, self._disorder = True, Disorder(self.title)
                continue
            if overlap:
                begun = begun._replace(marks=overlap.remembered(begun.marks))
            ledger.accept(spans, begun.marks)
            yield from itertools.chain([begun], first, events)
            return

    def _events_of(
        self, chosen: _Round, skip: int, overlap: Overlap | None = None
    ) -> Iterator[Decoded]:
        spans = chosen.spans
        self._items.ahead = chosen.by_time or frees_the_gil(spans)
        if chosen.by_time:
            events = read_spans(spans, self._fields)
            events = overlap.watch(events) if overlap else events
            return in_time_order(events, skip, not self._ledger.one_file)
        return self._disorder.watch(read_span(spans[0], self._fields, skip))

    def standings(self) -> list[Standing]:
        return [Standing(self.name, idle=self.caught_up and not self.behind)]

    def not_ready(self) -> str | None:
        return self._problem if self.caught_up else f"still reading {self.title}"

    def position(self) -> Any:
        marks, spans, by_time = self._round
        return {
            "paths": self._paths,
            "marks": marks,
            "spans": [(span.name, *span[1:]) for span in spans],
            "by_time": by_time,
            "round_events": self._round_events,
            "events": self._events,
        }

    def resume(self, position: Any) -> None:
        if "unnamed" in position:
            position = position | self._named(*position["unnamed"])
        ledger = self._ledger
        ledger.marks = {name: Mark(*mark) for name, mark in position["marks"].items()}
        renamed = ledger.look()
        offsets = {renamed.get(name, name): rest for name, *rest in position["spans"]}
        unrelated = position["paths"] != self._paths and ledger.parts.keys().isdisjoint(
            ledger.marks
        )
        if ledger.marks and unrelated:
            raise self._other_file()
        for name in offsets.keys() - ledger.parts.keys():
            raise StateError(f"{name} has gone, half read. Put it back, or use another --state-dir")
        spans = [Span(ledger.parts[name], *rest) for name, rest in offsets.items()]
        self._round = _Round(ledger.marks, spans, position["by_time"])
        self._round_events, self._events = position["round_events"], position["events"]

    def _named(self, size: int, ends: int) -> dict[str, Any]:
        """Format 1 knew its one file by nothing but a size and the checksum of its ends."""
        for part in find_parts(self._paths):
            with part.open() as file:
                if part.size < size or checksum_of_ends(file, size) != ends:
                    continue
            spans = [Span(part, 0, size)] if size else []
            return {
                "paths": self._paths,
                "marks": {span.name: Mark().extended(span) for span in spans},
                "spans": [(part.name, *span[1:]) for span in spans],
                "by_time": self._by_time,
            }
        raise self._other_file()

    def _other_file(self) -> StateError:
        return StateError(
            f"{self.title} is not the file that the saved state was read from; "
            "use another --state-dir, or --no-state"
        )

    def can_start_over(self) -> bool:
        return self._ledger.marks.keys() <= self._ledger.parts.keys()

    def start_over(self) -> None:
        self._ledger = Ledger(self._paths, self._fields)
        self._round, self._round_events, self._events = _Round({}), 0, 0

    def close(self) -> None:
        self._items.close(wait_s=3)


def _first_events(events: Iterator[Decoded]) -> list[Decoded]:
    """Up to the first batch with a usable event, unless that is far off."""
    first = []
    for decoded in itertools.islice(events, 20):
        first.append(decoded)
        if len(decoded.batch):
            break
    return first
