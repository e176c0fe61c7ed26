"""Checked records, back in their wire form, with the topic and key that each belongs under."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec

from freshrecall.models.records import NO_TIME, CandidateList, Events, ItemRecord, Request
from freshrecall.streams.wire.decoder import Record
from freshrecall.streams.wire.types import WireEvent
from freshrecall.streams.wire.values import SECONDS_BELOW

_ENCODER = msgspec.json.Encoder()


class Messages(NamedTuple):
    role: Literal["events", "catalog", "requests"]
    keys: list[str]
    values: list[bytes]


def messages(record: Record) -> Messages:
    """All that concerns a user shares a partition of `events`, so a `forget` follows that user's clicks."""
    if isinstance(record, Events):
        times = record.ts if min(record.ts) >= SECONDS_BELOW else map(_time, record.ts)
        events = [
            WireEvent(user=user, item=item, kind=kind, ts=ts, id=event_id or None, context=context)
            for user, item, kind, ts, event_id, context in zip(
                record.users, record.items, record.kinds, times, record.ids, record.each_context(), strict=True
            )
        ]
        return Messages("events", record.users, _ENCODER.encode_lines(events).splitlines())
    fields = msgspec.to_builtins(record)
    for name in fields.keys() & {"ts", "expires"}:
        fields[name] = fields[name] and _time(fields[name])
    values = [_ENCODER.encode(fields)]
    if isinstance(record, ItemRecord):
        return Messages("catalog", [record.item], values)
    if isinstance(record, Request):
        return Messages("requests", [record.user or record.id or ""], values)
    return Messages("events", [record.user], values)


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
