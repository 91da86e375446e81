"""Reading CSV and TSV. Every cell is read as text, so no type is ever guessed."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from rocstream.batch import Rejection
from rocstream.decode.arrow_columns import ArrowColumn, from_numpy
from rocstream.decode.columns import RawEvents
from rocstream.decode.decimals import DecimalMark, NumberColumn
from rocstream.decode.errors import MAX_EVENT_BYTES, InputError
from rocstream.decode.fields import Fields
from rocstream.decode.framing import too_large, whole_lines
from rocstream.decode.headers import listing, match_fields
from rocstream.decode.later_headers import LaterHeaders, cells_of
from rocstream.decode.paths import splits
from rocstream.decode.quotes import QUOTED_CELL, whole_rows
from rocstream.decode.tables import SAMPLE_ROWS, column_events, stored_names
from rocstream.decode.values import fold, show

_DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50


class _Header(NamedTuple):
    known: int
    """How many of the wanted fields it names."""
    names: list[str]
    delimiter: str


class DelimitedTable:
    """Delimited text, read as far as its header. `fields` has been matched to that."""

    def __init__(
        self, chunks: Iterable[bytes], fields: Fields, constants: Mapping[str, object]
    ) -> None:
        blocks = whole_lines(_with_line_feeds(chunks))
        header, rest = _find_header(blocks, fields)
        self._asked, self._constants = fields, constants
        self._blocks = chain([rest], blocks)
        self._take_header(header, rest)
        self._decimal = DecimalMark(fields.decimal, header.delimiter)

    def _take_header(self, header: _Header, rest: bytes) -> None:
        found = [name for name in header.names if name]
        self.fields = fields = match_fields(
            self._asked,
            found + [name for name in self._constants if name not in found],
            found.__contains__,
            lambda: _first_rows(header, rest),
        )
        self._names, self._delimiter = header.names, header.delimiter
        self._places = {name: str(header.names.index(name)) for name in stored_names(found, fields)}
        self._width_is_sure = False
        numeric = {*map(fields.spelled, (*fields.scores, fields.weight or ""))}
        self._numeric = [name for name in self._places if name in numeric]
        classes = {*map(fold, fields.classes)}  # which stand in every row
        telling = [name for name in self._places if fold(name) not in classes]
        self._later = LaterHeaders(header.names, telling or [*self._places], header.delimiter)

    def batches(self) -> Iterator[RawEvents]:
        for block in whole_rows(self._blocks, self._delimiter.encode()):
            if block is None:
                yield too_large()
            elif isinstance(block, Rejection):
                yield RawEvents(1, {}, [block])
            else:
                yield from self._sections(block)

    def _sections(self, block: bytes) -> Iterator[RawEvents]:
        """Files that were put end to end may each have their columns in another order."""
        while True:
            before, names, block = self._later.partition(block)
            if before and not before.isspace():
                yield self._split(before)
            if not names:
                return
            if self.fields.one_header:
                raise InputError(
                    f"a second header has other columns than the first: {listing(names)}. "
                    "Keep each layout in a file of its own"
                )
            self._take_header(_Header(0, names, self._delimiter), block)

    def _split(self, block: bytes) -> RawEvents:
        if not block.isascii():
            block = block.decode(errors="replace").encode()
        table, ragged = self._parse(block)
        if self._may_have_empty_rows(table, ragged):
            empty = rb'(?m)^(?:[ \t\r%b]|"")*+(?:\n|\Z)|(?<![^%b\n])(%b)'
            empty %= (*[self._delimiter.encode()] * 2, QUOTED_CELL)
            if not (block := re.sub(empty, rb"\1", block)):
                return RawEvents(0, {})
            table, ragged = self._parse(block)
        if not self._width_is_sure and not len(table) and self._fit_trailing_delimiter(ragged):
            table, ragged = self._parse(block)
        self._width_is_sure = True
        size = len(table) + len(ragged)
        arrays = {name: _one_array(table[place]) for name, place in self._places.items()}
        if ragged:
            whole = np.ones(size, dtype=bool)
            whole[[row.number - 1 for row in ragged]] = False
            places = from_numpy(whole.cumsum() - 1, whole)
            arrays = {name: array.take(places) for name, array in arrays.items()}
        self._decimal.learn([arrays[name] for name in self._numeric])
        columns = {
            name: NumberColumn(array, self._decimal.mark)
            if name in self._numeric or name == self.fields.spelled(self.fields.time)
            else ArrowColumn(array)
            for name, array in arrays.items()
        }
        return column_events(columns, size, self.fields, self._constants, [*map(_ragged, ragged)])

    def _parse(self, block: bytes) -> tuple[Any, list[Any]]:
        ragged: list[Any] = []

        def skip(row: Any) -> str:
            ragged.append(row)
            return "skip"

        places = [*self._places.values()]
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1,
                column_names=[str(place) for place in range(len(self._names))],
            ),
            arrow_csv.ParseOptions(
                delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=skip
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                include_columns=places,
                column_types=dict.fromkeys(places, pa.string()),
                strings_can_be_null=True,
                null_values=[""],
            ),
        )
        return table, ragged

    def _fit_trailing_delimiter(self, ragged: list[Any]) -> bool:
        """Allow for a delimiter that ends the header alone, or every row but the header."""
        widths = {row.actual_columns - len(self._names) for row in ragged}
        if widths == {1} and all(row.text.endswith(self._delimiter) for row in ragged):
            self._names = [*self._names, ""]
        elif widths == {-1} and not self._names[-1]:
            self._names = self._names[:-1]
        else:
            return False
        return True

    def _may_have_empty_rows(self, table: Any, ragged: list[Any]) -> bool:
        if any(not row.text.strip(' \t"' + self._delimiter) for row in ragged):
            return True
        return all(column.null_count for column in table.columns)


def _with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Only where the first line ends in a lone carriage return are those changed to line feeds."""
    returns_end_lines = None
    for chunk in chunks:
        if returns_end_lines is None and (end := re.search(rb"\r?\n|\r", chunk)):
            returns_end_lines = end[0] == b"\r"
        yield chunk.replace(b"\r", b"\n") if returns_end_lines else chunk


