"""A Schema Registry on loopback, and values to go with it."""

import base64
import io
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import UUID

import fastavro
from confluent_kafka.schema_registry.common.protobuf import _create_index_array
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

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
RECORD = {"label": 1, "out": {"p": 0.25}, "timestamp": datetime(2024, 1, 2, tzinfo=UTC)}


class MockRegistry(HTTPServer):
    """A schema's id also serves as its GUID. `failure` is a status and body for all replies."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.logins, self.failure = [], set(), None
        self._pages, self._count = {}, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def add(self, schema, kind="AVRO", references=(), name=None, subject=None, schema_id=None):
        """Returns the prefix of its values. With a `subject`, it is found under no other."""
        self._count += 1
        schema_id = schema_id or self._count
        page = {
            "schema": schema if kind == "PROTOBUF" else json.dumps(schema),
            "references": [{"name": n, "subject": n, "version": 1} for n in references],
            "id": schema_id,
            "subject": name,
            "version": 1,
        } | ({} if kind == "AVRO" else {"schemaType": kind})
        self._pages[f"/schemas/ids/{schema_id}", subject] = page
        self._pages[f"/schemas/guids/{UUID(int=schema_id)}", None] = page
        self._pages[f"/subjects/{name}/versions/1", None] = page
        return b"\0" + schema_id.to_bytes(4)

    def add_event(self):
        """`EVENT`, with a reference to `OUTPUT`. Returns the prefix."""
        self.add(OUTPUT, name="Output")
        return self.add(EVENT, references=["Output"])

    def add_file(self, file):
        compiled = base64.b64encode(file.serialized_pb).decode()
        needed = [other.name for other in file.dependencies if "/" not in other.name]
        return self.add(compiled, "PROTOBUF", needed, name=file.name)

    def answer(self, url):
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        page = self._pages.get((unquote(url.path), query.get("subject")))
        if not page:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        if (page.get("schemaType") == "PROTOBUF") != (query.get("format") == "serialized"):
            # Protobuf comes as source text unless asked, and other types have no compiled form.
            return (422, {}) if "format" in query else (200, page | {"schema": "message A {}"})
        return 200, page


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.logins.add(self.headers["Authorization"])
        status, body = self.server.failure or self.server.answer(urlsplit(self.path))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def guid_header(prefix):
    return b"\1" + bytes(12) + prefix[1:]


def avro(record=RECORD, schemas=(OUTPUT, EVENT)):
    """A body, by the last of the schemas."""
    named = {}
    parsed = [fastavro.parse_schema(schema, named) for schema in schemas]
    fastavro.schemaless_writer(file := io.BytesIO(), parsed[-1], record)
    return file.getvalue()


def proto_file(text):
    """Compile a file that is written as a descriptor, which needs no protoc."""
    file = text_format.Parse(text, FileDescriptorProto())
    return descriptor_pool.Default().AddSerializedFile(file.SerializeToString())


def proto_class(name):
    return message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(name))


def protobuf(message):
    """A body: the indexes of the message's type, and the message."""
    indexes = _create_index_array(message.DESCRIPTOR)
    return SchemaId("PROTOBUF", 0, None, indexes).id_to_bytes()[5:] + message.SerializeToString()
