import numpy as np
import pytest

from rocstream.drift import noise
from rocstream.drift.blocks import RawBlocks
from rocstream.drift.cuts import decile_cuts
from rocstream.drift.label_sums import label_sums
from rocstream.drift.score_sums import score_sums
from rocstream.scores.bins import count
from rocstream.scores.inputs import Events


def by_pairs(y_true, y_score, weight):
    """AUC and DeLong's variance, from the matrix of pairs."""
    wins = (np.sign(y_score[y_true, None] - y_score[~y_true]) + 1) / 2
    positive, negative = (weight[rows] / weight[rows].sum() for rows in (y_true, ~y_true))
    auc = positive @ wins @ negative
    sides = ((positive, wins @ negative), (negative, positive @ wins))
    return auc, sum((w**2 @ (place - auc) ** 2) / (1 - w @ w) for w, place in sides)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [1, 12])
def test_each_block_is_measured_as_if_alone(weighted, decimals):
    rng = np.random.default_rng(0)
    y_true = rng.random(600) < 0.3
    y_score = np.round(rng.normal(0.3, 0.4, 600) + 0.3 * y_true, decimals)
    events = Events(y_true, y_score, rng.uniform(0.1, 5, 600) if weighted else None)
    edges, cuts = (
        np.array([0, 70, 333, 600]),
        np.linspace(-0.25, 1.75, 10)[[0, 1, 2, 3, 5, 6, 7, 8, 9, 4]],
    )
    blocks = [events.take(slice(*edges[index : index + 2])) for index in range(3)]
    for parts in ([RawBlocks(events, edges)], [count(block) for block in blocks]):
        labelled = label_sums(parts, None)[:, :3]
        scores = score_sums(parts, cuts)[:, :-1]
        for index, block in enumerate(blocks):
            y, score, weight = block.y_true, block.y_score, block.weights()
            plain = np.array([y, (y - score.clip(0, 1)) ** 2, *(score >= cuts[:, None])])
            means = plain @ weight / weight.sum()
            variances = (plain - means[:, None]) ** 2 @ weight**2 / weight.sum() ** 2
            auc, delong = by_pairs(y, score, weight)
            sums = np.concatenate([labelled[..., index], scores[..., index]], axis=1)
            assert noise.mean(sums) == pytest.approx([auc, *means])
            assert noise.variance(sums) == pytest.approx([delong, *variances])


@pytest.mark.parametrize("scale", [1e-300, 1.0, -1.0, 1e300])
def test_cuts_lie_near_deciles(scale):
    y_score = np.random.default_rng(0).lognormal(size=5000) * scale
    cuts = decile_cuts(count(Events(y_score > 0, y_score)))
    assert (y_score < cuts[:, None]).mean(axis=1) == pytest.approx(np.arange(1, 10) / 10, abs=0.011)
