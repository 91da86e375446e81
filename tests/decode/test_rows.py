"""Several rows in a message, and fields within text, keys and headers."""

import base64
import json
from dataclasses import replace

import pyarrow as pa
import pytest

from rocstream.decode.errors import MAX_ROWS, InputError
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.decode.tables import read_table
from tests.decode.decoding import column, decode, plain, read, texts

SCORES = [[0.9], [0.25], [0.5]]
PAIRS = [[0.1, 0.9], [0.75, 0.25], [0.5, 0.5]]
FLAT = [number for pair in PAIRS for number in pair]


def everywhere(events, **options):
    """The events as JSON, as parsed objects and as an Arrow table, which must all agree."""
    found = plain(decode(events, **options))
    assert plain(MessageDecoder(Fields(**options)).messages(events)) == found
    assert plain(*read_table(pa.Table.from_pylist(events), Fields(**options))) == found
    return found


@pytest.mark.parametrize(
    ("out", "name"),
    [
        ([0.9, 0.25, 0.5], "out.*"),
        (SCORES, "out.*"),
        (SCORES, "out.*.0"),
        (PAIRS, "out.*.1"),
        ([{"p": p} for [p] in SCORES], "out.*.p"),
        ([{"name": "p", "shape": [3, 2], "data": FLAT}], "out.0.data.*.1"),
        (
            [
                {"name": "x", "shape": [1], "data": [7.0]},
                {"name": "p", "shape": [3, 2], "data": FLAT},
            ],
            "out.p.data.*.1",
        ),
        ({"shape": [3, 2], "data": PAIRS}, "out.data.*.1"),
        ({"shape": ["3", "1"], "values": [0.9, 0.25, 0.5]}, "out.values.*"),
        (json.dumps({"p": PAIRS, "x": float("nan")}), "out.p.*.1"),
        (json.dumps({"p": json.dumps(PAIRS)}), "out.p.*.1"),
        ({"encoding": "JSON", "data": {"p": SCORES}}, "out.data.p.*"),
        ("[0.9  0.25 0.5 ]", "out.*"),
        ("{0.9,0.25,0.5}", "out.*"),
        ("0.9,0.25,0.5", "out.*"),
        ("0.1,0.9\n0.75,0.25\n0.5,0.5\n", "out.*.1"),
        (
            {"encoding": "BASE64", "data": base64.b64encode(b"0.9\n0.25\n0.5").decode()},
            "out.data.*",
        ),
    ],
)
def test_a_star_makes_an_event_of_each_row(out, name):
    event = {"out": out, "y": [1, 0, 1], "model": "m", "timestamp": 86_400}
    found = everywhere([event] * 30, scores=(name,), label="y.*")
    assert (column(found, "scores"), found[1]) == (SCORES * 30, [])
    assert column(found, "label") == [1, 0, 1] * 30
    assert {*column(found, "model"), *column(found, "time")} == {"m", 86_400}


def test_a_tensor_has_a_row_of_class_scores_for_each_event():
    event = {"shape": [3, 2], "data": FLAT, "label": ["b", "a", "b"]}
    found = everywhere([event], scores=("data.*",), label="label.*", classes=("a", "b"))
    assert column(found, "scores") == PAIRS


def test_lists_within_lists():
    event = {
        "users": [{"items": [{"p": 0.9, "y": 1}]}, {"items": []}, {"items": [{"p": 0.5, "y": 0}]}]
    }
    found = everywhere([event] * 2, scores=("users.*.items.*.p",), label="users.*.items.*.y")
    assert column(found, "scores") == [[0.9], [0.5]] * 2
    with pytest.raises(InputError, match="same number of"):
        decode([], scores=("users.*.items.*.p",), label="users.*.y")


