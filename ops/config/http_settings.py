"""Settings of the worker's HTTP server."""

from __future__ import annotations

import ipaddress
import re
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from freshrecall.state.errors import FreshrecallError

MIN_TOKEN_LENGTH = 16

# What a token may do. The setting `http.SCOPE_tokens` lists the tokens of each.
Scope = Literal["read", "history", "events", "catalog", "identity", "monitor", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
Tokens = tuple[str, ...]


class HttpSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    listen: Annotated[str, Meta(description="HOST:PORT to listen on. A host beyond loopback needs a token")] = (
        "127.0.0.1:8080"
    )
    token: Annotated[
        str | None,
        Meta(description="Allows everything, and is what peers and commands send. If set, requests need a token"),
    ] = None
    read_tokens: Annotated[Tokens, Meta(description="For rankers: lists, items and query vectors")] = ()
    history_tokens: Annotated[
        Tokens, Meta(description="The same, and a named user's history: its route, `only_seen` and `because`")
    ] = ()
    events_tokens: Annotated[Tokens, Meta(description="For producers: posting events and `user` records")] = ()
    catalog_tokens: Annotated[Tokens, Meta(description="Posting `item` records")] = ()
    identity_tokens: Annotated[Tokens, Meta(description="Posting `merge` and `forget` records")] = ()
    monitor_tokens: Annotated[Tokens, Meta(description="For Prometheus: metrics, status and the timeline")] = ()
    admin_tokens: Annotated[Tokens, Meta(description="Further tokens that allow everything, to rotate `token`")] = ()
    max_body_bytes: Annotated[int, Meta(ge=1024, le=2**30, description="The largest request body")] = 16 * 2**20
    ack_timeout: Annotated[
        float, Meta(ge=1, le=600, description="Seconds that `POST /events` waits for Kafka before it answers 503")
    ] = 10.0

    def address(self) -> tuple[str, int]:
        """The host and port to bind. Refuses an address that would expose the worker without a token."""
        match = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})", self.listen)
        if not match or int(match[3]) > 65535:
            raise FreshrecallError(f"the HTTP address must be HOST:PORT, such as 127.0.0.1:8080, not {self.listen!r}")
        host = match[1] or match[2] or "127.0.0.1"
        self._check_tokens()
        if self.token is None and not is_loopback(host):
            raise FreshrecallError(
                f"listening on {host} would let anyone on the network read users' histories; "
                "set a token in FRESHRECALL_HTTP_TOKEN, or listen on 127.0.0.1"
            )
        return host, int(match[3])

    def tokens(self, scope: Scope) -> Tokens:
        listed: Tokens = getattr(self, f"{scope}_tokens")
        return (self.token, *listed) if scope == "admin" and self.token is not None else listed

    def _check_tokens(self) -> None:
        for scope in SCOPES:
            for token in self.tokens(scope):
                name = "http.token" if token == self.token and scope == "admin" else setting_of(scope)
                if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
                    raise FreshrecallError(
                        f"{name}: a token must have {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces; "
                        "`openssl rand -hex 24` makes one"
                    )
                if self.token is None:
                    raise FreshrecallError(
                        f"{name} needs http.token too, with which workers fetch snapshots from each other; "
                        "set it in FRESHRECALL_HTTP_TOKEN"
                    )
                if scope != "admin" and token in self.tokens("admin"):
                    raise FreshrecallError(f"{name} holds a token that also allows everything; give it one of its own")


def setting_of(scope: Scope) -> str:
    return f"http.{scope}_tokens"


def is_loopback(host: str) -> bool:
    """Names other than `localhost` do not count: whoever runs their DNS decides where they point."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
