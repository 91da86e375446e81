"""Batches through the library, beside scors, scikit-learn and torchmetrics."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scors
from sklearn import calibration, metrics

from benchmarks.harness import labelled_scores, print_header, print_row, race
from benchmarks.peers import peer_python
from rocstream import MulticlassHistogram, ScoreHistogram
from rocstream.monitor.settings import PANE_BINS
from tests.shapes import SHAPES, shaped

TORCHMETRICS = """
import sys, timeit, numpy as np, torch
from torchmetrics.functional.classification import multiclass_auroc
y_true, y_score = (torch.from_numpy(array) for array in np.load(sys.argv[1]).values())
print(min(timeit.repeat(lambda: multiclass_auroc(y_score, y_true, 10), number=1, repeat=3)))
"""


def filled(y_true, y_score, **options):
    histogram = ScoreHistogram(**options)
    histogram.update_many(y_true, y_score)
    return histogram


def one_auc(size):
    y_true, y_score = labelled_scores(size)
    y_true = y_true.astype(bool)
    contenders = {
        "ours": lambda: filled(y_true, y_score).roc_auc(),
        "scors": lambda: scors.roc_auc(y_true, y_score),
    }
    best = race(contenders, rounds=max(3_000_000 // size, 3))
    best |= race({"scikit-learn": lambda: metrics.roc_auc_score(y_true, y_score)})
    ratio = min(best["scors"], best["scikit-learn"]) / best["ours"]
    print_row(
        f"{size:,}", *(f"{part / size * 1e9:.0f} ns" for part in best.values()), f"{ratio:.1f}x"
    )


def our_summaries(y_true, y_score):
    scores = filled(y_true, y_score)
    point, best = scores.at_threshold(0.5), scores.best_threshold("youden")
    return [
        *(scores.roc_auc(), scores.average_precision(), scores.partial_roc_auc(0.1), scores.gini()),
        *(scores.ks_separation(), best.recall - best.fpr, scores.best_threshold("f1").f1),
        *(point.precision, point.recall, point.f1, scores.brier_score(), scores.log_loss()),
        *scores.reliability_curve().positive_rate,
    ], (scores.roc_curve(), scores.pr_curve(), scores.expected_calibration_error())


def their_summaries(y_true, y_score):
    auc, (fpr, tpr, _) = metrics.roc_auc_score(y_true, y_score), metrics.roc_curve(y_true, y_score)
    precision, recall, _ = metrics.precision_recall_curve(y_true, y_score)
    _, fp, fn, tp = metrics.confusion_matrix(y_true, y_score >= 0.5).ravel()
    return [
        *(auc, metrics.average_precision_score(y_true, y_score)),
        *(metrics.roc_auc_score(y_true, y_score, max_fpr=0.1), 2 * auc - 1),
        *(np.abs(tpr - fpr).max(), (tpr - fpr).max()),
        (2 * precision * recall / np.maximum(precision + recall, 1e-300)).max(),
        *(tp / (tp + fp), tp / (tp + fn), 2 * tp / (2 * tp + fp + fn)),
        *(metrics.brier_score_loss(y_true, y_score), metrics.log_loss(y_true, y_score)),
        *calibration.calibration_curve(y_true, y_score, n_bins=10)[0],
    ]


def all_summaries(size=1_000_000):
    events = labelled_scores(size)
    np.testing.assert_allclose(our_summaries(*events)[0], their_summaries(*events), atol=1e-4)
    best = race(
        {"ours": lambda: our_summaries(*events), "theirs": lambda: their_summaries(*events)}
    )
    _print_times("every summary", best["ours"], "scikit-learn", best["theirs"])


def ten_classes(size=1_000_000):
    rng = np.random.default_rng(0)
    y_true = rng.integers(10, size=size)
    odds = np.exp(rng.normal(size=(size, 10)) + 1.5 * np.eye(10)[y_true])
    y_score = odds / odds.sum(axis=1, keepdims=True)

    def ours():
        histogram = MulticlassHistogram(range(10))
        histogram.update_many(y_true, y_score)
        return histogram.roc_auc()

    def theirs():
        return metrics.roc_auc_score(y_true, y_score, multi_class="ovr")

    assert abs(ours() - theirs()) < 1e-5
    best = race({"ours": ours, "scikit-learn": theirs})
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := Path(directory, "events.npz"), y_true, y_score)
        python = peer_python("torchmetrics", "torchmetrics==1.9.0")
        best["torchmetrics"] = float(subprocess.check_output([python, "-c", TORCHMETRICS, path]))
    for peer in ("scikit-learn", "torchmetrics"):
        _print_times("ten-class macro AUC", best["ours"], peer, best[peer])


def _print_times(work, ours_s, peer, theirs_s):
    print_row(
        work,
        f"{ours_s * 1e3:,.0f} ms",
        f"{peer}, {theirs_s * 1e3:,.0f} ms",
        f"{theirs_s / ours_s:.1f}x",
    )


def worst_errors():
    errors = []
    for shape in SHAPES:
        for size, prevalence in ((50_000, 0.1), (200_000, 0.01), (2_000_000, 0.3)):
            events = shaped(shape, size, prevalence, seed=7)
            binned, auc = filled(*events), metrics.roc_auc_score(*events)
            errors.append(
                (
                    abs(binned.roc_auc() - auc),
                    abs(binned.average_precision() - metrics.average_precision_score(*events)),
                    np.ptp(binned.roc_auc_bounds()),
                    abs(filled(*events, max_bins=PANE_BINS).roc_auc() - auc),
                )
            )
    print_row(f"{len(SHAPES)} shapes of score", *(f"{part:.1e}" for part in np.max(errors, axis=0)))


if __name__ == "__main__":
    print_header(
        "`update_many` and `roc_auc`, events", "rocstream", "scors", "scikit-learn", "ratio"
    )
    for size in (10_000, 30_000, 100_000, 1_000_000, 10_000_000):
        one_auc(size)
    print_header("1M events", "rocstream", "peer", "ratio")
    all_summaries()
    ten_classes()
    print_header(
        "worst error", "ROC AUC", "average precision", "width of bounds", "ROC AUC in panes"
    )
    worst_errors()
