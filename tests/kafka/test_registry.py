"""Avro, Protobuf and JSON values whose schemas are in a registry."""

import random
from datetime import UTC, datetime

import pytest
from google.protobuf import json_format, struct_pb2, timestamp_pb2, wrappers_pb2  # noqa: F401

from rocstream.errors import UserError
from rocstream.sources.kafka.registry import Registry
from rocstream.sources.kafka.settings import ClientOptions
from tests.kafka.registry import (
    EVENT,
    OUTPUT,
    RECORD,
    avro,
    guid_header,
    proto_class,
    proto_file,
    protobuf,
)
from tests.support import free_port

OUTPUT_FILE = proto_file("""
    name: "output.proto" package: "shop" syntax: "proto3"
    message_type { name: "Output" field { name: "p" number: 1 type: TYPE_DOUBLE } }
""")
EVENT_FILE = proto_file("""
    name: "event.proto" package: "shop" syntax: "proto3"
    dependency: ["output.proto", "google/protobuf/timestamp.proto",
                 "google/protobuf/wrappers.proto", "google/protobuf/struct.proto"]
    enum_type { name: "Verdict" value { name: "OK" number: 0 } value { name: "FRAUD" number: 1 } }
    message_type {
        name: "Event"
        field { name: "label" number: 1 type: TYPE_INT32 proto3_optional: true oneof_index: 0 }
        field { name: "out" number: 2 type_name: ".shop.Output" }
        field { name: "timestamp" number: 3 type_name: ".google.protobuf.Timestamp" }
        oneof_decl { name: "_label" }
    }
    message_type {
        name: "Outer"
        nested_type { name: "Unused" }
        nested_type {
            name: "Rich"
            field { name: "count" number: 1 type: TYPE_INT64 }
            field { name: "verdict" number: 2 type_name: ".shop.Verdict" }
            field { name: "outs" number: 3 type_name: ".shop.Output" label: LABEL_REPEATED }
            field { name: "probs" number: 4 type_name: "ProbsEntry" label: LABEL_REPEATED }
            field { name: "weight" number: 5 type_name: ".google.protobuf.DoubleValue" }
            field { name: "meta" number: 6 type_name: ".google.protobuf.Struct" }
            field { name: "parent" number: 7 type_name: "Rich" }
            nested_type {
                name: "ProbsEntry" options { map_entry: true }
                field { name: "key" number: 1 type: TYPE_INT32 }
                field { name: "value" number: 2 type: TYPE_DOUBLE }
            }
        }
    }
""")
Event, Rich = proto_class("shop.Event"), proto_class("shop.Outer.Rich")
MESSAGE = Event(label=1, out={"p": 0.25}, timestamp={"seconds": 1_704_153_600})


def reader(registry, *options):
    return Registry(registry.url, ClientOptions("", options), ["label", "out.p", "timestamp"])


def read(registry, values, headers=None):
    return reader(registry).read("t-value", values, headers or [None] * len(values))


def add_protobuf(registry):
    registry.add_file(OUTPUT_FILE)
    return registry.add_file(EVENT_FILE)


def test_each_record_has_its_format_and_its_framing(registry):
    text = b'{"label": 1}'
    bodies = {
        registry.add_event(): avro(),
        add_protobuf(registry): protobuf(MESSAGE),
        registry.add({"type": "object"}, "JSON"): text,
    }
    values = [prefix + body for prefix, body in bodies.items()] + [*bodies.values(), text]
    headers = [None] * 3 + [*map(guid_header, bodies), None]
    # In a header, the indexes of a Protobuf message follow the GUID.
    headers[4], values[4] = headers[4] + values[4][:1], values[4][1:]
    assert read(registry, values * 2, headers * 2) == ([RECORD, RECORD, text] * 2 + [text]) * 2


def test_protobuf_types(registry):
    prefix, meta = add_protobuf(registry), {"rows": [[0.5, None, "a"]], "ok": False}
    full = {"count": 1 << 60, "verdict": "FRAUD", "outs": [{"p": 0.5}, {"p": 0}], "weight": 0}
    full |= {"probs": {"0": 0.75, "1": 0.25}, "meta": meta, "parent": {"verdict": 7}}
    messages = [json_format.ParseDict(full, Rich()), Event(), Rich(), Event(label=0)]
    empty = {"count": 0, "verdict": "OK", "outs": [], "probs": {}}
    empty |= {"weight": None, "meta": None, "parent": None}
    unset = dict.fromkeys(RECORD)
    assert read(registry, [prefix + protobuf(message) for message in messages]) == [
        full | {"parent": empty | {"verdict": 7}},
        unset,
        empty,
        unset | {"label": 0},
    ]


