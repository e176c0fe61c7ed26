"""JSON Lines, or one JSON array: records as they go on Kafka, or flat rows with the usual names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from freshrecall.models.records import NO_TIME
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.layout import FileOptions, Layout, lay_out, match_columns
from freshrecall.streams.files.opening import InputFile
from freshrecall.streams.files.rows import Batch, Reading, feature_record
from freshrecall.streams.files.tables import CHUNK_ROWS
from freshrecall.streams.files.times import time_reader
from freshrecall.streams.wire.decoder import WIRE_TYPES, Decoder, Reject, json_object
from freshrecall.streams.wire.field_map import FIELDS, field_names
from freshrecall.streams.wire.types import BadRecord, WireSettings

CHUNK_CHARACTERS = 1 << 19
MAX_ARRAY_CHARACTERS = 1 << 28  # an array is read whole
SAMPLE_ROWS = 1000


class Lines(NamedTuple):
    values: list[bytes]
    numbers: Sequence[int]
    done: float


def read_json(file: InputFile, name: str, options: FileOptions, wire: WireSettings, now: int) -> Reading:
    with file.text(errors="replace") as (text, _):
        head = text.read(1 << 12).lstrip()
    whole = re.match(r"\[\s*[{\]]|\{[ \t]*\n", head) is not None
    source = _array if whole else _lines
    return read_json_values(lambda: source(file), "record" if whole else "line", name, options, wire, now)


def read_json_values(
    source: Callable[[], Iterator[Lines]], unit: str, name: str, options: FileOptions, wire: WireSettings, now: int
) -> Reading:
    """`source()` gives the values in chunks, from the start, each time that it is called."""
    rows = _untyped(next(source(), Lines([], [], 0)).values[:SAMPLE_ROWS])
    names = list(dict.fromkeys(chain.from_iterable(map(_paths, rows))))
    kinds = [row for row in rows if str(row.get("type", "event")).lower() != "event"]
    if "type" in names and options.kind != "type" and (wire.event_types or 2 * len(kinds) <= len(rows)):
        names.remove("type")  # it marks the sort of record, and does not hold kinds
    sample = [[_at(row, path) for row in rows] for path in names]
    layout = Layout("events", {})
    if rows:
        try:
            layout = lay_out(names, sample, name, options, wire)
        except FreshrecallError:
            if len(rows) >= SAMPLE_ROWS or not match_columns(names, options, wire):
                raise  # otherwise these may be a few bad records among good ones, and are refused one by one
            layout = Layout("events", match_columns(names, options, wire))
    said = ", ".join(f"{field}={names[n]}" for field, n in layout.columns.items() if names[n] != field)
    if layout.role != "events" and len(rows) == len(next(source()).values[:SAMPLE_ROWS]):
        ((key, at),) = layout.columns.items()
        return Reading(layout.role, unit, said, _feature_rows(source(), key, names[at]))

    mapped: dict[str, Any] = {}
    for field in FIELDS:
        found = [names[layout.columns[field]]] if field in layout.columns else []
        given = getattr(options, field)
        mapped[field] = "" if given == "" else tuple(filter(None, [*(found or [given]), *field_names(wire, field)]))
    ts_name = names[layout.columns["ts"]] if "ts" in layout.columns else "ts"
    respell = time_reader(
        [_at(row, ts_name) for row in rows],
        lambda: ([_at(row, ts_name) for row in _untyped(lines.values)] for lines in source()),
        options.time_format,
    )
    decoder = Decoder(replace(wire, **mapped), respell)

    def batches() -> Iterator[Batch]:
        for lines in source():
            decoded = decoder.decode(lines.values, now, NO_TIME)
            rejects = [reject._replace(position=lines.numbers[reject.position]) for reject in decoded.rejects]
            yield Batch(decoded.records, rejects, lines.done)

    return Reading(None, unit, said, batches())


def _lines(file: InputFile) -> Iterator[Lines]:
    first = 1
    with file.text(errors="surrogateescape") as (text, done):  # so that a bad byte costs only its own line
        while chunk := text.readlines(CHUNK_CHARACTERS):
            # Rows cut out of an array keep their commas.
            values = "".join(chunk).replace("},\n", "}\n").encode(errors="surrogateescape").splitlines()
            numbers: Sequence[int] = range(first, first + len(values))
            first += len(values)
            if any(map(str.isspace, chunk)):
                numbers = [number for number, line in zip(numbers, chunk, strict=True) if not line.isspace()]
                values = [value for value, line in zip(values, chunk, strict=True) if not line.isspace()]
            if values:
                yield Lines(values, numbers, done())


def _array(file: InputFile) -> Iterator[Lines]:
    with file.text() as (text, _):
        content = text.read(MAX_ARRAY_CHARACTERS + 1).strip()
    advice = "write one record to a line, as `jq -c` does"
    if len(content) > MAX_ARRAY_CHARACTERS:
        raise FreshrecallError(f"a JSON array may have {MAX_ARRAY_CHARACTERS >> 20} MiB at most; {advice}")
    try:
        values = msgspec.json.decode(content if content[0] == "[" else f"[{content}]", type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise FreshrecallError(f"it is neither JSON Lines nor one JSON array ({error}); {advice}") from None
    return in_chunks(values)


def in_chunks(values: Sequence[bytes | msgspec.Raw]) -> Iterator[Lines]:
    for start in range(0, len(values), CHUNK_ROWS):
        part = list(map(bytes, values[start : start + CHUNK_ROWS]))
        yield Lines(part, range(start + 1, start + len(part) + 1), (start + len(part)) / len(values))


def _untyped(values: Sequence[bytes]) -> list[dict[str, Any]]:
    """The rows whose field names have to be worked out."""
    rows = []
    for value in values:
        with suppress(BadRecord):
            rows.append(json_object(value))
    return [row for row in rows if str(row.get("type")).strip().lower() not in WIRE_TYPES]


def _paths(row: dict[str, Any], depth: int = 3) -> Iterator[str]:
    for key, value in row.items():
        if isinstance(value, dict) and depth:
            yield from (f"{key}.{path}" for path in _paths(value, depth - 1))
        else:
            yield key


def _at(row: Any, path: str) -> Any:
    if not isinstance(row, dict):
        return None
    outer, dot, inner = path.partition(".")
    return row.get(path) if path in row or not dot else _at(row.get(outer), inner)


def _feature_rows(chunks: Iterator[Lines], key: str, path: str) -> Iterator[Batch]:
    for lines in chunks:
        batch = Batch([], [], lines.done)
        for value, number in zip(lines.values, lines.numbers, strict=True):
            try:
                row = json_object(value)
                row_id = _at(row, path)
                row.pop(path, None)
                batch.records.append(feature_record(key, row_id, row))
            except BadRecord as fault:
                batch.rejects.append(Reject(number, fault.cause, fault.detail))
        yield batch
