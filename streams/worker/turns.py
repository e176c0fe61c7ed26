"""Shares the event loop among requests, so that probes are answered and learning goes on under any load."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from freshrecall.models.records import Request
from freshrecall.models.request_runs import runs_of
from freshrecall.models.settings import Profile
from freshrecall.streams.journal.engine_lock import loop_activity
from freshrecall.streams.worker.status import OverloadedError

T = TypeVar("T")

TURN_SECONDS = 0.002  # of work, after which a large call waits for its next turn
TURN_CANDIDATES = 1600  # of lists, in that time
POLL_SECONDS = 0.025  # the longest that the loop works without looking at its sockets
MAX_WAIT_SECONDS = 1.0  # for a first turn
LOOP_SHARE = 0.5  # of the time, while learning or lists are behind
MIN_OVERDRAFT_SECONDS, MAX_OVERDRAFT_SECONDS = 0.01, 0.02  # beyond that share: what causes a rest, and the most counted


def one_turn(work: Callable[..., T], waiting: deque[Any], *more: Any) -> list[T]:
    """Takes as many from `waiting` as fit in a turn, and gives `work(taken, *more)` of each."""
    done: list[T] = []
    deadline = time.monotonic() + TURN_SECONDS
    while waiting and (not done or time.monotonic() < deadline):
        done.append(work(waiting.popleft(), *more))
    return done


def in_runs(requests: Iterable[Request], profiles: Iterable[Profile]) -> deque[list[Request]]:
    """Runs that the engine answers together, each in about a turn."""
    return deque(runs_of(requests, TURN_CANDIDATES, max(profile.k for profile in profiles)))


class Turns:
    """Lets work through in the order of its coming, and refuses new work that would wait too long."""

    def __init__(self, behind: Callable[[], bool] = lambda: False, give_way: Callable[[], None] = lambda: None) -> None:
        """`give_way` is called as a rest for the engine's sake begins."""
        self._behind, self._give_way = behind, give_way
        self._lock = asyncio.Lock()
        self._waiting: dict[object, float] = {}  # since when, oldest first
        self._overdraft = self._counted_at = self._counted_idle = 0.0

    @asynccontextmanager
    async def take(self, *, begun: bool = False) -> AsyncIterator[None]:
        """Work that has `begun` is never refused, and lets other work in first."""
        if begun:
            await asyncio.sleep(0)
        came, ticket = time.monotonic(), object()
        if not begun:
            _refuse_after(next(iter(self._waiting.values()), came))
        self._waiting[ticket] = came
        try:
            await self._lock.acquire()
        finally:
            del self._waiting[ticket]
        try:
            if not begun:
                _refuse_after(came)
            if self._behind() and self._overdrawn():
                self._give_way()
                await asyncio.sleep(self._overdraft / LOOP_SHARE)
                self._overdrawn()
                self._overdraft = 0.0  # even if refusals kept the loop busy, or nothing would ever be served
            elif time.monotonic() - loop_activity.polled_at > POLL_SECONDS:
                await asyncio.sleep(0)
            yield
        finally:
            self._lock.release()

    def _overdrawn(self) -> bool:
        """Whether the loop has lately been busy for more than its share."""
        now, idle = time.monotonic(), loop_activity.idle_seconds
        excess = (1 - LOOP_SHARE) * (now - self._counted_at) - (idle - self._counted_idle)
        self._overdraft = min(max(0.0, self._overdraft + excess), MAX_OVERDRAFT_SECONDS)
        self._counted_at, self._counted_idle = now, idle
        return self._overdraft > MIN_OVERDRAFT_SECONDS


def _refuse_after(since: float) -> None:
    if time.monotonic() - since > MAX_WAIT_SECONDS:
        raise OverloadedError("more requests are waiting than it can answer in time")
