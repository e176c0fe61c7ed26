"""The lock around the engine, and how long learning may hold it."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

BUSY_READS = 20  # with this many reads in a second, learning holds the lock only briefly
SHORT_HOLD_SECONDS, LONG_HOLD_SECONDS = 0.001, 0.025  # of CPU time
MIN_SLICE = 2  # records or lists
YIELD_SECONDS = 0.002  # the longest wait for the event loop to fall idle, before each short hold
FIRST_SECONDS, FIRST_COUNT = 1e-3, 10.0  # the speed that is assumed until one is measured
DECAY = 0.8  # for each hold, of the weight of earlier measurements
MIN_SECONDS = 1e-6  # the clock can read 0 for a short hold


class LoopActivity:
    """What the process's event loop is doing, as its selector tells. Times are monotonic.

    The loop gives up the GIL at every socket call. If the engine took it each time, and did not wait for `idle`, one
    request would wait for several slices of work.
    """

    def __init__(self) -> None:
        self.idle = threading.Event()
        self.idle.set()
        self.idle_seconds = 0.0  # in all
        self.polled_at = 0.0  # when it last looked at its sockets


loop_activity = LoopActivity()


def many_readers(reads: deque[float]) -> bool:
    """`reads` has the monotonic times of the last BUSY_READS reads."""
    return len(reads) == BUSY_READS and time.monotonic() - reads[0] < 1.0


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
        self._lock, self._reads = lock, reads
        self._seconds, self._count = FIRST_SECONDS, FIRST_COUNT  # decaying sums of the time taken and the work done

    def size(self) -> int:
        """How many records or lists fit in one hold, at the recent speed."""
        hold = SHORT_HOLD_SECONDS if many_readers(self._reads) else LONG_HOLD_SECONDS
        return max(MIN_SLICE, int(hold * self._count / self._seconds))

    @contextmanager
    def holding(self, count: int) -> Iterator[None]:
        """Holds the lock for `count` records or lists, and measures their speed."""
        if many_readers(self._reads):
            loop_activity.idle.wait(YIELD_SECONDS)
        with self._lock:
            started = time.thread_time()
            yield
            seconds = max(time.thread_time() - started, MIN_SECONDS)
        self._seconds, self._count = DECAY * self._seconds + seconds, DECAY * self._count + count
