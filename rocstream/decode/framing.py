"""Finding where events begin and end in bytes, with bounded memory."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
import numpy as np

from rocstream.batch import Rejection
from rocstream.decode.columns import RawEvents
from rocstream.decode.errors import MAX_CONTAINERS, MAX_EVENT_BYTES, TOO_LARGE, InputError
from rocstream.decode.values import too_many_containers

SPREAD_OBJECT = re.compile(rb'\s*+\{[^\n]*+(?:(?<!\})(?<!\}\r)\n\s*+["\d]|\n\s*+[},])')
"""The start of an object that is printed over several lines."""
BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")

_LIKELY_END = re.compile(rb"\}\s*+(?:,\s*+\{|\]\s*+\Z)")
_TAIL_BYTES = 1 << 14
_PIECE_BYTES = 1 << 18
_MOST_STRAYS = 100_000
_UNCLOSED = (
    f"a JSON value has a quote or bracket that is never closed, or is longer than "
    f"{MAX_EVENT_BYTES >> 20} MiB, or has over {MAX_CONTAINERS:,} lists and objects; "
    "events go in one array, or one to a line"
)
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])
_STEP = np.zeros(256, np.int8)
_STEP[[*b"{["]], _STEP[[*b"}]"]] = 1, -1
_MARKS = bytes(byte in b'{}[]"' for byte in range(256))


def split_lines(data: bytes) -> list[bytes]:
    """The lines that are not blank."""
    lines = io.BytesIO(data).readlines()
    return (
        [line for line in lines if not line.isspace()] if any(map(bytes.isspace, lines)) else lines
    )


def count_lines(data: bytes) -> int:
    """Blank ones too. This is several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))) + 1


def in_pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Small enough for the objects parsed from one to stay in the processor's cache."""
    for chunk in chunks:
        for start in range(0, len(chunk), _PIECE_BYTES):
            yield chunk[start : start + _PIECE_BYTES]


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes | None]:
    """Blocks that end at the end of a line, and None in place of a line past the limit.

    Chunks must be no longer than the limit.
    """
    held: list[bytes] = []
    length = 0
    for chunk in chunks:
        first, last = chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
        refused = length > MAX_EVENT_BYTES
        length += first or len(chunk)
        if length > MAX_EVENT_BYTES:
            held = []
            if not refused:
                yield None
        if last:
            start = first if length > MAX_EVENT_BYTES else 0
            yield b"".join([*held, memoryview(chunk)[start:last]])
            held, length = [chunk[last:]], len(chunk) - last
        elif length <= MAX_EVENT_BYTES:
            held.append(chunk)
    if any(held):
        yield b"".join(held)


def value_texts(chunks: Iterable[bytes], *, in_array: bool) -> Iterator[list[bytes]]:
    """The elements of an array whose opening bracket has been read, or a run of objects."""
    rest = b""
    for chunk in chunks:
        values, rest = _split_values(rest + chunk)
        yield values
        if len(rest) > MAX_EVENT_BYTES or too_many_containers(rest):
            raise InputError(_UNCLOSED)
    if BETWEEN_OBJECTS.search(rest):
        raise InputError(_UNCLOSED)
    stray = _stray_values(rest)
    if in_array and not stray and b"]" not in rest:
        stray = [b"["]  # Rejected like any event that is cut short.
    yield stray


def _split_values(data: bytes) -> tuple[list[bytes], bytes]:
    """The values in a JSON array's inside, or in a run of objects, and the unfinished rest.

    msgspec splits what is well formed. It cannot go on after a NaN or a damaged value.
    """
    if cuts := [*_LIKELY_END.finditer(data, max(len(data) - _TAIL_BYTES, 0))]:
        # If what stands before the last likely cut is well formed, then it was a cut.
        cut = cuts[-1].start() + 1
        with suppress(msgspec.DecodeError, RecursionError):
            elements = _ELEMENTS.decode(b"[%b]" % data[:cut].lstrip(b", \t\r\n"))
            if (rest := data[cut:]).strip() == b"]":
                return [*map(bytes, elements)], rest
            more, rest = _split_by_brackets(rest)
            return [*map(bytes, elements), *more], rest
    return _split_by_brackets(data)


def _split_by_brackets(data: bytes) -> tuple[list[bytes], bytes]:
    """Only quotes and brackets are looked at, so one bad value does not spoil the others."""
    plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
    places = np.frombuffer(plain.translate(_MARKS), np.bool_).nonzero()[0]
    marks = np.frombuffer(plain, np.uint8)[places]
    quote = marks == ord('"')
    bracket = ~(np.logical_xor.accumulate(quote) | quote)
    places, steps = places[bracket], _STEP[marks[bracket]]
    depth = steps.cumsum()
    # A closing bracket with no opening one ends an array; another array may follow.
    depth -= np.minimum.accumulate(np.minimum(depth, 0))
    before = depth - np.diff(depth, prepend=0)
    starts = places[(before == 0) & (depth == 1)].tolist()
    ends = (places[(before == 1) & (depth == 0)] + 1).tolist()
    values = []
    for gap, start, end in zip([0, *ends], starts, ends, strict=False):
        if stray := data[gap:start].strip(b", \t\r\n"):
            values += _stray_values(stray)
        values.append(data[start:end])
    return values, data[ends[-1] :] if ends else data


def _stray_values(text: bytes) -> list[bytes]:
    """What stands between the objects of an array, such as null or a number."""
    text = text.strip(b"], \t\r\n")
    if b'"' in text or b"{" in text:
        return [text]
    return text.split(b",", _MOST_STRAYS) if text else []


def too_large() -> RawEvents:
    """The place of an event that was passed over for its length."""
    return RawEvents(1, {}, [Rejection(0, "too_large", TOO_LARGE)])
