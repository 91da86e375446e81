"""Decoded events in a plain form that tests can compare."""

import json
import math

from rocstream.decode.fields import Fields
from rocstream.decode.files import read_file
from rocstream.decode.messages import MessageDecoder


def plain(*parts):
    """A dict for each event kept, and the row and reason of each rejection, across batches."""
    events, rejections, read = [], [], 0
    for batch, count, refused in parts:
        # An event that is kept despite a fault may have had a bad id, and been given a new one.
        made_up_ids = {each.row for each in refused if batch.id is not None}
        for at in range(len(batch)):
            event = {
                "row": read + int(batch.row[at]),
                "scores": [None if math.isnan(s) else s for s in batch.scores[:, at].tolist()],
                "label": int(batch.label[at]),
            }
            for name in ("time", "weight", "id"):
                column = getattr(batch, name)
                if column is not None and column[at] == column[at]:
                    event[name] = column[at].item()
            for name in ("model", "segment"):
                column = getattr(batch, name)
                if column is not None and (text := column.names[column.codes[at]]):
                    event[name] = text
            if batch.row[at] in made_up_ids:
                del event["id"]
            events.append(event)
        rejections += [(read + each.row, each.reason) for each in refused]
        read += count
    return events, rejections


def texts(events):
    return [event if isinstance(event, bytes) else json.dumps(event).encode() for event in events]


def decode(events, **options):
    return MessageDecoder(Fields(**options)).messages(texts(events))


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return plain(*read_file(path, Fields(**options)))


def column(result, name):
    return [event.get(name) for event in result[0]]
