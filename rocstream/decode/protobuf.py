"""Parsing Protobuf values, given the compiled files that define them.

Messages become dicts a field at a time, across all the messages of one type. What a field's type
asks for is then decided once, and not once for each value.
"""

import base64
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import chain, compress, islice, repeat
from operator import attrgetter, itemgetter
from typing import Any

# This loads the standard files that a registry leaves out, such as google/protobuf/timestamp.proto.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from rocstream.decode.values import show

_FIRST_MESSAGE = b"\0"
_MOST_INDEX_BYTES = 64
_MOST_DECIMAL_BYTES = 256


class ProtobufParser:
    """`files` holds each compiled file in base64, by its name, and the values' file comes last."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        try:
            for name, text in files.items():
                self._file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
                self._file.name = name
                self._add(self._file)
        except (DecodeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"is not a compiled Protobuf schema: {show(error)}") from None

    def _add(self, file: FileDescriptorProto) -> None:
        for name in file.dependency:
            try:
                self._pool.FindFileByName(name)
            except KeyError:
                standard = descriptor_pool.Default().FindFileByName(name)
                self._add(FileDescriptorProto.FromString(standard.serialized_pb))
        self._pool.Add(file)

    def parse(self, bodies: Sequence[bytes]) -> list[Any]:
        """The message in each body, or a ValueError that says why it has none.

        A body begins with the indexes that say which of the file's messages it is.
        """
        rows_by_indexes = defaultdict(list)
        for row, body in enumerate(bodies):
            rows_by_indexes[_FIRST_MESSAGE if body[:1] == b"\0" else _indexes(body)].append(row)
        found: list[Any] = [ValueError("not Protobuf of its schema")] * len(bodies)
        for indexes, rows in rows_by_indexes.items():
            if (descriptor := self._descriptor(indexes)) is None:
                continue
            parse, messages = message_factory.GetMessageClass(descriptor).FromString, {}
            for row in rows:
                try:
                    messages[row] = parse(bodies[row][len(indexes) :])
                except DecodeError:
                    continue
            for row, value in zip(messages, _plain(descriptor, [*messages.values()]), strict=True):
                found[row] = value
        return found

    def _descriptor(self, indexes: bytes) -> Any:
        path, candidates = [self._file.package], self._file.message_type
        places = [0] if indexes == _FIRST_MESSAGE else _varints(indexes)[1:]
        for place in places:
            if place >= len(candidates):
                return None
            path.append(candidates[place].name)
            candidates = candidates[place].nested_type
        return self._pool.FindMessageTypeByName(".".join(path).lstrip(".")) if places else None


def _indexes(body: bytes) -> bytes:
    """The start of a body: a count below 64, and that many numbers. Empty if it has none."""
    left = body[0] // 2 if body else 0
    for at, byte in enumerate(body[1:_MOST_INDEX_BYTES], 2):
        left -= byte < 0x80
        if not left:
            return body[:at]
    return b""


def _varints(data: bytes) -> list[int]:
    """These are never negative, so each is stored doubled, 7 bits to a byte."""
    numbers, number, shift = [], 0, 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number // 2)
            number = shift = 0
    return numbers


def _plain(descriptor: Any, messages: list[Any]) -> list[Any]:
    """Messages of one type as dicts, or as the single values that the standard types stand for."""
    if not (messages and descriptor.fields):
        return [{} for _ in messages]
    names = [field.name for field in descriptor.fields]
    rows = zip(*(_column(field, messages) for field in descriptor.fields), strict=True)
    dicts = map(dict, map(zip, repeat(names), rows))
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return [*map(itemgetter("value"), dicts)]
    convert = _STANDARD_TYPES.get(descriptor.full_name)
    return [*map(convert, dicts)] if convert else [*dicts]


def _column(field: Any, messages: list[Any]) -> list[Any]:
    """A field that cannot tell unset from zero, as most in proto3 cannot, reads as zero."""
    get = attrgetter(field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        maps = [*map(get, messages)]
        # proto2 lets a key through that is not UTF-8, but cannot look it up. No name reaches it.
        keys = [[key for key in mapping if type(key) is not bytes] for mapping in maps]
        entries = [mapping[key] for mapping, own in zip(maps, keys, strict=True) for key in own]
        values = iter(_values(field.message_type.fields_by_name["value"], entries))
        return [{str(key): next(values) for key in own} for own in keys]
    if field.is_repeated:
        lists = [*map(get, messages)]
        values = iter(_values(field, [*chain.from_iterable(lists)]))
        return [[*islice(values, len(items))] for items in lists]
    if not field.has_presence:
        return _values(field, [*map(get, messages)])
    present = [*map(type(messages[0]).HasField, messages, repeat(field.name))]
    values = iter(_values(field, [*map(get, compress(messages, present))]))
    return [next(values) if is_set else None for is_set in present]


def _values(field: Any, values: list[Any]) -> list[Any]:
    if field.message_type:
        return _plain(field.message_type, values)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return [*map(names.get, values, values)]
    return values


def _time(fields: dict[str, Any]) -> Any:
    try:
        return datetime.fromtimestamp(fields["seconds"] + fields["nanos"] / 1e9, UTC)
    except (OverflowError, OSError, ValueError):
        return fields  # It is rejected as a bad time, but only if it is read.


def _decimal(fields: dict[str, Any]) -> Decimal | ValueError:
    if len(fields["value"]) > _MOST_DECIMAL_BYTES:  # the time to convert it grows as the square
        return ValueError(f"the decimal is longer than {_MOST_DECIMAL_BYTES} bytes")
    sign, digits, _ = Decimal(int.from_bytes(fields["value"], signed=True)).as_tuple()
    return Decimal((sign, digits, -fields["scale"]))


def _json_value(fields: dict[str, Any]) -> Any:
    del fields["null_value"]
    return next((value for value in fields.values() if value is not None), None)


_STANDARD_TYPES: dict[str, Callable[[dict[str, Any]], Any]] = {
    "google.protobuf.Timestamp": _time,
    "google.protobuf.Struct": itemgetter("fields"),
    "google.protobuf.ListValue": itemgetter("values"),
    "google.protobuf.Value": _json_value,
    "confluent.type.Decimal": _decimal,
}
