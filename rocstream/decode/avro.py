"""Parsing Avro values, given the schema that they were written with."""

import io
import json
from collections.abc import Collection, Sequence
from typing import Any

import fastavro

from rocstream.decode.values import show


class AvroParser:
    """`texts` holds the schemas that the last one refers to, and then that one.

    Times are converted only in the fields that `names` mention, so that one which Python cannot
    hold, in a field that nobody reads, costs no event. A UUID stays the text that it was.

    >>> schema = '{"type": "record", "name": "E", "fields": [{"name": "label", "type": "int"}]}'
    >>> AvroParser([schema], ["label"]).parse([b"\\2"])
    [{'label': 1}]
    """

    def __init__(self, texts: Sequence[str], names: Collection[str]) -> None:
        used = {part for name in names for part in name.split(".")}
        named_types: dict[str, Any] = {}
        try:
            for number, text in enumerate(texts):
                # Only a record carries the named types along, and a schema may be a union.
                field = {"name": "value", "type": _plain(json.loads(text), used, in_use=True)}
                record = {"type": "record", "name": f"_Value{number}", "fields": [field]}
                self._schema = fastavro.parse_schema(record, named_types)
        except Exception as error:  # fastavro has no one class for its errors.
            raise ValueError(f"is not a valid Avro schema: {show(error)}") from None

    def parse(self, bodies: Sequence[bytes]) -> list[Any]:
        """The value in each body, or a ValueError that says why it has none."""
        return [*map(self._value, bodies)]

    def _value(self, body: bytes) -> Any:
        file = io.BytesIO(body)
        try:
            record: Any = fastavro.schemaless_reader(file, self._schema, None)
        except Exception as error:  # Damaged data fails with errors of many types.
            return ValueError(f"not Avro of its schema: {show(error)}")
        if file.tell() != len(body):
            return ValueError("not Avro of its schema: bytes are left over")
        return record["value"]


def _plain(schema: Any, used: set[str], in_use: bool) -> Any:
    """The schema without the logical types that are not needed."""
    if isinstance(schema, list):
        return [_plain(branch, used, in_use) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    plain = dict(schema)
    logical = plain.get("logicalType")
    if logical == "uuid" or not (in_use or logical == "decimal"):
        plain.pop("logicalType", None)
    for key in plain.keys() & {"type", "items", "values"}:
        plain[key] = _plain(plain[key], used, in_use)
    if "fields" in plain:
        plain["fields"] = [_plain(field, used, field["name"] in used) for field in plain["fields"]]
    return plain
