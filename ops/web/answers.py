"""JSON answers, and the one form that every error takes."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from freshrecall.ops.web.messages import ErrorBody, Failure
from freshrecall.state.errors import FreshrecallError

log = logging.getLogger(__name__)

SAFETY_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
STALL_SECONDS = 30  # a reader that stops must not hold its share of the worker for ever
_encode = msgspec.json.Encoder().encode
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class HttpError(FreshrecallError):
    """Ends a request with an error. `code` is for programs, and the message for people."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    def response(self) -> web.Response:
        response = json_response(Failure(ErrorBody(self.code, str(self))), self.status)
        response.headers.update(_HEADERS_BY_STATUS.get(self.status, {}))
        return response


def bad_request(message: str) -> HttpError:
    return HttpError(400, "bad_request", message)


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(body), status=status, content_type="application/json")


async def streamed(
    request: web.Request, response: web.StreamResponse, chunks: AsyncIterator[bytes]
) -> web.StreamResponse:
    """Sends the chunks as fast as the reader takes them. A failure before the first is raised."""
    response.headers.update(SAFETY_HEADERS)
    try:
        async for chunk in chunks:
            await response.prepare(request)
            await asyncio.wait_for(response.write(chunk), STALL_SECONDS)
    except Exception as error:
        if not response.prepared:
            raise
        log.warning("an answer was cut short: %r", error, extra={"route": request.match_info.route.name})
        if request.transport:
            request.transport.abort()  # the only way left to tell the reader that the body is not whole
    return response
