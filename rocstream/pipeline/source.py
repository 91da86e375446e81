"""What the pipeline asks of a source, and what a source gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rocstream.batch import Decoded, Names
from rocstream.eventtime.streams import Arrival, Standing
from rocstream.metrics import Sample
from rocstream.monitor.routing import CountedEvents


class Delivery(NamedTuple):
    """Some events that a source has read, as they were decoded."""

    decoded: Decoded
    stream: str | Names | None
    """The stream that they came in, or that of each. None if a worker has dated them already."""
    arrival: Arrival = None
    where: Callable[[int], str] = str
    """Names a row in the source's own terms, for the log."""
    counted: Sequence[CountedEvents] = ()
    """Events that a worker has folded into histograms. `decoded.read` includes them."""
    rejected: Mapping[str, int] = {}
    misdated: Mapping[str, int] = {}
    """What a worker has counted, by reason."""

    def split(self, count: int) -> tuple["Delivery", "Delivery"]:
        """The first `count` events of one stream, good and bad, and the rest."""
        first, rest = self.decoded.split(count)
        early = late = self.arrival
        if isinstance(self.arrival, np.ndarray):
            early, late = np.split(self.arrival, [len(first.batch)])
        return self._replace(decoded=first, arrival=early), self._replace(
            decoded=rest, arrival=late
        )


class Source(ABC):
    """It returns what it has read, and calls nobody. Only the pipeline's thread calls it."""

    name: str
    """Under this name its position is saved."""

    finished = False
    """Whether it has ended for good."""

    caught_up = False
    """Whether it has read all of the files that it started with, and now follows them."""

    behind = False
    """Whether it is working through a backlog. Results are then published less often."""

    @abstractmethod
    def read(self, timeout_s: float) -> Sequence[Delivery] | None:
        """What has arrived, waiting up to the timeout. None if it has nothing to do just now.

        No deliveries at all means that it is at work, so other sources should not run ahead.
        """

    @abstractmethod
    def standings(self) -> Sequence[Standing]:
        """Each of its streams, including those that it has yet to deliver from."""

    def position(self) -> Any:
        """Plain data from which `resume` goes on just after the last event delivered."""
        return None

    def resume(self, position: Any) -> None:  # noqa: B027
        """Called before the first `read`, if a position was saved."""

    def recover(self) -> int:
        """Called after `resume`, or in its place. Says how many deliveries it has kept on disk.

        Those were decoded under the saved settings. Such a source is resumed whatever happens.
        """
        return 0

    keeps_deliveries = False
    """Whether `recover` can find any."""

    def can_start_over(self) -> bool:
        """After `resume`: whether it can give all of its events again, with `start_over`."""
        return False

    def start_over(self) -> None:  # noqa: B027
        """Go back to the first event."""

    def saved(self) -> None:  # noqa: B027
        """The last `position` is now safe on disk."""

    def not_ready(self) -> str | None:
        """Why the results are not yet to be relied on, if they are not."""
        return None

    def health(self) -> Iterable[Sample]:
        return ()

    def close(self) -> None:  # noqa: B027
        """Let go of connections and files."""
