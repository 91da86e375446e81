"""How far event time has come in one sequence of events, whatever a few stray times say.

A time is trusted at once if it lies within a few hundred events' worth of what the latest blocks
of times agree on. One further ahead is a suspect, which moves nothing until whole blocks agree.
"""

import math
from collections import Counter
from dataclasses import asdict
from typing import Any, Self

import numpy as np

from rocstream.arrays import Bools, Floats
from rocstream.eventtime.consensus import (
    AGREEING_BLOCKS,
    APART_S,
    BLOCK_EVENTS,
    EVENTS_TO_A_STRAY,
    LATENESS_S,
    LONGEST_LULL_S,
    REACH,
    Consensus,
)
from rocstream.eventtime.times import is_ascending

# While it is young, a sequence ends at its newest time, unless that alone is this far ahead.
_LONE_JUMP_S = 60 * 86_400.0
_SHORT_EVENTS_TO_A_STRAY = 20
_MAX_SUSPECTS = 4096
# At each multiple of this many events, a jump that has since been refuted is taken back.
_REVIEW_EVENTS = 8192
# After this long by the wall clock, nothing is coming to contradict the last events, and after
# this long a burst is over.
_QUIET_S, _BURST_OVER_S = 1.0, 3.0

_NO_TIMES, _NO_BLOCKS = np.empty(0), np.empty((0, BLOCK_EVENTS))


__all__ = ["LATENESS_S", "Clock"]


