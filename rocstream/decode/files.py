"""Reading events from files and pipes, in bounded memory and in order."""

import gzip
import io
import re
import select
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from rocstream.batch import Decoded
from rocstream.decode.checks import Checker
from rocstream.decode.columns import RawEvents, batch_events
from rocstream.decode.documents import Blocks, JsonEvents, value_texts
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.framing import SPREAD_OBJECT, whole_lines
from rocstream.decode.objects import BOM
from rocstream.decode.timestamps import (
    DAY_AND_MONTH,
    TimeReader,
    either_order_message,
    refuse_numbered_dates,
)

_CHUNK_BYTES = 1 << 20
_JSON_BYTES = 1 << 18
_LINGER_S = 0.002
_MOST_GATHERING_S = 0.05

JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_UNREAD = {
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text: save it as UTF-8",
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or a zip archive: save or unpack it as CSV",
    (b"\x28\xb5\x2f\xfd", b"BZh9", b"\xfd7zXZ"): "compressed, but not by gzip: unpack it first",
    (b"Obj\x01", b"ARROW1", b"ORC\x11"): "not CSV, TSV, JSON, JSON Lines or Parquet",
}


class _Source(Protocol):
    fields: Fields

    def batches(self) -> Iterator[RawEvents]: ...


def read_file(
    path: Path, fields: Fields, *, skip: int = 0, progress: Callable[[float], None] | None = None
) -> Iterator[Decoded]:
    """The events of a CSV, TSV, JSON, JSON Lines or Parquet file, gzipped or not.

    `skip` passes over that many events, good and bad. `progress` is given the fraction done.
    Raises InputError for a file that cannot be read, or lacks a field.
    """
    with _naming(path), path.open("rb") as file, ExitStack() as stack:
        stored, size = file.seekable(), max(path.stat().st_size, 1)
        source = _open(file, fields, stack, path.name if stored else None)
        raws = source.batches()
        if stored and not isinstance(source, JsonEvents):
            raws = _read_ahead(raws, stack.enter_context(ThreadPoolExecutor(1)))
        times = TimeReader(fields.time_format, _DateOrder(path, fields) if stored else None)
        checker = Checker(source.fields, times, fields.by, fields.by_each)
        parts: list[Decoded] = []
        read, gathered, done = 0, 0, 0.0
        for raw in _with_sure_times(raws, source.fields):
            read += raw.size
            if read > skip:
                parts.append(_after(checker.check(raw), skip - (read - raw.size)))
                gathered += parts[-1].read
            if progress and stored:
                rows = getattr(source, "size", None)
                # The position can seem to go back while the other thread is reading.
                done = max(done, min(read / rows if rows else file.tell() / size, 1.0))
                progress(done)
            if gathered >= (batch_events(fields) if stored else 1):
                yield Decoded.concatenate(parts)
                parts, gathered = [], 0
        if parts:
            yield Decoded.concatenate(parts)
        if progress:
            progress(1.0)


def read_stream(stream: BinaryIO, fields: Fields) -> Iterator[Decoded]:
    """The events of a pipe, in the formats of `read_file`, each batch as soon as it has arrived."""
    with _naming(None), ExitStack() as stack:
        file: Any = stream
        if not hasattr(stream, "peek"):
            file = io.BufferedReader(file)
            stack.callback(file.detach)
        source = _open(file, fields, stack, None)
        checker = Checker(source.fields, None, fields.by, fields.by_each)
        yield from map(checker.check, _with_sure_times(source.batches(), source.fields))


def _read_ahead(raws: Iterator[RawEvents], worker: ThreadPoolExecutor) -> Iterator[RawEvents]:
    """Split the next block on another thread while this one is used. Arrow frees the GIL."""
    coming = worker.submit(next, raws, None)
    while (raw := coming.result()) is not None:
        coming = worker.submit(next, raws, None)
        yield raw


