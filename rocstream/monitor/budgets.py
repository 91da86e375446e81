"""How many bins each series' panes may have, and how many series, so that all fit in memory."""

from collections.abc import Iterable

from rocstream.logs import log
from rocstream.monitor.series import Series
from rocstream.monitor.settings import MAX_SERIES, PANE_BINS, MonitorSettings
from rocstream.scores.bins import Budget
from rocstream.scores.histogram import DEFAULT_MAX_BINS
from rocstream.snapshot import SeriesKey

# With the rest of a service, this fits in 1 GiB. It grows with a larger --max-bins or --max-series.
_SERIES_BYTES = 500 * 10**6
# Besides its windows, a series has results, drift state and a history, which are full after some
# thousands of events. The last snapshot may hold a second copy of the history.
_NEW_BYTES, _LEARNED_BYTES_AN_EVENT, _LEARNED_BYTES = 110_000, 38, 440_000
_GATHERED_EVENTS = 3_000_000
# Every event fills the panes of every class, so this many would outgrow the limit between checks.
_MANY_CLASSES = 500
_FEWEST_BINS = 128
_EVENTS_BETWEEN_CHECKS = 2000


class Budgets:
    """Every series has the full budget until memory is short. Then the largest share is halved."""

    def __init__(self, settings: MonitorSettings) -> None:
        crowded = len(settings.classes) > _MANY_CLASSES and settings.max_bins == PANE_BINS
        self.halvings = [2 * crowded] * 2
        """How often the budget has been halved for whole models, and for segments."""
        self._settings = settings
        self._limit_bytes = _SERIES_BYTES * max(
            settings.max_bins / PANE_BINS, settings.max_series / MAX_SERIES, 1
        )
        self._budgets: dict[int, Budget] = {}
        self._checked_events = 0
        self.history_room = 0
        """How many events each history may gather before it counts them."""

    def of(self, key: SeriesKey) -> Budget:
        bins = self._bins(key.segment is not None)
        if bins not in self._budgets:
            self._budgets[bins] = Budget(bins, self._settings.budget.thresholds)
        return self._budgets[bins]

    def _bins(self, of_segment: bool) -> int:
        most = self._settings.max_bins
        # Segments can number thousands, so they never get more than a histogram's default.
        return (min(most, DEFAULT_MAX_BINS) if of_segment else most) >> self.halvings[of_segment]

    def check_is_due(self, events: int) -> bool:
        """Whether enough have come since the last time. `events` counts all so far."""
        if due := events - self._checked_events >= _EVENTS_BETWEEN_CHECKS:
            self._checked_events = events
        return due

    def fit(self, series: Iterable[Series], place_events: Iterable[int]) -> bool:
        """Shrink panes if need be. False if that is not enough, and there must be fewer series.

        `place_events` counts the events of each model and segment.
        """
        shares: tuple[list[Series], list[Series]] = [], []
        for one in series:
            shares[one.key.segment is not None].append(one)
        self.history_room = _GATHERED_EVENTS // max(sum(map(len, shares)), 1)
        learned = max(len(self._settings.classes), 1) * sum(
            min(_NEW_BYTES + count * _LEARNED_BYTES_AN_EVENT, _LEARNED_BYTES)
            for count in place_events
        )
        while True:
            sizes = [sum(one.size_bytes for one in share) for share in shares]
            if sum(sizes) + learned <= self._limit_bytes:
                return True
            of_segment = sizes[1] > sizes[0]
            if self._bins(of_segment) // 2 < max(_FEWEST_BINS, 2 * len(self._settings.thresholds)):
                return False
            self.halvings[of_segment] += 1
            for one in shares[of_segment]:
                one.shrink(self.of(one.key))
            log.warning(
                "the windows take %d MB, so the panes of %s now have at most %d bins",
                sum(sizes) // 10**6,
                "segments" if of_segment else "models",
                self._bins(of_segment),
            )
