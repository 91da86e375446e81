"""Where the rows of a growing text file end, so that half of one is never read."""

import re
from typing import BinaryIO

import msgspec

from rocstream.decode.compression import codec_of
from rocstream.decode.errors import MAX_EVENT_BYTES
from rocstream.decode.framing import SPREAD_OBJECT
from rocstream.decode.objects import BOM

OPENING_BYTES = 1 << 12

_HEAD_BYTES = 1 << 14
# Parquet, a JSON array, and UTF-16, in which a line does not end with a single byte.
_NOT_LINES = re.compile(rb"PAR1|\s*\[\s*[\[{]|\xff\xfe|\xfe\xff|.{0,15}\0", re.S)
_OPEN_CELL = re.compile(rb'(?:^|[,;\t|]) ?"(?![,;\t|\r\n])(?:[^"]|"")*+\Z', re.M)


def has_lines(opening: bytes) -> bool:
    """From a file's first bytes: whether it is CSV or JSON Lines, in which any line is a row."""
    text = opening.removeprefix(BOM)
    return not (codec_of(text) or _NOT_LINES.match(text) or SPREAD_OBJECT.match(text))


def is_json(opening: bytes) -> bool:
    return opening.removeprefix(BOM).lstrip().startswith(b"{")


def unfinished_row(file: BinaryIO, start: int, end: int, json: bool) -> bytes:
    """What follows the last row that is surely whole, between these offsets."""
    for most in _HEAD_BYTES, MAX_EVENT_BYTES:
        file.seek(first := max(start, end - most))
        text = file.read(end - first)
        if cut := _end_of_rows(text, json):
            break
    if json and _is_whole_object(text[cut:]):
        return b""
    # A line that is too long for an event is left to the decoder to reject.
    return text[cut:] if cut or first == start else b""


def end_of_head(file: BinaryIO, before: int) -> int:
    """The end of the first rows, which tell the decoder how to read any later ones."""
    file.seek(0)
    text = file.read(min(before, _HEAD_BYTES))
    if len(text) == before or not has_lines(text):
        return before
    cut = _end_of_rows(text, is_json(text))
    return cut if text.count(b"\n", 0, cut) > 1 else before


def _end_of_rows(text: bytes, json: bool) -> int:
    cut = text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1
    while not json and (cell := _OPEN_CELL.search(text, 0, cut)):
        cut = text.rfind(b"\n", 0, cell.start()) + 1
    return cut


def _is_whole_object(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
