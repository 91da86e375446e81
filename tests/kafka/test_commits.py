"""The next owner of a partition dates events as the last one would have."""

import json

import numpy as np
import pytest

from rocstream.batch import Batch, Names
from rocstream.eventtime.streams import Stream
from rocstream.workers.commits import METADATA_CHARS, metadata_of, saved_in

START = 1_700_000_000


def dated(stream, times, models):
    batch = Batch(np.zeros((1, len(times))), np.zeros(len(times), np.int16), np.array(times))
    batch = Batch(batch.scores, batch.label, batch.time, model=Names.of(models))
    return stream.without_strays(stream.date(batch, None))


def flowing(sizes, step_s):
    """A stream in which each model has had so many events, the last of them at about `START`."""
    stream, rng = Stream(), np.random.default_rng(0)
    for model, size in sizes.items():
        times = START - step_s * (np.arange(size)[::-1] + rng.random(size))
        dated(stream, times.round(3), [model] * size)
    return stream


def handed_over(stream):
    digests = {f"some_option_{number}": 3_710_989_595 for number in range(20)}
    text = metadata_of("x" * 22, {"stream": stream.state()}, digests)
    assert len(text) <= METADATA_CHARS
    return Stream.from_state(saved_in(json.loads(text)[1])["stream"])


@pytest.mark.parametrize("step_s", [0.01, 60])
@pytest.mark.parametrize("count", [1, 20, 100])
def test_late_events_and_strays_just_after_a_handover(count, step_s):
    models = [f"fraud-v{number}" for number in range(count)]
    old = flowing(dict.fromkeys(models, 5050), step_s)
    new = handed_over(old)
    assert new.passed == old.passed
    times = START + step_s * np.arange(1.0, 500)
    times[0], times[3] = START - 86_400, START + 10 * 86_400
    for model in models[-5:]:
        for part in (times[:5], times[5:]):
            ours, unbroken = (dated(it, part, [model] * len(part)) for it in (new, old))
            assert np.array_equal(ours.stamp, unbroken.stamp)
            assert np.array_equal(ours.time, unbroken.time)
            assert START - 3 - step_s < ours.stamp.min() <= ours.time.max() <= times[-1]


def test_among_very_many_models_the_busiest_keep_their_clocks():
    stream = flowing({f"shop-{number}": 300 for number in range(500)} | {"busy": 5000}, 1)
    assert dated(handed_over(stream), [START - 86_400.0], ["busy"]).stamp[0] > START - 4
