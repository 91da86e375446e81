"""Upgrades of the tree of records in which a pipeline or a `Monitor` saves its engine."""

import json
import math
from collections.abc import Callable
from typing import Any

Branch = dict[str, Any]
Read = Callable[[str, bytes], Any]
Write = Callable[[str, Any], bytes]


def _saved_monitor_2(saved: list[Any]) -> dict[str, Any]:
    """The order of a mapping's scores is saved too, and the label that was taken as negative."""
    return {"classes": saved[0], "tree": saved[1], "columns": None, "negative": None}


STEPS: dict[str, list[Callable[[Any], Any]]] = {"saved monitor": [_saved_monitor_2]}


def tree_2(tree: Branch, read: Read, write: Write) -> Branch:
    """Version 1 had one clock for all models, and kept drift state with each series' windows.

    `write` makes a record at version 1 of its kind. The kinds that this reads are no longer made.
    """
    if "own" not in tree:
        return tree
    totals = read("monitor", tree["own"])
    series: Branch = {}
    models: Branch = {}
    places = {}
    for key in totals["series"]:
        model, segment, _ = key
        old, name = tree["series"][json.dumps(key)], json.dumps([*key, None])
        last_time, heard_at, *clock = read("series", old["own"])
        series[name] = {it: old[it] for it in ("labelled", "predictions") if it in old}
        first_time = last_time
        if "timeline" in old:
            series[name]["history"], first_time = _history(read("timeline", old["timeline"]), write)
        series[name]["times"] = write("series times", [first_time, last_time, last_time])
        places[model, segment] = [model, None, segment, totals["added"] // len(totals["series"])]
        if json.dumps(model) not in models:
            time = _model_time(totals, last_time, _now(*clock))
            models[json.dumps(model)] = {
                "time": write("model time", [heard_at, heard_at, totals["added"], time]),
                "alarms": {"series": {}},
            }
        if "drift" in old:
            models[json.dumps(model)]["alarms"]["series"][name] = old["drift"]
    watermark = -math.inf if totals["watermark"] is None else totals["watermark"]
    counts = {"events": totals["events"], "rejected": totals["rejected"], "misdated": {}}
    return {
        "pipeline": write("pipeline", counts | {"acceptances": [], "streams": {}}),
        "engine": write(
            "engine", [totals["added"], watermark, totals["overflow"], [*places.values()], [0, 0]]
        ),
        "models": models,
        "series": series,
        "contests": tree.get("contests", {}),
    }


def _now(newest: float, second: float) -> float:
    return second if newest - 60 * 86_400 > second > -math.inf else newest


def _model_time(totals: dict[str, Any], last_time: float, stamped: float) -> dict[str, Any]:
    """`stamped` is the model's own clock, which ran only where the sources gave no watermark."""
    scored, labelled = (min(_now(*totals[it]), last_time) for it in ("clock", "labelled_clock"))
    watermark = stamped - 2 if totals["watermark"] is None else min(totals["watermark"], scored)
    readings = scored, labelled, max(stamped, watermark)
    clocks = [{"trusted": time, "events": totals["added"]} for time in readings]
    return {"clocks": clocks, "watermark": watermark, "aside": None}


def _history(timeline: list[Any], write: Write) -> tuple[Branch, float]:
    timed, events, length, periods = timeline
    rows = [[at * length, (at + 1) * length, periods[at]] for at in sorted(periods)]
    timed = timed and bool(rows)
    latest: list[Any] = [timed, events, rows[-1][0] if rows else -math.inf, []]
    records = {"periods": write("periods", rows), "latest": write("latest events", latest)}
    return records, rows[0][0] if timed else math.inf
