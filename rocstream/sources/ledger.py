"""Keeping account of parts that grow, arrive, move and go, so that each row is read once."""

import logging
import math
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.files import naming
from rocstream.pipeline.store import StateError
from rocstream.sources import lines
from rocstream.sources.marks import LostMarks, Mark
from rocstream.sources.parts import Part, find_parts, is_one_file, local_parts, rotations
from rocstream.sources.reading import blaming, read_spans
from rocstream.sources.spans import Span

log = logging.getLogger("rocstream")

# A last row of CSV with no line end may be whole, or half written. It is read once the file has
# been still for the short time, or for the long time if its writer is known to end its lines.
SHORT_STILL_S, LONG_STILL_S = 3.0, 300.0
# A new part is left alone for this long, in case it is being written or is a log being rotated.
_RIPEN_S = 1.0
_RETRY_S = 60.0
_QUICK_CHECK_BYTES = 16 << 20
_ROTATION_PAUSES_S = 0.05, 0.5
_MAX_GONE = 100_000


class _Sighting(NamedTuple):
    part: Part
    first_s: float
    changed_s: float
    """When it was first seen, and first seen as it is now, by the wall clock."""


class _Failure(NamedTuple):
    stamp: str
    at_s: float
    message: str


class Ledger:
    def __init__(self, paths: Sequence[str], fields: Fields) -> None:
        self.marks: dict[str, Mark] = {}
        """By the part's name. Those of parts that have gone are kept, in case they come back."""
        self.one_file = is_one_file(paths)
        self.parts: dict[str, Part] = {}
        self.expecting = False
        """Whether a last row has been left for the short time."""
        self._paths, self._fields = paths, fields
        self._sightings: dict[str, _Sighting] = {}
        self._failures: dict[str, _Failure] = {}
        self._looked = False

    def look(self) -> dict[str, str]:
        """Find the parts, and check that what was counted has not changed. Returns renamings.

        Amid a rotation, a listing can be older than the files that it names. So a change is
        refused only if it is still there after a pause.
        """
        for pause_s in _ROTATION_PAUSES_S:
            with suppress(StateError):
                return self._look()
            time.sleep(pause_s)
        return self._look()

    def _look(self) -> dict[str, str]:
        if self.one_file:
            found = [*local_parts(dict.fromkeys([*self.marks, *self._paths]))]
        else:
            found = find_parts(self._paths, may_be_empty=True, may_be_gone=True)
        parts = {part.name: part for part in found}
        lost = {
            name: mark
            for name, mark in self.marks.items()
            if name not in parts or not self._still_fits(mark, parts[name])
        }
        renamed = self._follow_renamings(lost, parts) if lost else {}
        now_s, before = time.time(), self._sightings
        self.parts, self._sightings = parts, {}
        for name, part in parts.items():
            seen = before.get(name, _Sighting(part, now_s if self._looked else -math.inf, now_s))
            changed_s = seen.changed_s if seen.part.stamp == part.stamp else now_s
            self._sightings[name] = _Sighting(part, seen.first_s, changed_s)
        self._failures = {name: it for name, it in self._failures.items() if name in parts}
        self._looked = True
        return renamed

    def _still_fits(self, mark: Mark, part: Part) -> bool:
        before = self.parts.get(part.name)
        if before and before.stamp == part.stamp:
            return True
        grew = before is not None and part.size > before.size
        return mark.fits(part, quickly=grew and mark.size > _QUICK_CHECK_BYTES)

    def _follow_renamings(self, lost: dict[str, Mark], parts: dict[str, Part]) -> dict[str, str]:
        marks = {name: mark for name, mark in self.marks.items() if name not in lost}
        candidates = dict(parts)
        if self.one_file and any(name in parts or name in self._paths for name in lost):
            candidates |= {part.name: part for part in rotations(self._paths[0])}
        unmarked = [p for p in candidates.values() if p.name not in marks and not self._failed(p)]
        renamed, searched = {}, LostMarks(lost if unmarked else {})
        for part in unmarked:
            with suppress(InputError):  # it is compressed, and not yet whole
                if claimed := searched.claim(part):
                    renamed[claimed[0]], marks[part.name] = part.name, claimed[1]
                    parts[part.name] = part
        gone = [name for name in lost if name not in renamed and name not in marks]
        for name in gone:
            if name in parts:
                raise StateError(
                    f"{name} is not the file that the saved state was read from: rows that were "
                    "counted have changed or gone. Use another --state-dir, or --no-state"
                )
        self.marks = {name: lost[name] for name in gone[-_MAX_GONE:]} | marks
        return renamed

    def unread(self) -> list[Span]:
        """What has not been counted and can be read now. Renamed parts come before new ones."""
        self.expecting, spans = False, []
        for name, seen in self._sightings.items():
            mark = self.marks.get(name, Mark())
            if seen.part.size > mark.size and not self._failed(seen.part):
                try:
                    spans += self._unread(seen, mark)
                except OSError as error:
                    self.set_aside(seen.part, InputError(f"{name}: {error.strerror or error}"))
        return sorted(spans, key=lambda span: not span.start)

    def _unread(self, seen: _Sighting, mark: Mark) -> list[Span]:
        part, now_s = seen.part, time.time()
        still_s = now_s - min(seen.changed_s, part.modified_s)
        if part.store:  # an object appears whole
            return [self.span(part, mark.size, part.size)]
        if not (mark.size or self.one_file) and now_s - seen.first_s < _RIPEN_S:
            return []
        with part.open() as file:
            opening = file.read(lines.OPENING_BYTES)
            if not lines.has_lines(opening):
                there_at_start = seen.first_s == -math.inf and not mark.size
                ripe = there_at_start or still_s >= _RIPEN_S
                return [self.span(part, mark.size, part.size)] if ripe else []
            json = lines.is_json(opening)
            last_row = lines.unfinished_row(file, mark.size, part.size, json)
        end = part.size - len(last_row)
        if end > mark.size:
            self.expecting |= bool(last_row)
            return [self.span(part, mark.size, end)]
        ends_lines = mark.size and part.stamp != mark.stamp and not mark.open_ended
        looks_whole = re.search(rb'[\w"%\x80-\xff]\Z', last_row) and not ends_lines
        if json or (still_s < LONG_STILL_S and not looks_whole):
            return []
        span = self.span(part, mark.size, part.size)
        if not self._is_usable(span):  # so nothing is lost by waiting for more of it
            return []
        self.expecting |= still_s < SHORT_STILL_S
        return [span] if still_s >= SHORT_STILL_S else []

    def _is_usable(self, span: Span) -> bool:
        try:
            return not any(decoded.rejections for decoded in read_spans([span], self._fields))
        except InputError:
            return False

    def span(self, part: Part, start: int, end: int) -> Span:
        """From where the last one ended. If that was within a row, the row has been counted."""
        if not start:
            return Span(part, 0, end)
        with part.open() as file:
            opening = file.read(lines.OPENING_BYTES)
            file.seek(start - 1)
            if lines.has_lines(opening) and file.read(1) not in b"\r\n":
                rest = file.readline(end - start)
                if rest.strip() and not lines.is_json(opening):
                    log.warning("%s: a row was counted before its end was written", part.name)
                    start += len(rest)
            return Span(part, start, end, lines.end_of_head(file, start))

    def count(self, spans: Iterable[Span]) -> dict[str, Mark]:
        """The marks as they will be once these spans have been read."""
        marks = dict(self.marks)
        for span in spans:
            with blaming(span.part), naming(name := span.part.name):
                marks[name] = marks.get(name, Mark()).extended(span)
        return marks

    def set_aside(self, part: Part, error: InputError) -> None:
        """It is tried again when it changes, and now and then."""
        before = self._failures.get(part.name)
        if not before or before.message != str(error):
            log.warning("%s. It is left for now, and will be tried again", error)
        self._failures[part.name] = _Failure(part.stamp, time.time(), str(error))

    def accept(self, spans: Iterable[Span], marks: dict[str, Mark]) -> None:
        """Take up the marks of `count`."""
        self.marks = marks
        for span in spans:
            self._failures.pop(span.part.name, None)

    def _failed(self, part: Part) -> bool:
        failure = self._failures.get(part.name)
        fresh = failure is not None and time.time() - failure.at_s < _RETRY_S
        return bool(failure and fresh and failure.stamp == part.stamp)

    def is_at_rest(self, part: Part) -> bool:
        """Whether it is too old to be only half written."""
        return time.time() - part.modified_s > _RETRY_S

    def problem(self) -> str | None:
        """Why some part cannot be read."""
        for name, failure in self._failures.items():
            if self.one_file or not self.marks or self.is_at_rest(self.parts[name]):
                return failure.message
        return None