def _with_sure_times(raws: Iterator[RawEvents], fields: Fields) -> Iterator[RawEvents]:
    """The blocks that have events, unless the first times may be dates or epoch numbers."""
    checked = fields.time_format is not None
    for raw in raws:
        if raw.size and not checked and fields.time in raw.columns:
            refuse_numbered_dates(raw.columns[fields.time])
            checked = True
        if raw.size:
            yield raw


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    """Turn every failure to read into an InputError that names the input."""
    where = "" if path is None else f"{path}: "
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}{error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{where}the gzip data is damaged or cut short: {error}") from None
    except OSError as error:
        raise InputError(f"{where}{error.strerror or error}") from None


def _open(file: Any, fields: Fields, stack: ExitStack, name: str | None) -> _Source:
    """The events of a buffered file, or of a pipe, which has no `name`."""
    data = file
    if file.peek(2).startswith(_GZIP):
        data = stack.enter_context(gzip.GzipFile(fileobj=file))
    if data.peek(4).startswith(_PARQUET):
        from rocstream.decode.parquet import ParquetTable

        if data is not file or name is None:
            # Parquet is read from its end.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(data, copy, _CHUNK_BYTES)
            data = copy
        return ParquetTable(data, fields)
    chunks = _arrivals(data) if name is None else iter(lambda: data.read(_CHUNK_BYTES), b"")
    return _text_source(chunks, fields, name)


def _text_source(chunks: Iterator[bytes], fields: Fields, name: str | None) -> _Source:
    """Tell the format by the first line, and by the file's name where that leaves doubt."""
    head = b""
    for chunk in chunks:
        head = (head + chunk).removeprefix(BOM).lstrip(b" \r\n")
        if b"\n" in head.removeprefix(b"{\n") or len(head) >= _CHUNK_BYTES:
            break
    for marks, what in _UNREAD.items():
        if head.startswith(marks):
            raise InputError(f"the input is {what}")
    if array := re.match(rb"\s*\[(?=\s*(?:[\[\]{]|null|\Z))", head):
        texts: Blocks = value_texts(chain([head[array.end() :]], chunks), in_array=True)
    elif SPREAD_OBJECT.match(head):
        texts = value_texts(chain([head], chunks), in_array=False)
    elif not head or JSON_NAME.search(name or "") or re.match(rb"(.*\n)?\s*\{", head):
        texts = whole_lines(_in_pieces(chain([head], chunks)))
    else:
        from rocstream.decode.delimited import DelimitedTable

        return DelimitedTable(chain([head], chunks), fields)
    return JsonEvents(texts, fields, sample=name is not None)


def _in_pieces(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Small enough for the objects parsed from one to stay in the processor's cache."""
    for chunk in chunks:
        for start in range(0, len(chunk), _JSON_BYTES):
            yield chunk[start : start + _JSON_BYTES]


def _arrivals(stream: Any) -> Iterator[bytes]:
    """What has arrived. A pipe holds little at a time, so a busy one is read several times."""
    while chunk := stream.read1(_CHUNK_BYTES):
        parts, size, deadline = [chunk], len(chunk), time.monotonic() + _MOST_GATHERING_S
        while chunk and size < _CHUNK_BYTES and time.monotonic() < deadline and _ready(stream):
            parts.append(chunk := stream.read1(_CHUNK_BYTES))
            size += len(chunk)
        yield b"".join(parts)
        if not chunk:
            return


def _ready(stream: BinaryIO) -> bool:
    try:
        return bool(select.select([stream], [], [], _LINGER_S)[0])
    except (io.UnsupportedOperation, OSError, TypeError, ValueError):
        return False


class _DateOrder:
    """Whether days come first in a file, found when first asked by looking for one above 12."""

    def __init__(self, path: Path, fields: Fields) -> None:
        self._path, self._fields = path, fields
        self._day_first: bool | None = None

    def __call__(self, text: str) -> bool:
        if self._day_first is None:
            self._day_first = self._search(text)
        return self._day_first

    def _search(self, text: str) -> bool:
        with self._path.open("rb") as file, ExitStack() as stack:
            source = _open(file, self._fields, stack, self._path.name)
            for raw in source.batches():
                column = raw.columns.get(source.fields.time)
                for value in [] if column is None else column.distinct()[1]:
                    if isinstance(value, str) and (date := DAY_AND_MONTH.match(value)):
                        first, second = int(date[1]), int(date[3])
                        if 0 < min(first, second) <= 12 < max(first, second) <= 31:
                            return first > 12
        raise InputError(either_order_message(text))


def _after(decoded: Decoded, count: int) -> Decoded:
    """Without the first `count` events."""
    if count <= 0:
        return decoded
    batch, _, rejections = decoded.shifted(-count)
    assert batch.row is not None
    kept = [rejection for rejection in rejections if rejection.row >= 0]
    return Decoded(batch.take(batch.row >= 0), decoded.read - count, kept)
