"""Checked records, back in their wire form, with the topic and key that each belongs under."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec

from freshrecall.models.records import NO_TIME, CandidateList, Change, Events, ItemRecord, Merge, Request
from freshrecall.streams.wire.checked import Record
from freshrecall.streams.wire.types import WireEvent
from freshrecall.streams.wire.values import SECONDS_BELOW

_ENCODER = msgspec.json.Encoder()

TopicRole = Literal["events", "catalog", "requests"]


class Messages(NamedTuple):
    role: TopicRole
    keys: list[str]
    values: list[bytes]


def destination(record: Change | Request) -> tuple[TopicRole, str]:
    """The topic and the key. A `forget` follows its user's clicks, and a `merge` the guest's, in their partition."""
    if isinstance(record, ItemRecord):
        return "catalog", record.item
    if isinstance(record, Request):
        return "requests", record.user or record.id or ""
    return "events", record.guest if isinstance(record, Merge) else record.user


def messages(record: Record) -> Messages:
    if isinstance(record, Events):
        times = record.ts if min(record.ts) >= SECONDS_BELOW else map(_time, record.ts)
        events = [
            WireEvent(user=user, item=item, kind=kind, ts=ts, id=event_id or None, context=context)
            for user, item, kind, ts, event_id, context in zip(
                record.users, record.items, record.kinds, times, record.ids, record.each_context(), strict=True
            )
        ]
        for event, value in zip(events, record.values, strict=False):  # there may be none
            event.value = None if value == 1 else value
        return Messages("events", record.users, _ENCODER.encode_lines(events).splitlines())
    fields = msgspec.to_builtins(record)
    for name in fields.keys() & {"ts", "expires"}:
        fields[name] = fields[name] and _time(fields[name])
    role, key = destination(record)
    return Messages(role, [key], [_ENCODER.encode(fields)])


def error_reply(user: str | None, request: str | None, seq: int, ts: int, code: str, message: str) -> dict[str, Any]:
    """The reply to a request that cannot be answered: an empty list, with the reason."""
    empty = CandidateList(user=user, request=request, seq=seq, ts=ts, items=[], scores=[], sources=[], because=[])
    return {**msgspec.to_builtins(empty), "error": {"code": code, "message": message}}


def _time(millis: int) -> int | str | None:
    if millis == NO_TIME:
        return None
    # A small number would be read back as seconds.
    return (
        millis if millis >= SECONDS_BELOW else datetime.fromtimestamp(millis / 1000, UTC).isoformat("T", "milliseconds")
    )
