"""Upgrades of drift state."""

from collections.abc import Callable
from typing import Any

STEPS: dict[str, list[Callable[[Any], Any]]] = {}
