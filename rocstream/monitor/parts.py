"""The rows of a batch that one segment has, and what each of them is used for."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Bools, Floats
from rocstream.batch import NO_LABEL, Batch, Role, Rows


class Uses(NamedTuple):
    """Which rows of a batch are labelled events, and which are new scores. None stands for all."""

    labelled: Bools | None
    scored: Bools | None
    corrections: Bools | None = None
    withdrawals: Bools | None = None
    matured: Bools | None = None
    """For these three, None stands for no row."""

    @classmethod
    def of(cls, batch: Batch) -> "Uses":
        labelled, role = batch.label > NO_LABEL, batch.role
        if role is None:
            return cls(None if labelled.all() else labelled, None)
        # numpy would widen the whole column to compare it with a member of an enumeration.
        rare = (Role.CORRECTION, Role.WITHDRAWAL, Role.MATURED) if role.max() > Role.PAIR else ()
        masks = (role == it.value for it in rare)
        return cls(labelled & (role <= Role.PAIR.value), role == Role.EVENT.value, *masks)


class Part:
    """Some rows of a batch. Windows and drift need the same columns, so each is gathered once."""

    def __init__(self, rows: Rows, size: int) -> None:
        """`size` is that of the batch."""
        self._rows, self.size = rows, size if isinstance(rows, slice) else len(rows)
        # Each entry is found by the identity of a column, and so must keep that column alive.
        self._columns: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}
        self._parts: dict[int, tuple[Bools, Part]] = {}

    def of(self, column: NDArray[Any]) -> NDArray[Any]:
        """Its values in a column of the batch, or in each row of scores."""
        if isinstance(self._rows, slice):
            return column
        if id(column) not in self._columns:
            self._columns[id(column)] = column, column.take(self._rows, -1)
        return self._columns[id(column)][1]

    def only(self, mask: Bools | None) -> "Part":
        """Those of its rows that a column of the batch marks. The same object if that is all."""
        if mask is None or (marked := self.of(mask)).all():
            return self
        if id(mask) not in self._parts:
            self._parts[id(mask)] = mask, self._some(marked)
        return self._parts[id(mask)][1]

    def by_dating(self, stamps: Floats) -> Iterator[tuple["Part", Floats | None]]:
        """Its rows that have no stamps, and then those that have, with their stamps."""
        own = self.of(stamps)
        if not (undated := np.isnan(own)).any():
            yield self, own
        elif undated.all():
            yield self, None
        else:
            yield self._some(undated), None
            yield self._some(~undated), own[~undated]

    def _some(self, marked: Bools) -> "Part":
        places = marked.nonzero()[0]
        return Part(places if isinstance(self._rows, slice) else self._rows.take(places), self.size)
