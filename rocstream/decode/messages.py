"""Decoding messages: JSON Lines, Kafka values, HTTP bodies and Avro records."""

from collections.abc import Sequence
from typing import Any

import msgspec

from rocstream.batch import Decoded
from rocstream.decode.checks import Checker
from rocstream.decode.fields import Fields
from rocstream.decode.framing import SPREAD_OBJECT, split_values, stray_values
from rocstream.decode.headers import wanted
from rocstream.decode.objects import BOM, ObjectSplitter

# Few enough for the objects parsed from them to stay in the processor's cache.
_PIECE_EVENTS = 2000


class MessageDecoder:
    """Decodes events that each stand alone. Threads may share one.

    >>> decoded = MessageDecoder(Fields()).lines(b'{"label": 1, "score": 0.9}\\n{"label": 0}')
    >>> decoded.batch.scores, decoded.rejections[0].reason
    (array([[0.9]]), 'bad_score')
    """

    def __init__(self, fields: Fields) -> None:
        self._splitter = ObjectSplitter(wanted(fields))
        self._checker = Checker(fields)

    def lines(self, data: bytes) -> Decoded:
        """JSON Lines. Blank lines are not events."""
        return self._checker.check(self._splitter.lines(data))

    def messages(self, values: Sequence[bytes]) -> Decoded:
        """One JSON object in each value."""
        if len(values) <= _PIECE_EVENTS:
            return self._checker.check(self._splitter.texts(values))
        starts = range(0, len(values), _PIECE_EVENTS)
        return Decoded.concatenate(
            [self.messages(values[at : at + _PIECE_EVENTS]) for at in starts]
        )

    def body(self, data: bytes) -> Decoded:
        """One object, an array of objects, or JSON Lines."""
        data = data.removeprefix(BOM).lstrip()
        if not data.startswith(b"[") and not SPREAD_OBJECT.match(data):
            try:
                msgspec.json.decode(data, type=msgspec.Raw)
            except (msgspec.DecodeError, RecursionError):
                return self.lines(data)
            return self.messages([data])
        values, rest = split_values(data.removeprefix(b"["))
        return self.messages(values + stray_values(rest))

    def records(self, objects: Sequence[Any]) -> Decoded:
        """Parsed objects. An exception in place of one is rejected, with its text."""
        return self._checker.check(self._splitter.objects(objects))
