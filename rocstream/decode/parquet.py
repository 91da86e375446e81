"""Reading Parquet files."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rocstream.decode.arrow_columns import ArrowColumn, is_list, is_text
from rocstream.decode.columns import Column, RawEvents, batch_events
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.headers import match_fields, wanted

_BUFFER_BYTES = 1 << 20
_FAILURES = (pa.ArrowException, OSError, UnicodeDecodeError, KeyError)


class ParquetTable:
    """An open Parquet file. `fields` has its names as the file spells them."""

    def __init__(self, file: BinaryIO, fields: Fields) -> None:
        try:
            plain = pq.ParquetFile(file)
            found = [*_walk(plain.schema_arrow)]
        except _FAILURES as error:
            raise _damaged(error) from None
        self.size: int = plain.metadata.num_rows
        self.fields = match_fields(
            fields,
            [".".join(path) for path, _ in found],
            lambda name: any(".".join(p) == name and _has_members(k) for p, k in found),
        )
        spelled = {".".join(path): path for path, _ in found}
        self._paths: dict[str, tuple[str, ...]] = {}
        self._read: set[str] = set()
        for name in wanted(self.fields):
            head = name
            while head not in spelled and "." in head:
                head = head.rpartition(".")[0]
            if head in spelled:
                self._paths[name] = (*spelled[head], *name[len(head) :].split(".")[1:])
                self._read.add(head)
        repetitive = {
            self.fields.label,
            self.fields.model,
            self.fields.version,
            *self.fields.by,
            *self.fields.by_each,
        }
        self._file = pq.ParquetFile(
            file,
            metadata=plain.metadata,
            read_dictionary=[
                p[0] for p, kind in found if len(p) == 1 and p[0] in repetitive and is_text(kind)
            ],
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def batches(self) -> Iterator[RawEvents]:
        read = 0
        try:
            for batch in self._file.iter_batches(
                batch_events(self.fields), columns=sorted(self._read), use_threads=False
            ):
                batch.validate(full=True)
                read += len(batch)
                columns: dict[str, Column] = {}
                for name, (top, *below) in self._paths.items():
                    column = ArrowColumn(batch[top])
                    for key in below:
                        column = column.child(key)
                    columns[name] = column
                yield RawEvents(len(batch), columns)
        except _FAILURES as error:
            raise _damaged(error) from None
        if read != self.size:
            raise _damaged(f"{read} of its {self.size} rows can be read")


def _walk(fields: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for field in fields:
        yield (*above, field.name), field.type
        if pa.types.is_struct(field.type):
            yield from _walk(field.type, (*above, field.name))


def _has_members(kind: Any) -> bool:
    return is_list(kind) or pa.types.is_map(kind)


def _damaged(error: object) -> InputError:
    return InputError(f"the Parquet file is damaged or cut short: {error}")
