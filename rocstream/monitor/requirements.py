"""Conditions that every model of a report must meet."""

from typing import NamedTuple


class Outcome(NamedTuple):
    """Whether one model met one condition."""

    condition: str
    model: str
    value: float
    """NaN if it is undefined, which meets no condition."""
    met: bool
