"""When a backing measure may decide an alarm.

Such measures see a fall in ranking sooner than AUC does. But they also move when scores are only
rescaled, or when there are only more positives.
"""

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.drift import measures as m
from rocstream.drift import noise
from rocstream.drift.bars import is_deep
from rocstream.drift.evidence import Evidence
from rocstream.drift.history import Windows, lead_in
from rocstream.drift.rules import Rule
from rocstream.drift.standings import RuleState

BACKED = 3.0
"""The standard errors of sampling by which the rule's first measure must have moved."""
_BACKED_WITH_WANDER = 1.5
# Both are this much higher if there are signs of a harmless change.
_DESPITE_SIGNS = 1.5
# The standard errors from which an error rate or the positive rate is such a sign.
_RESCALED, _RATE_MOVED = 1.3, 3.0
# The backing measure must have moved lately, by this share of its bar.
_FRESH = 0.9


def is_backed(
    evidence: Evidence,
    standing: RuleState,
    rule: Rule,
    measures: Ints,
    windows: Windows,
    z: Floats,
    bar: Floats,
) -> Bools:
    """Whether each test holds. `windows` have the sums of every measure, and `z` is 0 for tests
    that are not of backing measures.
    """
    (starts, ends, sums), main = windows, rule.measures[0]
    of_main = Windows(starts, ends, sums[:, main])
    main_z, main_sampling = evidence.weigh(standing, np.full(len(z), main), of_main)
    # The first measure must keep pace with the strongest backing at that block.
    blocks = ends - ends.min()
    strongest = np.zeros(blocks.max() + 1)
    np.maximum.at(strongest, blocks, np.abs(z))
    extra = _DESPITE_SIGNS * _looks_harmless(evidence, measures, sums) if rule.labelled else 0.0
    harm = evidence.direction[main]
    moved = main_sampling * harm > np.maximum(strongest[blocks] / 2, BACKED + extra)
    moved &= main_z * harm > _BACKED_WITH_WANDER + extra
    # A measure that moved long ago says nothing of this fall.
    tested = Windows(starts, ends, sums[:, measures, np.arange(len(z))])
    step = evidence.against(lead_in(starts, ends, long=True), measures, tested)
    backed: Bools = moved & (step.z_sampling * np.sign(z) > _FRESH * bar)
    return backed


def _looks_harmless(evidence: Evidence, measures: Ints, sums: Floats) -> Bools:
    """A rescaling makes one kind of error rarer, and log loss follows the positive rate.

    Neither comes with a deep fall in AUC.
    """
    z = evidence.rough_z(sums)
    rescaled = np.minimum(z[m.MISSED_POSITIVES], z[m.FLAGGED_NEGATIVES]) < -_RESCALED
    rate_moved = (measures == m.LOG_LOSS) & (np.abs(z[m.PREVALENCE]) > _RATE_MOVED)
    deep = is_deep(noise.level(sums[:, m.AUC]), evidence.level[m.AUC])
    harmless: Bools = (rescaled | rate_moved) & ~deep
    return harmless
