"""The record of a series' episodes."""

import math
from dataclasses import astuple, replace
from typing import Any

from rocstream.drift.results import KINDS, Change, Ending, Episode, Kind

MAX_EPISODES = 100


class Episodes:
    """The latest episodes in order, and how many of each kind have ever begun."""

    def __init__(self) -> None:
        self.latest: list[Episode] = []
        self.counts: dict[Kind, int] = dict.fromkeys(KINDS, 0)

    def open_kinds(self) -> list[Kind]:
        return [episode.kind for episode in self.latest if episode.ended is None]

    def record(self, change: Change, size: float) -> bool:
        """Begin or end an episode. Says whether that changed anything."""
        if change.drifting == (change.kind in self.open_kinds()):
            return False
        if not change.drifting:
            self.end(change.kind, change.at, change.time, size, "recovered")
            return True
        self.counts[change.kind] += 1
        self.latest.append(Episode(change.kind, change.at, None, change.time, None, size))
        self.latest.sort(key=lambda it: in_order(it.start_time, it.start_event, it.kind))
        if len(self.latest) > MAX_EPISODES:
            self.latest.remove(next(it for it in self.latest if it.ended))
        return True

    def end(self, kind: Kind, at: int, time: float | None, size: float, ended: Ending) -> None:
        self.latest = [
            replace(episode, end_event=at, end_time=time, size=size, ended=ended)
            if episode.kind == kind and episode.ended is None
            else episode
            for episode in self.latest
        ]

    def state(self) -> list[Any]:
        return [[astuple(episode) for episode in self.latest], dict(self.counts)]

    def restore(self, state: list[Any]) -> None:
        self.latest, self.counts = [Episode(*fields) for fields in state[0]], dict(state[1])


def in_order(time: float | None, at: int, kind: Kind) -> tuple[float, int, int]:
    return -math.inf if time is None else time, at, KINDS.index(kind)
