"""The results of single visits as a table, and that table as CSV, JSON Lines or Parquet."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from freshrecall.models.evaluation.metrics import Metrics
from freshrecall.models.evaluation.results import Results
from freshrecall.models.evaluation.splits import Value, as_label
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.snapshots import replacing

Columns = dict[str, list[Any]]
EPOCH = datetime.fromtimestamp(0, UTC)
EXACT_BELOW = 2**53  # a float holds any whole number up to this

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value. A short whole number
# comes back as it was written. An apostrophe at the start is marked too, so that taking one off undoes the marking.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|(t?em|o)ber|t)?"
_SHORT_NUMBER = re.compile(r"0|[1-9][0-9]{0,10}")
_NOT_LEFT_AS_TEXT = re.compile(
    rf"[\s=+\-@'#\uff1d\uff0b\uff0d\uff20].*|true|false|(?=.*\d)([\d\s.,:/%()$€£¥+-]|(?<=\d)[et]|[ap]m|{_MONTH})++",
    re.IGNORECASE | re.DOTALL,
)


def visit_columns(results: Results) -> Columns:
    visits = results.visits
    columns: Columns = {
        "visit": list(range(1, len(visits) + 1)),
        "user": [visit.user for visit in visits],
        "ts": [None if visit.ts is None else EPOCH + timedelta(milliseconds=visit.ts) for visit in visits],
        "history": [visit.history for visit in visits],
        "targets": [visit.targets for visit in visits],
    }
    for name in results.protocol.by:
        columns[f"user.{name}"] = _of_one_type([visit.features.get(name) for visit in visits])
    for n, (side, system) in enumerate(results.systems):
        prefix = system if side == "current" else f"{side}.{system}"
        for metric, values in zip(
            Metrics._fields, zip(*(visit.metrics[n] for visit in visits), strict=True), strict=True
        ):
            columns[f"{prefix}.{metric}"] = list(values)
    return columns


def _of_one_type(values: Sequence[Value]) -> list[Any]:
    """Numbers if all are, and otherwise text."""
    given: list[Any] = [value for value in values if value is not None]
    if all(type(value) in (int, float) and abs(value) < EXACT_BELOW for value in given):
        return list(values)
    return [None if value is None else as_label(value) for value in values]


def spreadsheet_text(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would not leave it as it is."""
    return f"'{text}" if _NOT_LEFT_AS_TEXT.fullmatch(text) and not _SHORT_NUMBER.fullmatch(text) else text


def _rows(columns: Columns) -> Iterator[tuple[Any, ...]]:
    return zip(*columns.values(), strict=True)


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return spreadsheet_text(as_label(value)) if isinstance(value, str | list) else value


def _write_csv(columns: Columns, path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # the mark tells Excel that it is UTF-8
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows(map(_cell, row) for row in _rows(columns))


def _write_json_lines(columns: Columns, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(dict(zip(columns, row, strict=True))) + b"\n" for row in _rows(columns))


def _write_parquet(columns: Columns, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table(columns), path)


_WRITERS = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}


def visits_writer(path: Path) -> Callable[[Results], None]:
    """Checks the name now, before there are results to lose. The file appears only once it is whole."""
    if (write_columns := _WRITERS.get(path.suffix.lower())) is None:
        raise FreshrecallError(f"cannot tell the format of {path}; end its name in one of {', '.join(_WRITERS)}")

    def write(results: Results) -> None:
        with replacing(path) as partial:
            write_columns(visit_columns(results), partial)

    return write
