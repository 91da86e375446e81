"""Reading files and streams of JSON: JSON Lines, one array, or objects one after another."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from rocstream.decode.columns import RawEvents
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.framing import split_lines, too_large
from rocstream.decode.headers import match_fields, paths
from rocstream.decode.objects import ObjectSplitter
from rocstream.decode.sequences import constant_columns
from rocstream.decode.values import parse_json, too_many_containers

MAX_SAMPLE_BYTES = 16 << 20
_FIRST_SAMPLE_EVENTS = 20

JsonBlock = bytes | list[bytes] | None
"""JSON Lines, or the text of each event, or None for one event that was too large to hold."""
JsonBlocks = Iterator[JsonBlock]


class JsonEvents:
    """JSON events. With `sample`, `fields` has been matched to the first of them."""

    def __init__(
        self, blocks: JsonBlocks, fields: Fields, constants: Mapping[str, object], *, sample: bool
    ) -> None:
        self._blocks, self.fields, self._constants = blocks, fields, constants
        if sample:
            self._match_fields()

    def _match_fields(self) -> None:
        """Look at more events only for as long as a required field has not been seen."""
        kept: list[JsonBlock] = []
        found: dict[str, None] = {}
        first: list[Any] = []
        size, enough = 0, _FIRST_SAMPLE_EVENTS
        for count, text in enumerate(_texts(self._blocks, kept), 1):
            with suppress(ValueError):
                event = None if too_many_containers(text) else parse_json(text)
                found |= dict.fromkeys(paths(event))
                first += [event] * (count <= _FIRST_SAMPLE_EVENTS)
            size += len(text)
            if size > MAX_SAMPLE_BYTES:
                break
            if count == enough:
                enough *= 2
                with suppress(InputError):
                    self._matched(found, [])
                    break
        if found:
            self.fields = self._matched(found, first)
        self._blocks = chain(kept, self._blocks)

    def _matched(self, found: dict[str, None], first: list[Any]) -> Fields:
        def has_members(name: str) -> bool:
            return name in found and not any(path.startswith(f"{name}.") for path in found)

        names = [*found | dict.fromkeys(self._constants)]
        return match_fields(self.fields, names, has_members, lambda: first)

    def batches(self) -> Iterator[RawEvents]:
        splitter = ObjectSplitter(self.fields)
        outside = partial(constant_columns, self._constants)
        for block in self._blocks:
            if block is None:
                yield too_large()
            elif isinstance(block, bytes):
                yield splitter.lines(block, outside)
            else:
                yield splitter.messages(block, outside)


def _texts(blocks: JsonBlocks, kept: list[JsonBlock]) -> Iterator[bytes]:
    for block in blocks:
        kept.append(block)
        yield from split_lines(block) if isinstance(block, bytes) else block or ()
