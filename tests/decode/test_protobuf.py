"""Protobuf values that parse, and yet are hard to read."""

import base64
import random

from confluent_kafka.schema_registry.confluent.types import decimal_pb2

from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.decode.protobuf import ProtobufParser
from tests.decode.decoding import column, plain
from tests.kafka.registry import proto_class, proto_file

FILE = proto_file(
    f'name: "old.proto" package: "old" syntax: "proto2" dependency: "{decimal_pb2.DESCRIPTOR.name}"'
    """
    message_type {
        name: "Event"
        field { name: "label" number: 1 type: TYPE_INT32 }
        field { name: "score" number: 2 type_name: ".confluent.type.Decimal" }
        field { name: "shop" number: 3 type: TYPE_STRING }
        field { name: "HasField" number: 4 type: TYPE_INT32 }
        field { name: "extras" number: 5 type_name: "ExtrasEntry" label: LABEL_REPEATED }
        nested_type {
            name: "ExtrasEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_STRING }
            field { name: "value" number: 2 type: TYPE_DOUBLE }
        }
    }"""
)


def event(digits=b"\x05"):
    score = {"value": digits, "scale": 1}
    message = proto_class("old.Event")(label=1, score=score, shop="a", extras={"key": 1.0})
    return b"\0" + message.SerializeToString()


def decode(bodies):
    parser = ProtobufParser({"old.proto": base64.b64encode(FILE.serialized_pb).decode()})
    return plain(MessageDecoder(Fields(by=("shop",))).messages(parser.parse(bodies)))


def test_a_key_that_is_not_text_and_a_vast_decimal():
    found = decode([event().replace(b"key", b"\xff\xfe\xfd"), event(b"\x05" * 1_000_000)])
    assert (column(found, "scores"), found[1]) == ([[0.5]], [(1, "bad_score")])


def test_a_damaged_value_harms_no_other():
    rng, bodies = random.Random(0), []
    for _ in range(2000):
        damaged = bytearray(event())
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        bodies += [event(), bytes(damaged)]
    events, rejections = decode(bodies)
    assert [it["scores"] for it in events if it["row"] % 2 == 0] == [[0.5]] * 2000
    assert {it["row"] for it in events} | {row for row, _ in rejections} == {*range(4000)}
