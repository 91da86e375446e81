from contextlib import nullcontext

import numpy as np

from rocstream.scores.bins import Budget
from rocstream.scores.inputs import Events
from rocstream.windows.window_set import Window, WindowSet, counting_aside


def test_a_second_thread_changes_nothing():
    def state(context):
        rng, windows = np.random.default_rng(0), [Window.parse("all"), Window.parse("5s")]
        kept = WindowSet(windows, Budget(512))
        with context:
            for second, size in enumerate([40_000, 50_000, 100, 40_000, 3000, 60_000, 40_000]):
                events = Events(rng.random(size) < 0.3, rng.random(size))
                times = second + rng.random(size)
                kept.add(events, times, second + 1)
                if second == 3:
                    kept.take_back(events.take(slice(99)), times[:99], second + 1)
                if second == 5:
                    kept.shrink(Budget(256))
        assert kept.bins(windows[0], 7).events == 233_001
        return kept.state()

    assert state(counting_aside()) == state(nullcontext())
