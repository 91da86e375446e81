"""Reading many small Parquet files as one table, with little work for each."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rocstream.batch import Decoded, Names
from rocstream.decode.arrow_columns import from_numpy
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.tables import match_schema, read_table, stored_names, walk

_MOST_ROWS = 200_000


class SmallParquetReader:
    """It matches the fields to a schema once, for all the files that have that schema."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._latest: tuple[Any, Sequence[str], list[int], Hashable] | None = None

    def read(self, data: bytes, constants: Sequence[str]) -> tuple[Hashable, Any] | None:
        """The columns that are needed, after a value that is equal for tables of one schema.

        None for a file that is large or faulty. Reading that by itself will say what is wrong.
        """
        try:
            reader = pq.ParquetReader()
            reader.open(pa.BufferReader(data), page_checksum_verification=True)
            if (rows := reader.metadata.num_rows) > _MOST_ROWS:
                return None
            schema, latest = reader.schema_arrow, self._latest
            if not (latest and latest[0].equals(schema) and latest[1] == constants):
                columns = self._columns(schema, reader.column_paths, constants)
                latest = self._latest = schema, constants, columns, object()
            table = reader.read_all(latest[2], use_threads=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError, KeyError, InputError):
            return None
        return (latest[3], table) if len(table) == rows else None

    def _columns(self, schema: Any, paths: list[list[str]], constants: Sequence[str]) -> list[int]:
        fields = match_schema(schema, self._fields, constants=constants)
        names = tuple(f"{name}." for name in stored_names(dict(walk(schema)), fields))
        return [at for at, path in enumerate(paths) if f"{'.'.join(path)}.".startswith(names)]


def read_tables(
    tables: Sequence[Any], constants: Sequence[Mapping[str, str | None]], fields: Fields
) -> Iterator[Decoded]:
    """The events of tables that `SmallParquetReader` found alike, each with its constants."""
    try:
        table = pa.concat_tables(tables).combine_chunks()
        table.validate(full=True)
    except pa.ArrowException as error:
        raise InputError(str(error)) from None
    sizes = [*map(len, tables)]
    for name in constants[0].keys() - table.schema.names:
        table = table.append_column(name, _repeated([each[name] for each in constants], sizes))
    return read_table(table, fields)


def _repeated(values: list[str | None], counts: list[int]) -> Any:
    """Built from buffers, since ``pyarrow.array`` would take half a second to import pandas."""
    names = Names.of([value or "" for value in values])
    texts = [name.encode(errors="replace") for name in names.names]
    ends = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    buffers = None, pa.py_buffer(ends), pa.py_buffer(b"".join(texts))
    known = np.repeat([value is not None for value in values], counts)
    return pa.DictionaryArray.from_arrays(
        from_numpy(names.codes.astype(np.int64).repeat(counts), known),
        pa.Array.from_buffers(pa.string(), len(texts), buffers),
    )
