"""Which model and which segments each event of a batch belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rocstream.batch import NO_NAME, Batch, Rows, by_name, within
from rocstream.scores.bins import Bins
from rocstream.scores.inputs import Events
from rocstream.snapshot import SeriesKey


class Segment(NamedTuple):
    """Part of a model's traffic. `field` is None for a segment of ``--by``."""

    field: str | None
    name: str | None


WHOLE = Segment(None, None)
"""All of a model's traffic."""


class CountedEvents(NamedTuple):
    """Labelled events of one series that were counted elsewhere, and share a second."""

    key: SeriesKey
    time: float
    """Of the newest of them."""
    stamp: float
    bins: Bins


@dataclass(frozen=True)
class Layout:
    """What the rows of `Batch.scores` stand for, and so what their series are called."""

    columns: tuple[str, ...] = (NO_NAME,)
    """A name for each score, where an event carries several models' scores."""
    classes: tuple[str, ...] = ()
    default_model: str = "default"
    """The name of a model that neither the event nor its column names."""

    def models(self, named: str) -> list[str]:
        """The model of each score of an event whose model field says this."""
        names = ("/".join(filter(None, (named, column))) for column in self.columns)
        return [name or self.default_model for name in names]

    def keys(self, named: str, segment: str | None) -> list[SeriesKey]:
        """The series of each row of scores."""
        models = self.models(named)
        if self.classes:
            return [SeriesKey(models[0], segment, name) for name in self.classes]
        return [SeriesKey(model, segment) for model in models]

    def events(self, batch: Batch, column: int, rows: Rows) -> tuple[Events, Rows]:
        """One series' events among `rows`, and their rows: those that have this score."""
        scores = batch.scores[column][rows]
        if len(self.columns) > 1 and (missing := np.isnan(scores)).any():
            scores, rows = scores[~missing], within(rows, (~missing).nonzero()[0])
        y_true = batch.label[rows] == (column if self.classes else 1)
        return Events(y_true, scores, None if batch.weight is None else batch.weight[rows]), rows

    def of_column(self, batch: Batch, column: int, rows: Rows) -> tuple[Batch, Rows]:
        """The events among `rows` that one model scored, with its scores alone; and their rows."""
        if len(self.columns) > 1:
            batch = replace(batch, scores=batch.scores[column : column + 1])
            if (missing := np.isnan(batch.scores[0][rows])).any():
                rows = within(rows, (~missing).nonzero()[0])
        return replace(batch, model=None).take(rows), rows


def segments(batch: Batch) -> Iterator[tuple[Segment, Rows]]:
    """Field by field, in the order in which they first appear."""
    for field, column in ((None, batch.segment), *batch.by_each.items()):
        for name, rows in by_name(column):
            if name != NO_NAME:
                yield Segment(field, name), rows
