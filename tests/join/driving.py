"""Rows as plain tuples, and a join that takes and gives them."""

import math
import sqlite3
from collections import Counter
from typing import NamedTuple

import numpy as np

from rocstream.batch import NO_LABEL, VERSION_FIELD, Batch, Names
from rocstream.join import LabelJoin, Released


class Row(NamedTuple):
    id: int
    time: float | None
    scores: tuple = (None, None)
    label: int = NO_LABEL
    model: str = ""
    segment: str = ""
    weight: float = 1.0
    stamp: float | None = None
    version: str = ""
    country: str = ""


def batch_of(rows):
    def floats(field):
        values = [getattr(row, field) for row in rows]
        return np.array(values, float) if any(value is not None for value in values) else None

    return Batch(
        scores=np.array([row.scores for row in rows] or np.empty((0, 2)), float).T,
        label=np.array([row.label for row in rows], np.int16),
        time=floats("time"),
        weight=floats("weight"),
        model=Names.of([row.model for row in rows]),
        segment=Names.of([row.segment for row in rows]),
        id=np.array([row.id for row in rows], np.uint64),
        stamp=floats("stamp"),
        by_each={
            key: Names.of([getattr(row, field) for row in rows])
            for key, field in {VERSION_FIELD: "version", "country": "country"}.items()
            if any(getattr(row, field) for row in rows)
        },
    )


def rows_of(batch):
    def number(column, place, absent=None):
        return absent if column is None or np.isnan(column[place]) else float(column[place])

    def name(column, place):
        return "" if column is None else column.names[column.codes[place]]

    return [
        Row(
            int(batch.id[place]),
            number(batch.time, place),
            tuple(number(scores, place) for scores in batch.scores),
            int(batch.label[place]),
            name(batch.model, place),
            name(batch.segment, place),
            number(batch.weight, place, 1.0),
            number(batch.stamp, place),
            name(batch.by_each.get(VERSION_FIELD), place),
            name(batch.by_each.get("country"), place),
        )
        for place in range(len(batch))
    ]


def scored(id_, time, score=0.5, **more):
    return Row(id_, time, (score, None), **more)


def labelled(id_, time, label=1, **more):
    return Row(id_, time, label=label, **more)


def released(join, watermark):
    """The pairs whose wait ends by the watermark. Infinity ends every wait."""
    if watermark == math.inf:
        return [row for pairs in join.finish() for row in rows_of(pairs)]
    steps = [step for step in join.advance(watermark) if isinstance(step, Released)]
    return [row for step in steps for row in rows_of(step.pairs)]


def standing(given, withdrawn):
    """What is left of the pairs. Only what was given can be withdrawn."""
    assert Counter(withdrawn) <= Counter(given)
    return [*(Counter(given) - Counter(withdrawn)).elements()]


class Driver:
    def __init__(self, **settings):
        self.db = sqlite3.connect(":memory:")
        self.settings = {"wait_s": 60, "max_bytes": 10**9, **settings}
        self.join = LabelJoin(self.db, **self.settings)
        self.firsts, self.standing = [], []

    def push(self, *rows, watermark=-math.inf):
        """Gives the pairs that have just been completed or released."""
        firsts, pairs, corrected, withdrawn = map(rows_of, self.join.take(batch_of(rows)))
        pairs += released(self.join, watermark)
        self.firsts += firsts
        self.standing += pairs + corrected
        if withdrawn:
            self.standing = standing(self.standing, withdrawn)
        return pairs

    def restart(self, **settings):
        self.join.save()
        self.db.commit()
        self.settings |= settings
        self.join = LabelJoin(self.db, **self.settings)

    @property
    def stats(self):
        return self.join.stats()
