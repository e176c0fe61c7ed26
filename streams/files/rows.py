"""Turns the rows of a table into records. Those of a log become events here, and the others in `features`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any

from freshrecall.models.records import NO_TIME
from freshrecall.streams.files import cells
from freshrecall.streams.files.columns import (
    NUMBER_FIELDS,
    ColumnMapping,
    FileOptions,
    context_columns,
    flagged_names,
    map_columns,
    match_columns,
    normal_name,
)
from freshrecall.streams.files.features import read_features
from freshrecall.streams.files.products import product_keys, table_by_product
from freshrecall.streams.files.ratings import Ratings
from freshrecall.streams.files.tables import CHUNK_ROWS, Batch, Chunk, RecordStream, Table, listed
from freshrecall.streams.files.times import is_time_of_day, joined_times, time_parser
from freshrecall.streams.files.trackers import PRODUCT_ARRAYS, without_not_set
from freshrecall.streams.wire.contexts import CONTEXT, add_to_context
from freshrecall.streams.wire.decoder import Decoder
from freshrecall.streams.wire.field_map import first_given, given_names
from freshrecall.streams.wire.python_values import as_json_value
from freshrecall.streams.wire.types import WireSettings
from freshrecall.streams.wire.values import Faults

DATE_NAMES = ("date", "eventdate", "day")  # of a column that goes with a time of day
ID_FIELDS = ("user", "item")


def read_table(table: Table, name: str, options: FileOptions, wire: WireSettings, now: int) -> RecordStream:
    """The first chunk is the sample that settles what the columns mean, and their types."""
    if options.role in (None, "events"):
        table = _by_product(table, options, wire)
    filled = (chunk.columns for chunk in table.chunks(range(len(table.names))) if chunk.positions)
    sample: list[list[Any]] = next(filled, [[] for _ in table.names])
    mapping = map_columns(table.names, sample, name, options, wire)
    if mapping.role == "events":
        return _events(table, sample, mapping, options, wire, now)
    return read_features(table, sample, mapping, options)


def _by_product(table: Table, options: FileOptions, wire: WireSettings) -> Table:
    """With a row for each product, if the items are in a column of arrays."""
    named = {
        path.rpartition(".")[0] for path in flagged_names(options, "item", table.names) or given_names(wire, "item")
    }
    for at, name in enumerate(table.names):
        if name and (name in named or normal_name(name.rpartition(".")[2]) in PRODUCT_ARRAYS):
            keys = next(filter(None, (product_keys(chunk.columns[0]) for chunk in table.chunks([at]))), [])
            found = match_columns([*table.names, *(f"{name}.{key}" for key in keys)], options, wire)
            if max(found.get("item", [0])) >= len(table.names):
                return table_by_product(table, at, keys, found["id"][0] if "id" in found else None)
    return table


class _Fields:
    """Reads the fields of a log's events, each from the first of its columns that is filled."""

    def __init__(self, table: Table, sample: list[list[Any]], at: dict[str, list[int]], decimal: str | None) -> None:
        self._table, self._at = table, at
        self._float_ids: set[int] = set()
        self._numbers: dict[int, Callable[[str], Any]] = {}
        if table.separator:
            self._float_ids = {n for field in ID_FIELDS for n in at[field] if cells.written_as_floats(sample[n])}
            for n in (n for field in NUMBER_FIELDS for n in at.get(field, ())):
                parse = cells.number_type(table.names[n], sample[n], table.separator, decimal).parse
                self._numbers[n] = lru_cache(CHUNK_ROWS)(parse)  # few are distinct

    def positions(self, fields: Sequence[str]) -> list[int]:
        return [n for field in fields for n in self._at.get(field, ())]

    def of(self, columns: Sequence[list[Any]], fields: Sequence[str], faults: Faults) -> dict[str, list[Any]]:
        """`columns` start with those at `positions(fields)`."""
        remaining = iter(columns)
        found = {
            field: reduce(first_given, [self._cleaned(n, next(remaining), faults) for n in self._at[field]])
            for field in fields
            if field in self._at
        }
        if "date" in found:
            found["ts"] = joined_times(found.pop("date"), found["ts"])
        return found

    def whole_column(self, *fields: str) -> Iterator[list[Any]]:
        """Of the first field, which the others complete."""
        for chunk in self._table.chunks(self.positions(fields)):
            yield self.of(chunk.columns, fields, {})[fields[0]]

    def _cleaned(self, n: int, column: list[Any], faults: Faults) -> list[Any]:
        column = without_not_set(column) if isinstance(next(filter(None, column), None), str) else column
        if n in self._float_ids:
            return cells.whole_ids(column, faults)
        if parse := self._numbers.get(n):
            return [None if cell is None else parse(cell) for cell in column]
        return column


def _events(
    table: Table, sample: list[list[Any]], mapping: ColumnMapping, options: FileOptions, wire: WireSettings, now: int
) -> RecordStream:
    at, names = dict(mapping.columns), table.names
    dates = [n for n, name in enumerate(names) if normal_name(name) in DATE_NAMES]
    if "ts" in at and dates and is_time_of_day(sample[at["ts"][0]]):
        at["date"] = dates[:1]
    reader = _Fields(table, sample, at, options.decimal)
    first = reader.of([sample[n] for n in reader.positions(list(at))], list(at), {})
    if "id" in at and not options.id and not _identifies_events(first["id"], first["user"], first["item"]):
        del at["id"]
    wanted, decoder = reader.positions(list(at)), Decoder(WireSettings(kinds=wire.kinds))
    context = {name: n for name, n in context_columns(names, options, wire).items() if n not in wanted}
    parsers = [
        cells.infer_type(names[n], sample[n], table.separator, options.decimal).parse
        if table.separator
        else as_json_value
        for n in context.values()
    ]
    parse_times = time_parser(first.get("ts", []), lambda: reader.whole_column("ts", "date"), options.time_format)
    ratings = None
    if "rating" in at:
        ratings = Ratings(names[at["rating"][0]], options.rating_scale, reader.whole_column("rating"))

    def batch(chunk: Chunk) -> Batch:
        faults: Faults = {}
        fields = reader.of(chunk.columns, list(at), faults)
        fields[CONTEXT] = _contexts(list(context), parsers, chunk.columns[len(wanted) :])
        if "kind" in fields and not table.separator and set(map(type, fields["kind"])) & {int, float, bool}:
            fields["kind"] = [None if kind is None else str(kind) for kind in fields["kind"]]  # as CSV would give it
        fields["ts"] = parse_times(fields.get("ts", []))
        low = ratings.check(fields["rating"], faults) if ratings else []
        decoded = decoder.decode_columns(fields, now, NO_TIME, faults)
        if ratings:
            ratings.mark_dislikes(decoded, low)
        return chunk.batch(decoded.records, decoded.rejects)

    used = [f"{field}={' or '.join(names[n] for n in columns)}" for field, columns in at.items()]
    used += [] if "ts" in at else ["no time, so in file order"]
    used += [f"context={names[n]}" for n in context.values()]
    read = [*wanted, *context.values()]
    opened = {names[n].rpartition(".")[0] for n in read}  # arrays of products
    unused = [name for n, name in enumerate(names) if name and n not in read and name not in opened]
    description = ", ".join(used) + listed("; not used: ", unused)
    batches = map(batch, table.chunks(read))
    return RecordStream("events", table.unit, description, batches, lambda: [ratings.note()] if ratings else [])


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
