"""The event loop's selector: it tells other threads what the loop is doing, and keeps a flood from hiding a probe."""

from __future__ import annotations

import heapq
import os
import selectors
import socket
import stat
import time
from typing import Any

from freshrecall.streams.journal.engine_lock import loop_activity

MAX_READY = 64  # sockets served in one pass of the loop; a new connection needs several passes for its first answer

Ready = list[tuple[selectors.SelectorKey, int]]


class FairSelector(selectors.DefaultSelector):
    """Of many ready sockets it gives those that listen or are new, and then those that were served longest ago."""

    def __init__(self) -> None:
        super().__init__()
        self._served: dict[int, float] = {}  # by descriptor, when it was last chosen from too many

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self._served.pop(key.fd, None)
        return key

    def select(self, timeout: float | None = None) -> Ready:
        began = time.monotonic()
        if timeout != 0:
            loop_activity.idle.set()
        try:
            ready = super().select(timeout)
        finally:
            loop_activity.idle.clear()
            loop_activity.polled_at = time.monotonic()
            if timeout != 0:
                loop_activity.idle_seconds += loop_activity.polled_at - began
        return ready if len(ready) <= MAX_READY else self._longest_waiting(ready)

    def _longest_waiting(self, ready: Ready) -> Ready:
        chosen = heapq.nsmallest(MAX_READY, ready, key=lambda event: self._served.get(event[0].fd, 0.0))
        for key, _ in chosen:
            if key.fd in self._served or not _listens(key.fd):
                self._served[key.fd] = loop_activity.polled_at
        return chosen


def _listens(descriptor: int) -> bool:
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        return False
    borrowed = socket.socket(fileno=descriptor)
    try:
        return bool(borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    finally:
        borrowed.detach()
