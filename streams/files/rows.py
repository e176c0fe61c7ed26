"""Turns the rows of a table into records: events, or one item or user record a row."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from freshrecall.models.records import NO_TIME
from freshrecall.streams.files import cells
from freshrecall.streams.files.layout import FileOptions, Layout, Role, lay_out, plain_name
from freshrecall.streams.files.tables import Table
from freshrecall.streams.files.times import is_time_of_day, joined_times, time_reader
from freshrecall.streams.wire.decoder import Decoder, Record, Reject, check_record
from freshrecall.streams.wire.types import BadRecord, WireSettings
from freshrecall.streams.wire.values import Faults, feature_name

ITEM_FIELDS = ("hidden", "deleted", "expires")


class Batch(Struct):
    records: list[Record]
    rejects: list[Reject]  # `position` is the line or row
    done: float  # the share of the file that has been read


class Reading(Struct):
    """A file or a frame whose meaning is settled."""

    role: Role | None  # None for JSON records, which say for themselves what they are
    unit: str
    columns: str  # how the columns were understood, for people
    batches: Iterator[Batch]


def read_table(table: Table, name: str, options: FileOptions, wire: WireSettings, now: int) -> Reading:
    everything = range(len(table.names))
    empty: list[list[Any]] = [[] for _ in everything]
    sample = next((chunk.columns for chunk in table.chunks(everything) if chunk.lines), empty)
    if table.separator:
        sample = list(map(cells.without_nulls, sample))
    layout = lay_out(table.names, sample, name, options, wire)
    if layout.role == "events":
        return _events(table, sample, layout, options, Decoder(WireSettings(kinds=wire.kinds)), now)
    return _feature_rows(table, sample, layout, options)


def _events(
    table: Table, sample: list[list[Any]], layout: Layout, options: FileOptions, decoder: Decoder, now: int
) -> Reading:
    at, names = dict(layout.columns), table.names
    dates = [n for n, name in enumerate(names) if plain_name(name) in ("date", "eventdate", "day")]
    if "ts" in at and dates and is_time_of_day(sample[at["ts"]]):
        at["date"] = dates[0]
    if "id" in at and not options.id and not _identifies_events(*(sample[at[f]] for f in ("id", "user", "item"))):
        del at["id"]
    floats = [field for field in ("user", "item") if table.separator and cells.written_as_floats(sample[at[field]])]

    def chunks() -> Iterator[tuple[dict[str, list[Any]], Any]]:
        for chunk in table.chunks(list(at.values())):
            given = map(cells.without_nulls, chunk.columns) if table.separator else chunk.columns
            columns = dict(zip(at, given, strict=True))
            if "date" in columns:
                columns["ts"] = joined_times(columns["date"], columns["ts"])
            yield columns, chunk

    times = sample[at["ts"]] if "ts" in at else []
    times = joined_times(sample[at["date"]], times) if "date" in at else times
    respell = time_reader(times, lambda: (columns["ts"] for columns, _ in chunks()), options.time_format)

    def batches() -> Iterator[Batch]:
        for columns, chunk in chunks():
            faults: Faults = {}
            for field in floats:
                columns[field] = cells.whole_ids(columns[field], faults)
            if "kind" in columns and not table.separator and set(map(type, columns["kind"])) & {int, bool}:
                columns["kind"] = [None if kind is None else str(kind) for kind in columns["kind"]]
            columns["ts"] = respell(columns.get("ts", []))
            decoded = decoder.decode_columns(columns, now, NO_TIME, faults)
            rejects = [reject._replace(position=chunk.lines[reject.position]) for reject in decoded.rejects]
            yield Batch(decoded.records, sorted(rejects + chunk.rejects), chunk.done)

    said = [f"{field}={names[n]}" for field, n in at.items()] + ([] if "ts" in at else ["no time, so in file order"])
    unused = [name for n, name in enumerate(names) if name and n not in at.values()]
    return Reading("events", table.unit, ", ".join(said) + _listed("; not used: ", unused), batches())


def _identifies_events(ids: list[Any], users: list[Any], items: list[Any]) -> bool:
    """Row numbers recur in the next file, and an order's id in its next row. Both would pass for retries."""
    rows = {row for row in zip(map(str, ids), map(str, users), map(str, items), strict=True) if row[0] != "None"}
    distinct = {row[0] for row in rows}
    numbered = any(list(map(str, ids)) == list(map(str, range(first, first + len(ids)))) for first in (0, 1))
    return len(distinct) == len(rows) and not numbered


def _feature_rows(table: Table, sample: list[list[Any]], layout: Layout, options: FileOptions) -> Reading:
    ((key, key_at),) = layout.columns.items()
    wanted = [n for n, name in enumerate(table.names) if name and n != key_at]
    names = [feature_name(table.names[n]) for n in wanted]
    reserved = [name for name in names if key == "item" and name in ITEM_FIELDS]
    separator = table.separator
    readers = {
        name: cells.feature_reader(name, sample[n], separator, options.decimal)
        for name, n in zip(names, wanted, strict=True)
        if separator and name not in reserved
    }
    floats = separator and cells.written_as_floats(sample[key_at])
    respell = None
    if "expires" in reserved:
        column = wanted[names.index("expires")]
        respell = time_reader(
            sample[column], lambda: (c.columns[0] for c in table.chunks([column])), options.time_format
        )

    def batches() -> Iterator[Batch]:
        for chunk in table.chunks([key_at, *wanted]):
            ids, *given = map(cells.without_nulls, chunk.columns) if separator else chunk.columns
            faults: Faults = {}
            ids = cells.whole_ids(ids, faults) if floats else ids
            columns = dict(zip(names, given, strict=True))
            for name, (_, read) in readers.items():
                columns[name] = [None if cell is None else read(cell) for cell in columns[name]]
            if respell:
                columns["expires"] = respell(columns["expires"])
            batch = Batch([], list(chunk.rejects), chunk.done)
            for n, (row_id, *values) in enumerate(zip(ids, *columns.values(), strict=True)):
                try:
                    if n in faults:
                        raise faults[n]
                    batch.records.append(feature_record(key, row_id, dict(zip(columns, values, strict=True))))
                except BadRecord as fault:
                    batch.rejects.append(Reject(chunk.lines[n], fault.cause, fault.detail))
            batch.rejects.sort()
            yield batch

    described = [f"{name} ({readers[name][0]})" if name in readers else name for name in names]
    return Reading(layout.role, table.unit, f"{key}={table.names[key_at]}" + _listed("; ", described), batches())


def feature_record(key: str, row_id: Any, row: dict[str, Any]) -> Any:
    """An item or user record from one flat row, whose fields are features unless they are ITEM_FIELDS."""
    fields: dict[str, Any] = {key: row_id}
    if key == "item" and not row.keys().isdisjoint(ITEM_FIELDS):
        for name in row.keys() & ITEM_FIELDS:
            value = row.pop(name)
            fields[name] = _plain(value) if name == "expires" else cells.SWITCHES.get(str(value).lower(), value)
    if isinstance(row.get("features"), dict):
        row |= row.pop("features")
    if row or key == "user":
        fields["features"] = {name.removeprefix("features."): _plain(value) for name, value in row.items()}
    return check_record(fields, key)


def _plain(value: Any) -> Any:
    """Only what JSON can hold."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list) and set(map(type, value)) <= {str}:
        return value
    try:
        return msgspec.json.decode(_ENCODER.encode(value))
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise BadRecord("bad_feature", f"a feature cannot be read: {error}") from None


_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def _listed(lead: str, names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return lead + ", ".join(names[:most]) + more if names else ""
