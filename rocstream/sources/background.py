"""Reading in a thread, so that the pipeline never hangs on a file or a pipe."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Background(Generic[T]):
    """The items of an iterator, which starts at the latest when the first is asked for."""

    def __init__(self, name: str, start: Callable[[], Iterator[T]], ahead: bool) -> None:
        self.ahead = ahead
        """Whether to read before an item is asked for. Decoding would only fight for the GIL."""
        self.closed = threading.Event()
        self._start = start
        self._items: queue.Queue[T | Exception] = queue.Queue(maxsize=2)
        self._wanted = threading.Event()
        self._thread = threading.Thread(target=self._read, name=name, daemon=True)

    def _read(self) -> None:
        try:
            for item in self._start():
                self._wanted.clear()
                self._items.put(item)
                if not (self.ahead or self.closed.is_set()):
                    self._wanted.wait()
                if self.closed.is_set():
                    return
            self._items.put(StopIteration())
        except Exception as error:
            self._items.put(error)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def next(self, timeout_s: float) -> T | None:
        """None if no item has come in time. Raises what the iterator did, or StopIteration."""
        self.start()
        if self._items.empty():
            self._wanted.set()
        try:
            item = self._items.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(item, Exception):
            raise item
        return item

    def close(self, wait_s: float) -> None:
        """The interpreter must not shut down around a thread that is inside a library."""
        self.closed.set()
        self._wanted.set()
        while not self._items.empty():
            self._items.get_nowait()
        if self._thread.is_alive():
            self._thread.join(wait_s)
