"""What comes with a message: a Kafka record's key, and Kafka's or HTTP's headers."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rocstream.decode.columns import Column
from rocstream.decode.fields import Fields
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.objects import Outside

Headers = Iterable[tuple[str, Any]] | None

KEY, HEADER = "@key", "@header."
# KServe and Seldon log a CloudEvent's type, such as org.kubeflow.serving.inference.request.
_TYPE_HEADERS = ("ce-type", "type")
_REQUEST_TYPE = "inference.request"


class EnvelopeFields:
    """The fields that are named ``@key`` or ``@header.NAME``."""

    def __init__(self, fields: Fields) -> None:
        self._reads_key = any(name.partition(".")[0] == KEY for name in fields.names)
        self._headers = {
            name: _folded(name.removeprefix(HEADER))
            for name in fields.names
            if name.startswith(HEADER)
        }

    def outside(
        self, rows: Sequence[int], key: Callable[[int], Any], headers: Callable[[int], Headers]
    ) -> Outside | None:
        """The fields of the messages at these rows, if any is read."""
        wanted = self._reads_key or self._headers
        return (lambda _: self._columns(rows, key, headers)) if wanted else None

    def shared(self, headers: Headers) -> Outside | None:
        """The fields of any number of messages that came with the same headers."""
        if not self._headers:
            return None
        one = self._columns([0], lambda _: None, lambda _: headers)
        return lambda size: {name: each.take(np.zeros(size, int)) for name, each in one.items()}

    def _columns(
        self, rows: Sequence[int], key: Callable[[int], Any], headers: Callable[[int], Headers]
    ) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        if self._reads_key:
            columns[KEY] = ListColumn([_plain(key(row)) for row in rows])
        if self._headers:
            found = [*map(headers, rows)]
            for name, header in self._headers.items():
                columns[name] = ListColumn([_plain(_last(each, header)) for each in found])
        return columns


def _last(headers: Headers, wanted: str) -> Any:
    found = None
    for name, value in headers or ():
        if _folded(name) == wanted:
            found = value
    return found


def is_request(headers: Headers) -> bool:
    """Whether the headers say that a message holds what a model was asked."""
    for name, value in headers or ():
        if _folded(name) in _TYPE_HEADERS and value:
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            if _REQUEST_TYPE in text[-len(_REQUEST_TYPE) - 1 :]:  # It may be in quotes.
                return True
    return False


@lru_cache(maxsize=1 << 10)
def _folded(name: str) -> str:
    """CloudEvents writes ``Ce-Id`` over HTTP and ``ce_id`` on Kafka."""
    return name.lower().replace("_", "-")


def _plain(value: Any) -> Any:
    """Bytes as text, without JSON's quotes, or in hexadecimal if they are not text."""
    if not isinstance(value, bytes):
        return value
    text = value.decode(errors="surrogateescape")
    if not (text.isprintable() or (text.startswith("{") and text.rstrip().endswith("}"))):
        return "0x" + value.hex()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
