"""Putting a file's events in order of time, in bounded memory.

Drift and the label join follow event time, while exports often come newest first, or by model.
"""

import itertools
import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.batch import Batch, Decoded, batch_from_state, batch_state
from rocstream.eventtime.order import NewestTimes
from rocstream.eventtime.streams import Stream
from rocstream.eventtime.times import is_ascending
from rocstream.packing import pack, unpack

_RUN_SCORES = 1_000_000
_BLOCK_EVENTS = 16_384
_BATCH_EVENTS = 100_000


class _Block(NamedTuple):
    first_time: float
    offset: int
    length: int


def in_time_order(
    events: Iterator[Decoded], skip: int = 0, read_all_first: bool = False
) -> Iterator[Decoded]:
    """The same events, after the bad ones and any with no time. A file always sorts the same way.

    `skip` passes over that many. With `read_all_first`, an error in reading comes before any event.
    """
    for decoded in _sorted(events, read_all_first):
        if skip <= 0:
            yield decoded
        elif skip < decoded.read:
            yield decoded.split(skip)[1]
        skip -= decoded.read


def _sorted(events: Iterator[Decoded], read_all_first: bool) -> Iterator[Decoded]:
    with tempfile.TemporaryFile() as spill, tempfile.TemporaryFile() as unsorted:
        blocks: list[_Block] = []
        newest = NewestTimes()
        early = _spill_dated(events, spill, blocks, newest)
        yield from _after_all(early, unsorted) if read_all_first else early
        last_s = newest.last_real()
        for batch in _merged(sorted(blocks), spill):
            yield numbered(undated_after(last_s, batch))


def numbered(batch: Batch) -> Decoded:
    return Decoded(replace(batch, row=np.arange(len(batch))), len(batch))


def with_times(batch: Batch, stream: Stream) -> Batch:
    """An event with no time takes that of the one before it in the file."""
    if not len(batch):
        return batch
    return replace(batch, time=stream.times(batch, None, for_join=batch.id is not None))


def undated_after(last_s: float, batch: Batch) -> Batch:
    if last_s < np.inf and len(batch) and (times := _times(batch))[-1] > last_s:
        return replace(batch, time=np.where(times > last_s, np.nan, times))
    return batch


def _after_all(events: Iterator[Decoded], spill: BinaryIO) -> Iterator[Decoded]:
    count = sum(bool(spill.write(pickle.dumps(decoded))) for decoded in events)
    spill.seek(0)
    return (pickle.load(spill) for _ in range(count))


def _spill_dated(
    events: Iterator[Decoded], spill: BinaryIO, blocks: list[_Block], newest: NewestTimes
) -> Iterator[Decoded]:
    """Add the dated events to `blocks`, and give the rest."""
    run: list[Batch] = []
    held = 0  # events read whose count goes out later, with the events themselves
    stream = Stream()
    for decoded in events:
        batch = with_times(decoded.batch, stream)
        if batch.time is None:
            yield _renumbered(decoded, held)
            continue
        run.append(batch)
        if decoded.rejections:
            bad = Decoded(run[-1].take(slice(0)), decoded.read - len(run[-1]), decoded.rejections)
            yield _renumbered(bad, held)
        held += len(run[-1])
        if sum(batch.scores.size for batch in run) >= _RUN_SCORES:
            blocks += _write_run(run, spill, newest)
            run = []
    if run:
        blocks += _write_run(run, spill, newest)


def _renumbered(decoded: Decoded, held: int) -> Decoded:
    """Rejections keep their place in the file, although the events before them are held back."""
    return decoded._replace(
        rejections=[bad._replace(row=bad.row + held) for bad in decoded.rejections]
    )


def _write_run(batches: list[Batch], spill: BinaryIO, newest: NewestTimes) -> Iterator[_Block]:
    run = by_time(batches)
    newest.see(_times(run))
    for start in range(0, len(run), _BLOCK_EVENTS):
        block = run.take(slice(start, start + _BLOCK_EVENTS))
        offset = spill.tell()
        length = spill.write(pack("batch", batch_state(block)))
        yield _Block(float(_times(block)[0]), offset, length)


def _stable_order(times: Floats) -> Ints:
    """Sorting values is many times faster than sorting places, so a place rides in each value.

    That leaves too few bits to tell the closest times apart, and a second, quick sort does so.
    """
    place_mask = 2 ** len(times).bit_length() - 1
    order: Ints = (times - times.min()).view(np.int64)  # these are in the order of their bits
    order &= ~place_mask
    order |= np.arange(len(times))
    order.sort()
    order &= place_mask
    if is_ascending(nearly := times.take(order)):
        return order
    return order.take(nearly.argsort(kind="stable"))


def _merged(blocks: list[_Block], spill: BinaryIO) -> Iterator[Batch]:
    """Read blocks by their first time. All that precedes the next block's is complete."""
    loaded: list[Batch] = []
    fresh = 0
    for block, following in itertools.zip_longest(blocks, blocks[1:]):
        spill.seek(block.offset)
        loaded.append(unpack("batch", spill.read(block.length), batch_from_state))
        fresh += len(loaded[-1])
        if following is None or fresh >= max(_BATCH_EVENTS, len(loaded[0])):
            batch = by_time(loaded)
            limit = np.inf if following is None else following.first_time
            done = int(_times(batch).searchsorted(limit, side="right"))
            yield batch.take(slice(done))
            loaded, fresh = [batch.take(slice(done, None))], 0


def by_time(batches: list[Batch]) -> Batch:
    batch = Batch.concatenate([replace(batch, row=None) for batch in batches])
    return batch if is_ascending(_times(batch)) else batch.take(_stable_order(_times(batch)))


def _times(batch: Batch) -> Floats:
    assert batch.time is not None
    return batch.time
