"""Turns the rows of a table into records: events, or one item or user record a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from freshrecall.models.records import NO_TIME
from freshrecall.streams.files import cells
from freshrecall.streams.files.columns import ColumnMapping, FileOptions, context_columns, map_columns, normal_name
from freshrecall.streams.files.tables import Batch, Chunk, RecordStream, Table
from freshrecall.streams.files.times import is_time_of_day, joined_times, time_parser
from freshrecall.streams.wire.contexts import CONTEXT, add_to_context
from freshrecall.streams.wire.decoder import Decoder, Record, Reject, check_record
from freshrecall.streams.wire.python_values import as_json_value
from freshrecall.streams.wire.types import BadRecord, WireSettings
from freshrecall.streams.wire.values import Faults, each, feature_name

ITEM_FIELDS = ("hidden", "deleted", "expires")  # the columns of a catalogue that are not features
DATE_NAMES = ("date", "eventdate", "day")  # of a column that goes with a time of day
SHOWN_COLUMNS = 12  # in a description
_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def read_table(table: Table, name: str, options: FileOptions, wire: WireSettings, now: int) -> RecordStream:
    """The first chunk is the sample that settles what the columns mean, and their types."""
    filled = (chunk.columns for chunk in table.chunks(range(len(table.names))) if chunk.positions)
    sample: list[list[Any]] = next(filled, [[] for _ in table.names])
    mapping = map_columns(table.names, sample, name, options, wire)
    if mapping.role == "events":
        return _events(table, sample, mapping, options, wire, now)
    return _features(table, sample, mapping, options)


def _events(
    table: Table, sample: list[list[Any]], mapping: ColumnMapping, options: FileOptions, wire: WireSettings, now: int
) -> RecordStream:
    at, names = dict(mapping.columns), table.names
    dates = [n for n, name in enumerate(names) if normal_name(name) in DATE_NAMES]
    if "ts" in at and dates and is_time_of_day(sample[at["ts"]]):
        at["date"] = dates[0]
    if "id" in at and not options.id and not _identifies_events(*(sample[at[f]] for f in ("id", "user", "item"))):
        del at["id"]
    float_ids = [field for field in ("user", "item") if table.separator and cells.written_as_floats(sample[at[field]])]
    wanted, decoder = list(at.values()), Decoder(WireSettings(kinds=wire.kinds))
    context = {name: n for name, n in context_columns(names, options, wire).items() if n not in wanted}
    parsers = [
        cells.infer_type(name, sample[n], table.separator, options.decimal)[1] if table.separator else as_json_value
        for name, n in context.items()
    ]

    def by_field(columns: list[list[Any]]) -> dict[str, list[Any]]:
        fields = dict(zip(at, columns, strict=True))
        fields["ts"] = joined_times(fields["date"], fields["ts"]) if "date" in at else fields.get("ts", [])
        return fields

    parse_times = time_parser(
        by_field([sample[n] for n in wanted])["ts"],
        lambda: (by_field(chunk.columns)["ts"] for chunk in table.chunks(wanted)),
        options.time_format,
    )

    def batch(chunk: Chunk) -> Batch:
        fields = by_field(chunk.columns[: len(wanted)])
        fields[CONTEXT] = _contexts(list(context), parsers, chunk.columns[len(wanted) :])
        faults: Faults = {}
        for field in float_ids:
            fields[field] = cells.whole_ids(fields[field], faults)
        if "kind" in fields and not table.separator and set(map(type, fields["kind"])) & {int, bool}:
            fields["kind"] = [None if kind is None else str(kind) for kind in fields["kind"]]  # as CSV would give it
        fields["ts"] = parse_times(fields["ts"])
        decoded = decoder.decode_columns(fields, now, NO_TIME, faults)
        return chunk.batch(decoded.records, decoded.rejects)

    used = [f"{field}={names[n]}" for field, n in at.items()] + ([] if "ts" in at else ["no time, so in file order"])
    used += [f"context={names[n]}" for n in context.values()]
    read = [*wanted, *context.values()]
    unused = [name for n, name in enumerate(names) if name and n not in read]
    description = ", ".join(used) + _listed("; not used: ", unused)
    return RecordStream("events", table.unit, description, map(batch, table.chunks(read)))


def _contexts(names: list[str], parsers: list[Callable[[Any], Any]], columns: list[list[Any]]) -> list[dict[str, Any]]:
    contexts = []
    for row in zip(*columns, strict=True):
        contexts.append(context := dict[str, Any]())
        for name, parse, cell in zip(names, parsers, row, strict=True):
            add_to_context(context, name, None if cell is None else parse(cell))
    return contexts


def _identifies_events(ids: list[Any], users: list[Any], items: list[Any]) -> bool:
    """False for row numbers, which recur in the next file, and for an id that different events share, as an order's.

    Events with such ids would be dropped as retries.
    """
    rows = {row for row in zip(map(str, ids), map(str, users), map(str, items), strict=True) if row[0] != "None"}
    distinct = {row[0] for row in rows}
    numbered = any(list(map(str, ids)) == list(map(str, range(first, first + len(ids)))) for first in (0, 1))
    return len(distinct) == len(rows) and not numbered


def _features(table: Table, sample: list[list[Any]], mapping: ColumnMapping, options: FileOptions) -> RecordStream:
    ((key, key_at),) = mapping.columns.items()
    wanted = [n for n, name in enumerate(table.names) if name and n != key_at]
    names = [feature_name(table.names[n]) for n in wanted]
    reserved = ITEM_FIELDS if key == "item" else ()
    types = {
        name: cells.infer_type(name, sample[n], table.separator, options.decimal)
        for name, n in zip(names, wanted, strict=True)
        if table.separator and name not in reserved
    }
    float_ids = table.separator and cells.written_as_floats(sample[key_at])
    parse_expiry = None
    if key == "item" and "expires" in names:
        at = wanted[names.index("expires")]
        parse_expiry = time_parser(sample[at], lambda: (c.columns[0] for c in table.chunks([at])), options.time_format)

    def batch(chunk: Chunk) -> Batch:
        ids, *others = chunk.columns
        faults: Faults = {}
        columns = dict(zip(names, others, strict=True))
        for name, (_, parse) in types.items():
            columns[name] = [None if cell is None else parse(cell) for cell in columns[name]]
        if parse_expiry:
            columns["expires"] = parse_expiry(columns["expires"])
        rows = list(zip(cells.whole_ids(ids, faults) if float_ids else ids, *columns.values(), strict=True))
        return feature_batch(
            chunk, rows, lambda row: feature_record(key, row[0], dict(zip(columns, row[1:], strict=True))), faults
        )

    described = [f"{name} ({types[name][0]})" if name in types else name for name in names]
    description = f"{key}={table.names[key_at]}" + _listed("; ", described)
    return RecordStream(mapping.role, table.unit, description, map(batch, table.chunks([key_at, *wanted])))


def feature_batch(chunk: Chunk, rows: list[Any], to_record: Callable[[Any], Record], faults: Faults) -> Batch:
    """A row is refused if it is in `faults` already, or if `to_record` raises `BadRecord`."""
    records: list[Any] = each(rows, to_record, None, faults)
    rejects = [Reject(n, fault.cause, fault.detail) for n, fault in faults.items()]
    return chunk.batch([record for n, record in enumerate(records) if n not in faults], rejects)


def feature_record(key: str, row_id: Any, row: dict[str, Any]) -> Record:
    """An item or user record from one flat row, whose fields are features unless they are ITEM_FIELDS."""
    fields: dict[str, Any] = {key: row_id}
    if key == "item" and not row.keys().isdisjoint(ITEM_FIELDS):
        for name in row.keys() & ITEM_FIELDS:
            value = row.pop(name)
            fields[name] = _json_value(value) if name == "expires" else cells.FLAGS.get(str(value).lower(), value)
    if isinstance(row.get("features"), dict):
        row |= row.pop("features")
    if row or key == "user":
        fields["features"] = {name.removeprefix("features."): _json_value(value) for name, value in row.items()}
    return check_record(fields, key)


def _json_value(value: Any) -> Any:
    """The value as it would arrive in JSON. Common types are spared the round trip."""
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


def _listed(lead: str, names: Sequence[str]) -> str:
    more = f" and {len(names) - SHOWN_COLUMNS} more" if len(names) > SHOWN_COLUMNS else ""
    return lead + ", ".join(names[:SHOWN_COLUMNS]) + more if names else ""
