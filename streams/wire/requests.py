"""Requests as rankers write them, and their check."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from freshrecall.models.channel_names import ChannelName
from freshrecall.models.records import MAX_K, Request
from freshrecall.streams.wire.types import BadRecord, Id, Ids, Time, WireContext
from freshrecall.streams.wire.values import Faults, epoch_ms, flat_features, id_column, id_text


class WireRequest(Struct, tag="request", kw_only=True, omit_defaults=True):
    """Asks for a list for a user, or for an anonymous visitor."""

    id: Annotated[str | int | None, Meta(description="Comes back as `request` in the reply")] = None
    user: Id | None = None
    items: Annotated[Ids | None, Meta(description="A basket, oldest first. It is always left out")] = None
    history: Annotated[
        Ids | None, Meta(description="The visitor's items, oldest first. The profile's rule for repeats applies")
    ] = None
    ordered: Annotated[bool | None, Meta(description="False makes `items` a set, as for a cart")] = None
    only_seen: Annotated[bool | None, Meta(description="Only items that the user has had, to buy again")] = None
    context: WireContext | None = None
    k: Annotated[int, Meta(ge=1, le=MAX_K, description="Candidates wanted")] | None = None
    channels: list[ChannelName] | None = None
    exclude: Ids | None = None
    filter: Annotated[
        dict[str, Any] | None, Meta(description="Every feature must match; a list matches on any member")
    ] = None
    ts: Time | None = None
    profile: str | None = None


def check_request(fields: Mapping[str, Any]) -> Request:
    """Takes the decoded fields of a request."""
    user = fields.get("user")
    fields = {**fields, "type": "request", "user": None if user is None else id_text(user, "user")}
    try:
        wire = msgspec.convert(fields, WireRequest, strict=False)  # k may be 20.0 or "20"
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadRecord("bad_request", str(error).replace("$.", "")) from None

    def ids(given: list[Any] | None, name: str) -> list[str] | None:
        if given is None:
            return None
        faults: Faults = {}
        checked = id_column(given, name, faults)
        for fault in faults.values():
            raise fault
        return checked

    if wire.user is None and wire.items is None and wire.history is None:
        raise BadRecord("missing_id", "a request needs `user`, or `items` or `history` (which may be empty)")
    return Request(
        id=id_text(wire.id, "id", required=False) or None,
        user=None if wire.user is None else str(wire.user),
        items=ids(wire.items, "items"),
        history=ids(wire.history, "history"),
        ordered=wire.ordered is not False,
        only_seen=bool(wire.only_seen),
        context=flat_features(wire.context) or None if wire.context else None,
        k=wire.k,
        channels=list(wire.channels) if wire.channels else None,
        exclude=ids(wire.exclude, "exclude"),
        filter=flat_features(wire.filter) or None if wire.filter else None,
        ts=None if wire.ts is None else epoch_ms(wire.ts),
        profile=wire.profile,
    )
