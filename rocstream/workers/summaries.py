"""What a worker tells the server, and its bytes.

A summary is a `packing` record that holds a format number, a size, and a second record compressed
with Zstandard. That record's bytes are first dealt into 8 rows, which puts the exponents of floats
next to each other.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rocstream.arrays import Floats
from rocstream.batch import Batch, Names
from rocstream.errors import UserError
from rocstream.packing import FormatError, NewerFormatError, pack, unpack, version_of
from rocstream.scores.bins import Bins
from rocstream.scores.inputs import usable_weights

REPORT_S = 1.0
"""How often a worker reports, at most."""
MAX_BYTES = 1_000_000
"""The most that a summary holds, before or after compression. Brokers take this by default."""

_KIND, _BODY = "summary", "summary body"
_FORMAT = version_of(_BODY)
_LAST_S = 1e12
_DECIMAL_SCALES = (10**2, 10**4, 10**6, 10**8)
_ZSTD = pa.Codec("zstd", 1)

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
Time = Annotated[float, msgspec.Meta(ge=-_LAST_S, le=_LAST_S)]
ClockReading = Annotated[float, msgspec.Meta(le=_LAST_S)]
"""A clock starts at minus infinity."""


class Coverage(NamedTuple):
    """The offsets of one partition that a transaction covers."""

    topic: str
    partition: Count
    start: Count
    end: Count
    passed: ClockReading
    """The event time before which the partition is then complete."""
    idle: bool = False
    """Whether it had nothing more to read."""
    cut_back: bool = False
    """Whether its log was cut back to `start`, so that these offsets hold new records."""


class FoldedSecond(NamedTuple):
    """One score of the events that share a model, all segments, a second and a second of stamp."""

    model: str
    segment: str
    by_each: dict[str, str]
    column: Count
    time: Time
    """Of its newest event."""
    stamp: Time
    bins: Any


@dataclass(frozen=True)
class Summary:
    """One message. A transaction may need several; the `last` has its counts and ends it."""

    settings: dict[str, Any]
    topics: dict[str, tuple[str, Count]]
    """The id of each topic, and how many partitions it has."""
    progress: list[Coverage]
    last: bool = True
    read: Count = 0
    rejected: dict[str, Count] = field(default_factory=dict)
    misdated: dict[str, Count] = field(default_factory=dict)
    negative: str | None = None
    """The label that the worker takes as negative, although no option names it."""
    panes: list[FoldedSecond] = field(default_factory=list)
    rows: Any = None
    """A `Batch` of the events whose panes are too small to gain from a histogram."""


def encode(summary: Summary, max_bytes: int = MAX_BYTES) -> Iterator[bytes]:
    """The messages that carry a summary, none of them longer than `max_bytes`."""
    room = max_bytes - max_bytes // 128 - 128  # compression can add a little
    panes = [pane._replace(bins=pane.bins.state()) for pane in summary.panes]
    rows = None if summary.rows is None else _rows_state(summary.rows)
    body = pack(_BODY, vars(summary) | {"panes": panes, "rows": rows})
    if len(body) <= room:
        dealt = np.frombuffer(body + bytes(-len(body) % 8), np.uint8).reshape(-1, 8).T.tobytes()
        yield pack(_KIND, [_FORMAT, len(body), _ZSTD.compress(dealt, asbytes=True)])
        return
    for part in _split(summary, 1 + int(1.1 * len(body)) // room):
        yield from encode(part, max_bytes)


def _split(summary: Summary, pieces: int) -> list[Summary]:
    panes, rows = summary.panes, summary.rows
    parts: list[dict[str, Any]]
    if panes and rows is not None:
        parts = [{"rows": None}, {"panes": []}]
    elif (size := len(panes or rows or ())) > 1:
        step = math.ceil(size / pieces)
        cuts = [slice(start, start + step) for start in range(0, size, step)]
        parts = [{"panes": panes[cut]} if panes else {"rows": rows.take(cut)} for cut in cuts]
    else:
        raise UserError("a summary does not fit in a message; raise the topic's max.message.bytes")
    for part in parts[:-1]:
        part |= {"last": False, "read": 0, "rejected": {}, "misdated": {}}
    return [replace(summary, **part) for part in parts]


def decode(message: bytes) -> Summary:
    """Raises FormatError for bytes that are not a sound summary."""
    return unpack(_BODY, unpack(_KIND, message, _body), _summary)


def _body(envelope: list[Any]) -> bytes:
    if type(envelope[0]) is int and envelope[0] > _FORMAT:
        raise NewerFormatError(
            f"the summary has format {envelope[0]}; this release reads format {_FORMAT}"
        )
    _, size, compressed = msgspec.convert(envelope, tuple[int, int, bytes])
    if not 0 < size <= MAX_BYTES:
        raise ValueError(f"it claims to hold {size} bytes")
    try:
        dealt = _ZSTD.decompress(compressed, size + -size % 8, asbytes=True)
    except OSError as error:
        raise ValueError(error) from None
    return np.frombuffer(dealt, np.uint8).reshape(8, -1).T.tobytes()[:size]


def _summary(data: Any) -> Summary:
    summary = msgspec.convert(data, Summary)
    panes = [pane._replace(bins=Bins.from_state(pane.bins)) for pane in summary.panes]
    rows = None if summary.rows is None else _rows(summary.rows)
    if not all(it.topic in summary.topics and it.start <= it.end for it in summary.progress):
        raise ValueError("its offsets contradict each other")
    if not all(0 < pane.bins.events < 1 << 53 for pane in panes):
        raise ValueError("a pane has no events, or too many")
    return replace(summary, panes=panes, rows=rows)


def check_shape(summary: Summary, columns: int, classes: int) -> None:
    """Raise FormatError unless it has these many scores to an event, and these many classes."""
    rows = summary.rows
    fits = all(pane.column < columns for pane in summary.panes) and (
        rows is None
        or (
            len(rows.scores) == columns
            and rows.label.max() < (classes or 2)
            and not ((classes or columns == 1) and np.isnan(rows.scores).any())
        )
    )
    if not fits:
        raise FormatError("the summary is damaged: its events do not fit its settings")


def _narrow(whole: NDArray[Any]) -> tuple[int, NDArray[Any]]:
    """Whole numbers as their least, and the rest in as few bytes as will do."""
    low = int(whole.min())
    return low, (whole - low).astype(np.min_scalar_type(int(whole.max()) - low))


def _rows_state(rows: Batch) -> dict[str, Any]:
    """Times go as whole seconds, but for each model's newest, which has a gauge of its own."""
    assert rows.time is not None and rows.stamp is not None
    seconds = np.floor(rows.time)
    codes = np.zeros(len(rows), np.int32) if rows.model is None else rows.model.codes
    newest = np.full(codes.max() + 1, -np.inf)
    np.maximum.at(newest, codes, rows.time)
    exact = (rows.time == newest[codes]).nonzero()[0]
    exact = exact[np.unique(codes[exact], return_index=True)[1]]
    return {
        "scores": _scores_state(rows.scores),
        "label": _narrow(rows.label),
        "weight": rows.weight,
        "second": _narrow(seconds),
        "lateness": _narrow(np.floor(rows.stamp) - seconds),
        "exact": [exact, rows.time[exact]],
        "model": _names_state(rows.model),
        "segment": _names_state(rows.segment),
        "by_each": {name: _names_state(column) for name, column in rows.by_each.items()},
    }


