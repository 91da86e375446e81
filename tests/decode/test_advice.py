"""Advice is tested by following it."""

import json
import shlex

import pandas as pd
import pytest

from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.files import read_file
from tests.decode.decoding import column, read

EVENTS = [(1, 0.9), (0, 0.25), (1, 0.625), (0, 0.375), (0, 0.125), (1, 0.875)]
ONE_EACH = {
    "other names": lambda y, p: {"age": 31, "amount": 3.5, "y_true": y, "y_pred": 1, "y_prob": p},
    "no telling name": lambda y, p: {"is_fraud": bool(y), "amount": 70.5, "p": p},
    "a field for each class": lambda y, p: {"target": y, "proba_0": 1 - p, "proba_1": p},
    "two classes": lambda y, p: {"label": y, "score": [1 - p, p]},
    "an object of classes": lambda y, p: {"label": y, "score": {"true": p, "false": 1 - p}},
    "nested": lambda y, p: {"features": {"score": 0.5}, "out": {"prob": p}, "truth": {"value": y}},
    "JSON in a string": lambda y, p: {"label": y, "response": json.dumps({"predictions": [p]})},
    "fields about a score": lambda y, p: {
        "label": y,
        "score_threshold": 0.5,
        "scored_at": 1.7e9 + p,
        "response_time": 0.25,
        "p": p,
    },
    "fields about a label": lambda y, p: {
        "label_id": 7,
        "label_source": "manual",
        "has_label": True,
        "flagged": p > 0.3,
        "is_fraud": y,
        "score": p,
    },
    "one-hot labels": lambda y, p: {"label": [1 - y, y], "score": [1 - p, p]},
    "classes beside scores": lambda y, p: {
        "label": y,
        "out": {"classes": ["1", "0"], "scores": [p, 1 - p]},
    },
    "an object for each class": lambda y, p: {
        "label": y,
        "probs": [{"class": 1, "prob": p}, {"class": 0, "prob": 1 - p}],
    },
    "Spark": lambda y, p: {"label": y, "rawPrediction": [-p, p], "probability": [1 - p, p]},
}
SEVERAL = {
    "lists": lambda y, p: {"label": y, "score": p},
    "V1": lambda y, p: {"label": y, "predictions": [[1 - each, each] for each in p]},
    "objects": lambda y, p: {
        "rows": [{"actual": a, "score": b} for a, b in zip(y, p, strict=True)]
    },
    "V2": lambda y, p: {
        "label": y,
        "outputs": [
            {"name": "class", "shape": [3], "data": [1.0, 1.0, 0.0]},
            {"name": "p", "shape": [3, 2], "data": [x for each in p for x in (1 - each, each)]},
        ],
    },
}


def save(path, events):
    if path.suffix == ".parquet":
        return pd.DataFrame(events).to_parquet(path)
    if path.suffix == ".jsonl":
        return path.write_text("\n".join(map(json.dumps, events)))
    cells = pd.DataFrame(events).map(lambda v: json.dumps(v) if isinstance(v, list | dict) else v)
    return cells.to_csv(path, index=False)


def complaint(path, **options):
    try:
        return next(read_file(path, Fields(**options))).rejections[0].message
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize("shape", [*ONE_EACH, *SEVERAL])
def test_following_the_advice_gives_the_events(tmp_path, shape, suffix):
    path = tmp_path / f"log{suffix}"
    if shape in ONE_EACH:
        save(path, [ONE_EACH[shape](*event) for event in EVENTS])
    else:
        save(
            path,
            [SEVERAL[shape](*map(list, zip(*EVENTS[at : at + 3], strict=True))) for at in (0, 3)],
        )
    words = shlex.split(complaint(path).partition(". Try ")[2])
    given = dict(zip(words[::2], words[1::2], strict=True))
    found = read(path, scores=(given.get("--score", "score"),), label=given.get("--label", "label"))
    assert [(event["label"], *event["scores"]) for event in found[0]] == EVENTS
    assert column(found, "row") == [*range(6)]


