"""Which of the labels that are near a prediction is its label.

A label that came alone is addressed to every model, and one that came on a prediction to that
prediction's model. Other models borrow it only while no label is addressed to them.
"""

from typing import NamedTuple, Self

import numpy as np

from rocstream.arrays import Bools, Ints, run_starts
from rocstream.batch import UNKNOWN_LABEL
from rocstream.join.records import EVERY_MODEL, Shape
from rocstream.join.store.pages import Records


class Candidates(NamedTuple):
    """Labels, each beside the place of a prediction that it may serve."""

    places: Ints
    labels: Records
    addressed: Bools
    carried: Bools
    """Whether the label came on that very prediction."""

    @classmethod
    def of(cls, places: Ints, predictions: Records, labels: Records, shape: Shape) -> Self:
        """From columns with a row for each match. An event that has a label borrows none."""
        addressed = labels["addressee"] == EVERY_MODEL
        if addressed.all():
            return cls(places, labels, addressed, ~addressed)
        addressed |= labels["addressee"] == shape.addresses(predictions)
        carried = labels["order"] == predictions["order"]
        self_labelled = np.bincount(places, carried) > 0
        return cls(places, labels, addressed, carried).take(addressed | ~self_labelled[places])

    def take(self, rows: Ints | Bools) -> Self:
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = rows.nonzero()[0]
        places, labels, addressed, carried = self
        return type(self)(places[rows], labels.take(rows), addressed[rows], carried[rows])

    @property
    def contested(self) -> bool:
        """Whether any prediction has more than one."""
        if len(self.places) < 2 or (self.places[1:] > self.places[:-1]).all():
            return False
        ranked = np.sort(self.places)
        return bool((ranked[1:] == ranked[:-1]).any())

    def known(self) -> Self:
        return self.take(self.labels["label"] != UNKNOWN_LABEL)

    def first(self) -> Self:
        """For each prediction, the label that completed it: its own, or the first one read."""
        if not self.contested:
            return self
        ranked = np.lexsort((self.labels["order"], ~self.carried, self.places))
        return self.take(ranked[run_starts(self.places[ranked])])

    def changes(self) -> Self:
        """Those that say something other than the one that was read before them."""
        ranked = np.lexsort((self.labels["order"], self.places))
        starts = run_starts(self.places[ranked]), run_starts(self.labels["label"][ranked])
        return self.take(ranked[np.setdiff1d(starts[1], starts[0])])

    def standing(self) -> Self:
        """For each prediction, the latest label by its own time, or else the last one read.

        Where the last several agree it is the earliest of those, so that a repeat moves nothing.
        """
        if not self.contested:
            return self
        labels = self.labels
        ranked = np.lexsort((labels["order"], labels["time"], self.addressed, self.places))
        places, values = self.places[ranked], labels["label"][ranked]
        changes = np.union1d(run_starts(places), run_starts(values))
        last_changes = np.append(run_starts(places[changes])[1:], len(changes)) - 1
        return self.take(ranked[changes[last_changes]])

    def without(self, others: "Candidates", predictions: int) -> Self:
        """Those that are not also the choice of `others`, among so many predictions."""
        chosen = np.full(predictions, -1)
        chosen[others.places] = others.labels["order"]
        return self.take(chosen[self.places] != self.labels["order"])
