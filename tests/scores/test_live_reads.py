"""A histogram that is read after every event gives what a full read gives."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from rocstream import MulticlassHistogram, ScoreHistogram
from tests.routes import has_tree, take_route
from tests.shapes import SHAPES, shaped


def areas(scores):
    return approx((scores.roc_auc(), scores.average_precision()), abs=1e-12, rel=0, nan_ok=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("max_bins", "weighted"), [(None, True), (32, True), (1024, False)])
def test_the_tree_follows_the_bins(monkeypatch, shape, max_bins, weighted):
    rng, (y_true, y_score) = np.random.default_rng(0), shaped(shape, 4000)
    weight = rng.uniform(0.1, 3, 4000) if weighted else np.ones(4000)
    live, seen, found = ScoreHistogram(max_bins, thresholds=[0.123]), 0, {}
    take_route(monkeypatch, "tree")
    while seen < 4000:
        rows = slice(seen, seen := seen + int(rng.integers(1, 800 if seen else 4)))
        if rng.random() < 0.25:
            live.update_many(y_true[rows], y_score[rows], weight[rows])
        else:
            read = live.roc_auc if rng.random() < 0.5 else live.average_precision
            for event in zip(y_true[rows], y_score[rows], weight[rows], strict=True):
                live.update(*event)
                read()
        found[seen] = live.roc_auc(), live.average_precision()
    assert has_tree(live) and live.events == 4000
    take_route(monkeypatch, "sort")
    for seen, values in found.items():
        whole = ScoreHistogram(max_bins, thresholds=[0.123])
        whole.update_many(y_true[:seen], y_score[:seen], weight[:seen])
        assert values == areas(whole)


def test_frequent_reads_bring_the_tree_by_themselves():
    y_true, y_score = shaped("probabilities", 40_000)
    live, whole = ScoreHistogram(), ScoreHistogram()
    for event in zip(y_true.tolist(), y_score.tolist(), strict=True):
        live.update(*event)
        live.roc_auc()
    whole.update_many(y_true, y_score)
    assert (live.roc_auc(), live.average_precision()) == areas(whole)
    assert has_tree(live) and not has_tree(whole)
    assert np.array_equal(live.bins().positive, whole.bins().positive)


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_each_class_gets_a_tree_too(monkeypatch, average):
    take_route(monkeypatch, "tree")
    rng, live = np.random.default_rng(0), MulticlassHistogram(range(3))
    y_true, y_score = rng.choice(3, 300, p=[0.7, 0.2, 0.1]), rng.dirichlet(np.ones(3), 300)
    for event in zip(y_true, y_score, strict=True):
        live.update(*event)
        found = live.roc_auc(average)
    assert found == approx(roc_auc_score(y_true, y_score, average=average, multi_class="ovr"))
    assert has_tree(live[0])
