"""Avro values whose schemas are held by a Schema Registry."""

import io
import json
import time
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from rocstream.decode.errors import MAX_EVENT_BYTES, TOO_LARGE, InputError
from rocstream.decode.values import show

Headers = list[tuple[str, bytes]] | None

_HEADER = "__value_schema_id"
# The registry's own codes for an unknown subject, version and schema. A bare 404 is a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)
_UNKNOWN_FOR_S = 60.0
_MOST_SCHEMAS = 1000


class RegistryUnavailableError(Exception):
    """The registry gave no usable answer. The same values can be read again later."""


class AvroReader:
    """Turns Kafka values into dicts. `registry_config` holds `SchemaRegistryClient` settings."""

    def __init__(self, registry_config: dict[str, Any]) -> None:
        # The caller retries, and must stay able to stop meanwhile.
        config = {"max.retries": 0, "timeout": 5} | registry_config
        try:
            self._registry = SchemaRegistryClient(config)
        except (TypeError, ValueError, OSError) as error:
            cause = _redacted(str(error), config)
            raise InputError(f"the Schema Registry settings are wrong: {cause}") from None
        self._schemas: dict[bytes, Any] = {}
        self._unusable: dict[bytes, tuple[float, str]] = {}

    def read(self, values: Sequence[bytes], headers: Callable[[int], Headers]) -> list[Any]:
        """The record in each value, or an exception that says why it has none.

        `headers` gives the Kafka headers of the value at an index.
        """
        records: list[Any] = []
        for index, value in enumerate(values):
            try:
                records.append(self._record(value, headers(index)))
            except ValueError as error:
                records.append(error.with_traceback(None))
        return records

    def _record(self, value: bytes, headers: Headers) -> Any:
        if len(value) > MAX_EVENT_BYTES:
            raise ValueError(TOO_LARGE)
        body = io.BytesIO(value)
        # The header comes first: a value with no prefix may well begin with a zero.
        key = (headers and dict(headers).get(_HEADER)) or body.read(5)
        schema = self._schemas.get(key) or self._learn(key)
        try:
            record = fastavro.schemaless_reader(body, schema)
        except Exception as error:  # Damaged data fails in fastavro with errors of many types.
            raise ValueError(f"not Avro of {_name(key)}: {show(error)}") from None
        if body.tell() != len(value):
            raise ValueError(f"not Avro of {_name(key)}: bytes are left over")
        return record

    def _learn(self, key: bytes) -> Any:
        if (key[:1], len(key)) not in ((b"\0", 5), (b"\1", 17)):
            raise ValueError(f"not Avro with a schema id: it begins {show(key)}")
        for cache in (self._schemas, self._unusable):
            if len(cache) > _MOST_SCHEMAS:
                cache.clear()
        until, message = self._unusable.get(key, (0.0, ""))
        if time.monotonic() >= until:
            try:
                self._schemas[key] = self._parse(self._fetch(key), {})
                return self._schemas[key]
            except ValueError as error:
                message = f"{_name(key)} {error}"
                self._unusable[key] = (time.monotonic() + _UNKNOWN_FOR_S, message)
        raise ValueError(message)

    def _fetch(self, key: bytes) -> Any:
        if len(key) == 5:
            return _ask(self._registry.get_schema, int.from_bytes(key[1:], signed=True))
        return _ask(self._registry.get_schema_by_guid, str(UUID(bytes=key[1:])))

    def _parse(self, schema: Schema, named: dict[str, Any]) -> Any:
        if schema.schema_type not in (None, "AVRO"):
            raise ValueError(f"is {show(schema.schema_type)}, not Avro")
        for reference in schema.references or ():
            if reference.name not in named:
                found = _ask(self._registry.get_version, reference.subject, reference.version)
                self._parse(found.schema, named)
        try:
            return fastavro.parse_schema(json.loads(schema.schema_str or ""), named)
        except Exception as error:
            raise ValueError(f"is not a valid Avro schema: {show(error)}") from None


def _ask(request: Callable[..., Any], *arguments: Any) -> Any:
    """The registry's answer. Errors keep none of the client's text, which may hold a secret."""
    try:
        return request(*arguments)
    except SchemaRegistryError as error:
        if error.error_code in _NOT_FOUND:
            raise ValueError("is not in the Schema Registry") from None
        cause = f"HTTP {error.http_status_code}"
    except Exception as error:  # The client lets through whatever its HTTP library raises.
        cause = type(error).__name__
    raise RegistryUnavailableError(f"the Schema Registry gave no schema ({cause})")


def _name(key: bytes) -> str:
    return (
        f"schema {int.from_bytes(key[1:], signed=True) if len(key) == 5 else UUID(bytes=key[1:])}"
    )


def _redacted(text: str, config: dict[str, Any]) -> str:
    values = (
        part for value in config.values() if isinstance(value, str) for part in value.split(",")
    )
    for value in sorted(filter(None, values), key=len, reverse=True):
        text = text.replace(value, "...")
    return text
