"""Where in an event each value is found."""

from dataclasses import dataclass
from typing import Literal

from rocstream.batch import VERSION_FIELD


@dataclass(frozen=True)
class Fields:
    """Field names. A dotted name reaches into nested objects, and a number in it into a list."""

    scores: tuple[str, ...] = ("score",)
    """One for each model. With `classes`: one for each class, or one holding a list or object."""
    label: str = "label"
    time: str = "timestamp"
    model: str = "model"
    weight: str | None = None
    by: tuple[str, ...] = ()
    """The segment is the value of one field, or ``a=1,b=2`` for several."""
    by_each: tuple[str, ...] = ()
    """Fields that each make segments by themselves."""
    version: str = VERSION_FIELD
    id: str | None = None
    pos_label: str | None = None
    classes: tuple[str, ...] = ()
    time_format: str | None = None
    """A `strptime` format, for times that are ambiguous without one."""
    expects: Literal["both", "score", "label", "either"] = "both"
    """What an event must hold. With ``score`` the label is optional; ``label`` reads no score."""
    max_future_s: float | None = None
    """Refuse events dated more than this past the wall clock."""
    decimal: str | None = None
    """``.`` or ``,``: the decimal mark in CSV whose numbers are ambiguous without it."""

    @property
    def score_rows(self) -> int:
        """The height of `Batch.scores`."""
        return len(self.classes or self.scores)
