"""Splitting JSON objects into columns, reading only the fields that are asked for."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from operator import iadd
from typing import Any

import msgspec

from rocstream.batch import Rejection
from rocstream.decode.columns import Column, RawEvents
from rocstream.decode.errors import MAX_CONTAINERS, MAX_EVENT_BYTES, TOO_LARGE
from rocstream.decode.fields import Fields
from rocstream.decode.framing import count_lines, split_lines
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.paths import EACH, gather, keys_read
from rocstream.decode.values import parse_json, show, too_many_containers

BOM = b"\xef\xbb\xbf"
_FAILURES = (msgspec.MsgspecError, ValueError, RecursionError)
_MOST_EXPLAINED_BYTES = 1 << 18
_TOP_LEVEL = msgspec.json.Decoder(dict[str, msgspec.Raw])
# What a request to a model server holds, in KServe's two protocols and TensorFlow Serving's.
_REQUEST_DATA = {"instances", "inputs"}
_REQUEST_KEYS = {
    *_REQUEST_DATA,
    "id",
    "parameters",
    "signature_name",
    "model_name",
    "model_version",
}

Outside = Callable[[int], Mapping[str, Column]]
"""From a number of messages to their fields that are not in the JSON."""


class _Layout:
    """A struct type for the wanted members of an object. The parser passes over all others."""

    def __init__(self, names: Iterable[str]) -> None:
        below = keys_read(names)
        self.places = {key: place for place, key in enumerate(below)}
        self.nested = {
            key: _Layout(rests)
            for key, rests in below.items()
            if all(rest and not rest.startswith(EACH) and not rest[0].isdigit() for rest in rests)
        }
        kinds = {
            key: inner.type | list[Any] | str | float | bool | None
            for key, inner in self.nested.items()
        }
        self.type: Any = msgspec.defstruct(
            "Event",
            [(f"f{place}", kinds.get(key, Any), None) for key, place in self.places.items()],
            rename={f"f{place}": key for key, place in self.places.items()},
            gc=False,
        )
        self.blank = self.type()


class _Structs(ListColumn):
    """The `Node` of values of which most are structs of a layout."""

    def __init__(self, values: list[Any], layout: _Layout) -> None:
        super().__init__(values)
        self._layout = layout
        self._children: dict[str, ListColumn | None] = {}
        self.other_rows: list[int] = []
        try:
            self._members = _flattened(values)
        except TypeError:
            kind, blank = layout.type, layout.blank
            self.other_rows = [row for row, value in enumerate(values) if type(value) is not kind]
            structs = values.copy()
            for row in self.other_rows:
                structs[row] = blank
            self._members = _flattened(structs)
            self._others = ListColumn([values[row] for row in self.other_rows])

    def with_values(self, values: list[Any]) -> "_Structs":
        return _Structs(values, self._layout)

    def known_keys(self) -> Collection[str]:
        return self._layout.places

    def child(self, key: str) -> ListColumn | None:
        if key not in self._children:
            self._children[key] = self._child(key)
        return self._children[key]

    def _child(self, key: str) -> ListColumn | None:
        places, nested = self._layout.places, self._layout.nested
        values = self._members[places[key] :: len(places)]
        if self.other_rows and (others := self._others.child(key)):
            for row, value in zip(self.other_rows, others.values, strict=True):
                values[row] = value
        column = self.unless_empty(values)
        return _Structs(values, nested[key]) if column and key in nested else column


def _flattened(structs: list[Any]) -> list[Any]:
    """The members of one struct after another's. This is quicker than reading attributes."""
    return reduce(iadd, map(msgspec.structs.astuple, structs), [])


