"""Giving freed memory back to the system once the service is large.

Records that grow leave holes in the heap, and with thousands of series those come to a third of
it. glibc keeps them resident until it is asked, and a container's limit counts them.
"""

import ctypes
import mmap
import platform
import time
from pathlib import Path

# A smaller service is better off keeping its holes, since paging them in again takes time.
_LARGE_BYTES = 600 * 10**6
_GROWTH_BYTES = 32 * 10**6
_LOOK_S = 0.5


class Heap:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        self._trim_at_bytes = _LARGE_BYTES
        self._look_at = 0.0

    def trim_if_grown(self) -> None:
        if self._libc is None or time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + _LOOK_S
        if _resident_bytes() > self._trim_at_bytes:
            self._libc.malloc_trim(0)
            self._trim_at_bytes = max(_resident_bytes() + _GROWTH_BYTES, _LARGE_BYTES)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
