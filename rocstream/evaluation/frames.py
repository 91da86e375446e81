"""A data frame as a source of events."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.batch import Decoded
from rocstream.decode.fields import Fields
from rocstream.decode.tables import read_table
from rocstream.scores.containers import single
from rocstream.sources.files import IteratorSource
from rocstream.sources.sorting import in_time_order


class FrameSource(IteratorSource):
    """The rows of a pandas, Polars or Arrow frame, or of a mapping of columns, in order of time."""

    def __init__(self, name: str, frame: Any, fields: Fields) -> None:
        super().__init__(name, "the data frame", self._events, live=False)
        self._decoded = [*read_table(_as_table(frame, fields), fields)]
        dated = (batch.time for batch, _, _ in self._decoded if batch.time is not None)
        times = np.concatenate([[], *dated])
        self.sorted_by_time = bool((times < np.fmax.accumulate(times)).any())

    def _events(self) -> Iterator[Decoded]:
        return (self._decoded.pop(0) for _ in range(len(self._decoded)))

    def _in_order(self, events: Iterator[Decoded]) -> Iterator[Decoded]:
        return in_time_order(events) if self.sorted_by_time else events


def _as_table(frame: Any, fields: Fields) -> Any:
    if hasattr(frame, "sparkSession"):
        raise TypeError("a Spark DataFrame is for rocstream.spark.evaluate")
    if hasattr(frame, "collect"):  # a lazy frame of Polars
        frame = frame.collect()
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        return _from_pandas(frame, fields)
    if hasattr(frame, "to_arrow"):
        frame = frame.to_arrow()
    if isinstance(frame, dict) or hasattr(frame, "__arrow_c_stream__"):
        return pa.table(frame)
    raise TypeError(
        f"data must be a pandas, Polars or Arrow frame, or a path, not a {type(frame).__name__}"
    )


def _from_pandas(frame: Any, fields: Fields) -> Any:
    """A column of Python objects is slow to convert, so it is passed over unless it is named."""
    columns = {name: frame.index.get_level_values(name) for name in frame.index.names if name}
    wanted = [name.casefold() for name in fields.names]

    def array(name: str, column: Any) -> Any:
        named = any(field.startswith(name.strip().casefold()) for field in wanted)
        if column.dtype == object and not named:
            return pa.nulls(len(column))
        if hasattr(column.dtype, "fill_value"):  # a sparse column
            column = np.asarray(column)
        with suppress(pa.ArrowException, OverflowError):  # It may mix types, as 1 and "pending" do.
            converted = pa.array(column, from_pandas=True)
            # Arrow holds an interval or a period as the numbers behind it, and not as it reads.
            if not hasattr(getattr(converted.type, "value_type", converted.type), "extension_name"):
                return converted
        return pa.array([None if it is None else str(it) for it in map(single, column)])

    return pa.table(
        {str(name): array(str(name), it) for name, it in (columns | dict(frame.items())).items()}
    )