def _scores_state(scores: Floats) -> list[Any]:
    """Scores that were rounded to a few decimals go as whole numbers, in half the bytes."""
    if np.abs(scores).max() < 1e6:
        for scale in _DECIMAL_SCALES:
            # A sample rules most scales out.
            if all(np.array_equal(np.rint(s * scale) / scale, s) for s in (scores[:, :99], scores)):
                return [scale, *_narrow(np.rint(scores * scale))]
    return [None, 0, scores]


def _names_state(column: Names | None) -> list[Any] | None:
    if column is None:
        return None
    used = np.bincount(column.codes) > 0
    names = [column.names[code] for code in used.nonzero()[0].tolist()]
    return [_narrow((used.cumsum() - 1)[column.codes]), names]


def _rows(state: dict[str, Any]) -> Batch:
    scale, least, scores = state["scores"]
    if scale in _DECIMAL_SCALES:
        scores = (scores.astype(np.uint64, casting="safe") + float(least)) / scale
    scores = scores.astype(np.float64, casting="equiv")
    _, size = scores.shape

    def column(narrowed: list[Any], low: float, high: float) -> NDArray[np.float64]:
        least, rest = narrowed
        whole: NDArray[np.float64] = rest.astype(np.uint64, casting="safe") + float(least)
        if whole.shape != (size,) or not low <= whole.min() <= whole.max() <= high:
            raise ValueError("a column of its events is out of range")
        return whole

    def names(saved: list[Any]) -> Names:
        text = msgspec.convert(saved[1], list[str])
        return Names(column(saved[0], 0, len(text) - 1).astype(np.int32), text)

    time = column(state["second"], -_LAST_S, _LAST_S)
    stamp = time + column(state["lateness"], -2 * _LAST_S, 2 * _LAST_S)
    exact, times = state["exact"]
    weight = state["weight"]
    if not (
        np.array_equal(time[exact], np.floor(times))
        and not np.isinf(scores).any()
        and not np.isnan(scores).all(axis=0).any()
        and (weight is None or (weight.shape == (size,) and weight.dtype == np.float64))
        and (weight is None or usable_weights(weight).all())
    ):
        raise ValueError("its events are not sound")
    time[exact] = times
    label = column(state["label"], 0, 2**15 - 1).astype(np.int16)
    model, segment = (
        None if state[it] is None else names(state[it]) for it in ("model", "segment")
    )
    fields = msgspec.convert(state["by_each"], dict[str, Any])
    by_each = {name: names(saved) for name, saved in fields.items()}
    return Batch(scores, label, time, weight, model, segment, stamp=stamp, by_each=by_each)