def test_a_union_of_references(registry):
    other = {"type": "record", "name": "a.Label", "fields": [{"name": "label", "type": "int"}]}
    registry.add(OUTPUT, name="Output")
    registry.add(EVENT, references=["Output"], name="Event")
    registry.add(other, name="a.Label")
    prefix = registry.add(["Event", "a.Label"], references=["Event", "a.Label"])
    values = [prefix + b"\0" + avro(), prefix + b"\2" + avro({"label": 0}, [other])]
    assert read(registry, values) == [RECORD, {"label": 0}]


def test_odd_values_in_fields_that_are_not_read(registry):
    def schema(logical):
        kinds = {
            "trace": ("string", "uuid"),
            "expires": ("long", "timestamp-micros"),
            "day": ("int", "date"),
            "timestamp": ("long", "timestamp-millis"),
        }
        fields = [
            {"name": name, "type": [{"type": kind, "logicalType": meaning if logical else "none"}]}
            for name, (kind, meaning) in kinds.items()
        ]
        return {"type": "record", "name": "Odd", "fields": fields}

    record = {"trace": "n/a", "expires": 2**63 - 1, "day": 2**31 - 1, "timestamp": 86_400_000}
    value = registry.add(schema(True)) + avro(record, [schema(False)])
    assert read(registry, [value]) == [record | {"timestamp": datetime(1970, 1, 2, tzinfo=UTC)}]


def test_an_id_is_looked_up_under_the_subject_of_its_topic(registry):
    prefix = registry.add("int", subject="a-value", schema_id=7)
    registry.add("boolean", subject="b-value", schema_id=7)
    one = reader(registry)
    assert [one.read(f"{topic}-value", [prefix + b"\1"], [None]) for topic in "ab"] == [
        [-1],
        [True],
    ]


@pytest.mark.parametrize(
    ("poison", "says"),
    [
        (b"\0", "schema id is damaged"),
        (b"\0\0\0\0\2" + avro()[:-3], "not Avro"),
        (b"\0\0\0\0\2" + avro() + b"more", "left over"),
        (b"\0\0\0\0\4\0\xff", "not Protobuf"),
        (b"\0\0\0\0\4\2\x7e", "not Protobuf"),
        (b"\0\0\0\0\4", "not Protobuf"),
        (b"\0\0\0\0\5", "schema 5 is not a valid Avro schema"),
        (b"\0\0\0\0\6", "schema 6 is not a compiled Protobuf schema"),
        (b"\0\0\0\0\7", "schema 7 is not in the Schema Registry"),
    ],
)
def test_poison_costs_no_other_value_and_few_requests(registry, poison, says):
    good = [registry.add_event() + avro(), add_protobuf(registry) + protobuf(MESSAGE)]
    registry.add("nonsense")
    registry.add("message A {}", "PROTOBUF")
    one = reader(registry)
    for _ in range(20):
        bad, *rest = one.read("t-value", [poison, *good], [None] * 3)
        assert isinstance(bad, ValueError) and says in str(bad) and rest == [RECORD] * 2
    assert len(registry.requests) <= 12


def test_damaged_values_never_raise(registry):
    rich = json_format.ParseDict({"meta": {"a": [1]}, "parent": {"probs": {"1": 0.5}}}, Rich())
    prefix, rng = add_protobuf(registry), random.Random(0)
    sound = [registry.add_event() + avro(), prefix + protobuf(MESSAGE), prefix + protobuf(rich)]
    values = []
    for value in rng.choices(sound, k=5000):
        at = rng.randrange(5, len(value))
        values.append(value[:at] + rng.randbytes(rng.randrange(4)) + value[at + 1 :])
    assert {type(found) for found in read(registry, values)} == {dict, ValueError}


@pytest.mark.parametrize(
    "failure",
    [(503, {}), (401, {"error_code": 401, "message": "hunter2"}), (404, "proxy"), (200, "proxy")],
)
def test_a_failing_registry_loses_nothing(registry, failure):
    value, one = registry.add_event() + avro(), reader(registry, "basic.auth.user.info=me:hunter2")
    registry.failure = failure
    with pytest.raises(ConnectionError) as error:
        one.read("t-value", [value], [None])
    assert "hunter2" not in str(error.value)
    registry.failure = None
    assert one.read("t-value", [value], [None]) == [RECORD]


def test_errors_hold_no_credentials():
    one = Registry(f"http://me:hunter2@127.0.0.1:{free_port()}", ClientOptions(), [])
    with pytest.raises(ConnectionError) as unreachable:
        one.read("t-value", [bytes(9)], [None])
    with pytest.raises(UserError) as wrong:
        Registry("me:hunter2@127.0.0.1", ClientOptions(), [])
    assert "hunter2" not in f"{unreachable.value} {wrong.value}"
