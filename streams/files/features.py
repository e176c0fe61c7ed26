"""Turns the rows of a catalogue, or of a table of users, into one record each."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from freshrecall.models.records import ItemRecord, UserRecord, feature_name
from freshrecall.streams.files import cells
from freshrecall.streams.files.columns import ColumnMapping, FileOptions
from freshrecall.streams.files.tables import Batch, Chunk, RecordStream, Table, listed
from freshrecall.streams.files.times import time_parser
from freshrecall.streams.wire.changes import ITEM_FIELDS, check_change
from freshrecall.streams.wire.checked import Record, Reject
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import Faults, each, shown

UNIT = re.compile(
    rf"[(\[]?(in )?([{cells.CURRENCIES}%]|{cells.CURRENCY_CODES}|euros?|dollars?|cents?|[kmc]?[gml]|"
    r"lbs?|oz|in|pcs|pieces|units?|years?|days?|min|s|stars)( ?(/|per ).+)?[)\]]?",
    re.IGNORECASE,
)
_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def read_features(table: Table, sample: list[list[Any]], mapping: ColumnMapping, options: FileOptions) -> RecordStream:
    ((key, (key_at, *_)),) = mapping.columns.items()
    wanted = [n for n, name in enumerate(table.names) if name and n != key_at]
    names = [feature_name(cells.without_type(table.names[n])) for n in wanted]
    reserved = ITEM_FIELDS if key == "item" else ()
    typed = {name: n for name, n in zip(names, wanted, strict=True) if table.separator and name not in reserved}

    def types_from(first_row: int) -> dict[str, cells.CellType]:
        separator = table.separator or ""
        return {
            name: cells.infer_type(table.names[n], sample[n][first_row:], separator, options.decimal)
            for name, n in typed.items()
        }

    units = _starts_with_units([sample[n] for n in typed.values()], lambda: list(types_from(1).values()))
    types = types_from(1 if units else 0)
    float_ids = table.separator and cells.written_as_floats(sample[key_at])
    parse_expiry = None
    if key == "item" and "expires" in names:
        at = wanted[names.index("expires")]
        parse_expiry = time_parser(sample[at], lambda: (c.columns[0] for c in table.chunks([at])), options.time_format)
    strays = _Strays()

    def batch(chunk: Chunk) -> Batch:
        nonlocal units
        ids, *others = chunk.columns
        faults: Faults = {}
        if units and ids:
            faults[0], units = BadRecord("bad_row", "the row gives the columns' units"), False
        columns = dict(zip(names, others, strict=True))
        for name, (type_name, parse) in types.items():
            columns[name] = [None if cell is None else parse(cell) for cell in columns[name]]
            if type_name == "number":
                strays.add(name, columns[name], chunk, faults)
        if parse_expiry:
            columns["expires"] = parse_expiry(columns["expires"])
        rows = list(zip(cells.whole_ids(ids, faults) if float_ids else ids, *columns.values(), strict=True))
        return feature_batch(
            chunk,
            rows,
            lambda row: feature_record(key, row[0], dict(zip(columns, row[1:], strict=True)), options.patch),
            faults,
        )

    described = [f"{name} ({types[name].name})" if name in types else name for name in names]
    description = f"{key}={table.names[key_at]}" + listed("; ", described)
    batches = map(batch, table.chunks([key_at, *wanted]))
    return RecordStream(mapping.role, table.unit, description, batches, lambda: strays.notes(table.unit))


def _starts_with_units(columns: Sequence[list[Any]], types_below: Callable[[], list[cells.CellType]]) -> bool:
    """Whether the first row has units, such as `EUR` or `(kg)`, and no number, above the columns of numbers."""
    if not any(column and UNIT.fullmatch(column[0] or "") for column in columns):
        return False
    heads = [column[0] or "" for column, below in zip(columns, types_below(), strict=True) if below.name == "number"]
    return any(map(UNIT.fullmatch, heads)) and not re.search(r"\d", "".join(heads))


class _Strays:
    """Counts the cells of text in columns of numbers."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, tuple[str, int]] = {}

    def add(self, name: str, column: list[Any], chunk: Chunk, faults: Faults) -> None:
        for n, value in enumerate(column):
            if type(value) is str and n not in faults:
                self._counts[name] += 1
                self._first.setdefault(name, (value, chunk.positions[n]))

    def notes(self, unit: str) -> list[str]:
        return [
            f"`{name}` holds numbers, but {self._counts[name]:,} stayed text, such as {shown(cell)} in {unit} {at}"
            for name, (cell, at) in self._first.items()
        ]


def feature_batch(chunk: Chunk, rows: list[Any], to_record: Callable[[Any], Record], faults: Faults) -> Batch:
    """A row is refused if it is in `faults` already, or if `to_record` raises `BadRecord`."""
    records: list[Any] = each(rows, to_record, None, faults)
    rejects = [Reject(n, fault.cause, fault.detail) for n, fault in faults.items()]
    return chunk.batch([record for n, record in enumerate(records) if n not in faults], rejects)


def feature_record(key: str, row_id: Any, row: dict[str, Any], as_patch: bool) -> Record:
    """An item or user record from one flat row, whose fields are features unless they are ITEM_FIELDS."""
    fields: dict[str, Any] = {key: row_id}
    if key == "item" and not row.keys().isdisjoint(ITEM_FIELDS):
        for name in row.keys() & ITEM_FIELDS:
            value = row.pop(name)
            fields[name] = _json_value(value) if name == "expires" else cells.FLAGS.get(str(value).lower(), value)
    if isinstance(row.get("patch"), dict):
        fields["patch"] = _json_value(row.pop("patch"))
        as_patch = as_patch or "features" not in row
    if isinstance(row.get("features"), dict):
        row |= row.pop("features")
    if row or key == "user":
        features = {name.removeprefix("features."): _json_value(value) for name, value in row.items()}
        fields |= {"patch": features | fields.get("patch", {})} if as_patch else {"features": features}
    return check_change(fields, key)


def patch_of(record: Record) -> Record:
    """The record, changing only the features that it names."""
    if isinstance(record, ItemRecord | UserRecord) and record.features is not None:
        return replace(record, features=None, patch={**record.features, **(record.patch or {})})
    return record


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