@pytest.mark.parametrize(
    ("bad", "reason", "says"),
    [
        ({"data": [1, 2], "y": [1]}, "malformed", "'data.*' has 2, 'y.*' has 1"),
        ({"data": [1, 2], "y": 1}, "malformed", "differ in length"),
        ({"data": [1, 2], "shape": [3], "y": [1]}, "bad_score", "do not fill the shape [3]"),
        ({"data": [0] * (MAX_ROWS + 1)}, "too_large", "100,000 rows"),
        ({"data": "[1, {", "y": [1]}, "bad_score", "not JSON"),
        ({}, "bad_score", "no field 'data.*'"),
        (b"{", "malformed", "not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_one_bad_event(bad, reason, says):
    good, empty = {"data": [0.5, 0.25], "y": [1, 0]}, {"data": [], "y": []}
    decoder = MessageDecoder(Fields(scores=("data.*",), label="y.*"))
    decoded, origins = decoder.unpack(texts([good, empty, bad, good]))
    assert (decoded.batch.row.tolist(), origins.tolist()) == ([0, 1, 3, 4], [0, 0, 2, 3, 3])
    [(row, why, message)] = decoded.rejections
    assert (row, why) == (2, reason)
    assert says in message


def test_a_bad_row_costs_no_other_row():
    found = plain(decode([{"p": [1, "x", 3], "y": [1, 0, None]}], scores=("p.*",), label="y.*"))
    assert (column(found, "row"), found[1]) == ([0], [(1, "bad_score"), (2, "missing_label")])


def test_rows_join_by_id_and_position():
    def ids(events, **options):
        return column(plain(decode(events, id="id", **options)), "id")

    rows = [{"id": at, "p": [0.5] * 30, "y": [1] * 30} for at in range(40)]
    predictions = ids(rows, scores=("p.*",), expects="score")
    assert len({*predictions}) == 1200
    assert ids(rows[3:4], label="y.*", expects="label") == predictions[90:120]
    assert ids([{"id": 3, "label": 1}], expects="label") == predictions[90:91]
    listed = decode([{"id": [7, 3], "p": [1, 2]}], scores=("p.*",), id="id.*", expects="score")
    assert listed.batch.id.tolist() == [predictions[210], predictions[90]]


def test_a_resumed_file_goes_on_within_a_message(tmp_path):
    from rocstream.decode.files import read_file

    path, options = tmp_path / "rows.jsonl", {"scores": ("p.*",), "expects": "score"}
    read(path, '{"p": [1, 2, 3]}\n{"p": [4, 5]}\n', **options)
    assert column(plain(*read_file(path, Fields(**options), skip=2)), "scores") == [[3], [4], [5]]


def test_spark_vectors():
    kinds = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    vector = pa.struct(kinds | {"values": pa.list_(pa.float64())})
    dense = {"type": 1, "values": [0.25, 0.75]}
    sparse = {"type": 0, "size": 2, "indices": [0], "values": [1.0]}
    table = pa.table({"p": pa.array([dense, sparse, None], vector), "label": [1, 0, 1]})
    found = plain(*read_table(table, Fields(scores=("p.1",))))
    assert (column(found, "scores"), found[1]) == ([[0.75], [0]], [(2, "bad_score")])
    found = plain(*read_table(table, Fields(scores=("p",), classes=("0", "1"))))
    assert column(found, "scores") == [[0.25, 0.75], [1, 0]]


def test_keys_and_headers():
    fields = Fields(id="@key", model="@header.Ce-Model", by=("@key.shop",))
    keys = [b"7", b'"7"', b'{"shop": "x"}', bytes(7) + b"\t", bytes(7) + b"\n"]
    headers = [[("ce_model", b"a")], [("CE-MODEL", "b")], None, None, None]
    values = texts([{"label": 1, "score": 0.5}] * 5)
    found = plain(MessageDecoder(fields).unpack(values, keys.__getitem__, headers.__getitem__)[0])
    assert column(found, "model")[:3] == ["a", "b", None]
    assert column(found, "segment")[1:3] == ["(none)", "x"]
    ids = column(found, "id")
    assert ids[0] == ids[1] == decode([{"id": 7, "score": 1}], id="id", expects="score").batch.id[0]
    assert len({*ids}) == 4


def test_a_header_of_a_body_belongs_to_all_its_events():
    decoder = MessageDecoder(Fields(scores=("p.*",), model="@header.X-Model", expects="score"))
    found = plain(decoder.body(b'{"p": [1, 2]}\n{"p": [3]}', {"x-model": "m"}))
    assert column(found, "model") == ["m"] * 3


def test_a_field_whose_name_only_looks_like_a_header():
    found = plain(decode([{"label": 1, "score": 1, "@timestamp": 5}], time="@timestamp"))
    assert column(found, "time") == [5]


@pytest.mark.parametrize("score", ["score", "data.ndarray.*.1"])
def test_requests_are_no_events(score):
    kinds = ["request", "response", "request", "response"]
    headers = [[("type", f"io.seldon.serving.inference.{kind}".encode())] for kind in kinds]
    asked = {"data": {"ndarray": [[31, 4.5]]}}
    values = texts([asked, {"data": {"ndarray": [[0.1, 0.9]]}, "score": 0.9}] * 2)
    decoder = MessageDecoder(Fields(scores=(score,), expects="score"))
    decoded, origins = decoder.unpack(values, headers=headers.__getitem__)
    assert (decoded.batch.scores.tolist(), origins.tolist()) == ([[0.9, 0.9]], [1, 3])
    assert (decoded.read, decoded.rejections) == (2, [])
    assert decoder.body(values[0], headers[0]).read == 0


def test_a_request_is_known_without_headers_but_a_failed_answer_is_a_fault():
    events = [{"instances": [[1]]}, {"predictions": [0.5]}, {"instances": [[1]], "error": "down"}]
    decoded = decode(events, scores=("predictions.*",), expects="score")
    assert plain(decoded) == ([{"row": 0, "scores": [0.5], "label": -1}], [(1, "bad_score")])


def test_labels_that_share_an_input_may_name_their_id_and_time_otherwise():
    events = [{"id": 1, "score": 0.5, "timestamp": 10}, {"ref": 1, "label": 1, "at": 20}]
    found = plain(decode(events, id="id", label_id="ref", label_time="at", expects="either"))
    assert (column(found, "time"), found[1]) == ([10, 20], [])
    assert len({*column(found, "id")}) == 1


def test_a_body_may_not_expand_without_limit():
    body = b"\n".join(texts([{"p": [1] * MAX_ROWS}]) * 11)
    with pytest.raises(InputError, match="over 1,000,000 events"):
        MessageDecoder(Fields(scores=("p.*",), expects="score")).body(body)


def test_a_message_may_itself_be_the_list():
    fields = Fields(scores=("*.p",), id="@header.id", expects="score")
    message, headers = b'[{"p": 0.5}, {"p": 0.25}]', [("id", "r")]
    record = plain(MessageDecoder(fields).unpack([message], headers=lambda _: headers)[0])
    assert (column(record, "scores"), len({*column(record, "id")})) == ([[0.5], [0.25]], 2)
    assert plain(MessageDecoder(fields).body(message, headers)) == record
    assert plain(MessageDecoder(replace(fields, scores=("p",))).body(message, headers)) == record


def test_text_as_polars_holds_it():
    view = pa.string_view()
    table = {
        "label": pa.array([["1", "0"], ["1"]] * 30, pa.large_list(view)),
        "out": pa.array([{"p": "[1, 2]"}, {"p": "[3]"}] * 30, pa.struct({"p": view})),
        "id": pa.DictionaryArray.from_arrays([0, 1] * 30, pa.array(["a", "b"], view)),
    }
    found = plain(*read_table(pa.table(table), Fields(("out.p.*",), "label.*", id="id")))
    assert (column(found, "scores"), len({*column(found, "id")})) == ([[1], [2], [3]] * 30, 3)
