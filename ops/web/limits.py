"""Bounds on what requests may hold at once: bodies in memory, lists to make, and slow routes."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from aiohttp import web

from freshrecall.ops.web.answers import HttpError, bad_request
from freshrecall.streams.worker.status import OverloadedError

BODIES_IN_FLIGHT = 4  # of the largest size, or more that are smaller, for each route
SILENCE_SECONDS, UPLOAD_SECONDS = 15.0, 120.0  # the longest pause in a body, and the longest for all of it


class Allowance:
    """An amount that requests share. What does not fit is refused, not queued."""

    def __init__(self, limit: int, what: str) -> None:
        self._left, self._what = limit, what

    @contextmanager
    def share(self, amount: int = 0) -> Iterator[Callable[[int], None]]:
        """Takes `amount`, and gives a function that takes more. All is given back at the end."""
        held = 0

        def take(more: int) -> None:
            nonlocal held
            if more > self._left:
                raise OverloadedError(f"it has as many {self._what} as it takes at once")
            self._left, held = self._left - more, held + more

        try:
            take(amount)
            yield take
        finally:
            self._left += held


class Bodies:
    """Reads one route's bodies. Each counts by what has arrived, so that an upload that stalls keeps no other out."""

    def __init__(self, limit: int) -> None:
        self._limit, self._allowance = limit, Allowance(BODIES_IN_FLIGHT * limit, "bytes of request bodies")

    @asynccontextmanager
    async def read(self, request: web.Request) -> AsyncIterator[bytes]:
        """The body, unpacked if it came compressed."""
        with self._allowance.share() as take:
            yield await self._receive(request, take)

    async def _receive(self, request: web.Request, take: Callable[[int], None]) -> bytes:
        body, now = bytearray(), asyncio.get_running_loop().time
        too_large, deadline = (request.content_length or 0) > self._limit, now() + UPLOAD_SECONDS
        try:
            async with asyncio.timeout(SILENCE_SECONDS) as timeout:
                while not too_large and (chunk := await request.content.readany()):
                    if not (too_large := len(body) + len(chunk) > self._limit):
                        take(len(chunk))
                        body += chunk
                        timeout.reschedule(min(now() + SILENCE_SECONDS, deadline))
        except web.RequestPayloadError:
            raise bad_request("the body is cut short, or does not match its Content-Encoding") from None
        except TimeoutError:
            limits = f"{UPLOAD_SECONDS:.0f} s, with no pause of {SILENCE_SECONDS:.0f} s"
            raise HttpError(408, "timeout", f"the body must arrive within {limits}; none of it was taken") from None
        if too_large:
            raise HttpError(413, "too_large", f"the body is over the limit of {self._limit:,} bytes; send it in parts")
        return bytes(body).removeprefix(codecs.BOM_UTF8)  # Windows editors start a file with it
