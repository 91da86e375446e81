"""Reading events from files and pipes, in bounded memory and in order."""

import io
import re
import select
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from rocstream.batch import Decoded
from rocstream.decode.columns import RawEvents, batch_events
from rocstream.decode.compression import DAMAGE, unpacked
from rocstream.decode.documents import JsonBlocks, JsonEvents
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.framing import SPREAD_OBJECT, in_pieces, value_texts, whole_lines
from rocstream.decode.objects import BOM
from rocstream.decode.sequences import InOrderChecker
from rocstream.decode.texts import Utf8Text
from rocstream.decode.values import REPLACEMENT

_CHUNK_BYTES = 1 << 20
_LINGER_S = 0.002
_MOST_GATHERING_S = 0.05

JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.(gz|zst|bz2|lz4|xz))?$", re.IGNORECASE)
PARQUET_MARK = b"PAR1"
_UNREAD = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "UTF-32 text: give --encoding utf-32",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text: give --encoding utf-16",
    rb"(?:[ -~]\0){4}": "UTF-16 text: give --encoding utf-16-le",
    rb"(?:\0[ -~]){4}": "UTF-16 text: give --encoding utf-16-be",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or a zip archive: save or unpack it as CSV",
    rb"Obj\x01|ARROW1|ORC\x11": "not CSV, TSV, JSON, JSON Lines or Parquet",
}

Constants = Mapping[str, object]
"""Fields that all events of a file share, such as the keys in its directory's name."""


class _Format(Protocol):
    fields: Fields

    def batches(self) -> Iterator[RawEvents]: ...


class Stored(Protocol):
    """Bytes that can be read again and again, such as a file's."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    def open(self) -> BinaryIO:
        """A buffered file that can seek."""


class _LocalFile:
    def __init__(self, path: Path) -> None:
        with naming(path):
            self.name, self.size = str(path), path.stat().st_size

    def open(self) -> BinaryIO:
        return open(self.name, "rb")


def read_file(
    stored: Stored | Path,
    fields: Fields,
    *,
    skip: int = 0,
    progress: Callable[[float], None] = lambda _fraction: None,
    constants: Constants | None = None,
) -> Iterator[Decoded]:
    """The events of a CSV, TSV, JSON, JSON Lines or Parquet file, compressed or not.

    `skip` passes over that many events, good and bad. `progress` is given the fraction done.
    Raises InputError for a file that cannot be read, or lacks a field.
    """
    stored = _LocalFile(stored) if isinstance(stored, Path) else stored

    def again() -> Iterator[RawEvents]:
        with stored.open() as file, ExitStack() as stack:
            text = Utf8Text(fields.encoding)
            yield from _open(file, stored.name, fields, constants or {}, text, stack).batches()

    with naming(stored.name), stored.open() as file, ExitStack() as stack:
        text = Utf8Text(fields.encoding)
        source = _open(file, stored.name, fields, constants or {}, text, stack)
        raws = source.batches()
        if stored.size > _CHUNK_BYTES and not isinstance(source, JsonEvents):
            raws = _read_ahead(raws, stack.enter_context(ThreadPoolExecutor(1)))
        checker = InOrderChecker(source.fields, again)
        parts: list[Decoded] = []
        read, gathered, done = 0, 0, 0.0
        for raw in (raw for raw in raws if raw.size):
            read += raw.size
            if read > skip:
                parts.append(_after(checker.check(raw), skip - (read - raw.size)))
                text.check(parts[-1].rejections)
                gathered += parts[-1].read
            else:
                checker.pass_over(raw)
            rows = getattr(source, "size", None)
            # The position can seem to go back while the other thread is reading.
            done = max(done, min(read / rows if rows else file.tell() / max(stored.size, 1), 1.0))
            progress(done)
            if gathered >= batch_events(fields):
                yield Decoded.concatenate(parts)
                parts, gathered = [], 0
        if parts:
            yield Decoded.concatenate(parts)
        progress(1.0)


def read_stream(stream: BinaryIO, fields: Fields) -> Iterator[Decoded]:
    """The events of a pipe, in the formats of `read_file`, each batch as soon as it has arrived."""
    with naming(None), ExitStack() as stack:
        file: Any = stream
        if not hasattr(stream, "peek"):
            file = io.BufferedReader(file)
            stack.callback(file.detach)
        text = Utf8Text(fields.encoding)
        source = _open(file, None, fields, {}, text, stack)
        checker = InOrderChecker(source.fields)
        for decoded in map(checker.check, (raw for raw in source.batches() if raw.size)):
            text.check(decoded.rejections)
            yield decoded


def _read_ahead(raws: Iterator[RawEvents], worker: ThreadPoolExecutor) -> Iterator[RawEvents]:
    """Split the next block on another thread while this one is used. Arrow frees the GIL."""
    coming = worker.submit(next, raws, None)
    while (raw := coming.result()) is not None:
        coming = worker.submit(next, raws, None)
        yield raw


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Turn every failure to read into an InputError that names the input."""
    where = "" if path is None else f"{path}: "
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}{error}") from None
    except DAMAGE as error:
        raise InputError(f"{where}the compressed data is damaged or cut short: {error}") from None
    except OSError as error:
        raise InputError(f"{where}{error.strerror or error}") from None