@pytest.mark.parametrize(
    ("event", "options", "says"),
    [
        ({"label": 1, "score": [0.5, 0.3, 0.2]}, {}, "name the 3 classes"),
        ({"label": "a", "score": [0.25, 0.75]}, {"pos_label": "a"}, "score.0 or --score score.1"),
        (
            {"label": 1, "a_score": 0.5, "b_score": 0.5},
            {},
            "Try --score a_score or --score b_score",
        ),
        ({"label": 1, "credit_score": 700, "p": 0.5}, {}, "credit_score or --score p"),
        ({"kind": "a", "flag": 1, "score": 0.5}, {"pos_label": "a"}, "Try --label kind"),
        ({"label": "a", "p": [0.5, 0.5]}, {"classes": ("a", "b")}, "Try --score p"),
    ],
)
def test_where_a_choice_is_left_it_is_said(tmp_path, event, options, says):
    save(path := tmp_path / "log.jsonl", [event])
    assert says in complaint(path, **options)


@pytest.mark.parametrize("chances", [(0.9, 0.2, 0.6), (0.1, 0.2, 0.3)])
def test_no_place_is_suggested_among_classes_that_are_ranked_by_score(tmp_path, chances):
    def ranked(p):
        return [{"label": "yes", "score": p}, {"label": "no", "score": 1 - p}][
            :: 1 if p > 0.5 else -1
        ]

    save(path := tmp_path / "log.jsonl", [{"label": 1, "out": ranked(p)} for p in chances])
    message = complaint(path)
    assert "'out.N.score' may be any class's score" in message
    assert "Try" not in message


@pytest.mark.parametrize(
    ("clock", "seconds"),
    [("", 0), (" 13:05", 47_100), (", 1:05:01 PM", 47_101), ("T02:00:00.5+02:00", 0.5)],
)
def test_each_suggested_time_format_reads_the_file(tmp_path, clock, seconds):
    save(
        path := tmp_path / "log.csv",
        [{"label": 1, "score": 0.5, "timestamp": "01/02/1970" + clock}],
    )
    words = shlex.split(complaint(path).partition("give ")[2])
    times = [column(read(path, time_format=words[at]), "time") for at in (1, 4)]
    assert times == [[31 * 86_400 + seconds], [86_400 + seconds]]


def test_percentages_as_french_spreadsheets_write_them(tmp_path):
    (path := tmp_path / "log.csv").write_text("label;score\n1;12,5\u00a0%\n0;7,0\u202f%\n")
    assert [event["scores"][0] for event in read(path)[0]] == [0.125, 0.07]


def test_the_advice_for_spark_vectors_holds_for_sparse_ones_too(tmp_path):
    dense = {"type": 1, "size": None, "indices": None, "values": [0.75, 0.25]}
    sparse = {"type": 0, "size": 2, "indices": [1], "values": [1.0]}
    events = [{"label": 0, "probability": dense}, {"label": 1, "probability": sparse}]
    save(path := tmp_path / "log.parquet", events)
    assert complaint(path).endswith("Try --score probability.1")
    assert [event["scores"][0] for event in read(path, scores=("probability.1",))[0]] == [0.25, 1]


def test_the_first_row_is_not_suggested_as_a_header(tmp_path):
    (path := tmp_path / "log.csv").write_text("0,0.3\n1,0.8\n0,0.1\n")
    assert complaint(path).endswith("the header may be missing")


def test_a_predicted_label_is_never_suggested(tmp_path):
    save(path := tmp_path / "log.csv", [{"predicted_label": 1, "score": 0.5}])
    assert "Try" not in complaint(path)


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_a_whole_data_frame_in_one_object(tmp_path, orient):
    frame, path = pd.DataFrame(EVENTS, columns=["label", "score"]), tmp_path / "log.json"
    frame.to_json(path, orient=orient)
    assert "orient='records'" in complaint(path)
    frame.to_json(path, orient="records")
    assert column(read(path), "label") == [label for label, _ in EVENTS]
