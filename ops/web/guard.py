"""Decides who may talk to the worker.

With tokens, their scopes decide. With none the worker listens on loopback only, where the danger is a page
from elsewhere that is open in the operator's browser: it can post to 127.0.0.1, and by pointing its own name
there it can also read. The Origin and Host headers give both away, and a page cannot forge them.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import lru_cache
from hashlib import sha256

from aiohttp import web

from freshrecall.ops.config.http_settings import SCOPES, HttpSettings, Scope, is_loopback, setting_of
from freshrecall.ops.web.answers import HttpError

PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}
_EVERY_SCOPE = frozenset(SCOPES)


class Guard:
    def __init__(self, settings: HttpSettings) -> None:
        self._scopes: dict[bytes, set[Scope]] = {}  # by the token's hash
        for scope in SCOPES:
            for token in settings.tokens(scope):
                self._scopes.setdefault(_hashed(token), set()).update(SCOPES if scope == "admin" else [scope])

    def admit(self, request: web.Request, scopes: Sequence[Scope]) -> None:
        """Raises an `HttpError` unless the request has one of the scopes."""
        if not self._scopes:
            _refuse_other_pages(request)
        elif self.scopes_of(request).isdisjoint(scopes):
            raise forbidden("this route", scopes)

    def scopes_of(self, request: web.Request) -> Set[Scope]:
        if not self._scopes:
            return _EVERY_SCOPE
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (scopes := self._scopes.get(_hashed(given.strip()))):
            return scopes
        raise HttpError(401, "unauthorized", "send the worker's token in the header `Authorization: Bearer TOKEN`")


def forbidden(what: str, scopes: Sequence[Scope]) -> HttpError:
    return HttpError(403, "forbidden", f"{what} needs {token_needed(scopes)}")


def token_needed(scopes: Sequence[Scope]) -> str:
    listed = " or ".join(f"`{setting_of(scope)}`" for scope in scopes if scope != "admin")
    return "the administration token, `http.token`" + (f", or a token in {listed}" if listed else "")


def _hashed(token: str) -> bytes:
    """The time taken to look up a hash tells nothing about how much of a guess was right."""
    return sha256(token.encode(errors="replace")).digest()


def _refuse_other_pages(request: web.Request) -> None:
    headers = request.headers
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
