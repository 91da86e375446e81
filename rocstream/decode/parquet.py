"""Reading Parquet files."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rocstream.decode.arrow_columns import is_text
from rocstream.decode.columns import RawEvents, batch_events
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.tables import SAMPLE_ROWS, match_schema, stored_names, table_events, walk

_BUFFER_BYTES = 1 << 20
_FAILURES = (pa.ArrowException, OSError, UnicodeDecodeError, KeyError)
_REPETITIVE = ("--label", "--model", "--model-version", "--by", "--by-each")


class ParquetTable:
    """An open Parquet file. `fields` has been matched to it."""

    def __init__(self, file: BinaryIO, fields: Fields, constants: Mapping[str, object]) -> None:
        try:
            file = _native(file)
            plain = pq.ParquetFile(file)
            schema = plain.schema_arrow
            self.fields = match_schema(
                schema, fields, lambda: next(plain.iter_batches(SAMPLE_ROWS), None), constants
            )
            kinds = dict(walk(schema))
        except _FAILURES as error:
            raise _damaged(error) from None
        self.size: int = plain.metadata.num_rows
        self.rows_read = 0
        self._constants = constants
        self._columns = stored_names(kinds, self.fields)
        repetitive = {
            self.fields.spelled(name)
            for name, option in self.fields.names.items()
            if option in _REPETITIVE
        }
        self._file = pq.ParquetFile(
            file,
            metadata=plain.metadata,
            read_dictionary=[n for n in schema.names if n in repetitive and is_text(kinds[n])],
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def batches(self) -> Iterator[RawEvents]:
        try:
            for batch in self._file.iter_batches(
                batch_events(self.fields), columns=self._columns, use_threads=False
            ):
                batch.validate(full=True)
                self.rows_read += len(batch)
                yield table_events(batch, self.fields, self._constants)
        except _FAILURES as error:
            raise _damaged(error) from None
        if self.rows_read != self.size:
            raise _damaged(f"{self.rows_read} of its {self.size} rows can be read")


def _native(file: Any) -> Any:
    """A local file as Arrow's, whose reads need not wait for the GIL."""
    local = isinstance(getattr(file, "raw", None), io.FileIO) and isinstance(file.name, str)
    return pa.OSFile(file.name) if local else file


def _damaged(error: Any) -> InputError:
    return InputError(f"the Parquet file is damaged or cut short: {error}")
