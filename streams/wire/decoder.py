"""The one place where records are checked, whether they come from Kafka, HTTP, a file or Python.

Events are checked a column at a time, which is what makes a batch cheap. Other records are checked one by one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal

import msgspec
from msgspec import Struct

from freshrecall.models.records import NO_TIME, Change, Events, Features, Request
from freshrecall.streams.wire.changes import CHANGE_TYPES, check_change, nearest
from freshrecall.streams.wire.checked import Checked, Decoded
from freshrecall.streams.wire.contexts import CONTEXT, ContextReader, context_column
from freshrecall.streams.wire.field_map import FIELDS, EventFields, field_names
from freshrecall.streams.wire.requests import check_request
from freshrecall.streams.wire.types import (
    FRAME_BYTES,
    MAX_FUTURE_MS,
    MAX_RECORD_BYTES,
    BadRecord,
    WireSettings,
)
from freshrecall.streams.wire.values import (
    EPOCH,
    MILLIS_BELOW,
    Faults,
    epoch_ms,
    event_value,
    flat_features,
    id_column,
    id_text,
    kind_column,
    kind_text,
    plain_kind,
    rename_key,
    shown,
    time_column,
    value_column,
)

Event = tuple[str, str, str, int, str, Features | None, float]  # one row of `Events`
Untyped = Literal["event", "catalog", "request"]  # what a record with no `type` is taken for
WIRE_TYPES = (*CHANGE_TYPES, "request")  # what `type` may say, besides that the record is an event
JSON_ERRORS = (ValueError, TypeError, RecursionError, msgspec.DecodeError)
_OBJECT = msgspec.json.Decoder(dict[str, Any])


class Decoder:
    """Holds no state between calls, so threads may share one."""

    def __init__(
        self, settings: WireSettings | None = None, respell: Callable[[list[Any]], list[Any]] | None = None
    ) -> None:
        """`respell` turns a column of times in a file's own spelling into accepted ones."""
        settings = settings or WireSettings()
        self._respell = respell
        self._fields = EventFields(settings)
        self._parse: Callable[[Any], Struct] = msgspec.json.Decoder(self._fields.row_type).decode
        self._contexts = ContextReader(settings, json_object)
        self._blank = self._fields.row_type()
        self._renames = {rename_key(old): plain_kind(new) for old, new in settings.kinds.items()}
        self._default_kind = plain_kind(settings.default_kind)
        self._tracker_types = {name.lower() for name in settings.event_types}
        self._event_types = {"event", "", *self._tracker_types}
        self._type_is_kind = "type" in field_names(settings, "kind")
        self._labels = {field: next(iter(field_names(settings, field)), field) for field in FIELDS}
        own = {field: set(field_names(settings, field)) - set(FIELDS) for field in FIELDS}
        self._not_features = dict.fromkeys(CHANGE_TYPES, own["user"] | own["ts"] | own["id"])  # by WIRE_TYPES
        self._not_features |= {"item": own["item"] | own["ts"] | own["id"], "request": own["user"]}

    def decode(
        self,
        values: Sequence[bytes | None],
        now: int,
        arrivals: Sequence[int] | int | None = None,
        untyped: Untyped = "event",
        faults: Faults | None = None,
    ) -> Decoded:
        """Checks a batch of JSON values. Times are epoch milliseconds.

        An event with no time gets its entry in `arrivals`, or `now`. One up to a day ahead of `now` gets
        `now`, and one further ahead is refused. `faults` are positions known to be bad.
        """
        return self.check(values, now, arrivals, untyped, faults or {}).in_order()

    def check(
        self,
        values: Sequence[bytes | None],
        now: int,
        arrivals: Sequence[int] | int | None,
        untyped: Untyped,
        faults: Faults,
        known: Mapping[int, Change] | None = None,
    ) -> Checked:
        """As `decode`, with a row for each value. `known` are records of a catalogue that are checked already."""
        others: dict[int, Change | Request] = dict(known or {})
        values = [b"{}" if n in others else value for n, value in enumerate(values)] if others else values
        rows = self._rows(values, faults)
        columns = self._fields.columns(rows)
        if self._respell:
            columns["ts"] = self._respell(columns["ts"])
        types = columns["type"]
        if untyped != "event" or types.count(None) < len(types):
            if self._tracker_types and columns["value"].count(None) < len(rows):
                self._drop_trackers_values(rows, columns)
            typed = range(len(types)) if untyped != "event" else [n for n, t in enumerate(types) if t is not None]
            users, items = columns["user"], columns["item"]
            for n in typed:
                try:
                    if n not in faults and n not in others:
                        user, item = users[n], items[n]
                        if name := self._type_name(types[n], untyped, user, item):
                            others[n] = self._other_record(values[n], name, item if name == "item" else user)
                except BadRecord as fault:
                    faults[n] = fault
            _put_placeholders(columns, [n for n in typed if n in others or n in faults], now)
        events = self._events(columns, now, arrivals, faults)
        if len(others) + len(faults) < len(values):
            events.contexts = self._contexts.read(
                [b"{}" if n in others else v for n, v in enumerate(values)] if others else values, faults
            )
        return Checked(events, others, faults)

    def decode_columns(self, columns: Mapping[str, list[Any]], now: int, arrivals: int, faults: Faults) -> Decoded:
        """Like `decode`, for events in columns named as FIELDS or CONTEXT. `faults` are rows known to be bad."""
        filled = {field: columns.get(field) or [None] * len(columns["user"]) for field in FIELDS}
        events = self._events(filled, now, arrivals, faults)
        events.contexts = context_column(columns.get(CONTEXT, []), faults)
        return Checked(events, {}, faults).in_order()

    def check_event(
        self,
        user: object,
        item: object,
        kind: object,
        ts: object,
        id: object,
        now: int,
        context: object = None,
        value: object = None,
    ) -> Event:
        """Checks one event's values, and raises `BadRecord` if it is refused. A missing time is NO_TIME."""
        faults: Faults = {}
        (millis,) = _filled_times([None if ts is None else epoch_ms(ts)], now, NO_TIME, faults)
        for fault in faults.values():
            raise fault
        ids = id_text(user, "user"), id_text(item, "item")
        if not isinstance(context, dict | None):
            raise BadRecord("wrong_type", f"`context` must be a mapping, not {shown(context)}")
        features = flat_features(context) or None if context else None
        event_id = id_text(id, "id", required=False)
        return *ids, kind_text(kind, self._renames, self._default_kind), millis, event_id, features, event_value(value)

    def _drop_trackers_values(self, rows: list[Struct], columns: Mapping[str, list[Any]]) -> None:
        """A tracker's own `value` is revenue or anything else, so it is read only if it is named."""
        for n, named in enumerate(self._fields.named_values(rows)):
            if str(columns["type"][n]).strip().lower() in self._tracker_types:
                columns["value"][n] = named

    def _other_record(self, value: bytes | None, name: str, subject: object) -> Change | Request:
        """`subject` is its item or user. The producer's own names for that, a time and an id are no features."""
        fields = json_object(value)
        for own_name in self._not_features[name]:
            fields.pop(own_name, None)
        if subject is not None:
            fields["item" if name == "item" else "user"] = subject
        return check_record(fields, name)

    def _rows(self, values: Sequence[Any], faults: Faults) -> list[Struct]:
        try:
            unreadable = max(map(len, values), default=0) > MAX_RECORD_BYTES
        except TypeError:  # a null message. Looking for one first would cost a pass
            unreadable = True
        if unreadable:
            readable = [b"" if value is None or len(value) > MAX_RECORD_BYTES else value for value in values]
        else:
            readable = values  # type: ignore[assignment]
        rows: list[Struct] = []
        remaining = iter(readable)
        while len(rows) < len(values):
            try:
                rows.extend(map(self._parse, remaining))
            except JSON_ERRORS as error:
                faults.setdefault(len(rows), _why_unreadable(values[len(rows)], error))
                rows.append(self._blank)
        return rows

    def _type_name(self, given: object, untyped: Untyped, user: object, item: object) -> str | None:
        """The key in WIRE_TYPES, or None for an event."""
        if given is None:
            if untyped == "catalog":
                return "item" if user is None else "user" if item is None else None
            return "request" if untyped == "request" else None
        name = given.strip().lower() if isinstance(given, str) else None
        if name in WIRE_TYPES:
            return name
        if name in self._event_types or self._type_is_kind:
            return None
        raise unknown_type(given)

    def _events(
        self, columns: Mapping[str, list[Any]], now: int, arrivals: Sequence[int] | int | None, faults: Faults
    ) -> Events:
        return Events(
            id_column(columns["user"], self._labels["user"], faults),
            id_column(columns["item"], self._labels["item"], faults),
            kind_column(columns["kind"], self._renames, self._default_kind, faults),
            _filled_times(time_column(columns["ts"], faults), now, now if arrivals is None else arrivals, faults),
            id_column(columns["id"], self._labels["id"], faults, required=False),
            values=value_column(columns["value"], self._labels["value"], faults),
        )