def _first_rows(header: _Header, block: bytes) -> list[Any]:
    lines = block[: 1 << 18].decode(errors="replace").splitlines()[: SAMPLE_ROWS + 1]
    rows = (cells_of(line, header.delimiter) for line in lines)
    whole = (row for row in rows if len(row) == len(header.names))
    return [{n: cell or None for n, cell in zip(header.names, row, strict=True)} for row in whole]


def _one_array(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _ragged(row: Any) -> Rejection:
    return Rejection(
        row.number - 1,
        "malformed",
        f"the row has {row.actual_columns} cells and the header {row.expected_columns}: "
        + show(row.text),
    )


def _find_header(blocks: Iterator[bytes | None], fields: Fields) -> tuple[_Header, bytes]:
    """The line that names the most wanted fields, and what follows it in its block."""
    names = {fold(head) for name in (*fields.names, *fields.classes) for head, _ in splits(name)}
    best, rest, seen = _Header(0, [], ","), b"", 0
    for block in blocks:
        if block is None:
            raise InputError(f"the header is longer than {MAX_EVENT_BYTES >> 20} MiB")
        rest += block
        for line in islice(re.finditer(rb"[^\r\n]+", block), MAX_TITLE_LINES - seen):
            seen += 1
            for delimiter in _DELIMITERS:
                cells = cells_of(line[0].decode(errors="replace"), delimiter)
                known = len(names & {*map(fold, cells)})
                if (known, len(cells)) > (best.known, len(best.names)) and any(cells):
                    best, rest = _Header(known, cells, delimiter), block[line.end() :]
            if best.known >= 2:
                return best, rest
        if seen == MAX_TITLE_LINES or len(rest) > MAX_EVENT_BYTES:
            break
        with suppress(InputError):
            match_fields(fields, best.names, lambda _: True)
            break
    if not best.names:
        raise InputError("the input is empty")
    return best, rest
