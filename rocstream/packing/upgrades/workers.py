"""Upgrades of workers' summaries, and of the positions of the Kafka sources."""

from collections.abc import Callable
from typing import Any

# Version 1 saved a clock as its two newest times. It had passed the second, less this much.
_LATENESS_S = 2.0


def _summary_body_2(body: dict[str, Any]) -> dict[str, Any]:
    """Events have the fields of ``--by-each`` and versions, and a clock is one reading."""
    body = {name: value for name, value in body.items() if name != "newest"}
    return body | {
        "progress": [
            [*covered, second - _LATENESS_S, idle, False]
            for *covered, _newest, second, idle in body["progress"]
        ],
        "panes": [[model, segment, {}, *rest] for model, segment, *rest in body["panes"]],
        "rows": body["rows"] and body["rows"] | {"by_each": {}},
    }


def kafka_position_2(position: Any) -> Any:
    """Partitions have leader epochs. The position of any other source is returned as it is."""
    if not (isinstance(position, dict) and "cluster" in position):
        return position
    rows = [[*place, second, None] for *place, _newest, second in position["partitions"]]
    position = position | {"partitions": rows}
    if "inputs" in position:
        topics, inputs, horizon = position["inputs"]
        inputs = {
            topic: {
                number: [end, second - _LATENESS_S, [time - _LATENESS_S for time in horizons]]
                for number, (end, _newest, second, horizons) in partitions.items()
            }
            for topic, partitions in inputs.items()
        }
        position |= {"inputs": [topics, inputs, horizon - _LATENESS_S], "negative": None}
    return position


STEPS: dict[str, list[Callable[[Any], Any]]] = {
    "summary body": [_summary_body_2],
}
