"""The lock around the engine, and how long learning and lists may hold it."""

from __future__ import annotations

import selectors
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from freshrecall.state.errors import FreshrecallError

BUSY_READS = 20  # a second
SHORT_HOLD, LONG_HOLD = 0.0003, 0.025  # CPU seconds
MIN_SLICE = 2
GIVE_WAY = 0.002  # seconds at most, before each short hold

_loop_idle = threading.Event()
_loop_idle.set()


class NotReadyError(FreshrecallError):
    """The worker has no engine to ask yet, or is stopping."""


class TellingSelector(selectors.DefaultSelector):
    """For the process's event loop: tells the engine's thread when the loop has nothing to do.

    The loop gives up the GIL at every socket call. If the engine took it each time, one request would wait for
    several slices of work.
    """

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0:
            _loop_idle.set()
        try:
            return super().select(timeout)
        finally:
            _loop_idle.clear()


class FairLock:
    """A thread that releases this and takes it again at once goes behind one that was waiting."""

    def __init__(self) -> None:
        self._turnstile = threading.Lock()
        self._lock = threading.Lock()

    def acquire(self, timeout: float = -1) -> bool:
        deadline = time.monotonic() + timeout
        if not self._turnstile.acquire(timeout=timeout):
            return False
        try:
            return self._lock.acquire(timeout=-1 if timeout < 0 else max(0.0, deadline - time.monotonic()))
        finally:
            self._turnstile.release()

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()


class Slicer:
    """Cuts one kind of work into holds of the lock that are short while there are many readers, and long otherwise."""

    def __init__(self, lock: FairLock, reads: deque[float]) -> None:
        """`reads` has the monotonic times of the last BUSY_READS reads."""
        self._lock, self._reads = lock, reads
        self._seconds, self._count = 1e-3, 10.0  # decaying sums

    @property
    def _many_readers(self) -> bool:
        return len(self._reads) == BUSY_READS and time.monotonic() - self._reads[0] < 1.0

    def size(self) -> int:
        return max(MIN_SLICE, int((SHORT_HOLD if self._many_readers else LONG_HOLD) * self._count / self._seconds))

    @contextmanager
    def holding(self, count: int) -> Iterator[None]:
        if self._many_readers:
            _loop_idle.wait(GIVE_WAY)
        with self._lock:
            started = time.thread_time()
            yield
            seconds = max(time.thread_time() - started, 1e-6)
        self._seconds, self._count = 0.8 * self._seconds + seconds, 0.8 * self._count + count
