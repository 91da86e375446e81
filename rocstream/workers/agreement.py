"""What workers and their server must share, so that summaries mean the same to all of them."""

from typing import Any, NamedTuple

from rocstream.decode.fields import Fields
from rocstream.monitor.routing import Layout
from rocstream.scores.bins import Budget


class Agreement(NamedTuple):
    options: dict[str, Any]
    """As plain data, by name. Every summary carries these."""
    fields: Fields
    layout: Layout
    budget: Budget
    """Of the histograms in a summary."""


def disagreements(here: dict[str, Any], there: dict[str, Any]) -> dict[str, str]:
    """The name and the flag of each option that differs.

    One that an older release did not have cannot differ, so an upgrade needs no new topic.

    >>> disagreements({"max_bins": 64, "by_each": ["country"]}, {"max_bins": 128})
    {'max_bins': '--max-bins'}
    """
    differing = (name for name in here if name in there and here[name] != there[name])
    return {name: "--" + name.replace("_", "-") for name in differing}
