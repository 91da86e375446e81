"""The time that the latest blocks of a sequence agree on.

A block's upper quartile says where time stands, and the distance between its quartiles says how
fast it moves. Neither is moved by a few strays.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from rocstream.arrays import Floats

LATENESS_S = 2.0
"""Events this far out of order are still put in their place for drift tests and the label join."""
EVENTS_TO_A_STRAY = 1000
"""One event in this many may be a stray."""
APART_S = 60.0
"""Times this far apart belong to different bursts, and one this far behind is misdated."""
BLOCK_EVENTS = 64
AGREEING_BLOCKS = 4
REACH = 12
"""How many distances between quartiles a time may lie past the oldest of the agreeing blocks."""

# However long the sequence, this many blocks confirm a jump, and this many can refute one.
_CONFIRMING_BLOCKS, _REFUTING_BLOCKS = 64, 32
# A whole block that lies this far before those that follow it has times such as zero.
AGES_S = 10 * 365 * 86_400.0
LONGEST_LULL_S = 3 * 86_400.0
"""A night or a weekend may hold only a few events, and those are no strays."""
_DAY_S = 86_400.0
# Traffic that stops each day may do so this much sooner or later, and for this many times as long.
_LULL_SLACK_S, _LULL_STRETCH = 1800.0, 1.5
_KEPT_LULLS = 32


@dataclass
class Consensus:
    """Its fields are plain data."""

    time: float = -math.inf
    reach: float = LATENESS_S
    """How far past `time` an event is trusted."""
    first_times: list[float] = field(default_factory=lambda: [-math.inf, -math.inf])
    """The earliest that one of the first events can plausibly be, and a typical such time."""
    burst_limit: float = -math.inf
    """The latest time that would still belong to the current burst."""
    quartiles: list[float] = field(default_factory=list)
    spreads: list[float] = field(default_factory=list)
    blocks: int = 0
    jumping_blocks: int = 0
    """How many blocks in a row have been out of reach."""
    before_jump: float = -math.inf
    supporting_blocks: int = 0
    refuting_blocks: int = 0
    """Since the last jump: the blocks that kept to it, and those in a row that ignored it."""
    lulls: list[list[float]] = field(default_factory=list)
    """For each recent block that lay out of reach: the time then agreed, and the block's lead."""

    def take(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Given the quartiles of further blocks, the agreed time and the reach after each."""
        quartiles = np.concatenate([self.quartiles, upper])
        spreads = np.concatenate([self.spreads, upper - lower])
        if not self.quartiles:
            # A first burst has no gap before it to tell it from a steady flow: it is one instant.
            self.burst_limit = float(lower[0])
        if len(gaps := (np.abs(quartiles[1:] - quartiles[:-1]) >= APART_S).nonzero()[0]):
            self.burst_limit = float(quartiles[gaps[-1] + 1]) + APART_S
        if self.first_times[1] == -math.inf and len(quartiles) >= AGREEING_BLOCKS:
            self._begin(quartiles[:AGREEING_BLOCKS], spreads[:AGREEING_BLOCKS])
        lacking = AGREEING_BLOCKS - 1 - len(self.quartiles)
        self.quartiles = quartiles[1 - AGREEING_BLOCKS :].tolist()
        self.spreads = spreads[1 - AGREEING_BLOCKS :].tolist()
        if lacking:
            # Nothing is agreed until there are enough blocks to agree.
            quartiles = np.concatenate([[-np.inf] * lacking, quartiles])
            spreads = np.concatenate([[spreads[0]] * lacking, spreads])
        lowest = _two_lowest(quartiles)[0]
        # A block with a jump in it has a wide spread, and one within a burst has none.
        reaches = np.maximum(REACH * _two_lowest(spreads)[1], LATENESS_S)
        agreed = np.maximum.accumulate(np.concatenate([[self.time], lowest]))
        far = np.maximum(reaches, APART_S)
        if (lowest > agreed[:-1] + far).any():
            agreed[1:] = [*map(self._step, lowest.tolist(), upper.tolist(), far.tolist())]
        else:  # `_step` for all the blocks at once, since none is part of a jump
            behind = upper < agreed[:-1] - far
            others = (~behind | (upper <= self.before_jump - far)).nonzero()[0]
            last_other = int(others[-1]) if len(others) else -1 - self.refuting_blocks
            self.blocks += len(lowest)
            self.supporting_blocks += len(lowest) - int(np.count_nonzero(behind))
            self.jumping_blocks, self.refuting_blocks = 0, len(lowest) - 1 - last_other
        self._note_lulls(agreed[:-1], upper - agreed[:-1], reaches)
        self.time, self.reach = float(agreed[-1]), float(reaches[-1])
        return agreed[1:], reaches

    def _note_lulls(self, agreed: Floats, leads_s: Floats, reaches: Floats) -> None:
        if leads_s.max() > APART_S:
            reached = np.maximum(np.append(self.reach, reaches[:-1]), APART_S)
            found = (reached < leads_s) & (leads_s <= LONGEST_LULL_S)
            self.lulls += np.array([agreed, leads_s]).T[found][-_KEPT_LULLS:].tolist()
            del self.lulls[:-_KEPT_LULLS]

    def usual_lull_s(self) -> float:
        """How far events may run ahead now, as they did at this hour on earlier days.

        The day with the shortest lull decides, so that a weekend does not excuse a weekday.
        """
        by_day: dict[int, float] = {}
        for start, lead_s in self.lulls:
            days = round((self.time - start) / _DAY_S)
            if days and abs(self.time - start - days * _DAY_S) <= _LULL_SLACK_S + self.reach:
                by_day[days] = max(by_day.get(days, 0.0), lead_s)
        return _LULL_STRETCH * min(by_day.values(), default=0.0)

    def _begin(self, uppers: Floats, spreads: Floats) -> None:
        lowers = uppers - spreads
        typical = float(lowers[lowers > lowers[-1] - AGES_S].min())
        self.first_times = [typical - max(REACH * float(np.sort(spreads)[1]), APART_S), typical]

    def _step(self, lowest: float, upper: float, far: float) -> float:
        """One block that may be part of a jump. A jump must outlast any run of strays."""
        self.blocks += 1
        behind, jumping = upper < self.time - far, lowest > self.time + far
        self.supporting_blocks += not behind
        refuting = behind and upper > self.before_jump - far
        self.refuting_blocks = (self.refuting_blocks + 1) * refuting
        self.jumping_blocks = (self.jumping_blocks + 1) * jumping
        if jumping:
            if self.jumping_blocks < min(self.blocks // EVENTS_TO_A_STRAY, _CONFIRMING_BLOCKS):
                return self.time
            self.supporting_blocks = AGREEING_BLOCKS - 1 + self.jumping_blocks
            self.before_jump, self.jumping_blocks = self.time, 0
        self.time = max(self.time, lowest)
        return self.time

    def jump_is_doubtful(self, further_blocks: int = 0) -> bool:
        """Whether so few blocks have kept to the last jump that they may have been strays."""
        return self.supporting_blocks <= 4 * (self.blocks + further_blocks) / EVENTS_TO_A_STRAY

    def take_back_jump(self) -> bool:
        """Go back if the last jump was a run of strays, after which time went on as before."""
        if not (self.jump_is_doubtful() and self.refuting_blocks >= _REFUTING_BLOCKS):
            return False
        self.time, self.supporting_blocks = min(self.quartiles), self.blocks
        if self.first_times[1] > self.time:
            self.first_times = [self.time - APART_S, self.time]
        return True


def _two_lowest(values: Floats) -> tuple[Floats, Floats]:
    """The lowest and the second lowest value of each four in a row."""
    low, high = np.minimum(values[:-1], values[1:]), np.maximum(values[:-1], values[1:])
    second = np.minimum(np.maximum(low[:-2], low[2:]), np.minimum(high[:-2], high[2:]))
    return np.minimum(low[:-2], low[2:]), second
