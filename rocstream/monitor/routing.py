"""Which series each event of a batch belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Ints, groups
from rocstream.batch import NO_NAME, Batch, Names
from rocstream.scores.inputs import Events
from rocstream.snapshot import SeriesKey

Rows = Ints | slice


class Route(NamedTuple):
    """The rows that share a value of the model field and, unless it is None, a segment."""

    model: str
    segment: str | None
    rows: Rows

    @property
    def first_row(self) -> int:
        return 0 if isinstance(self.rows, slice) else int(self.rows[0])


@dataclass(frozen=True)
class Layout:
    """What the rows of `Batch.scores` stand for, and so what their series are called."""

    columns: tuple[str, ...] = (NO_NAME,)
    """A name for each score, where an event carries several models' scores."""
    classes: tuple[str, ...] = ()
    default_model: str = "default"
    """The name of a model that neither the event nor its column names."""

    def keys(self, model: str, segment: str | None) -> list[SeriesKey]:
        """The series of each row of scores."""
        if self.classes:
            return [SeriesKey(model or self.default_model, segment, name) for name in self.classes]
        names = ("/".join(filter(None, (model, column))) for column in self.columns)
        return [SeriesKey(name or self.default_model, segment) for name in names]

    def events(self, batch: Batch, column: int, rows: Rows) -> tuple[Events, Rows]:
        """One series' events among `rows`, and their rows: those that have this score."""
        scores = batch.scores[column][rows]
        if len(self.columns) > 1 and (missing := np.isnan(scores)).any():
            scores, rows = scores[~missing], within(rows, (~missing).nonzero()[0])
        y_true = batch.label[rows] == (column if self.classes else 1)
        return Events(y_true, scores, None if batch.weight is None else batch.weight[rows]), rows


def routes(batch: Batch) -> list[Route]:
    """In order of first appearance, with a model before its segments."""
    found = []
    for model, rows in _by_name(batch.model, slice(None)):
        found.append(Route(model, None, rows))
        if batch.segment is not None:
            segments = _by_name(batch.segment, rows)
            found += [Route(model, name, own) for name, own in segments if name != NO_NAME]
    return sorted(found, key=lambda route: route.first_row)


def within(rows: Rows, part: Rows) -> Rows:
    """The batch's rows for a part of `rows`. A slice always means all."""
    return part if isinstance(rows, slice) else rows[part]


def _by_name(column: Names | None, rows: Rows) -> Iterator[tuple[str, Rows]]:
    if column is None:
        yield NO_NAME, rows
    else:
        for code, part in groups(column.codes[rows]):
            yield column.names[code], within(rows, part)
