"""The settings that workers and their server must share, and those that neither can honour."""

from typing import Any

from rocstream.commands.fields import event_fields
from rocstream.commands.options import OPTIONS, Invalidates, Settings, flag, invalidating
from rocstream.monitor.settings import PANE_BINS
from rocstream.scores.bins import Budget

# The panes of shorter windows are under a second long.
_SHORTEST_WINDOW_S = 10


def agreed(settings: Settings) -> dict[str, Any]:
    """By the name of the option, as plain data."""
    return {name: settings.plain(name) for name in invalidating(Invalidates.SUMMARIES)} | {
        "score": [*event_fields(settings).scores],
        "threshold": sorted({score for _, score in settings.threshold}),
        "max_bins": settings.max_bins or PANE_BINS,
    }


def pane_budget(settings: Settings) -> Budget:
    """Fine enough to give both the windows' bins and the drift tests' bins."""
    budget = settings.monitor().budget
    return Budget(max(budget.max_bins or 0, PANE_BINS) + len(budget.thresholds), budget.thresholds)


def refuse_unmergeable(settings: Settings) -> None:
    """Raise ValueError for anything that summaries cannot give the right answer to."""
    refusals = [
        (
            f"--window {window.name}",
            "workers read in no one order, so there are no last N events"
            if window.size
            else f"summaries are by the second; use {_SHORTEST_WINDOW_S}s or more",
        )
        for window in settings.window
        if window.span_s < _SHORTEST_WINDOW_S
    ]
    if settings.id:
        refusals += [("the label join (--id)", "join the labels upstream of the workers")]
    if settings.unlabelled:
        refusals += [("--unlabelled", "workers count labelled events only")]
    if settings.drift_method != "histogram" and not settings.no_drift:
        refusals += [(f"--drift-method {settings.drift_method}", "it needs the events in order")]
    if refusals:
        what, why = refusals[0]
        raise ValueError(f"{what} cannot be used with --summary-topic: {why}")


def differences(here: dict[str, Any], workers: dict[str, Any]) -> str:
    return "; ".join(
        f"{flag(name)} is {workers.get(name)!r:.200} in the workers and {own!r} here"
        for name, own in here.items()
        if workers.get(name, Settings().plain(name) if name in OPTIONS else None) != own
    )
