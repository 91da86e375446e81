"""The manual's commands for model servers and lakes, and the fields that each input needs."""

import base64
import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rocstream.cli import main
from tests.serving import Service, json_lines
from tests.support import ROOT

LABELS = [1, 0, 0, 1, 0, 1, 0, 0, 1, 0, 0, 1]
SCORES = [0.8, 0.3, 0.65, 0.6, 0.1, 0.95, 0.45, 0.2, 0.35, 0.05, 0.7, 0.9]
AUC = pytest.approx(roc_auc_score(LABELS, SCORES))
EVENTS = [*enumerate(zip(LABELS, SCORES, strict=True))]
CALLS = [(f"r{at}", LABELS[at : at + 3], SCORES[at : at + 3]) for at in range(0, 12, 3)]
MANUAL = dict(
    re.findall(r"^\| (.+) \| `rocstream (.+)` \|$", (ROOT / "docs/input.md").read_text(), re.M)
)


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Run ``report`` among some files, and give its first series or its error."""
    monkeypatch.chdir(tmp_path)

    def call(options, files):
        for name, rows in files.items():
            save(Path(name), rows)
        status = main(["report", *shlex.split(options), "--json"])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)["series"][0]

    return call


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jsonl":
        path.write_bytes(json_lines(rows))
    else:
        getattr(pd.DataFrame(rows), f"to_{path.suffix[1:]}")(path, index=False)


def pairs(scores):
    return [[1 - score, score] for score in scores]


def tensor(name, rows):
    data = [value for row in rows for value in row]
    return {"name": name, "shape": [len(rows), 2], "datatype": "FP32", "data": data}


SERVERS = {
    "KServe V1": lambda _, rows: ({"instances": rows}, {"predictions": rows}),
    "KServe V2": lambda call, rows: (
        {"id": call, "inputs": [tensor("x", rows)], "outputs": [{"name": "p"}]},
        {"id": call, "model_name": "fraud", "outputs": [tensor("p", rows)]},
    ),
    "Seldon": lambda _, rows: ({"data": {"ndarray": rows[::-1]}}, {"data": {"ndarray": rows}}),
}


def capture(at, score):
    output = {"mode": "OUTPUT", "data": f"{score}\n", "encoding": "CSV"}
    if at % 2:
        output |= {"data": base64.b64encode(output["data"].encode()).decode(), "encoding": "BASE64"}
    return {"captureData": {"endpointOutput": output}, "eventMetadata": {"eventId": f"e{at}"}}


def change(at, label, score):
    return {
        "payload": {
            "op": "c" if label is None else "u",
            "after": {"id": at, "score": score, "label": label},
        }
    }


LAKES = {
    "SageMaker": {
        "capture/2024/05/01/10/a.jsonl": [capture(at, score) for at, (_, score) in EVENTS],
        "truth/2024/05/02/00/a.jsonl": [
            {
                "groundTruthData": {"data": str(label), "encoding": "CSV"},
                "eventMetadata": {"eventId": f"e{at}"},
            }
            for at, (label, _) in EVENTS
        ],
    },
    "Databricks": {
        "table/part-0.parquet": [
            {"databricks_request_id": call, "response": json.dumps({"predictions": scores})}
            for call, _, scores in CALLS
        ],
        "labels.csv": [
            {"databricks_request_id": call, "label": labels} for call, labels, _ in CALLS
        ],
    },
    "Spark": {
        "scored/part-0.parquet": [
            {
                "label": float(label),
                "probability": {"type": 1, "size": None, "indices": None, "values": pair},
            }
            for label, pair in zip(LABELS, pairs(SCORES), strict=True)
        ]
    },
    "Debezium": {
        "changes.jsonl": [change(at, None, score) for at, (_, score) in EVENTS]
        + [change(at, label, score) for at, (label, score) in EVENTS]
    },
}


def test_every_command_of_the_manual_is_tested():
    assert [*MANUAL] == [*SERVERS, *LAKES]


@pytest.mark.parametrize("server", SERVERS)
def test_model_servers(tmp_path, server):
    with Service(tmp_path, *shlex.split(MANUAL[server]), "--window", "all") as service:
        for call, labels, scores in CALLS:
            bodies = SERVERS[server](call, pairs(scores))
            for kind, body in zip(("request", "response"), bodies, strict=True):
                headers = {"Ce-Id": call, "Ce-Requestid": call, "Ce-Type": f"x.inference.{kind}"}
                assert service.post([body], "/predictions", headers)[0] == 200
            assert service.post([{"id": call, "label": labels}], "/labels")[0] == 200
        metrics = service.metrics_when(lambda m: m.value("window_events") == 12)
        assert metrics.value("roc_auc") == AUC
        assert not any(metrics.values_of("rejected_events_total"))


@pytest.mark.parametrize("lake", LAKES)
def test_lakes(report, lake):
    found = report(MANUAL[lake].removeprefix("report"), LAKES[lake])
    assert (found["events"], found["roc_auc"]) == (12, AUC)


PREDICTIONS = [
    {"id": at, "score": score, "at": 1e9 + at, "model": {"name": "m"}} for at, (_, score) in EVENTS
]


@pytest.mark.parametrize(
    ("label", "options"),
    [
        (lambda at: {"id": at}, ""),
        (lambda at: {"id": at, "model": {"owner": "x"}, "model_version": [1]}, ""),
        (lambda at: {"ref": at, "on": 2e9 - 6e8, "at": "x"}, "--label-id ref --label-time on"),
        (lambda at: {"id": at, "at": "x"}, "--label-time ''"),
    ],
)
def test_labels_need_only_an_id(report, label, options):
    labels = [label(at) | {"label": value} for at, (value, _) in EVENTS]
    options += " p.jsonl --labels l.jsonl --id id --time at --model model.name"
    assert report(options, {"p.jsonl": PREDICTIONS, "l.jsonl": labels})["roc_auc"] == AUC


@pytest.mark.parametrize("option", ["--label-id", "--label-time"])
def test_a_field_that_is_named_for_labels_must_be_there(report, option):
    files = {"p.jsonl": PREDICTIONS, "l.csv": [{"id": 1, "label": 1}]}
    assert option in report(f"p.jsonl --labels l.csv --id id --model '' {option} x", files)


@pytest.mark.parametrize(
    "options",
    ["--time ''", "--weight w", "--model m", "--by s", "--by-each s", "--model-version s"],
)
def test_a_reference_needs_only_labels_and_scores(report, options):
    reference = [{"label": y, "score": score, "timestamp": "?!"} for _, (y, score) in EVENTS]
    events = [row | {"timestamp": 1e9, "w": 1, "m": "m", "s": "s"} for row in reference]
    files = {"e.csv": events, "r.csv": reference}
    assert report(f"e.csv --reference r.csv {options}", files)["roc_auc"] == AUC


def test_a_third_label_stops_a_report_until_negatives_are_named(report):
    names = ["ok", "fraud", "refund", "fraud"]
    rows = [{"label": names[y + at % 2 * 2], "score": score} for at, (y, score) in EVENTS]
    files = {"e.csv": [*rows, {"label": "pending", "score": 1}]}
    assert re.search("'refund', 'ok'.*--neg-label", report("e.csv --pos-label fraud", files))
    for options in ("--neg-label '*'", "--neg-label ok --neg-label refund"):
        assert report(f"e.csv --pos-label fraud {options}", files)["roc_auc"] == AUC


def test_the_negative_label_outlasts_a_kill(tmp_path):
    def post(service, label):
        return service.post([{"label": label, "score": 0.5}])[1]

    with Service(tmp_path, "serve", "--pos-label", "fraud") as service:
        assert post(service, "ok")["accepted"] == 1
    with Service(tmp_path, "serve", "--pos-label", "fraud") as service:
        assert "--neg-label" in post(service, "refund")["errors"][0]["message"]
        assert post(service, "ok")["accepted"] == 1


def test_an_event_with_a_bad_segment_or_id_counts_for_its_model(report):
    rows = [
        {"label": label, "score": score, "shop": "x" * at * 50, "id": "1.23457E+17"}
        for at, (label, score) in EVENTS
    ]
    for options in ("--by shop", "--by-each shop", "--id id"):
        found = report(f"e.csv {options}", {"e.csv": rows})
        assert (found["events"], found["roc_auc"]) == (12, AUC)
