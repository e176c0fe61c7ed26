"""JSON answers, and the one form that every error takes."""

from __future__ import annotations

import codecs

import msgspec
from aiohttp import web

from freshrecall.ops.web.messages import ErrorBody, Failure
from freshrecall.state.errors import FreshrecallError

_encode = msgspec.json.Encoder().encode
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}, 503: {"Retry-After": "1"}}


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


async def read_body(request: web.Request, limit: int) -> bytes:
    """The body, unpacked if it came compressed. Stops reading as soon as it passes `limit` bytes."""
    body = bytearray()
    if (request.content_length or 0) <= limit:
        try:
            while len(body) <= limit and (chunk := await request.content.readany()):
                body += chunk
        except web.RequestPayloadError:
            raise bad_request("the body is cut short, or does not match its Content-Encoding") from None
        if len(body) <= limit:
            return bytes(body).removeprefix(codecs.BOM_UTF8)  # Windows editors start a file with it
    raise HttpError(413, "too_large", f"the body is over the limit of {limit:,} bytes; send it in parts")
