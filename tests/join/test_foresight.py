"""Files that are held in memory must give just what the join gives row by row."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rocstream import evaluate
from rocstream.batch import NO_LABEL, Batch
from rocstream.cli import main
from rocstream.join import partners
from rocstream.join.pairing import Pairing
from rocstream.sources import holding, sorting
from tests.join.test_commands import DAY, HOUR, MONDAY, labels_of, scored


def tangled(rng, predictions, labels):
    """With repeats, corrections, unknown outcomes, lone rows, early labels and a bad row."""

    def some(frame):
        return frame.sample(frac=0.03, random_state=rng)

    if "timestamp" in labels and "timestamp" in predictions:
        labels.loc[some(labels).index, "timestamp"] -= 2 * DAY
    wrong = some(labels).assign(label=lambda rows: 1 - rows.label)
    if "timestamp" in labels:
        wrong["timestamp"] += rng.uniform(-HOUR, HOUR, len(wrong))
    labels = labels.astype({"label": object})
    labels.loc[some(labels).index, "label"] = "unknown"
    labels = pd.concat([labels.drop(some(labels).index), wrong, some(labels)])
    predictions = pd.concat([predictions.drop(some(predictions).index), some(predictions)])
    predictions = predictions.sort_index()
    predictions.iloc[7, predictions.columns.get_loc("score")] = np.nan
    return predictions, labels


def as_lines(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {line for key, part in items for line in as_lines(part, f"{path}/{key}")}
    return {f"{path} {value:.7g}" if isinstance(value, float) else f"{path} {value}"}


@pytest.mark.parametrize("messy", [False, True])
@pytest.mark.parametrize(
    "case", ["timed", "short wait", "uneven", "untimed labels", "untimed predictions", "no times"]
)
def test_held_files_give_the_same_report(case, messy, tmp_path, capsys, monkeypatch):
    rng, events = scored(12_000, days=16, swing=0.5)
    events.loc[8000:, "truth"] = 1 * (rng.random(4000) < 0.5)
    slowest = np.where(events.truth, DAY, HOUR) if case == "uneven" else 3 * HOUR
    labels = labels_of(events, rng.uniform(0.2, 1, len(events)) * slowest)
    labels = labels[~labels.timestamp.between(MONDAY + 6 * DAY, MONDAY + 7 * DAY)]
    predictions = events.drop(columns="truth")
    if case in ("untimed labels", "no times"):
        labels = labels.drop(columns="timestamp")
    if case in ("untimed predictions", "no times"):
        predictions = predictions.drop(columns="timestamp")
    if messy:
        predictions, labels = tangled(rng, predictions, labels.copy())
    predictions.to_csv(tmp_path / "scores.csv", index=False)
    labels.sample(frac=1, random_state=0).to_csv(tmp_path / "labels.csv", index=False)
    arguments = ["report", f"{tmp_path}/scores.csv", f"--labels={tmp_path}/labels.csv", "--id=id"]
    arguments += ["--json", "--by=country"]
    arguments += ["--label-wait=2h"] * (case == "short wait")
    arguments += ["--period=day", "--window=30h"] * ("timestamp" in predictions)

    def report(most_bytes):
        monkeypatch.setattr(holding, "_MOST_BYTES", most_bytes)
        assert main(arguments) == 0
        found = json.loads(capsys.readouterr().out)
        del found["join"]["disk_bytes"]
        return found

    monkeypatch.setattr(partners, "_PIECE_ROWS", 1000)
    if case != "no times":  # whose events are numbered with their corrections, batch by batch
        monkeypatch.setattr(holding, "_BATCH_SCORES", 5000)
    for size in "_BLOCK_EVENTS", "_BATCH_EVENTS":
        monkeypatch.setattr(sorting, size, 1500)
    streamed, take, by_the_rules = report(0), Pairing.take, []
    monkeypatch.setattr(Pairing, "take", lambda *it: by_the_rules.append(len(it[1])) or take(*it))
    held = report(10**9)
    assert sum(by_the_rules) < held["events"] * (0.7 if case == "short wait" else 0.3)
    assert streamed["incidents"]
    assert not "\n".join(sorted(as_lines(held) ^ as_lines(streamed))[:24])


def test_ids_that_differ_only_in_their_last_bits():
    def rows(label, ids):
        return Batch(np.empty((1, 0)), np.full(len(ids), label, np.int16), id=np.uint64(ids))

    far = 2**40
    found = partners.Partners(rows(NO_LABEL, [1, 2, 3, far]), rows(1, [2, 1, far + 1]), np.inf)
    assert found.of_predictions.tolist() == [1, 0, partners.ALONE, partners.TANGLED]
    assert found.of_labels.tolist() == [partners.EARLY, partners.EARLY, partners.TANGLED]


@pytest.mark.parametrize("most_bytes", [30_000, 60_000, 10**9])
def test_an_input_that_outgrows_its_memory_loses_nothing(most_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(holding, "_MOST_BYTES", most_bytes)
    monkeypatch.setattr("rocstream.decode.parquet.batch_events", lambda _: 400)
    monkeypatch.setattr("rocstream.decode.files.batch_events", lambda _: 400)
    rng, events = scored(3000, days=2)
    events = events.assign(other=rng.random(3000), weight=rng.integers(1, 4, 3000))
    events.loc[[5, 2900], "weight"] = -1
    events.drop(columns="truth").to_parquet(tmp_path / "scores")
    labels_of(events, 60).sample(frac=1, random_state=0).to_parquet(tmp_path / "labels")
    options = {"id": "id", "weight": "weight", "score": ["score", "other"], "no_drift": True}
    found = evaluate(tmp_path / "scores", labels=tmp_path / "labels", **options)
    assert (found.events, found.rejected) == (6000, {"bad_weight": 2})
    good = events[events.weight > 0]
    for model in "score", "other":
        expected = roc_auc_score(good.truth, good[model], sample_weight=good.weight)
        assert found.histogram(model).roc_auc() == pytest.approx(expected)
