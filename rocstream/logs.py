"""Logging a trouble that may recur many times a second."""

import logging
import math
import time
from collections.abc import Hashable

log = logging.getLogger("rocstream")


class Throttle:
    """Allows one line for each subject, and then no more on that subject for a while.

    >>> throttle = Throttle()
    >>> throttle.allows("disk"), throttle.allows("disk"), throttle.allows("broker")
    (True, False, True)
    """

    def __init__(self, quiet_s: float = 30.0) -> None:
        self._quiet_s = quiet_s
        self._allowed_at: dict[Hashable, float] = {}

    def allows(self, subject: Hashable = None) -> bool:
        now = time.monotonic()
        if now - self._allowed_at.get(subject, -math.inf) < self._quiet_s:
            return False
        self._allowed_at[subject] = now
        return True
