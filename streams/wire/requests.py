"""Requests as rankers write them, and their check."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from freshrecall.models.channel_names import ChannelName
from freshrecall.models.filter_language import parse_filter
from freshrecall.models.records import MAX_K, Relation, Request, RequestError
from freshrecall.streams.wire.types import BadRecord, Id, Ids, Time, WireContext
from freshrecall.streams.wire.values import Faults, epoch_ms, flat_features, id_column, id_text


class WireRequest(Struct, tag="request", kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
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
    filter: Annotated[dict[str, Any] | None, Meta(description="Conditions on features, with MongoDB's operators")] = (
        None
    )
    explain: Annotated[bool | None, Meta(description="Adds each channel's score for each candidate")] = None
    relation: Annotated[Relation | None, Meta(description="To `items`: substitutes or complements")] = None
    ts: Time | None = None
    profile: str | None = None


_USUAL_ELSEWHERE = {"limit": "k", "count": "k", "n": "k", "top_k": "k", "where": "filter", "timestamp": "ts"}


def unknown_name(what: str, name: str, known: Sequence[str]) -> str:
    plain = name.lower()[:80]
    close = get_close_matches(_USUAL_ELSEWHERE.get(plain, plain), known, 1)
    advice = f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(known) or 'none'}"
    return f"there is no {what} {name!r:.80}; {advice}"


def check_request(fields: Mapping[str, Any]) -> Request:
    """Takes the decoded fields of a request."""
    for name in sorted(fields.keys() - {"type", *WireRequest.__struct_fields__}):
        raise BadRecord("bad_request", unknown_name("field", name, WireRequest.__struct_fields__))
    user = fields.get("user")
    fields = {**fields, "type": "request", "user": None if user is None else id_text(user, "user")}
    try:
        wire = msgspec.convert(fields, WireRequest, strict=False)  # k may be 20.0 or "20"
        parse_filter(wire.filter or {})
    except (msgspec.ValidationError, UnicodeError, RequestError) as error:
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
        filter=wire.filter or None,
        explain=bool(wire.explain),
        relation=wire.relation,
        ts=None if wire.ts is None else epoch_ms(wire.ts),
        profile=wire.profile,
    )
