"""What is measured in each block, as sums that add up over any window of blocks.

Every measure is a mean between 0 and 1. Sums have the shape (PARTS, measures, blocks). Along the
first axis lie:

- WEIGHT: the block's weight in a mean over blocks, which goes by its count of events;
- TOTAL: that weight times the measured value;
- NOISE: its square times the value's variance, were events independent;
- SQUARES: its square over the effective number of observations;
- CYCLE: the weight times what the block's hour usually adds. The watch fills this in.
"""

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift.blocks import Content
from rocstream.scores.bins import Bins

PARTS = 5
WEIGHT, TOTAL, NOISE, SQUARES, CYCLE = range(PARTS)

# The measures of labelled blocks. The last four are shares of one class: of negatives that score
# among the highest positives, of positives below their usual median, and of positives and negatives
# on the wrong side of the score that best parts the classes.
LABEL_MEASURES = 8
AUC, PREVALENCE, BRIER, LOG_LOSS = range(4)
HIGH_NEGATIVES, LOW_POSITIVES, MISSED_POSITIVES, FLAGGED_NEGATIVES = range(4, LABEL_MEASURES)
# The measures of blocks of scores: the share from each decile up, the share from the threshold up,
# and the ROC AUC that the scores suggest.
DECILES = 9
FLAGGED, ESTIMATE = DECILES, DECILES + 1


def by_count(sums: Floats, content: Content, weight: Floats) -> Floats:
    """Weigh each block by its events, so that one huge weight does not outweigh all history."""
    if all((it.squares if isinstance(it, Bins) else it.events.weight) is None for it in content):
        return sums
    events = [[it.events] if isinstance(it, Bins) else np.diff(it.edges) for it in content]
    scale = np.concatenate(events) / weight
    sums[:NOISE] *= scale
    sums[NOISE:] *= scale * scale
    return sums
