"""CSV, TSV and their kin: finds the separator and the header, and splits rows into cells."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.layout import FileOptions, match_columns
from freshrecall.streams.files.opening import InputFile
from freshrecall.streams.files.tables import CHUNK_ROWS, Chunk
from freshrecall.streams.wire.decoder import Reject
from freshrecall.streams.wire.types import MAX_RECORD_BYTES, WireSettings

SEPARATORS = (",", "\t", ";", "|", "::", " ")
HEAD_LINES = 60  # the header is looked for in these
TOTALS = ("Total", "Totals", "TOTAL", "Grand Total")
UNIT_SEPARATOR = "\x1f"


class DelimitedTable:
    unit = "line"

    def __init__(self, file: InputFile, options: FileOptions, wire: WireSettings) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
        if set(options.separator or "") & set('"\r\n'):
            raise FreshrecallError("a quote or a line end cannot be the separator")
        self._file = file
        with file.text() as (text, _):
            head = list(islice(text, HEAD_LINES))
        separators = [options.separator] if options.separator else SEPARATORS
        splits = {separator: [_cells(line, separator) for line in head] for separator in separators}
        self._separator, self._skipped, self.names = _header(splits, options, wire)
        self.separator: str | None = self._separator
        # Stray quotes are common in TSV, whose writers mostly do not quote.
        self._strict = self._separator != "\t"

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        with self._file.text() as (text, done):
            reader = _reader(islice(text, self._skipped, None), self._separator, self._strict)
            while True:
                first, rejects = self._skipped + reader.line_num + 1, []
                rows: list[list[str]] = []
                failure = None
                try:
                    rows.extend(islice(reader, CHUNK_ROWS))
                except csv.Error as error:
                    failure = error
                last = self._skipped + reader.line_num
                if last < first:
                    return
                starts = (
                    range(first, last + 2) if not failure and last - first + 1 == len(rows) else _starts(rows, first)
                )
                if failure and starts[-1] < last:
                    raise _open_quote(starts[-1])
                if failure:
                    rejects.append(Reject(last, "bad_row", f"the row cannot be split into cells: {failure}"))
                rows, lines = self._whole_rows(rows, starts, rejects)
                yield Chunk([list(map(str.strip, map(itemgetter(n), rows))) for n in wanted], lines, rejects, done())

    def _whole_rows(
        self, rows: list[list[str]], starts: Sequence[int], rejects: list[Reject]
    ) -> tuple[list[list[str]], Sequence[int]]:
        """Leaves out blank rows and repeats of the header, and refuses rows with too few or too many cells."""
        width, header = len(self.names), self.names
        if not isinstance(starts, range):
            for row, start in zip(rows, starts, strict=False):
                if any("\n" in cell and self._holds_rows(cell) for cell in row):
                    raise _open_quote(start)
        if set(map(len, rows)) == {width}:
            firsts = set(map(str.strip, map(itemgetter(0), rows)))
            if firsts.isdisjoint(("", header[0], *TOTALS)):
                return rows, starts[: len(rows)]
        least = max(n for n, name in enumerate(header, 1) if name)
        kept, lines = [], []
        for row, line in zip(rows, starts, strict=False):
            if not "".join(row).strip() or (row[0].strip() == header[0] and list(map(str.strip, row)) == header):
                continue
            if row[0] in TOTALS and "" in row:
                rejects.append(Reject(line, "bad_row", "the row is a spreadsheet's total"))
            elif len(row) < least or "".join(row[width:]).strip():
                rejects.append(Reject(line, "bad_row", f"the row has {len(row)} cells, and should have {least}"))
            else:
                kept.append(row if len(row) >= width else row + [""] * (width - len(row)))
                lines.append(line)
        return kept, lines

    def _holds_rows(self, cell: str) -> bool:
        """With lax quoting, an unclosed quote swallows the rows below it. Their separators give it away."""
        return not self._strict and cell.count(self._separator) >= max(len(self.names) - 1, 1)


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    if len(separator) > 1:  # as in MovieLens, which does not quote
        lines = (line.replace(separator, UNIT_SEPARATOR) for line in lines)
        return csv.reader(lines, delimiter=UNIT_SEPARATOR, quoting=csv.QUOTE_NONE)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(_reader([line], separator, strict=False), [])]
    except csv.Error:
        return []


def _header(splits: dict[str, list[list[str]]], options: FileOptions, wire: WireSettings) -> tuple[str, int, list[str]]:
    """The separator, the number of lines above the data, and the columns' names."""
    widths = {
        separator: Counter(len(row) for row in rows if any(row)).most_common(1) or [(0, 0)]
        for separator, rows in splits.items()
    }
    if options.columns:
        fitting = max(splits, key=lambda s: sum(len(row) == len(options.columns) for row in splits[s]))
        if all(len(row) != len(options.columns) for row in splits[fitting]):
            raise FreshrecallError(f"--columns names {len(options.columns)} columns, and no row has so many cells")
        return fitting, 0, ["" if name == "-" else name for name in options.columns]

    def merit(place: tuple[str, int]) -> tuple[bool, int, bool, int]:
        separator, line = place
        row = splits[separator][line]
        fits = any(row) and len(row) == widths[separator][0][0]
        found = match_columns(row, options, wire) if fits or (separator != " " and len(row) > 1) else {}
        named = len(found) if found.keys() & {"user", "item"} or (fits and "id" in found) else 0
        return named > 0, named, fits and len(row) > 1 and separator != " ", -line

    separator, line = max(((s, line) for s, rows in splits.items() for line in range(len(rows))), key=merit)
    return separator, line + 1, splits[separator][line]


def _starts(rows: list[list[str]], first: int) -> list[int]:
    """The line on which each row starts, and the line after the last."""
    starts = [first]
    for row in rows:
        starts.append(starts[-1] + 1 + "".join(row).count("\n"))
    return starts


def _open_quote(line: int) -> FreshrecallError:
    return FreshrecallError(f"line {line} opens a quote that is not closed properly, so the rows below are unclear")
