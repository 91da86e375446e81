"""Telling the user of bad events, at a limited rate."""

from collections import deque
from collections.abc import Callable, Sequence

from rocstream.batch import Rejection
from rocstream.logs import Throttle, log
from rocstream.snapshot import RecentRejection

_RECENT = 10


class RejectionLog:
    """Logs one line for each reason, and then no more for that reason for a while."""

    def __init__(self) -> None:
        self.first: str | None = None
        """The first bad event, and why it was bad."""
        self._throttle = Throttle()
        self._recent = deque[RecentRejection](maxlen=_RECENT)

    def note(self, rejections: Sequence[Rejection], where: Callable[[int], str]) -> None:
        """`where` says in the source's terms which event a row is."""
        for row, reason, message in {it.reason: it for it in reversed(rejections)}.values():
            if self._throttle.allows(reason):
                verb = "kept" if "the event still counts" in message else "skipped"
                log.warning("%s %s (%s): %s", verb, where(row), reason, message)
        if rejections and self.first is None:
            self.first = f"{where(rejections[0].row)}: {rejections[0].message}"
        for row, reason, message in rejections[:3]:
            self._recent.append(RecentRejection(where(row), reason, message))

    def recent(self) -> tuple[RecentRejection, ...]:
        return tuple(self._recent)
