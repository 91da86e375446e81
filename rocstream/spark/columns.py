"""Which columns of a DataFrame to read, and their Arrow batches as checked events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from rocstream.batch import Decoded
from rocstream.decode.arrow_columns import ArrowColumn
from rocstream.decode.checks import Checker
from rocstream.decode.columns import RawEvents, batch_events
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.headers import absent_message, match_fields, wanted
from rocstream.decode.timestamps import refuse_numbered_dates
from rocstream.scores.inputs import spelling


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
    """With the names as the DataFrame spells them."""
    segment_keys: tuple[str, ...]
    places: dict[str, tuple[int, list[str]]]
    """For each field that is read: its column in a batch, and the keys to follow from there."""
    binary_vectors: tuple[str, ...]
    """The scores that are taken for the probabilities of two classes."""

    def read(self, batches: Iterable[Any]) -> Iterator[Decoded]:
        """Raises InputError if the columns cannot be read as asked."""
        fields = self.fields
        checker = Checker(fields, segment_keys=self.segment_keys)
        times_in_doubt = fields.time in self.places and fields.time_format is None
        for batch in _gathered(batches, batch_events(fields)):
            raw = self._raw(batch)
            if times_in_doubt:
                refuse_numbered_dates(raw.columns[fields.time])
                times_in_doubt = False
            yield checker.check(raw)

    def _raw(self, batch: Any) -> RawEvents:
        raw = RawEvents(len(batch), {})
        for name, (place, keys) in self.places.items():
            if name in self.binary_vectors:
                _check_two_classes(name, batch.column(place))
            column = ArrowColumn(batch.column(place))
            for key in keys:
                column = column.child(key)
            raw.columns[name] = column
        return raw


def select(frame: DataFrame, asked: Fields, timed: bool) -> tuple[DataFrame, Reader]:
    """Only the columns that `asked` names, and the time only if `timed`.

    Raises InputError, with a list of the columns, for a name that is not among them.
    """
    stored = dict(_walk(frame.schema, None, ""))

    def has_members(name: str) -> bool:
        return stored[name].is_vector or isinstance(stored[name].type, ArrayType | MapType)

    fields = match_fields(asked, [*stored], has_members)
    heads: list[str] = []
    places, binary_vectors = {}, []
    for name, option in wanted(fields).items():
        head, keys = _split(name, stored)
        readable = head in stored and (not keys or has_members(head))
        if option == "--time" and timed and not readable:
            raise InputError(absent_message(name, option, stored))
        if not readable or (option == "--time" and not timed):
            continue
        if stored[head].is_vector and not keys and option == "--score" and not fields.classes:
            keys = [_positive_entry(name, fields.pos_label)]
            binary_vectors += [name] * (fields.pos_label is None)
        heads += [head] * (head not in heads)
        places[name] = heads.index(head), keys
    columns = [_plain(stored[head]).alias(f"field{place}") for place, head in enumerate(heads)]
    return frame.select(columns), Reader(fields, asked.by, places, tuple(binary_vectors))


def _walk(struct: StructType, parent: Column | None, prefix: str) -> Iterator[tuple[str, _Stored]]:
    """Every column and field of a struct, by its dotted name."""
    for field in struct:
        quoted = "`" + field.name.replace("`", "``") + "`"
        column = sql.col(quoted) if parent is None else parent.getField(field.name)
        yield prefix + field.name, _Stored(column, field.dataType)
        if isinstance(field.dataType, StructType):
            yield from _walk(field.dataType, column, f"{prefix}{field.name}.")


def _split(name: str, stored: dict[str, _Stored]) -> tuple[str, list[str]]:
    """The longest start of a dotted name that is stored, and the keys after it."""
    parts = name.split(".")
    size = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in stored), 1)
    return ".".join(parts[:size]), parts[size:]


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


def _gathered(batches: Iterable[Any], events: int) -> Iterator[Any]:
    """Spark's batches are too small to repay the fixed cost of the checks."""
    parts, size = [], 0
    for batch in batches:
        parts.append(batch)
        size += len(batch)
        if size >= events:
            yield pa.concat_batches(parts)
            parts, size = [], 0
    if size:
        yield pa.concat_batches(parts)
