"""A slow reading that callers share, so that many open pages cost no more than one."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class SharedReading(Generic[T]):
    """Reads only when it is asked, and one at a time. A result or a failure serves for `seconds` after it came."""

    def __init__(self, read: Callable[[], Awaitable[T]], seconds: float) -> None:
        self._read, self._seconds = read, seconds
        self._task: asyncio.Task[T] | None = None
        self._expires = 0.0

    async def get(self) -> T:
        if self._task is None or (self._task.done() and time.monotonic() >= self._expires):
            self._task = asyncio.create_task(self._read_once())
        return await asyncio.shield(self._task)

    async def _read_once(self) -> T:
        try:
            return await self._read()
        finally:
            self._expires = time.monotonic() + self._seconds
