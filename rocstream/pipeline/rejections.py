"""Logging bad events at a limited rate."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from rocstream.batch import Rejection

log = logging.getLogger("rocstream")

_QUIET_S = 30.0


class RejectionLog:
    """One line for each reason, and then no more for that reason for a while."""

    def __init__(self) -> None:
        self.first: str | None = None
        """The first bad event, and why it was bad."""
        self._logged: dict[str, float] = {}

    def note(self, rejections: Sequence[Rejection], where: Callable[[int], str]) -> None:
        """`where` says in the source's terms which event a row is."""
        now = time.monotonic()
        for row, reason, message in rejections:
            if now - self._logged.get(reason, -math.inf) >= _QUIET_S:
                self._logged[reason] = now
                self.first = self.first or f"{where(row)}: {message}"
                log.warning("skipped %s (%s): %s", where(row), reason, message)
