"""Decides who may talk to the worker.

With a token, the token decides. Without one the worker listens on loopback only, where the danger is a page
from elsewhere that is open in the operator's browser: it can post to 127.0.0.1, and by pointing its own name
there it can also read. The Origin and Host headers give both away, and a page cannot forge them.
"""

from __future__ import annotations

import hmac
from functools import lru_cache

from aiohttp import web

from freshrecall.ops.config.http_settings import is_loopback
from freshrecall.ops.web.answers import HttpError

PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}


def admit(request: web.Request, token: str | None) -> None:
    """Raises an `HttpError` unless the request may see or change data."""
    headers = request.headers
    if token is not None:
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            given.strip().encode(errors="replace"), token.encode()
        ):
            raise HttpError(401, "unauthorized", "send the worker's token in the header `Authorization: Bearer TOKEN`")
        return
    host = headers.get("Host", "localhost")  # only programs leave it out
    if not _names_loopback(host):
        raise HttpError(
            403,
            "forbidden",
            "a worker with no token answers only as localhost or a loopback address; set http.token to use other names",
        )
    site = headers.get("Sec-Fetch-Site", "none")  # covers images and scripts, which are fetched with no Origin
    origin = headers.get("Origin")
    if site not in ("none", "same-origin") or (origin is not None and origin.partition("://")[2] != host):
        raise HttpError(403, "forbidden", "requests from other web pages are refused; type the address in instead")


@lru_cache(maxsize=64)
def _names_loopback(host: str) -> bool:
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])