class ObjectSplitter:
    """Turns JSON texts, or objects already parsed, into raw columns."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._layout = _Layout(map(fields.spelled, fields.names))
        self.takes_lists = any(name.partition(".")[0] == EACH for name in fields.names)
        """Whether a name begins with ``*``, so that a message may be a list of rows."""
        self._decoder = msgspec.json.Decoder(
            dict[str, Any] | list[Any] if self.takes_lists else self._layout.type
        )
        self._blank: Any = {} if self.takes_lists else self._layout.blank
        # A model server's response holds its scores within something.
        outermost, dot, _ = fields.spelled(fields.scores[0]).partition(".")
        self._response_key = (
            outermost if dot and outermost != EACH and fields.expects != "label" else None
        )

    def lines(self, block: bytes, outside: Outside | None = None) -> RawEvents:
        """One message for each line that is not blank."""
        lines = cache(lambda: split_lines(block))
        if len(block) <= 2 * MAX_CONTAINERS:
            with suppress(*_FAILURES):
                events = self._decoder.decode_lines(block)
                if len(events) == count_lines(block):
                    return self._raw(events, [], lambda row: lines()[row], outside)
        return self.messages(lines(), outside)

    def messages(self, values: Sequence[Any], outside: Outside | None = None) -> RawEvents:
        """Each value is JSON text, a parsed object, or an exception that says why it is neither."""
        unreadable: list[Rejection] = []
        if _may_be_unusual(values):
            events = [self._one(value, row, unreadable) for row, value in enumerate(values)]
            return self._raw(events, unreadable, values.__getitem__, outside)
        events, attempts = [], map(self._decoder.decode, values)
        while len(events) < len(values):
            try:
                # A failure keeps what came before it, and `attempts` goes on after it.
                events.extend(attempts)
            except (*_FAILURES, TypeError):
                events.append(self._slowly(values[len(events)], len(events), unreadable))
        return self._raw(events, unreadable, values.__getitem__, outside)

    def _one(self, value: Any, row: int, unreadable: list[Rejection]) -> Any:
        if type(value) is dict:
            return value
        if isinstance(value, bytes) and (excess := _excess(value)):
            unreadable.append(Rejection(row, "too_large", excess))
            return self._blank
        try:
            return self._decoder.decode(value)
        except (*_FAILURES, TypeError):
            return self._slowly(value, row, unreadable)

    def _slowly(self, value: Any, row: int, unreadable: list[Rejection]) -> Any:
        """An event that the quick parser has refused, or a blank one and the reason."""
        try:
            event = parse_json(value) if isinstance(value, bytes) else value
        except ValueError as error:
            event = error.with_traceback(None)
        if isinstance(event, dict) or (self.takes_lists and isinstance(event, list)):
            return event
        why = (
            f"an event must be an object, not {show(event)}"
            if not isinstance(event, Exception)
            else str(event)
        )
        unreadable.append(Rejection(row, "malformed", why))
        return self._blank

    def _raw(
        self,
        events: list[Any],
        unreadable: list[Rejection],
        message: Callable[[int], Any],
        outside: Outside | None,
    ) -> RawEvents:
        all_parsed = bool(events) and type(events[0]) is dict and {*map(type, events)} == {dict}
        node = (
            ListColumn(events) if all_parsed or self.takes_lists else _Structs(events, self._layout)
        )
        return gather(
            node,
            self._fields,
            unreadable,
            lambda row: _explained(message(row)),
            outside(len(events)) if outside else None,
            self._requests(node, message),
        )

    def _requests(self, node: ListColumn, message: Callable[[int], Any]) -> list[int]:
        """The rows that hold what a model was asked, and nothing of its answer."""
        if self._response_key is None or self._response_key in _REQUEST_KEYS:
            return []
        column = node.child(self._response_key)
        if isinstance(column, _Structs) and not column.other_rows:
            return []
        answers = [None] * len(node) if column is None else column.values
        unanswered = [row for row, answer in enumerate(answers) if answer is None]
        return [row for row in unanswered if _is_request(message(row))]


def _may_be_unusual(values: Sequence[Any]) -> bool:
    """Whether to look at each value by itself: some are parsed already, or are large."""
    try:
        return bool(values) and (type(values[0]) is dict or max(map(len, values)) > MAX_CONTAINERS)
    except TypeError:
        return True


def _is_request(message: Any) -> bool:
    try:
        keys = (message if isinstance(message, dict) else _TOP_LEVEL.decode(message)).keys()
    except (*_FAILURES, TypeError):
        return False
    return bool(keys & _REQUEST_DATA) and keys <= _REQUEST_KEYS


def _excess(text: bytes) -> str | None:
    if len(text) > MAX_EVENT_BYTES:
        return TOO_LARGE
    too_many = too_many_containers(text)
    return f"the event has over {MAX_CONTAINERS:,} lists and objects" if too_many else None


def _explained(message: Any) -> Any:
    """A whole message, for saying what is wrong with it, which is not worth failing for."""
    if isinstance(message, bytes) and len(message) <= _MOST_EXPLAINED_BYTES:
        with suppress(ValueError):
            return parse_json(message)
    return message if isinstance(message, dict) else None