def _open(
    file: Any,
    name: str | None,
    fields: Fields,
    constants: Constants,
    text: Utf8Text,
    stack: ExitStack,
) -> _Format:
    """The events of a buffered file, or of a pipe, which has no `name`."""
    data = stack.enter_context(unpacked(file))
    if data.peek(4).startswith(PARQUET_MARK):
        from rocstream.decode.parquet import ParquetTable

        if data is not file or name is None:
            # Parquet is read from its end.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(data, copy, _CHUNK_BYTES)
            data = copy
        return ParquetTable(data, fields, constants)
    chunks = _arrivals(data) if name is None else iter(lambda: data.read(_CHUNK_BYTES), b"")
    try:
        return _text_format(text.convert(chunks), fields, constants, name)
    except InputError as error:
        raise (
            text.explained(error) if text.damaged and REPLACEMENT in str(error) else error
        ) from None


def _text_format(
    chunks: Iterator[bytes], fields: Fields, constants: Constants, name: str | None
) -> _Format:
    """Tell the format by the first line, and by the file's name where that leaves doubt."""
    head = b""
    for chunk in chunks:
        head = (head + chunk).removeprefix(BOM).lstrip(b" \r\n")
        if b"\n" in head.removeprefix(b"{\n") or len(head) >= _CHUNK_BYTES:
            break
    for mark, what in _UNREAD.items():
        if re.match(mark, head):
            raise InputError(f"the input is {what}")
    if array := re.match(rb"\s*\[(?=\s*(?:[\[\]{]|null|\Z))", head):
        texts: JsonBlocks = value_texts(chain([head[array.end() :]], chunks), in_array=True)
    elif SPREAD_OBJECT.match(head):
        texts = value_texts(chain([head], chunks), in_array=False)
    elif not head or JSON_NAME.search(name or "") or re.match(rb"(.*\n)?\s*\{", head):
        texts = whole_lines(in_pieces(chain([head], chunks)))
    else:
        from rocstream.decode.delimited import DelimitedTable

        return DelimitedTable(chain([head], chunks), fields, constants)
    return JsonEvents(texts, fields, constants, sample=name is not None)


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


def _after(decoded: Decoded, count: int) -> Decoded:
    """Without the first `count` events."""
    if count <= 0:
        return decoded
    batch, _, rejections = decoded.shifted(-count)
    assert batch.row is not None
    kept = [rejection for rejection in rejections if rejection.row >= 0]
    return Decoded(batch.take(batch.row >= 0), decoded.read - count, kept)
