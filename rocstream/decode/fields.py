"""Where in an event each value is found, and how it is written."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from rocstream.batch import VERSION_FIELD


@dataclass
class AssumedNegative:
    """The first label that was taken for the negative one although no option names it.

    It decides which later labels are refused, so all inputs of a run share one, and it is saved.
    """

    label: str | None = None
    lock = threading.Lock()


@dataclass(frozen=True)
class Fields:
    """The names of one input's fields, as `paths` reads them.

    Each field is required, or is listed in `optional`, or is unused, when its name is empty.
    """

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
    label_id: str | None = None
    """Where predictions and labels share an input, the id of an event that is only a label."""
    label_time: str | None = None
    optional: frozenset[str] = frozenset({"timestamp", "model", VERSION_FIELD})
    """The names that a file may lack."""
    expects: Literal["both", "score", "label", "either"] = "both"
    """What an event must hold. With ``score`` the label is optional; ``label`` reads no score."""

    pos_label: str | None = None
    neg_labels: tuple[str, ...] = ()
    negative: AssumedNegative = field(default_factory=AssumedNegative, compare=False)
    stop_at_third_label: bool = False
    """Whether a second label beside the positive one stops the reading, or is rejected."""
    classes: tuple[str, ...] = ()
    time_format: str | None = None
    """A `strptime` format, for times that are ambiguous without one."""
    time_zone: str = "UTC"
    """The zone of times that name none."""
    max_future_s: float | None = None
    """Refuse events dated more than this past the wall clock."""
    decimal: str | None = None
    """``.`` or ``,``: the decimal mark in CSV whose numbers are ambiguous without it."""
    encoding: str = "UTF-8"
    """Of a text file or a pipe. Messages are always UTF-8."""
    one_header: bool = False
    """Whether to refuse CSV in which a later header has other columns than the first."""

    spellings: Mapping[str, str] = field(default_factory=dict, compare=False)
    """How one file spells each name. `match_fields` fills this in."""

    @property
    def score_rows(self) -> int:
        """The height of `Batch.scores`."""
        return len(self.classes or self.scores)

    @cached_property
    def names(self) -> dict[str, str]:
        """Each field to read, with the option that names it."""
        shared = self.expects == "either"
        named = [
            *((name, "--score") for name in self.scores if self.expects != "label"),
            (self.label, "--label"),
            (self.weight, "--weight"),
            (self.id, "--label-id" if self.expects == "label" else "--id"),
            (self.label_id if shared else None, "--label-id"),
            *((name, "--by") for name in self.by),
            *((name, "--by-each") for name in self.by_each),
            (self.time, "--label-time" if self.expects == "label" else "--time"),
            (self.label_time if shared else None, "--label-time"),
            (self.model, "--model"),
            (self.version, "--model-version"),
        ]
        options: dict[str, str] = {}
        for name, option in named:
            if name:
                options.setdefault(name, option)
        return options

    def requires(self, name: str) -> bool:
        """Whether a file must have this field."""
        if self.names[name] == "--label":
            return self.expects in ("both", "label")
        return name not in self.optional

    def spelled(self, name: str) -> str:
        return self.spellings.get(name, name)
