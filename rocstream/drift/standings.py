"""Where each rule of a series stands: quiet since some mark, or in an episode."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.drift.history import RunningSums
from rocstream.drift.measures import WEIGHT
from rocstream.drift.rules import Rule


@dataclass(frozen=True)
class Alarm:
    """An open episode of one rule. Its sums hold every measure."""

    measure: int
    """The one that decided it."""
    sign: int
    start: int
    """The mark at which the change is estimated to have begun."""
    block: int
    at_start: Floats
    """The running sums at `start`."""
    baseline: Floats
    mild: bool = False
    """Whether it may be wander that is not yet known, and so is learned."""


@dataclass(frozen=True)
class RuleState:
    """Where one rule stands."""

    offset: Floats
    """Added to the running sums, gives the sums of all that was usual up to then."""
    floor: int = 0
    """No window reaches back past this mark, into an earlier episode."""
    alarm: Alarm | None = None

    def baselines(self, history: RunningSums, given: Floats, measures: Ints, marks: Ints) -> Floats:
        """For each measure and mark, the sums of the reference, or of all that was usual before."""
        learned = history.pick(measures, marks) + self.offset[:, measures]
        return np.where(given[WEIGHT, measures] > 0, given[:, measures], learned)


class Turn(NamedTuple):
    """An alarm or a recovery."""

    rule: Rule
    alarm: Alarm
    drifting: bool
    start: int
    block: int
    """The marks around the window that decided it."""
