"""What a clock will make of times that it has not seen yet. Importing this module imports numba.

Showing a `Clock` a time costs as much as a hundred events do. So a compiled window goes on from a
copy of the clock's state, for as long as nothing unusual happens, and asks the clock when it does.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from rocstream.eventtime.clock import Clock
from rocstream.eventtime.consensus import (
    AGREEING_BLOCKS,
    APART_S,
    BLOCK_EVENTS,
    LATENESS_S,
    REACH,
    Consensus,
)
from rocstream.scores.kernels.compiling import step

OUTLOOK = np.dtype(
    [
        ("newest", "f8"),
        ("is_sure", "?"),  # whether the clock's `now` is `newest`
        ("earliest", "f8"),  # an older event could show that a jump was false
        ("next_suspect", "f8"),  # the first time past `now` that the clock has seen, or infinity
        ("is_unusual", "?"),  # whether the last block needs more than the everyday rule
        ("block", "f8", BLOCK_EVENTS),  # ascending
        ("block_events", "i8"),
        ("agreed", "f8"),  # these four are as in `Consensus`
        ("reach", "f8"),
        ("quartiles", "f8", AGREEING_BLOCKS),
        ("spreads", "f8", AGREEING_BLOCKS),
    ],
    align=True,
)
Outlook: TypeAlias = Any


def outlook_of(clock: Clock) -> tuple[Any, ...]:
    """The fields of an `OUTLOOK`."""
    state, now = clock.state(), clock.now
    agreed, block, ahead = Consensus(*state["consensus"]), state["block"], state["ahead"]
    lacking = AGREEING_BLOCKS - len(agreed.quartiles)
    return (
        now,
        True,
        now - LATENESS_S if clock.trusted < now else -math.inf,
        ahead.min(where=ahead > now, initial=math.inf),
        bool(agreed.refuting_blocks) and not len(block),
        sorted(block.tolist()) + [0.0] * (BLOCK_EVENTS - len(block)),
        len(block),
        agreed.time,
        agreed.reach,
        [-math.inf] * lacking + agreed.quartiles,
        [0.0] * lacking + agreed.spreads,
    )


@step
def follows(outlook: Outlook, time: float) -> bool:
    """Whether `now` is sure to be the newest time, once the clock has seen this one."""
    if time <= outlook.newest:
        return bool(outlook.is_sure)
    is_short_step = outlook.is_sure and time - outlook.newest <= LATENESS_S
    return bool(is_short_step or time <= outlook.agreed + outlook.reach)


@step
def must_ask(outlook: Outlook, time: float) -> bool:
    """Whether this time might send the clock back, or on to a suspect."""
    if outlook.is_unusual or time < outlook.earliest:
        return True
    if outlook.next_suspect == math.inf:
        return False
    return bool(time > min(outlook.agreed + outlook.reach, outlook.next_suspect - outlook.reach))


@step
def _agree(outlook: Outlook, lower: float, upper: float) -> None:
    """`Consensus.take` for a block that is neither part of a jump nor far behind."""
    quartiles, spreads = outlook.quartiles, outlook.spreads
    lowest, narrowest, second_narrowest = upper, upper - lower, math.inf
    for at in range(AGREEING_BLOCKS - 1):
        quartiles[at], spreads[at] = quartiles[at + 1], spreads[at + 1]
        lowest = min(lowest, quartiles[at])
        second_narrowest = min(second_narrowest, max(narrowest, spreads[at]))
        narrowest = min(narrowest, spreads[at])
    quartiles[-1], spreads[-1] = upper, upper - lower
    outlook.reach = max(REACH * second_narrowest, LATENESS_S)
    far = max(outlook.reach, APART_S)
    outlook.is_unusual = lowest > outlook.agreed + far or upper < outlook.agreed - far
    outlook.agreed = max(outlook.agreed, lowest)


@step
def see(outlook: Outlook, time: float) -> None:
    outlook.is_sure, outlook.newest = follows(outlook, time), max(outlook.newest, time)
    block, at = outlook.block, outlook.block_events
    while at and block[at - 1] > time:
        block[at] = block[at - 1]
        at -= 1
    block[at] = time
    outlook.block_events += 1
    if outlook.block_events == BLOCK_EVENTS:
        outlook.block_events = 0
        _agree(outlook, block[BLOCK_EVENTS // 4], block[3 * BLOCK_EVENTS // 4])