def _put_placeholders(columns: Mapping[str, list[Any]], rows: list[int], now: int) -> None:
    """In rows that hold no event. Valid values keep the columns on their fast path."""
    for field in FIELDS:
        column, placeholder = columns[field], "-" if field in ("user", "item") else now if field == "ts" else None
        for n in rows:
            column[n] = placeholder


def check_record(fields: Mapping[str, Any], name: str) -> Change | Request:
    """Checks the decoded fields of a record. `name` is one of WIRE_TYPES."""
    return check_request(fields) if name == "request" else check_change(fields, name)


def has_known_type(fields: Mapping[str, Any]) -> bool:
    """Whether the record is marked as something other than an event."""
    return str(fields.get("type")).strip().lower() in WIRE_TYPES


def unknown_type(given: object) -> BadRecord:
    known = ("event", *WIRE_TYPES)
    meant = nearest(str(given), known)
    return BadRecord(
        "unknown_type",
        f"`type` is {shown(given)}"
        + (f"; did you mean `{meant}`?" if meant else f", not one of {', '.join(known)}.")
        + ' If this is an event, list the value in `fields.event_types`, or set `fields.kind = "type"`',
    )


def json_object(value: Any) -> dict[str, Any]:
    """Decodes all the fields of one record, within the same limits as `Decoder`."""
    try:
        return _OBJECT.decode(value if len(value) <= MAX_RECORD_BYTES else b"")
    except JSON_ERRORS as error:
        raise _why_unreadable(value, error) from None


