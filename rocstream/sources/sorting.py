"""Putting a file's events in order of time, in bounded memory.

Drift and the label join follow event time, while exports often come newest first, or by model.
"""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np

from rocstream.arrays import Floats
from rocstream.batch import Batch, Decoded, batch_from_state, batch_state
from rocstream.eventtime.streams import Stream
from rocstream.packing import pack, unpack

_RUN_SCORES = 1_000_000
_BLOCK_EVENTS = 16_384
_BATCH_EVENTS = 100_000


class _Block(NamedTuple):
    first_time: float
    offset: int
    length: int


def in_time_order(events: Iterator[Decoded], skip: int = 0) -> Iterator[Decoded]:
    """The same events, after the bad ones and any with no time. A file always sorts the same way.

    `skip` passes over that many, and must fall between two of the batches that this gives.
    """
    for decoded in _sorted(events):
        if skip <= 0:
            yield decoded
        skip -= decoded.read


def _sorted(events: Iterator[Decoded]) -> Iterator[Decoded]:
    with tempfile.TemporaryFile() as spill:
        blocks: list[_Block] = []
        run: list[Batch] = []
        held = 0  # events read whose count goes out later, with the events themselves
        stream = Stream()
        for decoded in events:
            batch = stream.date(decoded.batch, None) if len(decoded.batch) else decoded.batch
            if batch.time is None:
                yield _renumbered(decoded, held)
                continue
            run.append(replace(batch, stamp=None))
            if decoded.rejections:
                bad = Decoded(
                    run[-1].take(slice(0)), decoded.read - len(run[-1]), decoded.rejections
                )
                yield _renumbered(bad, held)
            held += len(run[-1])
            if sum(batch.scores.size for batch in run) >= _RUN_SCORES:
                blocks += _write_run(run, spill)
                run = []
        if run:
            blocks += _write_run(run, spill)
        for batch in _merged(sorted(blocks), spill):
            yield Decoded(batch, len(batch))


def _renumbered(decoded: Decoded, held: int) -> Decoded:
    """Rejections keep their place in the file, although the events before them are held back."""
    return decoded._replace(
        rejections=[own._replace(row=own.row + held) for own in decoded.rejections]
    )


def _write_run(batches: list[Batch], spill: BinaryIO) -> Iterator[_Block]:
    run = _by_time(batches)
    for start in range(0, len(run), _BLOCK_EVENTS):
        block = run.take(slice(start, start + _BLOCK_EVENTS))
        offset = spill.tell()
        length = spill.write(pack("batch", batch_state(block)))
        yield _Block(float(_times(block)[0]), offset, length)


def _merged(blocks: list[_Block], spill: BinaryIO) -> Iterator[Batch]:
    """Read blocks by their first time. All that precedes the next block's is complete."""
    loaded: list[Batch] = []
    fresh = 0
    for block, following in itertools.zip_longest(blocks, blocks[1:]):
        spill.seek(block.offset)
        loaded.append(unpack("batch", spill.read(block.length), batch_from_state))
        fresh += len(loaded[-1])
        if following is None or fresh >= max(_BATCH_EVENTS, len(loaded[0])):
            batch = _by_time(loaded)
            limit = np.inf if following is None else following.first_time
            done = int(_times(batch).searchsorted(limit, side="right"))
            yield batch.take(slice(done))
            loaded, fresh = [batch.take(slice(done, None))], 0


def _by_time(batches: list[Batch]) -> Batch:
    batch = replace(Batch.concatenate(batches), row=None)
    return batch.take(_times(batch).argsort(kind="stable"))


def _times(batch: Batch) -> Floats:
    assert batch.time is not None
    return batch.time
