"""Upgrades of the sources' positions and queued posts."""

from collections.abc import Callable
from typing import Any

STEPS: dict[str, list[Callable[[Any], Any]]] = {}
