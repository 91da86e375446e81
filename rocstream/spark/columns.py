"""Which columns of a DataFrame to read, and their Arrow batches as checked events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, DataType, MapType, StringType, StructType

from rocstream.batch import Decoded
from rocstream.decode.arrow_columns import ArrowColumn
from rocstream.decode.columns import batch_events
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.headers import match_fields
from rocstream.decode.sequences import InOrderChecker
from rocstream.decode.tables import column_events, gathered, stored_names
from rocstream.scores.labels import spelling


class _Stored(NamedTuple):
    """A column, or a field of a struct."""

    column: Column
    type: DataType

    @property
    def is_vector(self) -> bool:
        """By name, because importing MLlib would slow the start of every Python worker."""
        return type(self.type).__name__ == "VectorUDT"


@dataclass(frozen=True)
class Reader:
    """Reads the batches of the DataFrame that `select` returned. It travels to the executors."""

    fields: Fields
    """Matched to the DataFrame."""
    heads: list[str]
    """The dotted name of each column of a batch."""
    binary_vectors: tuple[str, ...]
    """The scores that are taken for the probabilities of two classes."""

    def has(self, name: str) -> bool:
        """Whether the DataFrame has a field that it may lack."""
        spelled = self.fields.spelled(name) + "."
        return bool(name) and any(spelled.startswith(head + ".") for head in self.heads)

    def read(self, batches: Iterable[Any]) -> Iterator[Decoded]:
        """Raises InputError if the columns cannot be read as asked."""
        checker = InOrderChecker(self.fields)
        for batch in gathered(batches, batch_events(self.fields)):
            columns = dict(zip(self.heads, map(ArrowColumn, batch.columns), strict=True))
            for name in self.binary_vectors:
                _check_two_classes(name, columns[name].array)
            yield checker.check(column_events(columns, len(batch), self.fields, {}))


def select(frame: DataFrame, asked: Fields, timed: bool) -> tuple[DataFrame, Reader]:
    """Only the columns that `asked` names, and the time only if `timed`.

    Raises InputError, with a list of the columns, for a name that is not among them.
    """
    stored = dict(_walk(frame.schema, None, ""))

    def has_members(name: str) -> bool:
        opaque = ArrayType | MapType | StringType
        return stored[name].is_vector or isinstance(stored[name].type, opaque)

    needed = replace(asked, optional=asked.optional - {asked.time}) if timed else asked
    fields = match_fields(needed, [*stored], has_members)
    spellings, binary_vectors = dict(fields.spellings), []
    for name in () if fields.classes else fields.scores:
        if (spelled := fields.spelled(name)) in stored and stored[spelled].is_vector:
            spellings[name] = f"{spelled}.{_positive_entry(name, fields.pos_label)}"
            binary_vectors += [spelled] * (fields.pos_label is None)
    fields = replace(fields, spellings=spellings, time=fields.time if timed else "")
    heads = stored_names(stored, fields)
    columns = [_plain(stored[head]).alias(f"field{place}") for place, head in enumerate(heads)]
    return frame.select(columns), Reader(fields, heads, tuple(binary_vectors))


def _walk(struct: StructType, parent: Column | None, prefix: str) -> Iterator[tuple[str, _Stored]]:
    """Every column and field of a struct, by its dotted name."""
    for field in struct:
        quoted = "`" + field.name.replace("`", "``") + "`"
        column = sql.col(quoted) if parent is None else parent.getField(field.name)
        yield prefix + field.name, _Stored(column, field.dataType)
        if isinstance(field.dataType, StructType):
            yield from _walk(field.dataType, column, f"{prefix}{field.name}.")


def _plain(stored: _Stored) -> Column:
    if not stored.is_vector:
        return stored.column
    from pyspark.ml.functions import vector_to_array

    # A null vector would fail the whole job.
    return sql.when(stored.column.isNotNull(), vector_to_array(stored.column))


def _positive_entry(name: str, pos_label: str | None) -> str:
    """MLlib numbers the classes from 0, and puts each one's score at its number."""
    entry = "1" if pos_label is None else spelling(pos_label)
    if not entry.isdecimal():
        raise InputError(
            f"the vector {name!r} does not say which entry stands for {pos_label!r}: "
            f"pick it, as in --score '{name}.1'"
        )
    return entry


def _check_two_classes(name: str, vectors: Any) -> None:
    for size in pc.min_max(pc.list_value_length(vectors)).as_py().values():
        if size not in (2, None):
            raise InputError(
                f"the vector {name!r} is of size {size}, not 2: name its classes with --classes, "
                f"or pick one entry, as in --score '{name}.0'"
            )
