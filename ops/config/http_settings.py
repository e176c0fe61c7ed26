"""Settings of the worker's HTTP server."""

from __future__ import annotations

import ipaddress
import re
from typing import Annotated

from msgspec import Meta, Struct

from freshrecall.state.errors import FreshrecallError

MIN_TOKEN_LENGTH = 16


class HttpSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    listen: Annotated[str, Meta(description="HOST:PORT to listen on. A host beyond loopback needs a token")] = (
        "127.0.0.1:8080"
    )
    token: Annotated[
        str | None, Meta(description="If set, requests must carry `Authorization: Bearer TOKEN`. 16 characters or more")
    ] = None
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
        if self.token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise FreshrecallError(
                f"http.token must have {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces; "
                "`openssl rand -hex 24` makes one"
            )
        if self.token is None and not is_loopback(host):
            raise FreshrecallError(
                f"listening on {host} would let anyone on the network read users' histories; "
                "set a token in FRESHRECALL_HTTP_TOKEN, or listen on 127.0.0.1"
            )
        return host, int(match[3])


def is_loopback(host: str) -> bool:
    """Names other than `localhost` do not count: whoever runs their DNS decides where they point."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
