"""Conditions that every model of a report must meet."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from rocstream.errors import UserError
from rocstream.metrics import CORE, DETAIL, MULTICLASS
from rocstream.snapshot import Snapshot

_FORM = re.compile(r"\s*(\w+)\s*([<>]=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
SERIES_VALUES, MEAN_VALUES = (
    {name.removeprefix("window_"): reading for name, reading in readings.items()}
    for readings in (CORE | DETAIL, MULTICLASS)
)
"""The values of a series, and of a mean over classes, by their names in a report."""


class Outcome(NamedTuple):
    """Whether one model met one condition."""

    condition: str
    model: str
    value: float
    """NaN if it is undefined, which meets no condition."""
    met: bool

    def failure(self) -> str:
        found = "undefined" if math.isnan(self.value) else f"{self.value:.10g}"
        return f"model {self.model!r} does not meet {self.condition}: the value is {found}"


class Requirement(NamedTuple):
    """A floor or a ceiling for one of a report's values."""

    text: str
    metric: str
    is_floor: bool
    limit: float

    @classmethod
    def parse(cls, text: str, multiclass: bool = False) -> Self:
        """
        >>> Requirement.parse("roc_auc >= 0.85")[1:]
        ('roc_auc', True, 0.85)
        """
        if not (parts := _FORM.fullmatch(text)):
            raise UserError(
                f"--require {text!r} is not a condition such as 'roc_auc>=0.85' or "
                "'brier_score<=0.1'; in a shell, it needs the quotes"
            )
        if parts[1] not in (known := MEAN_VALUES if multiclass else SERIES_VALUES):
            raise UserError(
                f"--require: there is no value {parts[1]!r}; values: {', '.join(known)}"
            )
        return cls(text.strip(), parts[1], parts[2] == ">=", float(parts[3]))

    def is_met_by(self, value: float) -> bool:
        """A value that misses by rounding alone has met it."""
        if math.isclose(value, self.limit, rel_tol=1e-12):
            return True
        return value > self.limit if self.is_floor else value < self.limit


def outcomes(requirements: Sequence[Requirement], snapshot: Snapshot) -> Iterator[Outcome]:
    """For each model, over the snapshot's first window."""
    results: Sequence[Any] = snapshot.multiclass or snapshot.series
    readings = MEAN_VALUES if snapshot.multiclass else SERIES_VALUES
    models = [result for result in results if result.key.segment is None]
    for requirement in requirements:
        for result in models:
            value = readings[requirement.metric].read(result.windows[snapshot.windows[0]])
            yield Outcome(requirement.text, result.key.model, value, requirement.is_met_by(value))
        if not models:
            yield Outcome(requirement.text, "", math.nan, met=False)
