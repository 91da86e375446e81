"""Decoding messages: JSON Lines, Kafka records and HTTP bodies."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from rocstream.arrays import Ints
from rocstream.batch import Decoded, Reason
from rocstream.decode.checks import Checker
from rocstream.decode.columns import RawEvents
from rocstream.decode.envelopes import HEADER, EnvelopeFields, Headers, is_request
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.framing import (
    SPREAD_OBJECT,
    count_lines,
    in_pieces,
    split_lines,
    too_large,
    value_texts,
    whole_lines,
)
from rocstream.decode.objects import BOM, ObjectSplitter

MAX_BAD_AT_START = 10_000
"""A body is refused whole if it begins with more bad events than this."""
MAX_BAD_IN_BODY = 100_000
MAX_EVENTS_IN_BODY = 1_000_000
"""Or one for every `_LEAST_EVENT_BYTES`, so that only ``*`` can reach it."""
_LEAST_EVENT_BYTES = 12
_MOST_EXPLAINED = 100
# Few enough for the objects parsed from them to stay in the processor's cache.
_PIECE_EVENTS = 2500
_ARRAY_PIECE_BYTES = 1 << 20


def _nothing(_: int) -> None:
    return None


class MessageDecoder:
    """Decodes messages that each stand alone. Threads may share one.

    >>> decoded = MessageDecoder(Fields()).lines(b'{"label": 1, "score": 0.9}\\n{"label": 0}')
    >>> decoded.batch.scores, decoded.rejections[0].reason
    (array([[0.9]]), 'bad_score')
    """

    def __init__(self, fields: Fields) -> None:
        self._splitter = ObjectSplitter(fields)
        self._checker = Checker(fields)
        self._envelope = EnvelopeFields(fields)
        self._id_is_shared = (fields.id or "").startswith(HEADER)
        # Seldon's requests are shaped like its responses, so only a header tells them apart.
        self._requests_may_pass = any("." in name for name in fields.scores)

    def lines(self, data: bytes) -> Decoded:
        """JSON Lines. Blank lines are not events."""
        return self._checker.check(self._splitter.lines(data))

    def messages(self, values: Sequence[Any]) -> Decoded:
        """Each value is JSON text, a parsed object, or an exception that says why it is neither."""
        return self.unpack(values)[0]

    def unpack(
        self,
        values: Sequence[Any],
        key: Callable[[int], Any] = _nothing,
        headers: Callable[[int], Headers] = _nothing,
    ) -> tuple[Decoded, Ints | None]:
        """As `messages`, with each one's key and headers, which are asked for by its index.

        Also gives the index of each event's message, or None if each message is one event.
        """
        rows: Sequence[int] = range(len(values))
        if not self._requests_may_pass:
            decoded, origins = found = self._unpack(values, rows, key, headers)
            bad = [r.row if origins is None else int(origins[r.row]) for r in decoded.rejections]
            if not any(map(is_request, map(headers, bad))):
                return found
        if headers is not _nothing and any(map(headers, rows)):
            rows = [row for row in rows if not is_request(headers(row))]
        return self._unpack(values, rows, key, headers)

    def _unpack(
        self,
        values: Sequence[Any],
        rows: Sequence[int],
        key: Callable[[int], Any],
        headers: Callable[[int], Headers],
    ) -> tuple[Decoded, Ints | None]:
        parts, origins, whole = [], [], len(rows) == len(values)
        for start in range(0, len(rows) or 1, _PIECE_EVENTS):
            piece = rows[start : start + _PIECE_EVENTS]
            some = values[start : start + _PIECE_EVENTS] if whole else [values[r] for r in piece]
            raw = self._splitter.messages(some, self._envelope.outside(piece, key, headers))
            parts.append(self._checker.check(raw))
            origins.append((piece, raw.origins))
        decoded = parts[0] if len(parts) == 1 else Decoded.concatenate(parts)
        if whole and all(within is None for _, within in origins):
            return decoded, None
        places = [np.array(piece, np.int64)[... if at is None else at] for piece, at in origins]
        return decoded, np.concatenate(places)

    def body(self, data: bytes, headers: Mapping[str, str] | Headers = None) -> Decoded:
        """One object, an array of objects, or JSON Lines, with the headers of its request.

        Raises InputError, before it has taken much time or memory, if a body has too many faults.
        """
        pairs = [*(headers.items() if isinstance(headers, Mapping) else headers or ())]
        parts: list[Decoded] = []
        good, bad, explained = 0, 0, dict[Reason, str]()
        raws = () if is_request(pairs) else self._split_body(data, pairs)
        for decoded in map(self._checker.check, _numbered(raws) if self._id_is_shared else raws):
            # Past the first few, one text stands for all that were refused for its reason.
            rejections = [
                each if at < _MOST_EXPLAINED else each._replace(message=first)
                for at, each in enumerate(decoded.rejections, bad)
                if (first := explained.setdefault(each.reason, each.message))
            ]
            parts.append(decoded._replace(rejections=rejections))
            good, bad = good + len(decoded.batch), bad + len(rejections)
            if bad > (most := MAX_BAD_IN_BODY if good else MAX_BAD_AT_START):
                raise InputError(
                    f"the body has over {most:,} bad events, so none of it was taken; "
                    f"the first: {next(iter(explained.values()))}"
                )
            if good > (most := max(MAX_EVENTS_IN_BODY, len(data) // _LEAST_EVENT_BYTES + 1)):
                raise InputError(f"the body has over {most:,} events, so none of it was taken")
        return parts[0] if len(parts) == 1 else Decoded.concatenate(parts or [self.messages([])])

    def _split_body(self, data: bytes, headers: Headers) -> Iterator[RawEvents]:
        outside = self._envelope.shared(headers)
        for block in _blocks(data.removeprefix(BOM).lstrip(), self._splitter.takes_lists):
            if block is None:
                yield too_large()
            elif isinstance(block, bytes) and _has_few_lines(block):
                yield self._splitter.lines(block, outside)
            else:
                texts = split_lines(block) if isinstance(block, bytes) else block
                for start in range(0, len(texts), _PIECE_EVENTS):
                    yield self._splitter.messages(texts[start : start + _PIECE_EVENTS], outside)


def _numbered(raws: Iterable[RawEvents]) -> Iterator[RawEvents]:
    """Where a body's id is in its header, all of its events are the rows of one message."""
    count = 0
    for raw in raws:
        yield raw._replace(positions=np.arange(count, count := count + raw.size))


def _has_few_lines(block: bytes) -> bool:
    """Lines too short to be events are taken a few at a time, so that they are soon refused."""
    return len(block) < MAX_BAD_AT_START or count_lines(block) <= MAX_BAD_AT_START


def _blocks(data: bytes, takes_lists: bool) -> Iterable[bytes | list[bytes] | None]:
    """A body as blocks of JSON Lines, or as the texts of its values."""
    if (in_array := data.startswith(b"[") and not takes_lists) or SPREAD_OBJECT.match(data):
        starts = range(in_array, len(data), _ARRAY_PIECE_BYTES)
        return value_texts((data[at : at + _ARRAY_PIECE_BYTES] for at in starts), in_array=in_array)
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return whole_lines(in_pieces([data + b"\n"]))
    return [[data]]
