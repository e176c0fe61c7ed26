"""Tokens for OAUTHBEARER, from an OIDC provider or from the user's own function. A process's clients share one."""

from __future__ import annotations

import base64
import logging
import pkgutil
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from functools import cache
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import quote_plus, urlencode

import msgspec
from msgspec import Struct

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.kafka.settings import OAuthSettings
from freshrecall.streams.wire.values import epoch_ms

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5.0
RENEW_SHARE = 0.5  # of a token's life. librdkafka asks again at 0.8, and must then get a new one
RETRY_SECONDS = 1.0
UNSTATED_LIFE_SECONDS = 300.0
REFUSALS = (400, 401, 403, 404, 405)  # statuses that waiting will not cure


class Token(NamedTuple):
    value: str
    expires: float  # epoch seconds


class _Grant(Struct):
    access_token: str
    expires_in: float = UNSTATED_LIFE_SECONDS


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        """The client's secret goes to the address in the settings, and nowhere else."""


class TokenSource:
    def __init__(self, fetch: Callable[[], Token]) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        self._token, self._renew_at = Token("", 0.0), 0.0

    def token(self) -> Token:
        """While the provider fails, the last token serves until it expires."""
        with self._lock:
            if time.time() >= min(self._renew_at, self._token.expires):
                try:
                    self._token = self._fetch()
                    self._renew_at = time.time() + RENEW_SHARE * (self._token.expires - time.time())
                except FreshrecallError as error:
                    if time.time() >= self._token.expires:
                        raise
                    log.warning("the OAuth token cannot be renewed, and will expire. %s", error)
                    self._renew_at = time.time() + RETRY_SECONDS
            return self._token


@cache
def token_source(settings: OAuthSettings) -> TokenSource:
    if settings.hook:
        try:
            hook = pkgutil.resolve_name(settings.hook)
        except (ImportError, AttributeError, ValueError) as error:
            raise FreshrecallError(f"kafka.oauth.hook must be MODULE:FUNCTION, and importable: {error}") from None
        return TokenSource(lambda: _from_hook(hook))
    if not (settings.endpoint and settings.client_id and settings.client_secret):
        raise FreshrecallError("OAUTHBEARER needs kafka.oauth.endpoint, client_id and client_secret, or a hook")
    return TokenSource(lambda: _from_provider(settings))


def extensions(settings: OAuthSettings) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in settings.extensions)
    return {name: value for name, _, value in pairs}


def _from_hook(hook: Callable[[], tuple[str, float]]) -> Token:
    try:
        value, expires = hook()
        return Token(value, epoch_ms(expires, "expiry") / 1000)
    except Exception as error:
        raise KafkaAway(f"kafka.oauth.hook did not give a token and its expiry: {error!r}") from None


def _from_provider(settings: OAuthSettings) -> Token:
    """By the client credentials grant of RFC 6749, section 4.4."""
    form = {"grant_type": "client_credentials"} | ({"scope": settings.scope} if settings.scope else {})
    client = f"{quote_plus(settings.client_id or '')}:{quote_plus(settings.client_secret or '')}"
    headers = {"Authorization": f"Basic {base64.b64encode(client.encode()).decode()}", "Accept": "application/json"}
    request, asked = urllib.request.Request(settings.endpoint or "", urlencode(form).encode(), headers), time.time()
    failure = f"No OAuth token from {settings.endpoint}"
    try:
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=settings.ca_file))
        with urllib.request.build_opener(https, _NoRedirects).open(request, timeout=TIMEOUT_SECONDS) as answer:
            grant = msgspec.json.decode(answer.read(), type=_Grant, strict=False)
    except urllib.error.HTTPError as error:
        if error.code in REFUSALS:
            remedy = "Check kafka.oauth.endpoint, client_id, client_secret and scope"
            raise FreshrecallError(f"{failure}: {error}. {remedy}") from None
        raise KafkaAway(f"{failure}: {error}") from None
    except (OSError, HTTPException, msgspec.DecodeError) as error:
        raise KafkaAway(f"{failure}: {error}") from None
    return Token(grant.access_token, asked + grant.expires_in)
