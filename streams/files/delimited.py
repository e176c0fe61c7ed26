"""CSV, TSV and their kin as tables of text.

Python's `csv` splits the cells, because it tells the lines that each row spans. Every bad row is reported by its line,
and an unclosed quote is found that way. The readers of DuckDB and Arrow give no line for a row that they accept, and
let such a quote swallow the rows below it.
"""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.cells import with_nulls
from freshrecall.streams.files.columns import FileOptions, match_columns, normal_name
from freshrecall.streams.files.opening import InputFile
from freshrecall.streams.files.tables import CHUNK_ROWS, Chunk, Table
from freshrecall.streams.wire.checked import Reject
from freshrecall.streams.wire.types import MAX_RECORD_BYTES, WireSettings
from freshrecall.streams.wire.usual_names import ITEM_NOUNS, USER_NOUNS
from freshrecall.streams.wire.values import NUMBER

SEPARATORS = (",", "\t", ";", "|", "::", " ")  # in order of preference
HEAD_LINES = 60  # the header is looked for in these
TOTALS = ("Total", "Totals", "TOTAL", "Grand Total")
UNIT_SEPARATOR = "\x1f"  # stands in for a longer separator, since `csv` takes only one character


class Header(NamedTuple):
    separator: str
    line: int  # counted from 1, and 0 if the names come from --columns
    names: list[str]


def delimited_table(file: InputFile, options: FileOptions, wire: WireSettings) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    if set(options.separator or "") & set('"\r\n'):
        raise FreshrecallError("a quote or a line end cannot be the separator")
    with file.text() as (text, _):
        header = _find_header(list(islice(text, HEAD_LINES)), options, wire)
    if header.line and _is_data(header.names, options, wire):
        flag = (
            f"--columns, or for the file in --{options.role} give --{options.role}-columns"
            if options.role in ("items", "users")
            else "--columns"
        )
        raise FreshrecallError(
            f"line {header.line} looks more like data than a header. If there is no header, give {flag}"
        )
    return Table(header.names, partial(_chunks, file, header), "line", header.separator)


def _find_header(head: list[str], options: FileOptions, wire: WireSettings) -> Header:
    """Tries each line with each separator, and takes the one that names the most known columns.

    A library's sniffer goes by the shape of the rows alone, so it can take a title for the header.
    """
    separators = [options.separator] if options.separator else SEPARATORS
    rows = {separator: [_split(line, separator) for line in head] for separator in separators}
    if options.columns:
        count = len(options.columns)
        separator = max(separators, key=lambda s: sum(len(row) == count for row in rows[s]))
        if count not in map(len, rows[separator]):
            raise FreshrecallError(f"--columns names {count} columns, and no row has so many cells")
        return Header(separator, 0, ["" if name == "-" else name for name in options.columns])
    widths = {s: mode([len(row) for row in rows[s] if any(row)] or [0]) for s in separators}

    def score(header: Header) -> tuple[int, bool, int]:
        usual_width = any(header.names) and len(header.names) == widths[header.separator]
        several_cells = len(header.names) > 1 and header.separator != " "  # spaces split any sentence
        found = match_columns(header.names, options, wire) if usual_width or several_cells else {}
        names_an_id = "user" in found or "item" in found or (usual_width and "id" in found)
        return len(found) if names_an_id else 0, usual_width and several_cells, -header.line

    return max((Header(s, line, row or [""]) for s in separators for line, row in enumerate(rows[s], 1)), key=score)


def _is_data(names: list[str], options: FileOptions, wire: WireSettings) -> bool:
    """Whether a row such as `3,Book,9.99` was taken for the header on the strength of one everyday word."""
    found = [
        names[n] for field, at in match_columns(names, options, wire).items() if not getattr(options, field) for n in at
    ]
    everyday = {*ITEM_NOUNS.split(), *USER_NOUNS.split()} - {"item", "user", "sku", "product"}
    return len(found) == 1 and normal_name(found[0]) in everyday and any(map(NUMBER.fullmatch, names))


def _chunks(file: InputFile, header: Header, wanted: Sequence[int]) -> Iterator[Chunk]:
    width, above = len(header.names), header.line
    doubtful = {"", header.names[0], *TOTALS}  # first cells of rows that may not be data
    with file.text() as (text, progress):
        # Stray quotes are common in TSV, whose writers mostly do not quote.
        reader = _reader(islice(text, above, None), header.separator, strict=header.separator != "\t")
        last = above  # a row runs from line `first` to line `last`
        while True:
            start, lines = last, []
            rejects: list[Reject] = []
            cells: list[str] = []  # row after row
            try:
                for row in islice(reader, CHUNK_ROWS):
                    first, last = last + 1, above + reader.line_num
                    if first < last and _swallows_rows(row, header):
                        raise _unclosed_quote(first)
                    if len(row) != width or row[0].strip() in doubtful:
                        row = _data_row(row, header.names, first, rejects)
                    if row:
                        cells += row
                        lines.append(first)
            except csv.Error as error:
                first, last = last + 1, above + reader.line_num
                if first < last:
                    raise _unclosed_quote(first) from None
                rejects.append(Reject(first, "bad_row", f"the row cannot be split into cells: {error}"))
            if last == start:
                return
            columns = [with_nulls(list(map(str.strip, cells[n::width]))) for n in wanted]
            yield Chunk(columns, lines, progress(), rejects)


def _data_row(row: list[str], names: list[str], line: int, rejects: list[Reject]) -> list[str]:
    """The row at the header's width. Empty for a blank row, a repeated header, or one that is added to `rejects`."""
    if not "".join(row).strip() or list(map(str.strip, row)) == names:
        return []
    needed = max((n for n, name in enumerate(names, 1) if name), default=0)  # unnamed last columns may be left off
    if row[0] in TOTALS and ("" in row or all(map(NUMBER.fullmatch, row[1:]))):
        rejects.append(Reject(line, "bad_row", "the row is a spreadsheet's total"))
    elif len(row) < needed or "".join(row[len(names) :]).strip():
        rejects.append(Reject(line, "bad_row", f"the row has {len(row)} cells, and should have {needed}"))
    else:
        return (row + [""] * len(names))[: len(names)]
    return []


def _swallows_rows(row: list[str], header: Header) -> bool:
    """TSV is read leniently, so an unclosed quote takes in the rows below it. Their tabs give it away."""
    tabs = max(len(header.names) - 1, 1)
    return header.separator == "\t" and any("\n" in cell and cell.count("\t") >= tabs for cell in row)


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    if len(separator) > 1:  # as in MovieLens, which does not quote
        lines = (line.replace(separator, UNIT_SEPARATOR) for line in lines)
        return csv.reader(lines, delimiter=UNIT_SEPARATOR, quoting=csv.QUOTE_NONE)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(_reader([line], separator, strict=False), [])]
    except csv.Error:
        return []


def _unclosed_quote(line: int) -> FreshrecallError:
    return FreshrecallError(f"line {line} opens a quote that is not closed properly, so the rows below are unclear")
