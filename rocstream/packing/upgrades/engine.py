"""Upgrades of the engine's state and of the saved settings."""

from collections.abc import Callable
from typing import Any

STEPS: dict[str, list[Callable[[Any], Any]]] = {}
