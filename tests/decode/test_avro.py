import io
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import UUID

import fastavro
import pytest

from rocstream.decode.avro import AvroReader, RegistryUnavailableError
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from tests.decode.decoding import plain
from tests.support import free_port

OUTPUT = {"type": "record", "name": "Output", "fields": [{"name": "p", "type": "double"}]}
EVENT = {
    "type": "record",
    "name": "Event",
    "fields": [
        {"name": "label", "type": ["null", "int"]},
        {"name": "out", "type": "Output"},
        {"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
RECORD = {"label": 1, "out": {"p": 0.25}, "timestamp": datetime(1970, 1, 2, tzinfo=UTC)}
GUID = UUID(int=99)
REGISTERED = {
    "schema": json.dumps(EVENT),
    "references": [{"name": "Output", "subject": "output", "version": 1}],
}
PAGES = {
    "/schemas/ids/1": REGISTERED,
    f"/schemas/guids/{GUID}": REGISTERED,
    "/subjects/output/versions/1": {
        "schema": json.dumps(OUTPUT),
        "id": 5,
        "subject": "output",
        "version": 1,
    },
    "/schemas/ids/2": {"schema": "message A {}", "schemaType": "PROTOBUF"},
    "/schemas/ids/3": {"schema": '"nonsense"'},
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        page = PAGES.get(self.path.partition("?")[0])
        status, body = self.server.failure or (
            (200, page) if page else (404, {"error_code": 40403, "message": "Schema not found"})
        )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.requests, server.failure = 0, None
        server.config = {"url": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def body(record=RECORD):
    named = {}
    fastavro.parse_schema(OUTPUT, named)
    fastavro.schemaless_writer(file := io.BytesIO(), fastavro.parse_schema(EVENT, named), record)
    return file.getvalue()


def framed(schema_id=1):
    return b"\0" + schema_id.to_bytes(4) + body()


def no_headers(_):
    return None


def test_both_framings(registry):
    unlabelled = RECORD | {"label": None}
    headers = [None, [("trace", b"x"), ("__value_schema_id", b"\1" + GUID.bytes)]]
    records = AvroReader(registry.config).read([framed(), body(unlabelled)], headers.__getitem__)
    assert records == [RECORD, unlabelled]
    assert plain(MessageDecoder(Fields(scores=("out.p",))).records(records)) == (
        [{"row": 0, "scores": [0.25], "label": 1, "time": 86400}],
        [(1, "missing_label")],
    )


@pytest.mark.parametrize(
    ("poison", "says"),
    [
        (b"", "not Avro"),
        (b'{"label": 1}', "not Avro"),
        (framed()[:-3], "not Avro of schema 1"),
        (framed() + b"more", "left over"),
        (framed(2), "PROTOBUF"),
        (framed(3), "not a valid Avro schema"),
        (framed(4), "schema 4 is not in the Schema Registry"),
    ],
)
def test_poison_costs_no_other_value_and_few_requests(registry, poison, says):
    records = AvroReader(registry.config).read([poison, framed()] * 20, no_headers)
    assert records[1::2] == [RECORD] * 20
    assert all(isinstance(each, ValueError) and says in str(each) for each in records[::2])
    assert registry.requests <= 3


@pytest.mark.parametrize(
    "failure",
    [(503, {}), (401, {"error_code": 401, "message": "hunter2"}), (404, "proxy"), (200, "proxy")],
)
def test_a_failing_registry_loses_nothing(registry, failure):
    reader = AvroReader(registry.config | {"basic.auth.user.info": "me:hunter2"})
    registry.failure = failure
    with pytest.raises(RegistryUnavailableError) as error:
        reader.read([framed()], no_headers)
    assert "hunter2" not in str(error.value)
    registry.failure = None
    assert reader.read([framed()], no_headers) == [RECORD]


def test_errors_hold_no_credentials():
    reader = AvroReader({"url": f"http://me:hunter2@127.0.0.1:{free_port()}"})
    with pytest.raises(RegistryUnavailableError) as unreachable:
        reader.read([framed()], no_headers)
    with pytest.raises(InputError) as wrong:
        AvroReader({"url": "me:hunter2@127.0.0.1"})
    assert "hunter2" not in f"{unreachable.value} {wrong.value}"