def _why_unreadable(value: bytes | None, error: Exception) -> BadRecord:
    if value is None or not value.strip():
        return BadRecord("empty", "the record is null" if value is None else "the record is empty")
    if len(value) > MAX_RECORD_BYTES:
        return BadRecord("too_large", f"the record has {len(value):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    if value[:1] in FRAME_BYTES:
        return BadRecord("not_json", "the record is not JSON. If it is Avro or Protobuf, set `registry.url`")
    if isinstance(error, RecursionError):
        return BadRecord("too_deep", "the record is nested too deeply")
    if isinstance(error, UnicodeError):
        return BadRecord("not_json", "the record is not UTF-8 text")
    if isinstance(error, msgspec.ValidationError):
        return BadRecord("wrong_type", str(error).replace("$.", ""))
    if re.search(rb"[:,\[]\s*-?(NaN|Infinity)\s*[,}\]]", value):
        return BadRecord("not_json", "the record holds NaN or Infinity, which JSON does not have; send null")
    return BadRecord("not_json", f"the record is not JSON: {str(error).removeprefix('JSON is malformed: ')}")


def _filled_times(times: list[Any], now: int, arrivals: Sequence[int] | int, faults: Faults) -> list[int]:
    """Fills in missing times, and keeps every time at or before `now`, so that none can disturb decay."""
    if None in times:
        if isinstance(arrivals, int):
            times = [arrivals if ts is None else ts for ts in times]
        else:
            times = [
                (at if 0 < at < now else now) if ts is None else ts for ts, at in zip(times, arrivals, strict=True)
            ]
    if max(times, default=NO_TIME) <= now:
        return times
    for n, ts in enumerate(times):
        if ts > now + MAX_FUTURE_MS:
            day = (EPOCH + timedelta(milliseconds=min(ts, MILLIS_BELOW))).date()
            faults.setdefault(n, BadRecord("future_time", f"`ts` is on {day}, more than a day in the future"))
    return [min(ts, now) for ts in times]
