"""Upgrades of drift state."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_ROWS = {"roc_auc": [0], "prevalence": [1], "calibration": [2], "score": list(range(9))}


def _feed_2(feed: dict[str, Any]) -> dict[str, Any]:
    """Version 2 has one watch for all the kinds of a track, and learns cycles and wander."""
    method, *reference = feed["origin"]
    if method == "histogram":
        feed["scores"] = _track_2(feed["scores"], 11) | {"threshold": None}
        probabilities = "calibration" in feed["labels"]["watches"]
        feed["labels"] = _track_2(feed["labels"], 8) | {"labels": [None, -math.inf, probabilities]}
    for name in ("scored", "labelled"):
        if (panes := feed[name]) is not None:
            feed[name] = {
                "ready": [[events] for events in panes["untimed"]],
                "timed": panes["timed"] and [*panes["timed"], None],
                "binned": [[bins, start_s, 0] for start_s, bins in panes["binned"]],
            }
    episodes = [[*it, None if it[2] is None else "recovered"] for it in feed["episodes"]]
    return feed | {
        "origin": [method, *reference[1:]],
        "episodes": [episodes, feed["counts"]],
        "activity": [math.inf, math.inf, -math.inf, 0.0],
    }


def _track_2(track: dict[str, Any], measures: int) -> dict[str, Any]:
    """The blocks that were held become the whole history, and the reference stands for the rest."""
    watches, counts = track["watches"], track["cutter"]["counts"]
    held = min(watch["running"].shape[-1] for watch in watches.values())
    last = watches.get("prevalence") or watches["score"]
    blocks, dropped = held - 1, last["blocks"] + 1 - held
    # Blocks used to count by their weight, and now count by their events.
    weight = float(np.diff(last["running"][0, 0, [-held, -1]])[0])
    scale = blocks * counts[3] / max(counts[2], 1) / weight if weight else 1.0
    scales = np.array([scale, scale, scale**2, scale**2])[:, None]

    def widened(kind: str, sums: Any) -> Any:
        wide = np.zeros((5, measures, *sums.shape[2:]))
        wide[:4, _ROWS[kind]] = (sums.T * scales.T).T
        return wide

    nothing = np.zeros((5, measures))
    running, baseline, given, standings = np.zeros((5, measures, held)), nothing, nothing, {}
    for kind, watch in watches.items():
        origin = watch["running"][..., -held, None]
        sums = widened(kind, watch["running"][..., -held:] - origin)
        running += sums
        if watch["reference"] is None:
            continue
        reference, floor = widened(kind, watch["reference"]), max(watch["floor"] - dropped, 0)
        baseline, given = baseline + reference, given + reference * watch["given"]
        alarm = None
        if watch["sign"]:
            at_start = widened(kind, watch["marks"] - origin)[..., 0]
            block = max(watch["alarmed"] - dropped, floor)
            alarm = [
                _ROWS[kind][watch["measure"]],
                watch["sign"],
                floor,
                block,
                at_start,
                reference,
            ]
        standings[kind] = [reference - (alarm[4] if alarm else sums[..., floor]), floor, alarm]
    if "prevalence" in standings:
        standings["vanished"] = [*standings["prevalence"][:2], None]
    mean = baseline[1] / np.maximum(baseline[0], 1e-100)
    unit = baseline[2] / np.maximum(baseline[3], 1e-100)
    spread = np.where(unit > 0, unit / np.maximum(mean * (1 - mean), 1e-9), 1.0)
    # The blocks' own times were not kept, so each gets the time of the last.
    facts = np.full((4, held), math.nan if counts[1] is None else counts[1])
    facts[0] = -math.inf if counts[1] is None else counts[1]
    facts[1] = np.linspace(counts[3] * dropped / max(last["blocks"], 1), counts[3], held).round()
    facts[0, 0] = -math.inf
    reviewed = max(blocks * 2 // 3, 2) if last["reviewed"] else 0
    watch = {
        "history": [np.arange(held), running, facts],
        "learner": [0, 0, 0, np.zeros((5, measures, 1)), None],
        "standings": standings,
        "usual": [baseline, spread, np.zeros((measures, 1)), np.zeros((measures, 1))],
        "terms": [0.01],
        "plain": [reviewed, given, 0.0, False, False, math.nan, math.nan, [math.nan] * 3],
    }
    cutter = track["cutter"] | {"counts": [*counts, 0, facts[3, -1], math.inf, 0]}
    return {"cutter": cutter, "skipped": track["skipped"], "cuts": track["cuts"], "watch": watch}


def _detector_2(detector: dict[str, Any]) -> dict[str, Any]:
    return detector | {"feed": _feed_2(detector["feed"]), "newest_s": -math.inf}


STEPS: dict[str, list[Callable[[Any], Any]]] = {"drift": [_feed_2], "drift detector": [_detector_2]}
