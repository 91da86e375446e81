"""Finding where rows of delimited text end, when cells may be quoted well or badly."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from rocstream.batch import Rejection
from rocstream.decode.errors import MAX_EVENT_BYTES
from rocstream.decode.values import show

MAX_QUOTED_LINES = 2000
QUOTED_CELL = rb'"(?:[^"]++|"")*+(?:"|\Z)'
"""A pattern that matches this first leaves what is within quotes as it was written."""


def whole_rows(
    blocks: Iterable[bytes | None], delimiter: bytes
) -> Iterator[bytes | Rejection | None]:
    """Blocks that end outside quotes, and a rejection for each line whose quote never closes.

    Left in, such a line would swallow the rows after it.
    """
    cell = rb'(?:"(?:[^"INSIDE]++|"")*+"TAIL|(?!")[^%b\n]*+)' % delimiter
    one_line = cell.replace(b"INSIDE", rb"\n").replace(b"TAIL", rb"[^%b\n]*+" % delimiter)
    spread = cell.replace(b"INSIDE", b"").replace(b"TAIL", b"")
    line_row, spread_row = (
        re.compile(rb"%b(?:[%b]%b)*+\r*+(?:\n|\Z)" % (each, delimiter, each))
        for each in (one_line, spread)
    )
    unfinished = re.compile(rb'(?:%b[%b])*+"(?:[^"]++|"")*+\Z' % (spread, delimiter))
    held = b""
    for arrived in chain(blocks, [b""]):
        block, held, start, checked = held + (arrived or b""), b"", 0, 0
        if b'"' in block and delimiter + b' "' in block:
            # Arrow takes a quote after a space for part of the value.
            block = re.sub(rb"(?<![^%b\n]) *+(%b)" % (delimiter, QUOTED_CELL), rb"\1", block)
        for at in _doubtful_lines(block, delimiter):
            if at < checked or line_row.match(block, at):
                continue
            row = spread_row.match(block, at, at + MAX_EVENT_BYTES)
            if row and row[0].count(b"\n") <= MAX_QUOTED_LINES:
                checked = row.end()
                continue
            if arrived and unfinished.match(block, at) and _may_close(block, at):
                block, held = block[:at], block[at:]
                break
            yield block[start:at]
            start = checked = block.find(b"\n", at) + 1 or len(block)
            text = show(block[at:start].decode(errors="replace").strip())
            yield Rejection(0, "malformed", f"a quote is never closed: {text}")
        yield block[start:]
        if arrived is None:
            yield None


def _may_close(block: bytes, at: int) -> bool:
    return len(block) - at < MAX_EVENT_BYTES and block.count(b"\n", at) < MAX_QUOTED_LINES


def _doubtful_lines(block: bytes, delimiter: bytes) -> list[int]:
    """Where the lines begin whose quotes do not pair up, or whose pairs begin inside a cell."""
    if b'"' not in block:
        return []
    data = np.frombuffer(b"\n" + block, np.uint8)
    starts, quotes = (data == ord("\n")).nonzero()[0], (data == ord('"')).nonzero()[0]
    firsts = np.searchsorted(quotes, starts)
    counts = np.diff(firsts, append=len(quotes))
    line = np.arange(len(starts)).repeat(counts)
    before = data[quotes - 1]
    inside = (before != delimiter[0]) & (before != ord("\n")) & (before != ord('"'))
    doubtful = counts & 1 == 1
    doubtful[line[inside & ((np.arange(len(quotes)) - firsts[line]) & 1 == 0)]] = True
    places: list[int] = starts[doubtful].tolist()
    return places
