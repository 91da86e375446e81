"""Reading Arrow tables: those in memory, and those that Parquet, CSV and Spark give."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from rocstream.batch import Decoded, Rejection
from rocstream.decode.arrow_columns import ArrowColumn, is_spark_vector
from rocstream.decode.columns import RawEvents, batch_events
from rocstream.decode.fields import Fields
from rocstream.decode.headers import match_fields
from rocstream.decode.paths import gather, siblings, splits
from rocstream.decode.sequences import InOrderChecker, constant_columns

SAMPLE_ROWS = 20


def read_table(table: Any, fields: Fields) -> Iterator[Decoded]:
    """The events of an Arrow table, or of a reader of record batches.

    Raises InputError for one that lacks a field.
    """
    stored = isinstance(table, pa.Table)
    fields = match_schema(table.schema, fields, lambda: table[:SAMPLE_ROWS] if stored else None)
    names = stored_names(table.schema.names, fields)

    def raws() -> Iterator[RawEvents]:
        batches = table.select(names).to_batches(batch_events(fields)) if stored else table
        return (table_events(batch, fields) for batch in gathered(batches, batch_events(fields)))

    return map(InOrderChecker(fields, raws if stored else None).check, raws())


def match_schema(
    schema: Any,
    fields: Fields,
    first_rows: Callable[[], Any] = lambda: None,
    constants: Collection[str] = (),
) -> Fields:
    """`match_fields` for a table. `first_rows` gives a few of its rows, as a table, for advice."""
    kinds = dict(found := [*walk(schema)])

    def has_members(name: str) -> bool:
        kind = kinds.get(name, pa.null())
        opaque = not (pa.types.is_struct(kind) or pa.types.is_primitive(kind))
        return name in kinds and (opaque or is_spark_vector(kind))

    def samples() -> list[Any]:
        rows = first_rows()
        return [] if rows is None else [_row(_arrays(rows), row) for row in range(len(rows))]

    names = [name for name, _ in found] + [name for name in constants if name not in kinds]
    return match_fields(fields, names, has_members, samples)


def walk(schema: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted name and the type of each column, and of each member of a struct."""
    for field in schema:
        yield prefix + field.name, field.type
        if pa.types.is_struct(field.type):
            yield from walk(field.type, f"{prefix}{field.name}.")


def stored_names(names: Collection[str], fields: Fields) -> list[str]:
    """Those of a table's `names` that hold the fields, which must have been matched to them."""
    needed = []
    for name in map(fields.spelled, fields.names):
        for head, rest in [split for split in splits(name) if split[0] in names][:1]:
            parent, dot, key = head.rpartition(".")
            needed += [head, *(parent + dot + sibling for sibling in siblings(key, rest))]
    return [name for name in dict.fromkeys(needed) if name in names]


def gathered(batches: Iterable[Any], events: int) -> Iterator[Any]:
    """Batches of about so many rows. Small ones would not repay the fixed cost of the checks."""
    parts, size = [], 0
    for batch in batches:
        parts.append(batch)
        size += len(batch)
        if 2 * size >= events:
            yield parts[0] if len(parts) == 1 else pa.concat_batches(parts)
            parts, size = [], 0
    if size:
        yield pa.concat_batches(parts)


def table_events(
    batch: Any, fields: Fields, constants: Mapping[str, object] | None = None
) -> RawEvents:
    """The events of a record batch."""
    columns = {name: ArrowColumn(array) for name, array in _arrays(batch).items()}
    return column_events(columns, len(batch), fields, constants or {})


def column_events(
    columns: Mapping[str, ArrowColumn],
    size: int,
    fields: Fields,
    constants: Mapping[str, object],
    unreadable: Sequence[Rejection] = (),
) -> RawEvents:
    arrays = {name: column.array for name, column in columns.items()}
    outside = constant_columns(constants, size)
    return gather(_Rows(columns, size), fields, unreadable, lambda at: _row(arrays, at), outside)


class _Rows:
    """The `Node` of a table's rows."""

    def __init__(self, columns: Mapping[str, ArrowColumn], size: int) -> None:
        self._columns, self._size = columns, size

    def __len__(self) -> int:
        return self._size

    def known_keys(self) -> Collection[str]:
        return self._columns

    def child(self, key: str) -> ArrowColumn | None:
        return self._columns.get(key)


def _arrays(table: Any) -> dict[str, Any]:
    return dict(zip(table.schema.names, table.columns, strict=True))


def _row(arrays: Mapping[str, Any], row: int) -> dict[str, Any]:
    """One row for a message. Times are left out, since Python cannot hold all of Arrow's."""
    values = dict.fromkeys(arrays)
    for name, array in arrays.items():
        if not pa.types.is_temporal(array.type):
            with suppress(ValueError, OverflowError, pa.ArrowException):
                values[name] = array[row].as_py(maps_as_pydicts="lossy")
    return values
