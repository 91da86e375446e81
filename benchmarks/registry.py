"""Decoding each of the registry's formats, with no broker: ``python -m benchmarks.registry``.

The events are those of `benchmarks.kafka`, and the figures are by CPU time. The peers are
Confluent's deserializers, which only parse.
"""

import json
import time

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import SerializationContext

from benchmarks.harness import labelled_scores, print_header, print_row
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.sources.kafka.reader import no_collections
from rocstream.sources.kafka.registry import Registry
from rocstream.sources.kafka.settings import ClientOptions
from tests.kafka.registry import MockRegistry, avro, proto_class, proto_file, protobuf

EVENTS = 20_000
TYPES = {
    "id": "string",
    "timestamp": "long",
    "model": "string",
    "segment": "string",
    "score": "double",
    "label": "long",
    "amount": "double",
    "currency": "string",
}


def events():
    y_true, y_score = labelled_scores(EVENTS)
    for at, (label, score) in enumerate(zip(y_true.tolist(), y_score.tolist(), strict=True)):
        ms, segment = 1_700_000_000_000 + at, f"region-{at % 8:03}"
        values = f"req-{at:011}", ms, "fraud-v2", segment, score, int(label), 10.5, "EUR"
        yield dict(zip(TYPES, values, strict=True))


def formats(server):
    """The values in each format, and Confluent's deserializer for them."""
    fields = [{"name": name, "type": kind} for name, kind in TYPES.items()]
    schema = {"type": "record", "name": "Scored", "fields": fields}
    declared = " ".join(
        f'field {{ name: "{name}" number: {n} type: TYPE_{kind.replace("long", "int64").upper()} }}'
        for n, (name, kind) in enumerate(TYPES.items(), 1)
    )
    file = proto_file(f'name: "s.proto" syntax: "proto3" message_type {{ name: "S" {declared} }}')
    prefixes = server.add(schema), server.add_file(file), server.add({}, "JSON")
    client, message = SchemaRegistryClient({"url": server.url}), proto_class("S")
    by_id = {"subject.name.strategy": lambda *_: None}
    return {
        "Avro": (
            [prefixes[0] + avro(event, [schema]) for event in events()],
            AvroDeserializer(client, conf=by_id),
        ),
        "Protobuf": (
            [prefixes[1] + protobuf(message(**event)) for event in events()],
            ProtobufDeserializer(message, by_id),
        ),
        "JSON Schema": ([prefixes[2] + json.dumps(event).encode() for event in events()], None),
    }


def rate(work):
    seconds = []
    for _ in range(5):
        start = time.process_time()
        with no_collections():
            work()
        seconds.append(time.process_time() - start)
    return EVENTS / min(seconds)


def compare(name, registry, values, peer):
    decoder, context = MessageDecoder(Fields(by=("segment",))), SerializationContext("t", "value")

    def decode():
        decoded, _ = decoder.unpack(registry.read("t-value", values, [None] * EVENTS))
        assert len(decoded.batch) == EVENTS

    theirs = f"{rate(lambda: [peer(value, context) for value in values]):,.0f}" if peer else ""
    print_row(name, f"{rate(decode):,.0f}", theirs)


def main():
    print_header("events a second", "rocstream: parsed and checked", "Confluent: parsed")
    with MockRegistry() as server:
        registry = Registry(server.url, ClientOptions(), TYPES)
        for name, (values, peer) in formats(server).items():
            compare(name, registry, values, peer)


if __name__ == "__main__":
    main()
