"""Upgrades of the sources' positions and queued posts."""

from collections.abc import Callable
from typing import Any

from rocstream.packing.upgrades.workers import kafka_position_2


def _position_2(position: Any) -> Any:
    """A file source had one file, with no name. Only the source can look for it among its parts."""
    if not (isinstance(position, dict) and "fingerprint" in position):
        return kafka_position_2(position)
    return {
        "unnamed": [position["size"], position["fingerprint"]],
        "round_events": position["read"],
        "events": position["read"],
    }


def _post_2(post: list[Any]) -> list[Any]:
    """A post says which label had been taken for the negative one."""
    return [*post, None]


STEPS: dict[str, list[Callable[[Any], Any]]] = {"position": [_position_2], "post": [_post_2]}
