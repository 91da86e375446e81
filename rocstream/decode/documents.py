"""Reading files and streams of JSON: JSON Lines, one array, or objects one after another."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from rocstream.decode.columns import RawEvents
from rocstream.decode.errors import MAX_EVENT_BYTES, InputError
from rocstream.decode.fields import Fields
from rocstream.decode.framing import (
    BETWEEN_OBJECTS,
    split_lines,
    split_values,
    stray_values,
    too_large,
)
from rocstream.decode.headers import match_fields, paths, wanted
from rocstream.decode.objects import ObjectSplitter, parse

MAX_SAMPLE_BYTES = 16 << 20
_FIRST_SAMPLE_EVENTS = 20
_UNCLOSED = (
    f"a JSON value has a quote or bracket that is never closed, or is longer than "
    f"{MAX_EVENT_BYTES >> 20} MiB; events go in one array, or one to a line"
)

Block = bytes | list[bytes] | None
"""JSON Lines, or the text of each event, or None for one event that was too large to hold."""
Blocks = Iterator[Block]


class JsonEvents:
    """JSON events. With `sample`, `fields` has its names as the first events spell them."""

    def __init__(self, blocks: Blocks, fields: Fields, *, sample: bool) -> None:
        self._blocks, self.fields = blocks, fields
        if sample:
            self._match_fields()

    def _match_fields(self) -> None:
        """Look at more events only for as long as a required field has not been seen."""
        kept: list[Block] = []
        found: dict[str, None] = {}
        size, enough = 0, _FIRST_SAMPLE_EVENTS
        for count, text in enumerate(_texts(self._blocks, kept), 1):
            with suppress(ValueError):
                found |= dict.fromkeys(paths(parse(text)))
            size += len(text)
            if size > MAX_SAMPLE_BYTES:
                break
            if count == enough:
                enough *= 2
                with suppress(InputError):
                    self._matched(found)
                    break
        if found:
            self.fields = self._matched(found)
        self._blocks = chain(kept, self._blocks)

    def _matched(self, found: dict[str, None]) -> Fields:
        def holds_list(name: str) -> bool:
            return not any(path.startswith(f"{name}.") for path in found)

        return match_fields(self.fields, [*found], holds_list)

    def batches(self) -> Iterator[RawEvents]:
        splitter = ObjectSplitter(wanted(self.fields))
        for block in self._blocks:
            if block is None:
                yield too_large()
            else:
                yield splitter.lines(block) if isinstance(block, bytes) else splitter.texts(block)


def _texts(blocks: Blocks, kept: list[Block]) -> Iterator[bytes]:
    for block in blocks:
        kept.append(block)
        yield from split_lines(block) if isinstance(block, bytes) else block or ()


def value_texts(chunks: Iterable[bytes], *, in_array: bool) -> Blocks:
    """The elements of an array whose opening bracket has been read, or a run of objects."""
    rest = b""
    for chunk in chunks:
        values, rest = split_values(rest + chunk)
        yield values
        if len(rest) > MAX_EVENT_BYTES:
            raise InputError(_UNCLOSED)
    if BETWEEN_OBJECTS.search(rest):
        raise InputError(_UNCLOSED)
    stray = stray_values(rest)
    if in_array and not stray and b"]" not in rest:
        stray = [b"["]  # Rejected like any event that is cut short.
    yield stray
