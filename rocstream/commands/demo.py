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
    "Simulated data. The champion swings as usual for 20 seconds, fails in one country for 20, "
    "and recovers. This repeats every two minutes."
)
EVENTS_PER_S = 1500
HISTORY_S = 180
"""The demo begins with this much healthy past, so that the usual range is known at once."""
BROKEN_FROM_S, BROKEN_TO_S = 20, 40

_CYCLE_S = 120
_SWING, _SWING_S = 0.08, 6
_FRAUD_RATE = 0.08
_SEGMENTS = {
    "country": {"de": 0.25, "fr": 0.2, "es": 0.15, "it": 0.15, "nl": 0.15, "pl": 0.1},
    "channel": {"web": 0.5, "app": 0.3, "store": 0.2},
}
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
        by_each=tuple(_SEGMENTS),
        window=(Window.parse("15s"), Window.parse("5m")),
        no_state=True,
    )


def _live() -> Iterator[bytes]:
    rng, start = np.random.default_rng(), time.time()
    for from_s in range(-HISTORY_S, 0, 10):
        yield simulate(rng, start, from_s, from_s + 10)
    for tick in itertools.count():
        time.sleep(max(start + (tick + 1) * _TICK_S - time.time(), 0))
        yield simulate(rng, start, tick * _TICK_S, (tick + 1) * _TICK_S)


def simulate(rng: np.random.Generator, start: float, from_s: float, to_s: float) -> bytes:
    """JSON Lines for a stretch of the story, in which the champion loses a feature in Germany."""
    size = round((to_s - from_s) * EVENTS_PER_S)
    elapsed = np.linspace(from_s, to_s, size, endpoint=False)
    segments = {
        field: rng.choice(list(shares), size, p=list(shares.values()))
        for field, shares in _SEGMENTS.items()
    }
    phase = np.maximum(elapsed, 0) % _CYCLE_S
    broken = (phase >= BROKEN_FROM_S) & (phase < BROKEN_TO_S) & (segments["country"] == "de")
    # Fraud is sometimes plainer and sometimes less so, for every model and in every segment.
    plainness = 1 + _SWING * np.sin(2 * np.pi * elapsed / _SWING_S)
    fraud = rng.random(size) < _FRAUD_RATE
    shared = rng.normal(size=size)

    def model(separation: float, kept: Floats | float) -> Floats:
        signal = separation * plainness * kept * fraud
        evidence = 0.8 * shared + 0.6 * rng.normal(size=size) + signal
        logit = separation * (evidence - separation / 2) + math.log(_FRAUD_RATE / (1 - _FRAUD_RATE))
        scores: Floats = np.round(1 / (1 + np.exp(-logit)), 6)
        return scores

    columns = segments | {
        "timestamp": start + elapsed,
        "fraud": fraud,
        "champion": model(2.1, np.where(broken, 0.15, 1)),
        "challenger": model(1.7, 1),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    events = [dict(zip(columns, row, strict=True)) for row in rows]
    return msgspec.json.Encoder().encode_lines(events)
