"""Values that name a schema in a Schema Registry: Avro, Protobuf or JSON.

Such a value begins with a zero and a 4-byte id, or has a header with a one and a 16-byte GUID.
Any other is plain JSON, so each record may have a format of its own.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

from confluent_kafka import Message
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from rocstream.decode.avro import AvroParser
from rocstream.decode.errors import MAX_EVENT_BYTES
from rocstream.decode.values import show
from rocstream.errors import UserError
from rocstream.sources.kafka.settings import ClientOptions

BodyParser = Callable[[Sequence[bytes]], list[Any]]

# The length of a schema's name in a record, by its first byte.
_NAME_BYTES = {b"\0": 5, b"\1": 17}
# The registry's codes for an unknown subject, version and schema. A bare 404 is a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)
_UNKNOWN_FOR_S = 60.0
_MOST_SCHEMAS = 1000


class Registry:
    """`names` are the fields that will be read from the values."""

    def __init__(self, urls: str, options: ClientOptions, names: Collection[str]) -> None:
        try:
            self._client = SchemaRegistryClient(_config(urls, options))
        except (TypeError, ValueError, OSError) as error:
            cause = options.redacted(str(error))
            raise UserError(f"the Schema Registry settings are wrong: {cause}") from None
        self._names = names
        self._parsers: dict[tuple[str, bytes], tuple[BodyParser, float]] = {}
        """By subject and schema, each with the time until which it holds."""

    def values(self, topic: str, records: Sequence[Message]) -> list[Any]:
        """As `read`, for the values of records that have one."""
        values: list[Any] = [*map(Message.value, records)]
        found: list[Any] = [*map(Message.headers, records)]
        headers = [it and dict(it).get("__value_schema_id") for it in found]
        return self.read(f"{topic}-value", values, headers)

    def key(self, record: Message) -> Any:
        """A key may be any bytes, so one that its schema cannot read stays as it is."""
        if (key := record.key()) is None:
            return None
        headers: Any = dict(record.headers() or ())
        [parsed] = self.read(f"{record.topic()}-key", [key], [headers.get("__key_schema_id")])
        return key if isinstance(parsed, ValueError) else parsed

    def read(
        self, subject: str, values: Sequence[bytes], headers: Sequence[bytes | None]
    ) -> list[Any]:
        """For each value its JSON text, its parsed form, or a ValueError that says what is wrong.

        `headers` has the header that names each value's schema, if there is one. Raises
        ConnectionError if the registry gives no usable answer. The values can then be read again.
        """
        found = [*values]
        rows_by_schema = defaultdict(list)
        for row, (value, header) in enumerate(zip(values, headers, strict=True)):
            # The header comes first, as a value with no prefix may well begin with a zero.
            if (header or value[:1] == b"\0") and len(value) <= MAX_EVENT_BYTES:
                whole = header + value if header else value
                size = _NAME_BYTES.get(whole[:1], 0)
                rows_by_schema[whole[:size]].append(row)
                found[row] = whole[size:]
        for schema, rows in rows_by_schema.items():
            parsed = self._parser(subject, schema)([found[row] for row in rows])
            for row, value in zip(rows, parsed, strict=True):
                found[row] = value
        return found

    def _parser(self, subject: str, schema: bytes) -> BodyParser:
        if len(schema) not in _NAME_BYTES.values():
            return _refusing(f"the record's schema id is damaged: {show(schema)}")
        known = self._parsers.get((subject, schema))
        if known is None or time.monotonic() >= known[1]:
            if len(self._parsers) > _MOST_SCHEMAS:
                self._parsers.clear()
            try:
                known = self._learn(subject, schema), float("inf")
            except ValueError as error:
                known = (
                    _refusing(f"schema {_id(schema)} {error}"),
                    time.monotonic() + _UNKNOWN_FOR_S,
                )
            self._parsers[subject, schema] = known
        return known[0]

    def _learn(self, subject: str, schema: bytes) -> BodyParser:
        found = self._schema(subject, schema, None)
        if found.schema_type == "JSON":
            return list
        if found.schema_type in (None, "AVRO"):
            return AvroParser([*self._texts(found, None).values()], self._names).parse
        if found.schema_type == "PROTOBUF":
            from rocstream.decode.protobuf import ProtobufParser

            compiled = self._schema(subject, schema, "serialized")
            return ProtobufParser(self._texts(compiled, "serialized")).parse
        raise ValueError(f"has the unknown type {show(found.schema_type)}")

    def _schema(self, subject: str, schema: bytes, form: str | None) -> Any:
        # The client's cache would give the form that was first asked for.
        self._client.clear_caches()  # type: ignore[no-untyped-call]
        if isinstance(schema_id := _id(schema), UUID):
            return _ask(self._client.get_schema_by_guid, str(schema_id), form)
        # The subject tells a registry with several contexts which of them the id is from.
        with suppress(ValueError):
            return _ask(self._client.get_schema, schema_id, subject, form)
        # The producer may name its subjects after its records, and not after the topic.
        return _ask(self._client.get_schema, schema_id, None, form)

    def _texts(self, schema: Schema, form: str | None) -> dict[str, str]:
        """The schema and all that it refers to, by name, each after the ones that it needs."""
        texts: dict[str, str] = {}
        seen = set()

        def add(name: str, schema: Schema) -> None:
            for needed in schema.references or ():
                if needed.name not in seen:
                    seen.add(needed.name)
                    # A version that was deleted still serves the schemas that refer to it.
                    version = needed.subject, needed.version, True, form
                    add(needed.name or "", _ask(self._client.get_version, *version).schema)
            texts[name] = schema.schema_str or ""

        add("(value)", schema)
        return texts


def _id(schema: bytes) -> int | UUID:
    return int.from_bytes(schema[1:], signed=True) if len(schema) == 5 else UUID(bytes=schema[1:])


def _refusing(message: str) -> BodyParser:
    return lambda bodies: [ValueError(message)] * len(bodies)


def _ask(request: Callable[..., Any], *arguments: Any) -> Any:
    """The registry's answer. Errors keep none of its text, which may repeat a secret."""
    try:
        return request(*arguments)
    except SchemaRegistryError as error:
        if error.error_code in _NOT_FOUND:
            raise ValueError("is not in the Schema Registry") from None
        cause = f"HTTP {error.http_status_code}"
    except Exception as error:  # The client lets through whatever its HTTP library raises.
        cause = type(error).__name__
    raise ConnectionError(f"the Schema Registry gave no schema ({cause})")


def _config(urls: str, options: ClientOptions) -> dict[str, Any]:
    """Credentials leave the URL, since HTTP libraries put URLs in their logs and errors."""
    # Reading retries by itself, and must stay able to stop meanwhile.
    config: dict[str, Any] = {"max.retries": 0, "timeout": 5}
    bare_urls = []
    for url in urls.split(","):
        options.hide(url.rpartition("@")[0].rpartition("//")[2])
        parts = urlsplit(url.strip())
        credentials, _, host = parts.netloc.rpartition("@")
        if credentials:
            config["basic.auth.user.info"] = unquote(credentials)
        bare_urls.append(parts._replace(netloc=host).geturl())
    for key, text in options.values.items():
        is_number = key.endswith((".ms", ".sec", "timeout", "retries", "capacity"))
        config[key] = int(text) if is_number else text
    return config | {"url": ",".join(bare_urls)}
