"""The cost of decoding an event, for plain and for awkward inputs.

Messages are set beside a bare orjson loop, which only parses; tables beside pandas' readers.
"""

import json
import sys
import tempfile
from collections import deque
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from benchmarks.harness import labelled_scores, print_header, print_row, race
from rocstream.decode.fields import Fields
from rocstream.decode.files import read_file
from rocstream.decode.messages import MessageDecoder

MESSAGES, BATCH, ROWS = 40_000, 5_000, 1_000_000
BY = {"by": ("segment",)}
CLASSES = tuple(f"class{place}" for place in range(50))


def plain_events(size):
    label, score = labelled_scores(size)
    rng = np.random.default_rng(0)
    times = np.datetime64("2024-05-01", "ms") + np.arange(size) * 7
    return pd.DataFrame(
        {
            "id": [f"req-{row:012}" for row in range(size)],
            "timestamp": np.datetime_as_string(times, timezone="UTC"),
            "model": "fraud-v3",
            "segment": rng.choice([f"eu-{place}" for place in range(8)], size),
            "label": label,
            "score": score,
        }
    )


def changed(**changes):
    """A function from a row number and an event to the event with some values replaced."""
    return lambda row, event: event | {name: new(row, event) for name, new in changes.items()}


MESSAGE_CASES = {
    "ISO times": (changed(), {}),
    "epoch times": (changed(timestamp=lambda row, _: 1_714_521_600_000 + row), {}),
    "text labels": (
        changed(label=lambda _, e: ["ok", "fraud"][e["label"]]),
        {"pos_label": "fraud"},
    ),
    "weights": (changed(w=lambda row, _: row % 7 / 2), {"weight": "w"}),
    "nested score": (changed(score=lambda _, e: {"p": e["score"]}), {"scores": ("score.p",)}),
    "quoted numbers": (changed(score=lambda _, e: str(e["score"])), {}),
    "1,000 segments": (changed(segment=lambda row, _: f"shop{row * 7 % 1000}"), {}),
    "text ids": (changed(), {"id": "id"}),
    "1% bad scores": (changed(score=lambda row, e: e["score"] if row % 100 else "?"), {}),
    "1% not JSON": (lambda row, event: event if row % 100 else None, {}),
    "NaN in an unused field": (changed(unused=lambda *_: float("nan")), {}),
    "local times": (
        changed(timestamp=lambda _, e: e["timestamp"].removesuffix("Z")),
        {"time_zone": "Europe/Berlin"},
    ),
    "JSON in a string": (
        changed(score=lambda _, e: json.dumps({"p": [e["score"]]})),
        {"scores": ("score.p.0",)},
    ),
    "a tensor of 8 rows": (
        changed(
            label=lambda _, e: [e["label"]] * 8,
            score=lambda _, e: [{"shape": [8, 2], "data": [1 - e["score"], e["score"]] * 8}],
        ),
        {"scores": ("score.0.data.*.1",), "label": "label.*", "id": "id"},
    ),
    "50 classes": (
        changed(label=lambda row, _: CLASSES[row % 50], score=lambda _, e: [e["score"]] * 50),
        {"classes": CLASSES},
    ),
    "200 unused fields": (lambda row, event: event | {f"x{at}": row for at in range(200)}, {}),
}


def in_batches(values, size):
    return [values[start : start + size] for start in range(0, len(values), size)]


def parse_all(values):
    for value in values:
        try:  # noqa: SIM105
            orjson.loads(value)
        except ValueError:
            pass


def time_messages(name, values, fields, batch_size):
    decoder = MessageDecoder(fields)
    batches = in_batches(values, batch_size)
    blocks = [b"\n".join(batch) for batch in batches]
    best = race(
        {
            "lines": lambda: deque(map(decoder.lines, blocks), 0),
            "messages": lambda: deque(map(decoder.messages, batches), 0),
            "orjson": lambda: parse_all(values),
        },
        rounds=5,
    )
    size = sum(map(len, values)) // len(values)
    print_row(name, size, *(f"{seconds / len(values) * 1e9:,.0f}" for seconds in best.values()))


def messages():
    print_header("messages", "bytes", "lines, ns", "messages, ns", "orjson.loads alone, ns")
    events = plain_events(MESSAGES).to_dict("records")
    for name, (change, options) in MESSAGE_CASES.items():
        some = events[:BATCH] if name[0] in "25" else events
        values = [json.dumps(change(row, event)).encode() for row, event in enumerate(some)]
        values = [b'{"label": 1, "sco' if value == b"null" else value for value in values]
        time_messages(name, values, Fields(**BY, **options), BATCH)
    values = [json.dumps(event).encode() for event in events[:2000]]
    for size in (1, 100):
        time_messages(f"batches of {size}", values, Fields(**BY), size)


def time_table(name, path, peer, **options):
    best = race(
        {
            "rocstream": lambda: deque(read_file(path, Fields(**options)), 0),
            "pandas": lambda: peer(path),
        },
        rounds=2,
    )
    print_row(name, *(f"{seconds / ROWS * 1e9:,.0f}" for seconds in best.values()))


def tables():
    print_header("file", "read_file, ns a row", "pandas' reader alone, ns a row")
    frame = plain_events(ROWS)
    narrow = frame[["label", "score"]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events"
        narrow.to_csv(path, index=False)
        time_table("CSV, label and score", path, pd.read_csv)
        narrow.to_csv(path, index=False, sep=";", decimal=",")
        time_table("CSV, decimal commas", path, lambda p: pd.read_csv(p, sep=";", decimal=","))
        narrow.assign(score=narrow.score.astype(object).mask(frame.index % 100 == 0, "?")).to_csv(
            path, index=False
        )
        time_table("CSV, 1% bad scores", path, lambda p: pd.read_csv(p, low_memory=False))
        frame.to_csv(path, index=False)
        time_table("CSV, six fields", path, pd.read_csv, id="id", **BY)
        narrow.to_parquet(path)
        time_table("Parquet, label and score", path, pd.read_parquet)
        frame.assign(timestamp=pd.to_datetime(frame.timestamp)).to_parquet(path)
        time_table("Parquet, six fields", path, pd.read_parquet, id="id", **BY)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("messages", "tables"):
        {"messages": messages, "tables": tables}[part]()
