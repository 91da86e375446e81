"""Numbers in Arrow's text, also with a decimal comma, thousands marks or a percent sign."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rocstream.arrays import Floats
from rocstream.decode.arrow_columns import ArrowColumn, bitmap, from_numpy
from rocstream.decode.errors import InputError
from rocstream.decode.values import show

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ODDITY = bytes(0 if byte in b"0123456789" else 1 if byte == ord(".") else 2 for byte in range(256))
_OTHER = {".": ",", ",": "."}
_GROUP_MARKS = " '\u00a0\u202f\u2019"
_EITHER = r"^\s*[-+]?[1-9]\d{0,2}[MARK]\d{3}\s*$"
_DECIMAL = (
    r"^\s*[-+]?(\d*|[1-9]\d{0,2}([GROUP]\d{3})+)[MARK]\d+([eE][-+]?\d+)?[\s\x{a0}\x{202f}]*%?\s*$"
)
_GROUPED = r"^\s*[-+]?[1-9]\d{0,2}([GROUP]\d{3})+([MARK]\d*)?\s*$"


class DecimalMark:
    """The decimal mark of one input: as given, or as its first telling number shows it."""

    def __init__(self, given: str | None, delimiter: str) -> None:
        if given not in (None, *_OTHER):
            raise InputError(f"--decimal must be '.' or ',', not {given!r}")
        self.mark = given
        # Files with decimal commas are saved with semicolons, so there 1.234 may be thousands.
        self._doubtful = ",." if delimiter == ";" else ","

    def learn(self, columns: list[Any]) -> None:
        """Settle the mark by these columns. Raises InputError if it matters and they cannot."""
        if self.mark is not None:
            return
        telling = dict.fromkeys(_OTHER, 0)
        doubtful = []
        for texts in columns:
            for mark in _held(texts, ".,"):
                either = _matches(texts, _EITHER, mark)
                telling[mark] += pc.and_not(_matches(texts, _DECIMAL, mark), either).true_count
                if mark in self._doubtful:
                    doubtful += texts.filter(either)[:1].to_pylist()
        if any(telling.values()):
            self.mark = max(telling, key=telling.__getitem__)
        elif doubtful:
            raise InputError(
                f"the number {show(doubtful[0])} may have a decimal mark or a thousands mark: "
                "give --decimal . or --decimal ,"
            )


class NumberColumn(ArrowColumn):
    """Text that is read as numbers, with a decimal mark."""

    def __init__(self, array: Any, mark: str | None) -> None:
        super().__init__(array)
        self._mark = mark or "."

    def take(self, rows: Any) -> "NumberColumn":
        return NumberColumn(super().take(rows).array, self._mark)

    def numbers(self) -> Floats:
        texts, mark = self.array, self._mark
        groups = _held(texts, _OTHER[mark] + _GROUP_MARKS)
        if groups and (grouped := _matches(texts, _GROUPED, mark)).true_count:
            ungrouped = texts
            for each in groups:
                ungrouped = pc.replace_substring(ungrouped, each, "")
            texts = pc.if_else(grouped, ungrouped, texts)
        if _held(texts, "%"):
            texts = pc.replace_substring_regex(texts, r"[\s\x{a0}\x{202f}]*%\s*$", "e-2")
        if mark == ",":
            valid, offsets, data = texts.buffers()
            data = pa.py_buffer(bytes(data or b"").replace(b",", b"."))
            texts = pa.Array.from_buffers(
                texts.type, len(texts), [valid, offsets, data], offset=texts.offset
            )
        return parse_numbers(texts)


def parse_numbers(texts: Any) -> Floats:
    try:
        return ArrowColumn(texts.cast(pa.float64())).numbers()
    except pa.ArrowInvalid:
        # One value that is no number fails the whole cast.
        texts = pc.ascii_trim_whitespace(texts)
        numbers = pc.if_else(_are_numbers(texts), texts, pa.nulls(len(texts), texts.type))
        return ArrowColumn(numbers.cast(pa.float64())).numbers()


def _are_numbers(texts: Any) -> Any:
    """The pattern is slow, so it is spared the texts that are digits with at most one point."""
    data, starts, lengths = ArrowColumn(texts).slices()
    oddities = np.frombuffer(data.tobytes().translate(_ODDITY) + b"\0", np.uint8)
    oddity = np.add.reduceat(oddities, starts, dtype=np.int32)
    found = (oddity <= 1) & (lengths > oddity)
    rows = (~found & (lengths > 0)).nonzero()[0]
    matches = pc.match_substring_regex(texts.take(from_numpy(rows)), _NUMBER)
    found[rows] = ArrowColumn(matches).bits()
    return pa.Array.from_buffers(pa.bool_(), len(texts), [None, bitmap(found)])


def _held(texts: Any, marks: str) -> list[str]:
    """The marks that may occur in a column. One byte is much quicker to look for than several."""
    data = bytes(texts.buffers()[2] or b"")
    return [mark for mark in marks if mark.encode()[-1:] in data]


def _matches(texts: Any, pattern: str, mark: str) -> Any:
    pattern = pattern.replace("MARK", mark).replace("GROUP", _OTHER[mark] + _GROUP_MARKS)
    return pc.match_substring_regex(texts, pattern)
