"""Events decode alike in a batch, as lines, and one at a time."""

import json
import math
import random

import pytest

from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from tests.decode.decoding import plain

ODD = [None, True, False, 0, 1, -0.0, 1e-320, 2**63, 10**30, math.nan, -math.inf, "", " 7 ", "NA"]
ODD += ["0.5", "1_0", "é", 'a"\\', "\0", [], {}, [0.5, 1], {"a": 1, "b": "2"}, [[{"p": [1]}]]]
FIELDS = [
    Fields(by=("s", "o.s"), id="id", weight="w"),
    Fields(scores=("o.p.1", "score", "o.p"), expects="either", id="w"),
    Fields(scores=("o.p",), classes=("0", "1")),
    Fields(scores=("o.p.*",), label="l.*", id="id", by=("s",), time_zone="Asia/Tokyo"),
    Fields(scores=("t.data.*.1", "text.p.*"), id="id", expects="either", label_id="w"),
    Fields(scores=("t.data.*",), classes=("0", "1"), label="l.*"),
    Fields(scores=("c",), classes=("a", "b"), label="s", time="w"),
]


def random_event(rng):
    def mostly(value):
        return rng.choice(ODD) if rng.random() < 0.04 else value

    clock = f"{rng.randrange(25):02}:{rng.randrange(61):02}:07.{rng.randrange(1000):03}"
    event = {
        "label": rng.randrange(2),
        "score": rng.random() * 10 ** rng.randrange(-30, 30),
        "w": rng.randrange(10 ** rng.randrange(1, 20)),
        "id": f"r{rng.randrange(999)}",
        "s": rng.choice("ab"),
        "timestamp": f"2024-02-{rng.randrange(27, 31)}T{clock}{rng.choice(['Z', '+01:00'])}",
        "o": {"p": mostly([mostly(rng.random()), mostly(rng.random())]), "s": mostly("x" * 17)},
        "c": {"b": mostly(0.25), "a": mostly(0.75)},
        "l": [mostly(0), mostly(1)],
        "t": {"shape": [mostly(2), mostly(2)], "data": [0.5, mostly(0.25), 0.125, 1]},
        "text": json.dumps({"p": mostly([0.5, mostly(0.75)])}),
        "unused": rng.choice(ODD),
    }
    items = [(key, mostly(value)) for key, value in event.items() if rng.random() > 0.02]
    rng.shuffle(items)
    style = rng.choice([{}, {"separators": (",", ":")}, {"indent": 1}, {"ensure_ascii": False}])
    text = bytearray(json.dumps(dict(items), **style).encode())
    if rng.random() < 0.3:
        at = rng.randrange(len(text))
        inserted = rng.choice([b"", *(bytes([byte]) for byte in b'{}[]",:.-+e0\\ \t\0\xff')])
        text[at : at + rng.choice([0, 1, 1, 999])] = inserted
    return bytes(text)


@pytest.mark.parametrize("fields", FIELDS)
def test_batches_change_nothing_on_damaged_events(fields, monkeypatch):
    monkeypatch.setattr("rocstream.decode.messages._PIECE_EVENTS", 60)
    decoder = MessageDecoder(fields)
    for rng in map(random.Random, range(8)):
        values = [random_event(rng).replace(b"\n", b"") for _ in range(130)]
        values = [value for value in values if value.strip()]
        singly = plain(*(decoder.messages([value]) for value in values))
        assert plain(decoder.messages(values)) == singly
        assert plain(decoder.lines(b"\n".join(values))) == singly
        assert plain(*map(decoder.lines, values)) == singly


@pytest.mark.parametrize(
    "unusual",
    [
        b'{"label": 1, "\\u0073core": 0.5}',
        b'{"label": 1, "score": 0, "score": 0.5}',
        b'\xef\xbb\xbf{"label": 1, "score": 0.5}',
        b'{"label": 1, "score": 0.5, "x": %b}' % (b"[" * 100 + b"]" * 100),
        b'{"label": 1, "score": 0.5%b}' % (b"0" * 200),
    ],
)
def test_unusual_events(unusual):
    assert MessageDecoder(Fields()).lines(unusual).batch.scores.tolist() == [[0.5]]
