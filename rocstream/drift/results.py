"""What drift detection reports."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from rocstream.scores.bins import Bins

Kind = Literal["roc_auc", "score", "prevalence", "calibration"]
KINDS: tuple[Kind, ...] = get_args(Kind)
State = Literal["warming_up", "fine", "drifting"]
Ending = Literal["recovered", "accepted", "retired"]


@dataclass(frozen=True)
class Change:
    """One kind of drift began or ended.

    >>> Change("roc_auc", True, 52_000, None, 0.851, 0.797).describe()
    'Ranking got worse: ROC AUC is 0.797, against 0.851 in the reference.'
    """

    kind: Kind
    drifting: bool
    at: int
    """How many events had been seen at the end of the block that decided it."""
    time: float | None
    """The second of event time in which that block ended, if events have times."""
    reference: float
    current: float
    """ROC AUC, the positive rate, the Brier score, or the share of scores from `cut` up."""
    cut: float | None = None
    """For `score`, the point of the distribution that moved most."""
    measure: str | None = None
    """What the two numbers are instead, when one of river's detectors decided."""

    def describe(self) -> str:
        """One sentence for a log."""
        began, ended, measure, form = _WORDING[self.kind]
        if self.measure is not None:
            measure, form = self.measure, ".4g"
        elif self.cut is not None:
            measure = f"the share of scores from {self.cut:.4g} up"
        return (
            f"{began if self.drifting else ended}: {measure} is {self.current:{form}}, "
            f"against {self.reference:{form}} in the reference."
        )


_WORDING = {
    "roc_auc": ("Ranking got worse", "Ranking recovered", "ROC AUC", ".3f"),
    "score": ("Scores moved", "Scores moved back", "the share of high scores", ".1%"),
    "prevalence": ("Prevalence moved", "Prevalence moved back", "the positive rate", ".2%"),
    "calibration": ("Probabilities fit worse", "Probabilities fit again", "the Brier score", ".4g"),
}


@dataclass(frozen=True)
class Episode:
    """A stretch of drift, from the alarm to the recovery. An open one has no end."""

    kind: Kind
    start_event: int
    end_event: int | None
    start_time: float | None
    end_time: float | None
    size: float
    """The mean change while it lasted, in the units of `KindStatus.change`."""
    ended: Ending | None = None


@dataclass(frozen=True)
class KindStatus:
    """Where one kind stands. Both numbers are NaN while it warms up."""

    state: State
    reference: float
    """ROC AUC, the positive rate or the Brier score. NaN for `score`."""
    change: float
    """The recent value less the reference. For `score`, the KS distance between them."""
    episodes: int
    """How many have ever begun."""
    usual: tuple[float, float] = (math.nan, math.nan)
    """The range in which the recent value usually lies at this hour and weekday."""


class TrackReading(NamedTuple):
    """What one of a series' two tracks adds to its status. The feed fills in the episodes."""

    kinds: Mapping[Kind, KindStatus]
    psi: float = math.nan
    ks: float = math.nan
    deciles: tuple[tuple[float, float, float], ...] = ()


@dataclass(frozen=True)
class DriftStatus:
    """Every kind that applies, the distances of recent scores, and the latest episodes in order."""

    kinds: Mapping[Kind, KindStatus]
    psi: float
    ks: float
    episodes: tuple[Episode, ...]
    usual_roc_auc: Callable[[float, float, Bins], tuple[float, float]] | None = field(
        default=None, compare=False, repr=False
    )
    """The usual range, as known now, for a period with this start, this end and these events."""
    score_deciles: tuple[tuple[float, float, float], ...] = ()
    """Nine scores, each with the usual and the recent share of scores from there up."""


@dataclass(frozen=True)
class Cause:
    """A segment or version that explains an incident, with the measure that fell there."""

    field: str | None
    """None for a segment of ``--by``."""
    segment: str
    usual: float
    current: float


@dataclass(frozen=True)
class Incident:
    """One thing gone wrong with a model. Times are epoch seconds, or None if events have none."""

    model: str
    kinds: tuple[str, ...]
    began_time: float | None
    """The estimated start, on the predictions' clock."""
    alarm_time: float | None
    end_time: float | None
    ended: Ending | None
    """None while it is open."""
    causes: tuple[Cause, ...]
    """Empty when the fault is everywhere."""
    size: float
    """The mean change in the measure of its first kind, while it lasted."""
    summary: str
    began_event: int
    alarm_event: int
    end_event: int | None
    confirmed: bool = True
    """False while it rests on scores alone, because the labels have not come."""
    slot: int = 1
    """The lowest number that none of its model's other incidents had when it opened.

    Alerts go by it, since replicas agree on it even where their alarm times differ.
    """


@dataclass(frozen=True)
class FeedTrouble:
    """A fault in the feed of labels, as the label join sees it. It becomes an incident."""

    kind: str
    """Such as ``labels_stopped`` or ``labels_unmatched``."""
    began_time: float | None
    alarm_time: float | None
    end_time: float | None
    """None while it lasts."""
    size: float
    summary: str
