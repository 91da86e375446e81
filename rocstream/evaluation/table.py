"""The table of results, which has the same rows and columns from Spark and from one process."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import pyarrow as pa

from rocstream.decode.fields import Fields
from rocstream.metrics import Reading
from rocstream.monitor.requirements import MEAN_VALUES, SERIES_VALUES
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import SeriesKey, WindowResult

KEYS = ("model", "field", "segment", "class", "period")
COUNTS = ("events", "positives", "classes_left_out")

_KEY_TYPES = (pa.string(), pa.string(), pa.string(), pa.string(), pa.timestamp("us"))
_USUAL = (
    *("events", "positives", "roc_auc", "roc_auc_lower", "roc_auc_upper"),
    *("average_precision", "prevalence"),
)


class Metrics(NamedTuple):
    """The values to read, by their names in ``rocstream report --json``."""

    names: tuple[str, ...]
    classes: tuple[str, ...]

    @classmethod
    def named(cls, names: Sequence[str], classes: tuple[str, ...]) -> Self:
        """With no names, the usual ones."""
        known = SERIES_VALUES | MEAN_VALUES if classes else SERIES_VALUES
        for name in names:
            if name not in known:
                raise ValueError(f"there is no metric {name!r}; metrics: {', '.join(known)}")
        return cls(tuple(dict.fromkeys(names)) or _USUAL, classes)

    @property
    def types(self) -> dict[str, Any]:
        return {name: pa.int64() if name in COUNTS else pa.float64() for name in self.names}

    def rows(
        self, key: SeriesKey, period_us: int | None, by_class: Mapping[str | None, WindowResult]
    ) -> Iterator[tuple[Any, ...]]:
        """The row of a binary series, whose class is None; or the mean's, and then each class's."""
        names = key.model, key.field, key.segment
        if self.classes:
            by_class = {name: by_class[name] for name in self.classes}
            yield *names, None, period_us, *self._values(ClassReads(by_class), MEAN_VALUES)
        for name, result in by_class.items():
            yield *names, name, period_us, *self._values(result, SERIES_VALUES)

    def _values(self, result: Any, readings: dict[str, Reading]) -> Iterator[float | None]:
        for name in self.names:
            value = readings[name].read(result) if name in readings else math.nan
            yield value if math.isfinite(value) else None


def to_batch(rows: list[tuple[Any, ...]], values: dict[str, Any]) -> Any:
    """Rows that hold `KEYS` and then `values`, which gives their names and Arrow types."""
    schema = pa.schema([*zip(KEYS, _KEY_TYPES, strict=True), *values.items()])
    return pa.record_batch([*zip(*rows, strict=True)] or [()] * len(schema), schema=schema)


def unused_keys(fields: Fields, has_versions: bool, has_periods: bool) -> list[str]:
    """Those that would be null in every row."""
    has_fields = bool(fields.by_each) or has_versions
    used = (True, has_fields, fields.by or has_fields, fields.classes, has_periods)
    return [key for key, is_used in zip(KEYS, used, strict=True) if not is_used]
