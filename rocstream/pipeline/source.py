"""What the pipeline asks of a source of events."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rocstream.eventtime.clock import Clock
from rocstream.metrics import Sample

if TYPE_CHECKING:
    from rocstream.pipeline.loop import Pipeline


class Source(ABC):
    """Only the pipeline's thread calls a source."""

    name: str
    """Under this name its position is saved."""

    finished = False
    """Whether it has ended for good."""

    behind = False
    """Whether it is working through a backlog. Results are then published less often."""

    @abstractmethod
    def pump(self, pipeline: "Pipeline", timeout_s: float) -> bool:
        """Hand the pipeline what has arrived, waiting up to the timeout. True if there was any."""

    def clocks(self) -> tuple[list[Clock], list[Clock]]:
        """The clocks of its active streams and of its idle ones, for `clock.watermark`.

        Asked only where events come in several streams: from Kafka, or for the label join.
        """
        return [], []

    def position(self) -> Any:
        """Plain data from which `resume` goes on just after the last event handed over."""
        return None

    def resume(self, position: Any) -> None:  # noqa: B027
        """Called before the first `pump`, if a position was saved."""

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