class Clock:
    """Three readings of event time, from the boldest to the surest: `now`, `trusted`, `passed`.

    >>> times = np.arange(5000.0)
    >>> times[3000] = 4e9
    >>> clock = Clock()
    >>> clock.see(times)
    >>> clock.now, clock.passed, dict(clock.misdated)
    (4999.0, 4997.0, {'ahead': 1})
    """

    def __init__(self, trusted: float = -math.inf) -> None:
        self.trusted = trusted
        """Whatever cannot be undone follows this reading. It goes back only where it proves to have
        followed strays: a long run of them, or one that ended a young sequence before a pause.
        """
        self.misdated = Counter[str]()
        self._before_doubt: float | None = None
        self._events = 0
        self._block: list[float] = []
        self._consensus = Consensus(trusted)
        # The times past `trusted` in ascending order, and the latest unbroken run of suspects.
        self._ahead = self._run = _NO_TIMES
        # The end of the last burst that was over, and how many events had come by then.
        self._closed, self._closed_events = -math.inf, 0
        # The last arrival by the wall clock, and the time that the pauses before it account for.
        self._arrival_s, self._explained = math.inf, -math.inf

    @property
    def first_times(self) -> list[float]:
        """The earliest that one of the first events can plausibly be, and a typical such time."""
        return self._consensus.first_times

    @property
    def passed(self) -> float:
        """The time before which the sequence is complete. No later stamp is earlier."""
        return max(self.trusted - LATENESS_S, self._closed)

    @property
    def now(self) -> float:
        """The newest time that is no stray, as far as is known. It may go back to `trusted`."""
        ahead = self._ahead
        if not len(ahead):
            return self.trusted
        if self._events < AGREEING_BLOCKS * BLOCK_EVENTS:
            second = ahead[-2] if len(ahead) > 1 else self.trusted
            return float(second if ahead[-1] - _LONE_JUMP_S > second > -math.inf else ahead[-1])
        # Several times as many suspects as there can be strays are no strays.
        strays = 2 + 4 * self._events // EVENTS_TO_A_STRAY
        return self._likely(ahead[-strays - 1] if len(ahead) > strays else -math.inf)

    def _likely(self, start: float = -math.inf) -> float:
        """Where time stands if a run of suspects too long to be strays is a real jump."""
        run, step = self._run, max(self._consensus.reach / REACH, LATENESS_S)
        start = self._ahead.max(where=self._ahead <= self._explained, initial=start)
        lone = len(run) == 1 and run[0] - _LONE_JUMP_S > self.trusted > -math.inf
        if len(run) > self._events // EVENTS_TO_A_STRAY and not lone:
            young = self._events < EVENTS_TO_A_STRAY
            jump = run[-1] if young else np.minimum(run[1:], run[:-1]).max()
            start, step = max(start, jump), max(step, 2 * (jump - np.median(run)))
        # Suspects that follow on from there without a gap are no strays either.
        start = max(start, self.trusted)
        chain = np.concatenate([[start], self._ahead[self._ahead > start], [math.inf]])
        return float(chain[(np.diff(chain) > step).argmax()])

    def see(self, times: Floats, arrival_s: float | None = None) -> None:
        """Take in times, none of them NaN, in the order read.

        With their `arrival_s` by the wall clock, a jump no longer than the pause before it is real.
        """
        self._arrive(times, arrival_s)
        self.follow(times)

    def _arrive(self, times: Floats, arrival_s: float | None) -> None:
        if arrival_s is not None and len(times):
            paused_s, self._arrival_s = max(arrival_s - self._arrival_s, 0.0), arrival_s
            start = self.trusted + LATENESS_S
            self._explained = (max(self._explained, start) if len(self._run) else start) + paused_s

    def stamp(self, times: Floats, arrival_s: float | None = None) -> Floats:
        """As `see`, and give each event its place: its own time, unless it is too late for that."""
        self._arrive(times, arrival_s)
        trusted = self.follow(times)
        if trusted is times and (not len(times) or times[0] >= self._closed):
            return times
        return np.maximum(np.maximum(times, trusted - LATENESS_S), self._closed)

    def follow(self, times: Floats) -> Floats:
        """As `see`, and say what `trusted` was after each time."""
        if not len(times):
            return times
        if self._before_doubt is not None:
            if times[0] < self.trusted - max(self._consensus.reach, APART_S):
                self._go_back(self._before_doubt)
            self._before_doubt = None
        ascending = is_ascending(times)
        if ascending and self._continued_by(times) and self.trusted <= times[0]:
            return self._follow(times, in_order=True)
        parts: list[Floats] = []
        while len(times):
            if self._events % _REVIEW_EVENTS == 0 and self._consensus.take_back_jump():
                self._go_back(self._consensus.time)
            size = _REVIEW_EVENTS - self._events % _REVIEW_EVENTS
            # Times that go on rising cannot refute a jump that they make themselves.
            doubtful = self._consensus.jump_is_doubtful(len(times) // BLOCK_EVENTS + 1)
            if ascending and len(parts) > 1 and not doubtful:
                size = len(times)
            part, times = times[:size], times[size:]
            in_order = (ascending or is_ascending(part)) and self._continued_by(part)
            parts.append(self._follow(part, in_order))
        return np.concatenate(parts)

    def _go_back(self, time: float) -> None:
        self._ahead = np.append(self.trusted, self._ahead)
        self.trusted, self._closed, self._explained = time, -math.inf, -math.inf

    def _continued_by(self, times: Floats) -> bool:
        """Whether these ascending times go on from the last ones, none of which is in doubt."""
        latest = max(self._block, default=-math.inf)
        return not len(self._run) and latest <= min(self.trusted, times[0])

    def _follow(self, times: Floats, in_order: bool) -> Floats:
        start, before = len(self._block), self.trusted
        first_limit, first_reach = (
            self._consensus.time + self._consensus.reach,
            self._consensus.reach,
        )
        blocks, agreed, reaches = self._take_blocks(times, in_order)
        self._events += len(times)
        # Each block is judged by what the blocks before it agreed on, and so is the unfinished one.
        limits = np.concatenate([[first_limit], agreed + reaches])
        smooth = in_order and times[-1] <= limits[-1] and (blocks[:, -1] <= limits[:-1]).all()
        if smooth and before <= times[0]:
            self.trust(times[-1])
            return times
        sizes: Any = np.diff(
            np.clip(np.arange(len(limits) + 1) * BLOCK_EVENTS - start, 0, len(times))
        )
        far = np.maximum(np.concatenate([[first_reach], reaches]), APART_S).repeat(sizes)
        if smooth:
            self._count("behind", times < before - far)
            self.trust(times[-1])
            return np.maximum(times, before)
        # Once a block is complete, those of its times that are within the new limit are sure.
        within = blocks.max(axis=1, where=blocks <= limits[1:, None], initial=-np.inf)
        sure = np.maximum.accumulate(np.concatenate([[before], np.maximum(agreed, within)]))
        limit = limits.repeat(sizes)
        suspect = times > limit
        trusted = np.maximum(np.where(suspect, before, times), sure.repeat(sizes))
        np.maximum.accumulate(trusted, out=trusted)
        self._count("behind", times < trusted - far)
        self._keep_suspects(times, suspect, limit)
        self.trust(max(trusted[-1], sure[-1]))
        return trusted

    def _take_blocks(self, times: Floats, in_order: bool) -> tuple[Floats, Floats, Floats]:
        """The blocks that these times complete, each in ascending order; and after each of them,
        the agreed time and the reach.
        """
        if len(self._block) + len(times) < BLOCK_EVENTS:
            self._block += times.tolist()
            return _NO_BLOCKS, _NO_TIMES, _NO_TIMES
        joined = np.concatenate([sorted(self._block), times]) if self._block else times
        whole = len(joined) // BLOCK_EVENTS * BLOCK_EVENTS
        blocks = joined[:whole].reshape(-1, BLOCK_EVENTS)
        blocks = blocks if in_order else np.sort(blocks, axis=1)
        self._block = joined[whole:].tolist()
        lower, upper = blocks[:, BLOCK_EVENTS // 4], blocks[:, 3 * BLOCK_EVENTS // 4]
        return blocks, *self._consensus.take(lower, upper)

    def _keep_suspects(self, times: Floats, suspect: Bools, limit: Floats) -> None:
        """A suspect was a stray if the next trusted event finds it still out of reach."""
        rows, trusted_rows = suspect.nonzero()[0], (~suspect).nonzero()[0]
        if len(rows):
            self._ahead = np.sort(np.concatenate([self._ahead, times[rows]]))
        if len(trusted_rows):
            self._count("ahead", self._run > limit[trusted_rows[0]])
            ended, rows = np.split(rows, [rows.searchsorted(trusted_rows[-1])])
            self._count(
                "ahead", times[ended] > limit[trusted_rows[trusted_rows.searchsorted(ended)]]
            )
            earliest = self.first_times[0] - LONGEST_LULL_S
            self._count("behind", np.append(self._run, times[ended]) < earliest)
            self._run = _NO_TIMES
        self._run = np.concatenate([self._run, times[rows]])[-_MAX_SUSPECTS:]

    def _count(self, reason: str, misdated: Bools) -> None:
        if count := int(np.count_nonzero(misdated)):
            self.misdated[reason] += count

    def trust(self, time: float) -> None:
        """Event time is known to have come this far."""
        self.trusted = max(self.trusted, float(time))
        if len(self._ahead):
            start = self._ahead.searchsorted(self.trusted, side="right")
            self._ahead = self._ahead[start : start + _MAX_SUSPECTS]

    def settle(self, quiet_s: float) -> None:
        """Nothing has come for this long by the wall clock, or for ever if it is infinite.

        A sparse stream would otherwise wait hours for enough events to confirm a jump, and the
        last second of a daily batch would wait for the next day's.
        """
        if quiet_s == math.inf and self.first_times[1] == -math.inf:
            self._begin_without_blocks()
        if quiet_s >= _QUIET_S and len(self._ahead):
            if self._events < EVENTS_TO_A_STRAY and self._before_doubt is None:
                self._before_doubt = self.trusted
            self.trust(self.now if quiet_s == math.inf else min(self._likely(), self.now))
        if quiet_s == math.inf:
            # The sequence may have ended in one of its quiet nights.
            limit = self._consensus.time + self._consensus.usual_lull_s()
            self.trust(self._run.max(where=self._run <= limit, initial=self.trusted))
            self._count("ahead", self._run > self.trusted)
            self._run = _NO_TIMES
        dense = self._consensus.spreads and self._consensus.spreads[-1] < APART_S / 4
        in_burst = dense and self.trusted <= self._consensus.burst_limit
        if quiet_s >= _BURST_OVER_S and in_burst and self._events > self._closed_events:
            self._closed = math.floor(max(self.trusted, self._closed)) + 1.0
            self._closed_events = self._events

    def _begin_without_blocks(self) -> None:
        """In a short sequence, a few times that lie far before all the rest are strays."""
        times = self._ahead
        for strays in range(len(times) // _SHORT_EVENTS_TO_A_STRAY, 0, -1):
            start, span_s = float(times[strays]), times[-1 - strays] - times[strays]
            if start - times[strays - 1] > max(_LONE_JUMP_S, span_s):
                self._consensus.first_times = [start - APART_S, start]
                self.misdated["behind"] += strays
                return

    def state(self) -> dict[str, Any]:
        """Plain data for `rocstream.packing`."""
        return {name: getattr(self, f"_{name}") for name in _SAVED} | {
            "trusted": self.trusted,
            "misdated": dict(self.misdated),
            "block": np.array(self._block),
            "consensus": [*asdict(self._consensus).values()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The reverse of `state`. All but ``trusted`` may be left out."""
        clock = cls(state["trusted"])
        clock.misdated.update(state.get("misdated", {}))
        clock._block = state.get("block", _NO_TIMES).tolist()
        clock._consensus = Consensus(*state.get("consensus", [clock.trusted]))
        for name in state.keys() & _SAVED:
            setattr(clock, f"_{name}", state[name])
        return clock


_SAVED = (
    "events",
    "ahead",
    "run",
    "closed",
    "closed_events",
    "arrival_s",
    "explained",
    "before_doubt",
)
