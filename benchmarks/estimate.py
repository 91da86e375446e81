"""The estimate without labels beside NannyML's CBPE, under covariate shift."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn import metrics

from benchmarks.harness import print_header, print_row
from benchmarks.peers import peer_python
from rocstream import Estimator, ScoreHistogram

REFERENCE, CHUNK, CHUNKS, SEEDS = 50_000, 20_000, 10, 8
MODELS = {
    "calibrated": lambda logit: logit,
    "overconfident": lambda logit: 2.5 * logit + 1,
    "bent": lambda logit: np.sinh(logit / 2) + 2,
    "few distinct scores": lambda logit: np.round(1.5 * logit) / 2,
}

NANNYML = """
import os, sys, time, warnings
os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
warnings.simplefilter("ignore")
import nannyml, numpy as np, pandas as pd
results = []
for y_true, reference, scores in zip(*np.load(sys.argv[1]).values()):
    known = pd.DataFrame({"y": y_true, "score": reference, "guess": (reference >= 0.5) * 1})
    unknown = pd.DataFrame({"score": scores.ravel(), "guess": (scores.ravel() >= 0.5) * 1})
    start = time.perf_counter()
    cbpe = nannyml.CBPE(
        y_pred_proba="score", y_pred="guess", y_true="y", chunk_size=scores.shape[1],
        metrics=["roc_auc", "average_precision"], problem_type="classification_binary",
    ).fit(known)
    table = cbpe.estimate(unknown).filter(period="analysis").to_df()
    values = table[[("roc_auc", "value"), ("average_precision", "value")]].to_numpy()
    results.append([time.perf_counter() - start, *values.ravel()])
np.save(sys.argv[2], results)
"""


def sample(model, rng, size, centre=-1.5, spread=2.0):
    """The input shifts, while the chance of a positive at each input stays as it was."""
    logit = rng.normal(centre, spread, size)
    y_true = rng.random(size) < 1 / (1 + np.exp(-logit))
    return y_true.astype(int), 1 / (1 + np.exp(-model(logit)))


def ours(y_true, reference, scores):
    start, histogram = time.perf_counter(), ScoreHistogram()
    histogram.update_many(y_true, reference)
    estimator = Estimator(histogram)
    values = [estimator.estimate(chunk)[1:] for chunk in scores]
    return [time.perf_counter() - start, *np.ravel(values)]


def contest(name, directory):
    inputs, truths = [], []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        shifts = zip(np.linspace(-3, 0.5, CHUNKS), rng.uniform(0.7, 2.2, CHUNKS), strict=True)
        chunks = [sample(MODELS[name], rng, CHUNK, *shift) for shift in shifts]
        inputs.append((*sample(MODELS[name], rng, REFERENCE), [scores for _, scores in chunks]))
        truths += [
            (metrics.roc_auc_score(*part), metrics.average_precision_score(*part))
            for part in chunks
        ]
    np.savez(directory / "in.npz", *zip(*inputs, strict=True))
    python = peer_python("nannyml", "nannyml==0.13.1", "statsmodels", "pandas<3")
    subprocess.run([python, "-c", NANNYML, directory / "in.npz", directory / "out.npy"], check=True)
    results = np.array([ours(*part) for part in inputs]), np.load(directory / "out.npy")
    errors = np.transpose(
        [np.abs(part[:, 1:].reshape(-1, 2) - truths).mean(axis=0) for part in results]
    )
    speed = np.median(results[1][:, 0]) / np.median(results[0][:, 0])
    print_row(name, *(f"{error:.4f}" for error in errors.ravel()), f"{speed:.0f}x")


if __name__ == "__main__":
    print_header(
        "model", "ROC AUC error", "NannyML's", "average precision error", "NannyML's", "speed"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name in MODELS:
            contest(name, Path(scratch))
