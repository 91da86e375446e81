"""What a worker keeps beside a committed offset, for the next owner of the partition.

That is a JSON list: the topic's id, a `packing` record of the clocks, the leader epoch and the
negative label, and a digest of each option that the workers must agree on.
"""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any

from rocstream.packing import pack, unpack

# What a broker keeps beside a committed offset, by default.
METADATA_CHARS = 4096
# No more clocks than this can fit, however short their names.
_MOST_CLOCKS = 400


def metadata_of(topic_id: str, saved: dict[str, Any], digests: dict[str, int]) -> str:
    """The clocks in ``saved["stream"]`` are kept in the fullest form that fits."""
    for clocks in _ever_shorter(saved["stream"]["clocks"]):
        record = pack("commit", saved | {"stream": saved["stream"] | {"clocks": clocks}})
        text = json.dumps([topic_id, b64encode(zlib.compress(record)).decode(), digests])
        if len(text) <= METADATA_CHARS:
            break
    return text


def saved_in(record: str) -> dict[str, Any]:
    """From the second item of the list, what was given to `metadata_of`."""
    return unpack("commit", zlib.decompress(b64decode(record)), dict)


def _ever_shorter(clocks: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The whole clocks, then their readings, and then those of ever fewer of the busiest models."""
    if len(clocks) <= _MOST_CLOCKS:
        yield clocks
    busiest = sorted(clocks, key=lambda model: -clocks[model]["events"])[:_MOST_CLOCKS]
    while busiest:
        yield {model: _reading(clocks[model]) for model in busiest}
        busiest = busiest[: len(busiest) * 3 // 4]
    yield {}


def _reading(clock: dict[str, Any]) -> dict[str, Any]:
    """Enough to stamp late events and to tell strays. It leaves out the latest single times."""
    _, reach, *_ = clock["consensus"]
    kept = {name: clock[name] for name in ("trusted", "events", "closed")}
    return kept | {"consensus": [clock["trusted"], reach]}
