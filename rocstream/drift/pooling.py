"""Making a reference's AUC comparable with that of blocks.

A reference pools all hours, and so gains AUC from scores that tell one hour from another. A block
holds one hour at most, and has no such gain.
"""

import numpy as np

from rocstream.arrays import Floats
from rocstream.drift import noise
from rocstream.drift.measures import AUC, FLAGGED_NEGATIVES, MISSED_POSITIVES, WEIGHT

_ERRORS = [MISSED_POSITIVES, FLAGGED_NEGATIVES]


def pooling_gain(reference: Floats, stream: Floats) -> float:
    """How much of the stream's shortfall in AUC is surely gone once its blocks are pooled.

    The two error rates at one cut are pooled. Youden's J is one less their sum, and the pooled AUC
    is taken to lie above one half in proportion to it.
    """
    if not (reference[WEIGHT, _ERRORS].all() and stream[WEIGHT, [AUC, *_ERRORS]].all()):
        return 0.0
    rates = noise.mean(stream[:, _ERRORS])
    error = np.sqrt((noise.coin(rates) / noise.size(stream[:, _ERRORS])).sum())
    ours, theirs = 1 - rates.sum() - error, 1 - noise.mean(reference[:, _ERRORS]).sum()
    given, in_blocks = noise.mean(reference)[AUC], noise.mean(stream)[AUC]
    pooled = 0.5 + (given - 0.5) * min(ours / max(theirs, 0.01), 1.0)
    gain = float(pooled - in_blocks - 2 * np.sqrt(noise.variance(stream)[AUC]))
    return max(gain, 0.0)
