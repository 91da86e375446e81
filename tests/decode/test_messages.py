import json
import math
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rocstream.decode.errors import MAX_EVENT_BYTES, InputError
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from tests.decode.decoding import column, decode, plain, texts

GOOD = {"label": 1, "score": 0.5}


def test_every_field_is_read():
    event = {"label": "yes", "score": "0.25", "timestamp": "1970-01-02T00:00:00Z", "model": " m "}
    found = plain(decode([event | {"w": 0, "a": 1, "b": True}], weight="w", by=("a", "b", "c")))
    expected = {"row": 0, "scores": [0.25], "label": 1, "time": 86400, "weight": 0, "model": "m"}
    assert found == ([expected | {"segment": "a=1,b=true,c=(none)"}], [])


def test_columns_that_no_event_has_are_none():
    batch = decode([GOOD]).batch
    assert (batch.time, batch.model, batch.segment, batch.weight, batch.id) == (None,) * 5


@pytest.mark.parametrize(
    ("bad", "reason", "says"),
    [
        (b'{"label": 1, "sco', "malformed", "not JSON"),
        (b'{"label":1,"score":1}{"label":1,"score":1}', "malformed", "not JSON"),
        (b"", "malformed", "not JSON"),
        (b"[1]", "malformed", "must be an object"),
        (b'{"x":' + b"[" * 100_000, "malformed", "nested too deeply"),
        (b'{"x":"' + b"x" * MAX_EVENT_BYTES + b'"}', "too_large", "8 MiB"),
        ({"label": 1, "proba": 0.5}, "bad_score", "fields found: 'label', 'proba'"),
        (GOOD | {"score": math.nan}, "bad_score", "nan"),
        (GOOD | {"score": -math.inf}, "bad_score", "-inf"),
        (b'{"label":1,"score":1e999}', "bad_score", "inf"),
        (GOOD | {"score": ""}, "bad_score", "''"),
        (GOOD | {"score": "hi\n\x1b" * 999}, "bad_score", "'hi\\n\\x1b"),
        (GOOD | {"score": [0.1, 0.9]}, "bad_score", "not one score"),
        ({"score": 0.5}, "missing_label", "fields found: 'score'"),
        (GOOD | {"label": None}, "missing_label", "missing"),
        (GOOD | {"label": "fraud"}, "bad_label", "--pos-label"),
        (GOOD | {"label": [1]}, "bad_label", "single value"),
        (GOOD | {"timestamp": "soon"}, "bad_time", "'soon'"),
        (GOOD | {"timestamp": True}, "bad_time", "True"),
        (GOOD | {"timestamp": "01/02/2024"}, "bad_time", "--time-format"),
        (GOOD | {"timestamp": time.time() + 9999}, "future_time", "ahead"),
        (GOOD | {"model": "m" * 201}, "bad_name", "200 characters"),
        (GOOD | {"model": "\ud800"}, "bad_name", "UTF-8"),
        (b'{"label":1,"score":1,"model":"\xff"}', "bad_name", "UTF-8"),
        (GOOD | {"model": {}}, "bad_name", "single value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_event_is_explained_and_costs_no_other(bad, reason, says):
    decoded = decode([GOOD, bad, GOOD], max_future_s=300)
    assert decoded.batch.row.tolist() == [0, 2]
    [(row, why, message)] = decoded.rejections
    assert (decoded.read, row, why) == (3, 1, reason)
    assert says in message
    assert message.isprintable() and len(message) < 300


def test_what_python_writes_is_harmless_in_unused_fields():
    odd = {"a": math.nan, "b": [math.inf], "é": "\ud800", "c": 10**400}
    assert column(plain(decode([GOOD | odd])), "scores") == [[0.5]]


@pytest.mark.parametrize("weight", [-1, None, "heavy", 1e99, math.nan])
def test_bad_weights(weight):
    assert plain(decode([GOOD | {"w": weight}], weight="w")) == ([], [(0, "bad_weight")])


def test_an_event_is_kept_for_its_good_scores():
    events = [{"label": 1, "a": 1}, {"label": 1, "a": "x"}, {"label": 9, "b": 2}]
    events += [{"label": 1, "a": "x", "b": 2}, {"label": 1, "a": "NA", "b": 3}, {"label": 1}]
    found = plain(decode(events, scores=("a", "b")))
    assert column(found, "scores") == [[1, None], [None, 2], [None, 3]]
    assert found[1] == [(1, "bad_score"), (2, "bad_label"), (3, "bad_score"), (5, "bad_score")]


@pytest.mark.parametrize(
    ("expects", "kept", "rejected"),
    [
        ("both", [([1], 1)], [(1, "missing_label"), (2, "bad_score"), (3, "bad_score")]),
        ("score", [([1], 1), ([2], -1)], [(2, "bad_score"), (3, "bad_score")]),
        ("label", [([None], 1), ([None], 0), ([None], 1)], [(1, "missing_label")]),
        ("either", [([1], 1), ([2], -1), ([None], 0)], [(3, "bad_score")]),
    ],
)
def test_what_an_event_must_hold(expects, kept, rejected):
    events = [{"label": 1, "score": 1}, {"score": 2}, {"label": 0}, {"label": 1, "score": "x"}]
    found, rejections = plain(decode(events, expects=expects))
    assert ([(event["scores"], event["label"]) for event in found], rejections) == (kept, rejected)


def test_a_label_that_arrives_alone_needs_no_weight():
    found = plain(decode([{"label": 0}, {"score": 1}, {}], expects="either", weight="w"))
    assert (column(found, "weight"), found[1]) == ([1], [(1, "bad_weight"), (2, "bad_score")])


def test_dotted_names_reach_into_objects_and_lists():
    events = [
        {"out": {"p": [0, 0.1]}},
        {"out.p.1": 0.2},
        {"out": {"p.1": 0.3}},
        {"out": {"p": {"1": 0.4}}},
        {"out": {"p": [0]}},
        {"out": 7},
    ]
    found = plain(decode(events, scores=("out.p.1",), expects="score"))
    assert column(found, "scores") == [[0.1], [0.2], [0.3], [0.4]]
    assert found[1] == [(4, "bad_score"), (5, "bad_score")]


def test_class_scores_come_as_a_list_an_object_or_a_field_each():
    scores = [[0.2, 0.8], {"dog": 0.8, "cat": 0.2}, {"Cat": "0.2", "DOG": 0.8}]
    bad = [[0.2], [0.2, 0.8, 0], [0.2, None], {"cat": 1}, 0.5, None]
    found = plain(
        decode([{"label": "Dog", "score": each} for each in scores + bad], classes=("cat", "dog"))
    )
    assert [(e["scores"], e["label"]) for e in found[0]] == [([0.2, 0.8], 1)] * 3
    assert found[1] == [(row, "bad_score") for row in range(3, 9)]

    events = [
        {"label": "cat", "a": 1, "b": 2},
        {"label": "cat", "a": 1},
        {"label": "x", "a": 1, "b": 2},
    ]
    found = plain(decode(events, classes=("cat", "dog"), scores=("a", "b")))
    assert (column(found, "scores"), found[1]) == ([[1, 2]], [(1, "bad_score"), (2, "bad_label")])


def test_names_have_one_spelling():
    values = [1, "1", 1.0, True, "True", " NA ", None, "", "e\u0301", "01"]
    found = plain(decode([GOOD | {"s": value} for value in values], by=("s",)))
    names = ["1", "1", "1", "true", "true", "NA", "(none)", "(none)", "\u00e9", "01"]
    assert column(found, "segment") == names


def test_blank_lines_are_not_events():
    line = json.dumps(GOOD).encode()
    decoder = MessageDecoder(Fields())
    found = plain(decoder.lines(b"\n" + line + b"\r\n \t\r\nx\n" + line))
    assert (column(found, "row"), found[1]) == ([0, 2], [(1, "malformed")])
    assert decoder.lines(b"").read == decoder.lines(b"\n\n").read == decoder.messages([]).read == 0


@pytest.mark.parametrize(
    ("body", "kept", "rejected"),
    [
        ("G", 1, 0),
        ("\ufeff G\nG\n", 2, 0),
        ("P", 1, 0),
        ("PP", 2, 0),
        ('{"label":\n1,"score":\n-1}', 1, 0),
        ("[G,P]", 2, 0),
        (" []", 0, 0),
        ("", 0, 0),
        ('[G, null, {"label": 1, "score": NaN}, {oops}, G]', 2, 3),
        ('[G, {"label": 1, "score": 1, "x": "\\\\\\"},{]"}, G]', 3, 0),
        ('[G, {"label": 1, "sc', 1, 1),
        ('{"label": 1, "sc\nG', 1, 1),
    ],
)
def test_bodies(body, kept, rejected):
    body = body.replace("G", json.dumps(GOOD)).replace("P", json.dumps(GOOD, indent=2))
    decoded = MessageDecoder(Fields()).body(body.encode())
    assert (len(decoded.batch), len(decoded.rejections)) == (kept, rejected)


def test_records():
    records = [{"label": True, "out": {"p": 0.5}, "raw": b"\xff"}, ValueError("poison"), 7]
    decoded = MessageDecoder(Fields(scores=("out.p",))).messages(records)
    assert decoded.batch.scores.tolist() == [[0.5]]
    assert [each[:2] for each in decoded.rejections] == [(1, "malformed"), (2, "malformed")]
    assert decoded.rejections[0].message == "poison"


def test_threads_may_share_a_decoder():
    decoder = MessageDecoder(Fields(by=("s",)))
    batches = [texts([GOOD | {"s": f"{b}-{row}"} for row in range(200)]) for b in range(20)]
    with ThreadPoolExecutor(4) as pool:
        found = [column(plain(each), "segment") for each in pool.map(decoder.messages, batches)]
    assert found == [[f"{b}-{row}" for row in range(200)] for b in range(20)]


def test_a_few_messages_load_nothing_heavy():
    code = (
        "import sys; from rocstream.decode.messages import Fields, MessageDecoder;"
        "MessageDecoder(Fields()).lines(b'{}'); print({'numba', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_each_field_and_the_version_make_segments_alone():
    events = [GOOD | {"a": "x", "v": 2}, GOOD | {"b": "y"}]
    by_each = decode(events, by_each=("a", "b"), version="v").batch.by_each
    found = {key: [names[code] for code in codes] for key, (codes, names) in by_each.items()}
    assert found == {"a": ["x", "(none)"], "b": ["(none)", "y"], "model_version": ["2", ""]}
    assert decode(events).batch.by_each == {}


@pytest.mark.parametrize("bad", ["x" * 201, ["a"], "\ud800"])
def test_an_event_with_a_bad_segment_counts_for_its_model(bad):
    events = [GOOD | {"a": bad, "b": 1}, GOOD | {"a": 1, "b": 1}]
    for by, good in ((("a",), "1"), (("b", "a"), "b=1,a=1")):
        found = plain(decode(events, by=by))
        assert (column(found, "segment"), found[1]) == ([None, good], [(0, "bad_name")])


def test_only_an_event_that_needs_no_join_is_kept_with_a_bad_id():
    events = [GOOD | {"id": "1.23457E+17"}] * 2 + [{"score": 1, "id": "1.23457E+17"}, {"label": 1}]
    decoded = decode(events, id="id", expects="either")
    assert [reason for _, reason, _ in decoded.rejections] == ["bad_id"] * 4
    assert (decoded.batch.row.tolist(), len({*decoded.batch.id})) == ([0, 1], 2)


def test_combined_segments_never_collide():
    values = ["1", "1,b=2", "2,b=3", "3", '"1,b=2"', '"1', '2"', "x,y", "\\"]
    events = [GOOD | {"a": a, "b": b} for a in values for b in values]
    names = column(plain(decode(events, by=("a", "b"))), "segment")
    assert len({*names}) == len(events)
    assert {"a=x,y,b=3", 'a="1,b=2",b=3'} < {*names}


def test_a_score_that_was_a_float32_meets_its_threshold():
    scores = [0.699999988079071, 0.6999999, "70%", "12.3 %", 2**24 + 2]
    found = plain(decode([GOOD | {"score": score} for score in scores]))
    assert column(found, "scores") == [[0.7], [0.6999999], [0.7], [0.123], [2**24 + 2]]


@pytest.mark.parametrize(
    ("start", "unit"),
    [("", "1,0.5\n"), ("", "{}\n"), ("[", "{},"), ("[", "1,"), ("[", "["), ("G\n", "x\n")],
)
def test_a_large_bad_body_is_refused_before_most_is_read(start, unit, monkeypatch):
    monkeypatch.setattr("rocstream.decode.messages.MAX_BAD_IN_BODY", 10_000)
    body = (start.replace("G", json.dumps(GOOD)) + unit * (15_000_000 // len(unit))).encode()
    decoder, checked = MessageDecoder(Fields()), []
    check = decoder._checker.check
    decoder._checker.check = lambda raw: checked.append(raw.size) or check(raw)
    with pytest.raises(InputError, match=r"bad events|never closed"):
        decoder.body(body)
    assert sum(checked) < 20_000


def test_a_body_with_many_bad_events_keeps_its_good_ones():
    decoded = MessageDecoder(Fields()).body(b"\n".join(texts([GOOD, {"score": 1}] * 15_000)))
    assert (len(decoded.batch), decoded.rejections[-1][:2]) == (15_000, (29_999, "missing_label"))
