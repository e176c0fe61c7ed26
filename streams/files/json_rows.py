"""JSON Lines, or one JSON array: records as they go on Kafka, or flat rows with the usual names.

A chunk has one column here: the bytes of each value. They go to the decoder that Kafka's messages go to, so a file and
a topic accept the same records, and no schema has to fit every line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from freshrecall.models.records import NO_TIME
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.columns import (
    ColumnMapping,
    FileOptions,
    flagged_names,
    map_columns,
    match_columns,
    normal_name,
)
from freshrecall.streams.files.features import feature_batch, feature_record, patch_of
from freshrecall.streams.files.opening import InputFile
from freshrecall.streams.files.products import JsonProducts
from freshrecall.streams.files.ratings import Ratings
from freshrecall.streams.files.tables import CHUNK_ROWS, Batch, Chunk, RecordStream
from freshrecall.streams.files.times import time_parser
from freshrecall.streams.files.trackers import (
    PRODUCT_ARRAYS,
    SEGMENT_CALL,
    json_without_not_set,
    order_paths,
    tracker_of,
)
from freshrecall.streams.wire.changes import FEATURE_FIELDS, ITEM_FIELDS, nearest
from freshrecall.streams.wire.checked import Record
from freshrecall.streams.wire.contexts import value_at
from freshrecall.streams.wire.decoder import (
    WIRE_TYPES,
    Decoder,
    check_record,
    has_known_type,
    json_object,
    unknown_type,
)
from freshrecall.streams.wire.field_map import FIELDS, given_names
from freshrecall.streams.wire.types import BadRecord, WireSettings
from freshrecall.streams.wire.values import Faults, each

HEAD_CHARACTERS = 1 << 12
ONE_DOCUMENT = re.compile(r"\s*(\[\s*[{\]]|\{[ \t]*\n)")  # the start of an array, or of an indented object
CHUNK_CHARACTERS = 1 << 19
MAX_ARRAY_CHARACTERS = 1 << 28  # an array is read whole
SAMPLE_ROWS = 1000
MAX_NAME_DEPTH = 3  # objects inside objects that are searched for the usual names
RECORD_FIELDS = {"type", "user", "item", "from", "ts", *FEATURE_FIELDS, *ITEM_FIELDS}


def read_json(file: InputFile, name: str, options: FileOptions, wire: WireSettings, now: int) -> RecordStream:
    with file.text(errors="replace") as (text, _):
        head = text.read(HEAD_CHARACTERS)
    if not ONE_DOCUMENT.match(head):
        return read_json_values(lambda: _lines(file), "line", name, options, wire, now)
    values = _array(file)
    return read_json_values(lambda: in_chunks(values), "record", name, options, wire, now)


def read_json_values(
    chunks: Callable[[], Iterator[Chunk]], unit: str, name: str, options: FileOptions, wire: WireSettings, now: int
) -> RecordStream:
    """`chunks()` starts from the first value at each call."""
    head = next((_objects(chunk.columns[0][:SAMPLE_ROWS]) for chunk in chunks()), [])
    untyped = [row for row in head if row and not has_known_type(row)]
    mistyped = _mistyped_test(untyped, options, wire)
    rows = [row for row in untyped if not mistyped(row)]
    if not rows and len(untyped) == len(head):  # they may be a table's, and the refusals will then say so
        rows = [row for row in untyped if not nearest(row["type"], WIRE_TYPES)]
    if not wire.event_types and any(row.get("type") == SEGMENT_CALL and "event" in row for row in rows):
        wire = replace(wire, event_types=(SEGMENT_CALL,))
    names = _field_paths(rows, options, wire)
    mapping = _map_fields(names, rows, name, options, wire)
    paths = {field: [names[n] for n in columns] for field, columns in mapping.columns.items()}
    description = ", ".join(f"{field}={' or '.join(found)}" for field, found in paths.items() if found != [field])
    if mapping.role == "events" or any(map(has_known_type, head)):
        return _records(chunks, rows, paths, options, wire, now)._replace(unit=unit, description=description)
    ((key, (id_path, *_)),) = paths.items()

    def record(value: bytes) -> Record:
        row = json_object(value)
        if has_known_type(row):
            checked = check_record(row, row["type"].strip().lower())
            return patch_of(checked) if options.patch else checked
        if mistyped(row):
            raise BadRecord(
                "unknown_type", f"{unknown_type(row['type'])}. If it is a feature, give --as {mapping.role}"
            )
        row_id = value_at(row, id_path)
        row.pop(id_path, None)
        return feature_record(key, row_id, row, options.patch)

    return RecordStream(mapping.role, unit, description, (feature_batch(c, c.columns[0], record, {}) for c in chunks()))


def _records(
    chunks: Callable[[], Iterator[Chunk]],
    rows: list[dict[str, Any]],
    paths: dict[str, list[str]],
    options: FileOptions,
    wire: WireSettings,
    now: int,
) -> RecordStream:
    """Events, with any other records among them. `rows` is a sample of the events, and `paths` what was found in it."""
    wire = replace(wire, **_tried_paths(paths, options, wire), context=options.context or wire.context)
    named = "value" in given_names(wire, "value")
    products = JsonProducts(wire)
    # The decoder falls back on `value`, which beside a quantity, or from a tracker, is revenue.
    keys = {key for row in rows for key in row}
    other_value = paths.get("value", ["value"]) != ["value"] or tracker_of(map(normal_name, keys))
    drop_everywhere = bool("value" in keys and other_value and not named and not wire.event_types)

    def spread() -> Iterator[Chunk]:
        for chunk in chunks():
            yield products.spread(chunk._replace(columns=[json_without_not_set(chunk.columns[0])]), drop_everywhere)

    def column(chunk: Chunk, tried: Sequence[str]) -> list[Any]:
        return [None if has_known_type(row) else _first_at(row, tried) for row in _objects(chunk.columns[0])]

    ts_paths = paths.get("ts", ["ts"])
    parse_times = time_parser(
        [_first_at(row, ts_paths) for row in rows], lambda: (column(c, ts_paths) for c in chunks()), options.time_format
    )
    decoder, ratings = Decoder(wire, parse_times), None
    if rating_paths := paths.get("rating", []):
        ratings = Ratings(rating_paths[0], options.rating_scale, (column(c, rating_paths) for c in spread()))

    def batch(chunk: Chunk) -> Batch:
        faults: Faults = {}
        low = ratings.check(column(chunk, rating_paths), faults) if ratings else []
        decoded = decoder.decode(chunk.columns[0], now, NO_TIME, faults=faults)
        if ratings:
            ratings.mark_dislikes(decoded, low)
        return chunk.batch(list(map(patch_of, decoded.records)) if options.patch else decoded.records, decoded.rejects)

    return RecordStream(None, "", "", map(batch, spread()), lambda: [ratings.note()] if ratings else [])


def _tried_paths(paths: dict[str, list[str]], options: FileOptions, wire: WireSettings) -> dict[str, Any]:
    """Settings by which the decoder tries the paths that were given or found, and then its usual ones."""
    tried: dict[str, Any] = {}
    for field in FIELDS:
        found, in_settings = paths.get(field) or flagged_names(options, field, ()), given_names(wire, field)
        if getattr(options, field) == "":
            tried[field] = ""
        elif getattr(options, field) or not set(found) <= {*in_settings, field}:
            tried[field] = tuple(dict.fromkeys([*found, *in_settings]))
    return tried


def _lines(file: InputFile) -> Iterator[Chunk]:
    first = 1
    with file.text(errors="surrogateescape") as (text, progress):  # so that a bad byte costs only its own line
        while lines := text.readlines(CHUNK_CHARACTERS):
            # Rows cut out of an array keep their commas.
            values = "".join(lines).replace("},\n", "}\n").encode(errors="surrogateescape").splitlines()
            numbers: Sequence[int] = range(first, first + len(values))
            first += len(values)
            if any(map(str.isspace, lines)):
                numbers = [number for number, line in zip(numbers, lines, strict=True) if not line.isspace()]
                values = [value for value, line in zip(values, lines, strict=True) if not line.isspace()]
            if values:
                yield Chunk([values], numbers, progress())


def _array(file: InputFile) -> list[msgspec.Raw]:
    with file.text() as (text, _):
        content = text.read(MAX_ARRAY_CHARACTERS + 1).strip()
    advice = "write one record to a line, as `jq -c` does"
    if len(content) > MAX_ARRAY_CHARACTERS:
        raise FreshrecallError(f"a JSON array may have {MAX_ARRAY_CHARACTERS >> 20} MiB at most; {advice}")
    try:
        return msgspec.json.decode(content if content[0] == "[" else f"[{content}]", type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise FreshrecallError(f"it is neither JSON Lines nor one JSON array ({error}); {advice}") from None


def in_chunks(values: Sequence[bytes | msgspec.Raw]) -> Iterator[Chunk]:
    for start in range(0, len(values), CHUNK_ROWS):
        end = min(start + CHUNK_ROWS, len(values))
        yield Chunk([list(map(bytes, values[start:end]))], range(start + 1, end + 1), end / len(values))


def _objects(values: Sequence[bytes]) -> list[dict[str, Any]]:
    """A value that is no object, which the decoder will refuse, gives an empty one."""
    return each(list(values), json_object, {}, {})


def _mistyped_test(
    rows: list[dict[str, Any]], options: FileOptions, wire: WireSettings
) -> Callable[[dict[str, Any]], bool]:
    """Tells a record whose `type` is wrong from a row of a table in which `type` is a feature or the kind."""
    types = {row["type"] for row in rows if isinstance(row.get("type"), str)}
    all_misspelt = all(nearest(name, WIRE_TYPES) for name in types)

    @lru_cache(SAMPLE_ROWS)
    def is_event(names: tuple[str, ...]) -> bool:
        return {"user", "item"} <= match_columns(names, options, wire).keys()

    def mistyped(row: dict[str, Any]) -> bool:
        if not isinstance(row.get("type"), str) or row["type"] in wire.event_types or is_event(tuple(row)):
            return False
        if any(isinstance(row.get(field), dict) for field in FEATURE_FIELDS):
            return True
        misspelt = all_misspelt and bool(nearest(row["type"], WIRE_TYPES))
        return options.role not in ("items", "users") and (misspelt or row.keys() <= RECORD_FIELDS)

    return mistyped


def _first_at(row: dict[str, Any], paths: Sequence[str]) -> Any:
    return next((value for path in paths if (value := value_at(row, path)) not in (None, "")), None)


def _field_paths(rows: list[dict[str, Any]], options: FileOptions, wire: WireSettings) -> list[str]:
    """The paths that stand for columns. `type` is one only if it holds kinds, and does not just say "event"."""
    named = [path for field in FIELDS for path in flagged_names(options, field, ()) or given_names(wire, field)]
    arrays = PRODUCT_ARRAYS | {normal_name(part) for path in named for part in path.split(".")[:-1]}
    paths = dict.fromkeys(chain.from_iterable(_paths(row, arrays) for row in rows))
    normal = list(map(normal_name, paths))
    if (tracker := tracker_of(normal)) and match_columns(list(paths), options, wire).keys() & {"item", "kind"}:
        paths |= dict.fromkeys(path for path in tracker.sparse if normal_name(path) not in normal)
    if SEGMENT_CALL in wire.event_types:
        paths |= dict.fromkeys(order_paths(paths))
    with_kind = sum(str(row.get("type", "event")).lower() != "event" for row in rows)
    type_is_kind = options.kind == "type" or (not wire.event_types and 2 * with_kind > len(rows))
    return [path for path in paths if path != "type" or type_is_kind]


def _map_fields(
    names: list[str], rows: list[dict[str, Any]], file_name: str, options: FileOptions, wire: WireSettings
) -> ColumnMapping:
    if not rows:
        return ColumnMapping("events", {})
    try:
        return map_columns(names, [[value_at(row, path) for row in rows] for path in names], file_name, options, wire)
    except FreshrecallError:
        found = match_columns(names, options, wire)
        if len(rows) >= SAMPLE_ROWS or not found:
            raise
        return ColumnMapping("events", found)  # these may be a few bad records, which are then refused one by one


def _paths(row: dict[str, Any], arrays: set[str], depth: int = MAX_NAME_DEPTH) -> Iterator[str]:
    """Goes into objects, and into the objects in those `arrays`."""
    for key, value in row.items():
        members = value if isinstance(value, list) and normal_name(key) in arrays else [value]
        objects = [member for member in members if isinstance(member, dict)] if depth else []
        yield from (f"{key}.{path}" for inner in objects for path in _paths(inner, arrays, depth - 1))
        if not objects:
            yield key
