"""Decoding spans of parts, one after another.

Setting up to decode a file costs as much as thousands of rows. So small parts of one layout are
put together, and decoded as one.
"""

import functools
import io
import re
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

from rocstream.batch import Decoded
from rocstream.decode.compression import codec_of, unpacked
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.files import PARQUET_MARK, naming, read_file
from rocstream.decode.objects import BOM
from rocstream.decode.values import fold
from rocstream.sources import lines
from rocstream.sources.parts import Part
from rocstream.sources.spans import Span
from rocstream.sources.subreader import read_in_process, worth_a_process

_SMALL_BYTES = 4 << 20
_BUNDLE_BYTES = 8 << 20
_DOWNLOADS = 8
_JSON_KEY = re.compile(rb'"([^"\\]*)"\s*:')

Progress = Callable[[float], None]


class PartError(InputError):
    def __init__(self, part: Part, error: InputError) -> None:
        super().__init__(str(error))
        self.part = part


class _Loaded(NamedTuple):
    span: Span
    layout: Hashable = None
    """Parts with equal layouts can be put together. None for one that is decoded alone."""
    rows: Any = None
    """Lines of text with no header, or an Arrow table."""
    header: bytes = b""
    size: int = 0


def read_spans(
    spans: Sequence[Span], fields: Fields, progress: Progress = lambda _: None
) -> Iterator[Decoded]:
    """`progress` is given the fraction done. Raises PartError for a part that cannot be read."""
    total, done = max(sum(span.size for span in spans), 1), 0
    loaded = _Loader(fields).load_all(spans) if len(spans) > 1 else map(_Loaded, spans)
    for bundle in _bundles(loaded):
        together = None
        if bundle[0].layout is not None:
            # After an error each is decoded alone, which tells the part that is at fault.
            with suppress(InputError):
                together = [*_decode_together(bundle, fields)]
        yield from together or ()
        for span in (each.span for each in bundle):
            if together is None:

                def within(fraction: float, before: int = done, size: int = span.size) -> None:
                    progress((before + fraction * size) / total)

                yield from read_span(span, fields, progress=within)
            done += span.size
        progress(done / total)


def read_span(
    span: Span, fields: Fields, skip: int = 0, progress: Progress = lambda _: None
) -> Iterator[Decoded]:
    """`skip` passes over that many of its events, good and bad."""
    with blaming(span.part):
        if span.head:
            span, in_head = _with_readable_head(span, fields)
            skip += in_head
        read = read_in_process if worth_a_process(span) else read_file
        yield from read(span, fields, skip=skip, progress=progress, constants=span.part.keys)


def _with_readable_head(span: Span, fields: Fields) -> tuple[Span, int]:
    """The span, and the events in its head. All that was read before may be needed as the head.

    The first rows may lack a field, or leave it open whether days or months come first.
    """

    def events_before(end: int) -> int:
        return sum(decoded.read for decoded in read_span(Span(span.part, 0, end), fields))

    with suppress(InputError):
        return span, events_before(span.head)
    return span._replace(head=span.start), events_before(span.start)


@contextmanager
def blaming(part: Part) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise PartError(part, error) from None


def _bundles(loaded: Iterable[_Loaded]) -> Iterator[list[_Loaded]]:
    bundle: list[_Loaded] = []
    size = 0
    for each in loaded:
        if bundle and (each.layout is None or each.layout != bundle[0].layout):
            yield bundle
            bundle, size = [], 0
        bundle.append(each)
        if (size := size + each.size) >= _BUNDLE_BYTES:
            yield bundle
            bundle, size = [], 0
    if bundle:
        yield bundle


def _decode_together(bundle: list[_Loaded], fields: Fields) -> Iterator[Decoded]:
    first, rows = bundle[0], [each.rows for each in bundle]
    if not isinstance(first.rows, bytes):
        from rocstream.decode.parquet_parts import read_tables

        return read_tables(rows, [each.span.part.keys for each in bundle], fields)
    text = _Text(first.span.name, b"".join([first.header, *rows]))
    return read_file(text, replace(fields, one_header=True), constants=first.span.part.keys)


class _Text:
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.size, self._data = name, len(data), data

    def open(self) -> BinaryIO:
        return io.BufferedReader(io.BytesIO(self._data))


class _Loader:
    """Reads small parts into memory, and tells their layouts."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._names = {fold(name) for name in fields.names}
        self._parquet: Any = None
        self._is_header = functools.lru_cache(maxsize=16)(self._names_a_field)

    def load_all(self, spans: Sequence[Span]) -> Iterator[_Loaded]:
        if not any(span.part.store for span in spans):
            yield from map(self._load, spans)
            return
        with ThreadPoolExecutor(_DOWNLOADS) as downloads:
            coming: deque[Future[_Loaded]] = deque()
            for span in spans:
                coming.append(downloads.submit(self._load, span))
                if len(coming) > _DOWNLOADS:
                    yield coming.popleft().result()
            yield from (future.result() for future in coming)

    def _load(self, span: Span) -> _Loaded:
        if span.start or span.size > _SMALL_BYTES:
            return _Loaded(span)
        with blaming(span.part), naming(span.part.name):
            data = span.read()
            if data.startswith(PARQUET_MARK):
                return self._table(span, data)
            if codec_of(data):
                with unpacked(_Text(span.name, data).open()) as file:
                    if len(data := file.read(_BUNDLE_BYTES + 1)) > _BUNDLE_BYTES:
                        return _Loaded(span)
            return self._text(span, data)

    def _table(self, span: Span, data: bytes) -> _Loaded:
        if self._parquet is None:
            from rocstream.decode.parquet_parts import SmallParquetReader

            self._parquet = SmallParquetReader(self._fields)
        if (found := self._parquet.read(data, tuple(span.part.keys))) is None:
            return _Loaded(span)
        layout, table = found
        return _Loaded(span, layout, table, size=table.get_total_buffer_size())

    def _text(self, span: Span, data: bytes) -> _Loaded:
        opening = data[: lines.OPENING_BYTES]
        header = data[: data.find(b"\n") + 1]
        if not (header and lines.has_lines(opening)):
            return _Loaded(span)
        columns: Hashable = header
        if lines.is_json(opening):
            columns, header, data = (*_JSON_KEY.findall(header),), b"", data.removeprefix(BOM)
        elif not self._is_header(header):
            return _Loaded(span)
        used = tuple(item for item in span.part.keys.items() if fold(item[0]) in self._names)
        rows = data[len(header) :] + (b"" if data.endswith(b"\n") else b"\n")
        return _Loaded(span, (columns, used), rows, header, len(rows))

    def _names_a_field(self, line: bytes) -> bool:
        """A first line that does not is a title, above the header."""
        cells = re.split(r'["\s]*[,;\t|]["\s]*', line.decode(errors="replace").strip('"\ufeff\r\n'))
        return len(cells) > 1 and not self._names.isdisjoint(map(fold, cells))
