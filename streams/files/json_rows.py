"""JSON Lines, or one JSON array: records as they go on Kafka, or flat rows with the usual names.

A chunk has one column here: the bytes of each value. They go to the decoder that Kafka's messages go to, so a file and
a topic accept the same records, and no schema has to fit every line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from freshrecall.models.records import NO_TIME
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.columns import ColumnMapping, FileOptions, map_columns, match_columns
from freshrecall.streams.files.opening import InputFile
from freshrecall.streams.files.rows import feature_batch, feature_record
from freshrecall.streams.files.tables import CHUNK_ROWS, Batch, Chunk, RecordStream
from freshrecall.streams.files.times import time_parser
from freshrecall.streams.wire.contexts import value_at
from freshrecall.streams.wire.decoder import WIRE_TYPES, Decoder, Record, json_object
from freshrecall.streams.wire.field_map import FIELDS, field_names
from freshrecall.streams.wire.types import BadRecord, WireSettings

HEAD_CHARACTERS = 1 << 12
ONE_DOCUMENT = re.compile(r"\s*(\[\s*[{\]]|\{[ \t]*\n)")  # the start of an array, or of an indented object
CHUNK_CHARACTERS = 1 << 19
MAX_ARRAY_CHARACTERS = 1 << 28  # an array is read whole
SAMPLE_ROWS = 1000
MAX_NAME_DEPTH = 3  # objects inside objects that are searched for the usual names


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
    head = next((chunk.columns[0][:SAMPLE_ROWS] for chunk in chunks()), [])
    rows = _untyped(head)
    names = _field_paths(rows, options, wire)
    mapping = _map_fields(names, rows, name, options, wire)
    paths = {field: names[n] for field, n in mapping.columns.items()}
    description = ", ".join(f"{field}={path}" for field, path in paths.items() if path != field)
    if mapping.role != "events" and len(rows) == len(head):
        ((key, path),) = paths.items()
        batches = (feature_batch(c, c.columns[0], lambda value: _feature_row(value, key, path), {}) for c in chunks())
        return RecordStream(mapping.role, unit, description, batches)

    # The decoder tries the path that was found or given, and then those of the settings.
    tried: dict[str, Any] = {}
    for field in FIELDS:
        given = getattr(options, field)
        tried[field] = "" if given == "" else tuple(filter(None, [paths.get(field, given), *field_names(wire, field)]))
    ts_path = paths.get("ts", "ts")
    parse_times = time_parser(
        [value_at(row, ts_path) for row in rows],
        lambda: ([value_at(row, ts_path) for row in _untyped(chunk.columns[0])] for chunk in chunks()),
        options.time_format,
    )
    decoder = Decoder(replace(wire, **tried, context=options.context or wire.context), parse_times)

    def batch(chunk: Chunk) -> Batch:
        decoded = decoder.decode(chunk.columns[0], now, NO_TIME)
        return chunk.batch(decoded.records, decoded.rejects)

    return RecordStream(None, unit, description, map(batch, chunks()))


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


def _untyped(values: Sequence[bytes]) -> list[dict[str, Any]]:
    """The objects that are not marked as an item, user, forget or request record. Their names are not fixed."""
    rows = []
    for value in values:
        with suppress(BadRecord):
            rows.append(json_object(value))
    return [row for row in rows if str(row.get("type")).strip().lower() not in WIRE_TYPES]


def _field_paths(rows: list[dict[str, Any]], options: FileOptions, wire: WireSettings) -> list[str]:
    """The paths that stand for columns. `type` is one only if it holds kinds, and does not just say "event"."""
    paths = dict.fromkeys(chain.from_iterable(map(_paths, rows)))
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


def _paths(row: dict[str, Any], depth: int = MAX_NAME_DEPTH) -> Iterator[str]:
    for key, value in row.items():
        if isinstance(value, dict) and depth:
            yield from (f"{key}.{path}" for path in _paths(value, depth - 1))
        else:
            yield key


def _feature_row(value: bytes, key: str, id_path: str) -> Record:
    row = json_object(value)
    row_id = value_at(row, id_path)
    row.pop(id_path, None)
    return feature_record(key, row_id, row)
