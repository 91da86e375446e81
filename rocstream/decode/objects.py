"""Splitting JSON objects into columns, reading only the fields that are asked for."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import numpy as np

from rocstream.batch import Rejection
from rocstream.decode.columns import Column, ListColumn, RawEvents
from rocstream.decode.errors import MAX_EVENT_BYTES, TOO_LARGE
from rocstream.decode.framing import split_lines
from rocstream.decode.values import show

BOM = b"\xef\xbb\xbf"
_FAILURES = (msgspec.MsgspecError, ValueError, RecursionError)


class _Layout:
    """A struct type for the wanted fields of an object, and the way to read them back out."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        below: dict[str, list[str]] = {}
        for name in names:
            head, dot, rest = name.partition(".")
            if dot:
                below.setdefault(head, []).append(rest)
        self._attributes = {key: f"f{at}" for at, key in enumerate({*names, *below})}
        self._nested = {head: _Layout(rests) for head, rests in below.items()}
        # Whatever stands where an object should is only a missing value.
        types = {
            head: layout.type | list[Any] | str | float | bool | None
            for head, layout in self._nested.items()
            if head not in names
        }
        self.type: Any = msgspec.defstruct(
            "Event",
            [(attribute, types.get(key, Any), None) for key, attribute in self._attributes.items()],
            rename={attribute: key for key, attribute in self._attributes.items()},
            gc=False,
        )

    def columns(self, events: list[Any]) -> dict[str, list[Any]]:
        found = {key: self._member(events, key) for key in self._attributes}
        for head, layout in self._nested.items():
            for rest, nested in layout.columns(found[head]).items():
                literal = found[name := f"{head}.{rest}"]
                if _any_present(literal):
                    nested = [b if a is None else a for a, b in zip(literal, nested, strict=True)]
                found[name] = nested
        return {name: found[name] for name in self._names}

    def _member(self, events: list[Any], key: str) -> list[Any]:
        attribute = self._attributes[key]
        try:
            return _getter(attribute)(events)
        except AttributeError:
            others = ListColumn(events).child(key).values
            return [getattr(e, attribute, other) for e, other in zip(events, others, strict=True)]


class ObjectSplitter:
    """Turns JSON texts, or objects already parsed, into raw columns."""

    def __init__(self, names: Collection[str]) -> None:
        self._layout = _Layout(names)
        self._decoder = msgspec.json.Decoder(self._layout.type)
        self._blank = self._layout.type()

    def lines(self, block: bytes) -> RawEvents:
        """One event for each line that is not blank."""
        lines = cache(lambda: split_lines(block))
        if len(block) <= MAX_EVENT_BYTES:
            with suppress(*_FAILURES):
                events = self._decoder.decode_lines(block)
                newlines = np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n"))
                if len(events) == newlines + 1:
                    return self._raw(events, [], lambda row: _parse_row(lines(), row))
        return self.texts(lines())

    def texts(self, texts: Sequence[bytes]) -> RawEvents:
        """One event for each text."""
        unreadable: list[Rejection] = []
        if max(map(len, texts), default=0) > MAX_EVENT_BYTES:
            large = [row for row, text in enumerate(texts) if len(text) > MAX_EVENT_BYTES]
            unreadable = [Rejection(row, "too_large", TOO_LARGE) for row in large]
            texts = [b"{}" if len(text) > MAX_EVENT_BYTES else text for text in texts]

        def retry(row: int) -> Any:
            return self._convert(parse(texts[row]))

        events = self._collect(map(self._decoder.decode, texts), retry, unreadable)
        return self._raw(events, unreadable, lambda row: _parse_row(texts, row))

    def objects(self, objects: Sequence[Any]) -> RawEvents:
        """One event for each dict. An exception in its place says why there is none."""
        unreadable: list[Rejection] = []
        events = self._collect(
            map(self._convert, objects), lambda row: self._convert(objects[row]), unreadable
        )
        return self._raw(events, unreadable, objects.__getitem__)

    def _convert(self, event: Any) -> Any:
        if isinstance(event, Exception):
            raise ValueError(str(event))
        if not isinstance(event, dict):
            raise ValueError(f"an event must be an object, not {show(event)}")
        return msgspec.convert(event, self._layout.type)

    def _collect(
        self, attempts: Iterator[Any], retry: Callable[[int], Any], unreadable: list[Rejection]
    ) -> list[Any]:
        events: list[Any] = []
        while True:
            try:
                # A failure keeps what came before it, and `attempts` goes on after it.
                events.extend(attempts)
                return events
            except _FAILURES:
                try:
                    events.append(retry(len(events)))
                except _FAILURES as error:
                    unreadable.append(Rejection(len(events), "malformed", str(error)))
                    events.append(self._blank)

    def _raw(
        self, events: list[Any], unreadable: list[Rejection], source: Callable[[int], Any]
    ) -> RawEvents:
        lists = self._layout.columns(events)
        columns: dict[str, Column] = {
            name: ListColumn(values) for name, values in lists.items() if _any_present(values)
        }
        return RawEvents(len(events), columns, unreadable, source)


@cache
def _getter(attribute: str) -> Callable[[list[Any]], list[Any]]:
    """Python reads an attribute that is spelled out twice as fast as `attrgetter` does.

    The attribute is one of our own numbered names, and never a user's text.
    """
    getter: Callable[[list[Any]], list[Any]] = eval(f"lambda rows: [r.{attribute} for r in rows]")
    return getter


def _any_present(values: list[Any]) -> bool:
    return bool(values) and (values[0] is not None or values.count(None) < len(values))


def _parse_row(texts: Sequence[bytes], row: int) -> Any:
    """For listing an event's fields in a message, which is not worth failing for."""
    with suppress(ValueError, IndexError):
        return parse(texts[row])
    return {}


def parse(text: bytes) -> Any:
    """Parse a whole event, slowly, taking the NaN and Infinity that Python writes."""
    try:
        return json.loads(text.decode("utf-8-sig", errors="replace"))
    except ValueError as error:
        raise ValueError(f"not JSON ({error}): {show(text[:200].strip())}") from None
    except RecursionError:
        raise ValueError("the event is nested too deeply") from None
