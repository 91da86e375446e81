"""Which of the labels that are near a prediction is its label.

A label that came alone is addressed to every model, and one that came on a prediction to that
prediction's model. Other models borrow it only while no label is addressed to them.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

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
        alone, rivals = self._ranked(~self.carried)
        return self.take(np.append(alone, rivals[run_starts(self.places[rivals])]))

    def changes(self) -> Self:
        """Those that say something other than the one that was read before them."""
        _, rivals = self._ranked()
        same_prediction, same_label = self._like_the_one_before(rivals)
        return self.take(rivals[same_prediction & ~same_label])

    def standing(self) -> Self:
        """For each prediction, the latest label by its own time, or else the last one read.

        Where the last several agree it is the earliest of those, so that a repeat moves nothing.
        """
        if not self.contested:
            return self
        alone, rivals = self._ranked(self.addressed, self.labels["time"])
        same_prediction, same_label = self._like_the_one_before(rivals)
        latest_first = rivals[~(same_prediction & same_label)][::-1]
        return self.take(np.append(alone, latest_first[run_starts(self.places[latest_first])]))

    def _ranked(self, *keys: NDArray[Any]) -> tuple[Ints, Ints]:
        """The rows that have no rival; and the others by prediction, these keys and order read."""
        has_rival = np.bincount(self.places)[self.places] > 1
        rivals = has_rival.nonzero()[0]
        order = self.labels["order"][rivals]
        order -= order.min(initial=np.iinfo(np.int64).max)
        # One number for each row sorts it by its prediction, and then by the order read.
        rivals = rivals[(self.places[rivals] * (order.max(initial=0) + 1) + order).argsort()]
        # Labels are mostly read in the order of the keys too, which spares a far slower sort.
        places, columns = self.places[rivals], [key[rivals] for key in keys]
        same = places[1:] == places[:-1]
        if any((same & ~(it[1:] >= it[:-1])).any() for it in columns):
            rivals = rivals[np.lexsort([*reversed(columns), places])]
        return (~has_rival).nonzero()[0], rivals

    def _like_the_one_before(self, rows: Ints) -> Bools:
        """For each of these rows: whether it has the same prediction, and the same label."""
        columns = np.array([self.places[rows], self.labels["label"][rows]])
        alike = np.zeros(columns.shape, bool)
        alike[:, 1:] = columns[:, 1:] == columns[:, :-1]
        return alike

    def without(self, others: "Candidates", predictions: int) -> Self:
        """Those that are not also the choice of `others`, among so many predictions."""
        chosen = np.full(predictions, -1)
        chosen[others.places] = others.labels["order"]
        return self.take(chosen[self.places] != self.labels["order"])
