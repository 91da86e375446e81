"""Locks that a fork waits for.

Otherwise the child would inherit a lock that nobody is left to release, and whatever it guards
half updated.
"""

import os
import threading
import weakref

_LOCKS: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()
_FORKING = threading.Lock()
_held: list[threading.Lock] = []


def fork_safe_lock() -> threading.Lock:
    lock = threading.Lock()
    with _FORKING:
        _LOCKS.add(lock)
    return lock


def _before_fork() -> None:
    _FORKING.acquire()
    _held.append(_FORKING)
    for lock in _LOCKS:
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    while _held:
        _held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
