"""What every long-running command has: a way to stop, a health check and a version."""

import logging
import os
import signal
import threading
import time

from rocstream import __version__
from rocstream.metrics import Sample

log = logging.getLogger("rocstream")

BUILD_INFO = Sample("build_info", 1, (__version__,))

_STUCK_S = 120.0


class Running:
    """True until SIGTERM or Ctrl-C. Make it in the main thread, and test it once a loop.

    From then on, an exception that ends any thread ends the process.
    """

    def __init__(self) -> None:
        self._stopping = False
        self._tested_at: float | None = None
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        threading.excepthook = _exit_with_thread

    def _stop(self, *_signal: object) -> None:
        self._stopping = True

    def __bool__(self) -> bool:
        self._tested_at = time.monotonic()
        return not self._stopping

    def problem(self) -> str | None:
        """For ``/healthz``: only a loop that has stopped turning is worth a restart."""
        if self._tested_at is not None and time.monotonic() - self._tested_at > _STUCK_S:
            return f"the pipeline has made no progress for {_STUCK_S:g} s"
        return None


def _exit_with_thread(death: threading.ExceptHookArgs) -> None:
    """Without the thread the results would go stale unseen, and others may be waiting for it.

    So this exits at once, which saved state survives as it does any crash.
    """
    name = death.thread.name if death.thread else "unknown"
    log.critical("the thread %r died, so rocstream exits", name, exc_info=death.exc_value)
    os._exit(1)
