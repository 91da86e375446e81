"""What counts as drift: how far each measure must move, and which measures make up each test."""

import math
from typing import NamedTuple

from rocstream.drift import measures as m
from rocstream.drift.results import Kind
from rocstream.drift.settings import DriftSettings


class MeasureTerms(NamedTuple):
    direction: int
    """-1 if only a fall is drift, 1 if only a rise is, and 0 if both are."""
    effect: float
    """The smallest change that matters."""
    relative: bool
    """Whether `effect` is relative to the usual level's distance from 0, or from 0 or 1."""
    cycle: float
    """The standard deviation, in log-odds, allowed for a cycle that has not been seen yet."""
    wander: float = 1.0
    """A factor on its learned wander, for how heavy the tail is on the side that alarms."""
    widest: float = math.inf
    """The most wander that can be usual over a long window, in the same units."""
    is_coin: bool = False
    """Whether it is a share of so few events in each block that its variance is best assumed."""


class Rule(NamedTuple):
    """One test, with episodes of its own."""

    name: str
    kind: Kind
    chance: float
    """The part of the false-alarm chance that each of its measures gets, in each direction."""
    measures: tuple[int, ...]
    backing: tuple[int, ...] = ()
    """Sharper measures, which count only beside the first of `measures`."""
    pages: bool = False
    """Whether it points to a fault rather than to a harmless change."""
    needs_one_class: bool = False
    auc: int | None = None
    """The measure that tells whether ranking has fallen deeply."""
    haste: float = 1.0
    deep_blocks: int = 1
    """A factor on the bar for such a fall, and the shortest window that can show one."""

    @property
    def shown(self) -> bool:
        """Whether its episodes are those of its kind. The other rules only feed incidents."""
        return self.name == self.kind


_BY_CLASS = m.HIGH_NEGATIVES, m.LOW_POSITIVES
RANKING = Rule(
    "roc_auc",
    "roc_auc",
    0.22,
    (m.AUC,),
    (m.LOG_LOSS, m.MISSED_POSITIVES, *_BY_CLASS),
    pages=True,
    auc=m.AUC,
)
PREVALENCE = Rule("prevalence", "prevalence", 0.02, (m.PREVALENCE,))
CALIBRATION = Rule("calibration", "calibration", 0.04, (m.BRIER,))
VANISHED = Rule(
    "vanished", "prevalence", 0.05, (m.PREVALENCE,), _BY_CLASS, pages=True, needs_one_class=True
)
SCORE = Rule("score", "score", 0.003, tuple(range(m.DECILES)))
OUTLOOK = Rule(
    "outlook",
    "score",
    0.02,
    (m.FLAGGED, m.ESTIMATE),
    pages=True,
    auc=m.ESTIMATE,
    haste=0.92,
    deep_blocks=3,
)

LABEL_RULES = RANKING, PREVALENCE, CALIBRATION, VANISHED
SCORE_RULES = SCORE, OUTLOOK
BY_NAME = {rule.name: rule for rule in LABEL_RULES + SCORE_RULES}


def label_measures(settings: DriftSettings) -> list[MeasureTerms]:
    """In the order of `measures.labelled_sums`."""
    return [
        MeasureTerms(-1, settings.min_auc_drop, False, 0.16, wander=1.15, widest=0.19),
        MeasureTerms(0, settings.min_prevalence_change, True, 0.35),
        MeasureTerms(1, settings.min_brier_rise, True, 0.35),
        MeasureTerms(1, 0.02, True, 0.5, wander=4.0),
        MeasureTerms(1, 0.05, True, 0.4, wander=1.5, is_coin=True),
        *[MeasureTerms(1, 0.05, True, 0.4, wander=0.8, is_coin=True)] * 2,
    ]


def score_measures(settings: DriftSettings) -> list[MeasureTerms]:
    """In the order of `measures.score_sums`."""
    return [
        *[MeasureTerms(0, settings.min_score_shift, False, 0.3)] * m.DECILES,
        MeasureTerms(0, 5 * settings.min_prevalence_change, True, 0.45, wander=1.5),
        MeasureTerms(-1, 8 * settings.min_auc_drop, False, 0.16, wander=0.8),
    ]
