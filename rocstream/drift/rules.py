"""What counts as drift: how far each measure must move, and which measures make up each test."""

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
    tail: float = 1.0
    """A factor on its learned wander, for how heavy the tail is on the side that alarms."""
    brief: float = 0.0
    """How many times `effect` is added for a window of one block, and ever less for longer ones."""
    is_auc: bool = False
    swings: float = 0.0
    """A change matters only if it also passes this many of its usual swings."""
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
    of_auc: bool = False
    """Whether its first measure is an AUC, which tells how deep a fall is."""
    deep_blocks: int = 1
    """The shortest window that can show a deep fall."""
    excused_by: int | None = None
    """One of its measures whose rise explains why the others have moved."""

    @property
    def labelled(self) -> bool:
        return self.kind != "score"

    def told_by(self, measure: int) -> int:
        """The measure in which to tell of an alarm that this one decided."""
        return measure if measure in self.measures else self.measures[0]

    @property
    def shown(self) -> bool:
        """Whether its episodes are those of its kind. The other rules only feed incidents."""
        return self.name == self.kind


_BY_CLASS = m.HIGH_NEGATIVES, m.LOW_POSITIVES
RANKING = Rule(
    "roc_auc",
    "roc_auc",
    0.3,
    (m.AUC,),
    (m.LOG_LOSS, m.MISSED_POSITIVES, *_BY_CLASS),
    pages=True,
    of_auc=True,
)
PREVALENCE = Rule("prevalence", "prevalence", 0.02, (m.PREVALENCE,))
CALIBRATION = Rule("calibration", "calibration", 0.04, (m.BRIER,))
VANISHED = Rule(
    "vanished", "prevalence", 0.05, (m.PREVALENCE,), _BY_CLASS, pages=True, needs_one_class=True
)
SCORE = Rule("score", "score", 0.003, tuple(range(m.DECILES)))
# When most events are flagged, their scores crowd into the top decile and the estimate falls.
OUTLOOK = Rule(
    "outlook",
    "score",
    0.02,
    (m.ESTIMATE, m.FLAGGED),
    SCORE.measures,
    pages=True,
    of_auc=True,
    deep_blocks=3,
    excused_by=m.FLAGGED,
)

LABEL_RULES = RANKING, PREVALENCE, CALIBRATION, VANISHED
SCORE_RULES = SCORE, OUTLOOK
BY_NAME = {rule.name: rule for rule in LABEL_RULES + SCORE_RULES}


def label_measures(settings: DriftSettings) -> list[MeasureTerms]:
    """In the order of `label_sums`."""
    return [
        MeasureTerms(-1, settings.min_auc_drop, False, 0.2, is_auc=True),
        MeasureTerms(0, settings.min_prevalence_change, True, 0.35),
        MeasureTerms(1, settings.min_brier_rise, True, 0.35),
        MeasureTerms(1, 0.02, True, 0.5, tail=1.5),
        MeasureTerms(1, 0.05, True, 0.4, tail=1.5, is_coin=True),
        *[MeasureTerms(1, 0.05, True, 0.4, is_coin=True)] * 3,
    ]


def score_measures(settings: DriftSettings) -> list[MeasureTerms]:
    """In the order of `score_sums`."""
    return [
        *[MeasureTerms(0, settings.min_score_shift, False, 0.3, tail=1.5)] * m.DECILES,
        MeasureTerms(0, 5 * settings.min_prevalence_change, True, 0.45, tail=1.5, swings=1.0),
        MeasureTerms(-1, 8 * settings.min_auc_drop, False, 0.16, tail=2.0, brief=2.5, is_auc=True),
    ]
