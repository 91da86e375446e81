"""``rocstream demo``: a simulated fraud model, live through the pipeline that `serve` runs."""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from rocstream.arrays import Floats
from rocstream.commands.fields import event_fields
from rocstream.commands.options import Settings
from rocstream.commands.serve import serve
from rocstream.decode.messages import MessageDecoder
from rocstream.sources.files import IteratorSource
from rocstream.windows.window_set import Window

log = logging.getLogger("rocstream")

NOTE = (
    "Simulated data. The fraud model is healthy for 20 seconds, degrades for 25, and recovers. "
    "This repeats every two minutes."
)
EVENTS_PER_S = 3000
HISTORY_S = 60
"""The demo begins with this much healthy past, so that drift has its reference at once."""

_CYCLE_S, _BROKEN_FROM_S, _BROKEN_TO_S = 120, 20, 45
_FRAUD_RATE = 0.04
_CHANNELS = ("web", "app", "store")
_TICK_S = 0.2


def demo(settings: Settings) -> None:
    settings = demo_settings(settings)
    decoder = MessageDecoder(event_fields(settings))
    log.info(NOTE)
    source = IteratorSource(
        "demo", "the simulation", lambda: map(decoder.lines, _live()), live=True
    )
    serve(settings, [source], NOTE)


def demo_settings(settings: Settings) -> Settings:
    return replace(
        settings,
        score=("champion", "challenger"),
        label="fraud",
        by=("channel",),
        window=(Window.parse("15s"), Window.parse("5m")),
        no_state=True,
    )


def _live() -> Iterator[bytes]:
    rng, start = np.random.default_rng(), time.time()
    yield simulate(rng, start, -HISTORY_S, 0)
    for tick in itertools.count():
        time.sleep(max(start + (tick + 1) * _TICK_S - time.time(), 0))
        yield simulate(rng, start, tick * _TICK_S, (tick + 1) * _TICK_S)


def simulate(rng: np.random.Generator, start: float, from_s: float, to_s: float) -> bytes:
    """JSON Lines for a stretch of the story, in which a new kind of fraud fools the champion."""
    size = round((to_s - from_s) * EVENTS_PER_S)
    elapsed = np.linspace(from_s, to_s, size, endpoint=False)
    phase = np.maximum(elapsed, 0) % _CYCLE_S
    channel = rng.choice(len(_CHANNELS), size, p=(0.5, 0.3, 0.2))
    fraud = rng.random(size) < _FRAUD_RATE
    disguised = (phase >= _BROKEN_FROM_S) & (phase < _BROKEN_TO_S) & (channel == 0)
    shared = rng.normal(size=size)

    def model(separation: float, fooled: Floats | float) -> list[float]:
        evidence = 0.8 * shared + 0.6 * rng.normal(size=size) + separation * fraud * (1 - fooled)
        logit = separation * (evidence - separation / 2) + math.log(_FRAUD_RATE / (1 - _FRAUD_RATE))
        scores: list[float] = np.round(1 / (1 + np.exp(-logit)), 6).tolist()
        return scores

    columns = {
        "timestamp": (start + elapsed).tolist(),
        "channel": [_CHANNELS[index] for index in channel],
        "fraud": fraud.tolist(),
        "champion": model(2.1, 0.8 * disguised),
        "challenger": model(1.9, 0.0),
    }
    events = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return msgspec.json.Encoder().encode_lines(events)
