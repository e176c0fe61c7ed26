"""A sheet of a workbook, written out as CSV, so that titles, totals and types are treated as they are there."""

from __future__ import annotations

import csv
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from msgspec.structs import replace
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.columns import FileOptions, match_columns
from freshrecall.streams.files.delimited import HEAD_LINES, delimited_table
from freshrecall.streams.files.opening import InputFile
from freshrecall.streams.files.tables import Table
from freshrecall.streams.wire.types import WireSettings

EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits of a number


def sheet_table(workbook: IO[bytes], options: FileOptions, wire: WireSettings, cleanup: ExitStack) -> tuple[str, Table]:
    """The sheet's name, and its table. `cleanup` removes the CSV file, whose lines are the sheet's rows."""
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="freshrecall-sheet-")), "sheet.csv")
    try:
        sheet = _chosen_sheet(CalamineWorkbook.from_filelike(workbook), options, wire)
        with path.open("w", encoding="utf-8", newline="") as out:
            csv.writer(out).writerows(map(_text, row) for row in sheet.iter_rows())
    except CalamineError as error:
        raise FreshrecallError(
            f"it cannot be read as an Excel workbook ({error}). If it is a zip archive, unpack it"
        ) from None
    table = delimited_table(InputFile(path, "utf-8", cleanup), replace(options, separator=","), wire)
    return sheet.name, table._replace(unit="row")


def _chosen_sheet(book: CalamineWorkbook, options: FileOptions, wire: WireSettings) -> CalamineSheet:
    """The one that is named, or that is named for what it should hold, or else the only one that is not just notes."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    wanted = (options.sheet or options.role or "events").lower()
    named = [sheet.name for sheet in sheets if sheet.name.lower() == wanted]
    if options.sheet and not named:
        raise FreshrecallError(f"it has no sheet `{options.sheet}`, only {', '.join(sheet.name for sheet in sheets)}")
    names = named or [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    used = [sheet for name in names if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height]
    if len(used) > 1 and not options.columns:
        used = [sheet for sheet in used if _has_header(sheet, options, wire)] or used
    if len(used) > 1:
        raise FreshrecallError(
            f"it has the sheets {', '.join(sheet.name for sheet in used)}; choose one with --sheet. "
            "For --items and --users, call the sheet `items` or `users`"
        )
    if not used:
        raise FreshrecallError("it is empty")
    return used[0]


def _has_header(sheet: CalamineSheet, options: FileOptions, wire: WireSettings) -> bool:
    rows = ([_text(cell) for cell in row] for row in sheet.to_python(nrows=HEAD_LINES))
    return any(match_columns(row, options, wire).keys() & {"user", "item", "id"} for row in rows)


def _text(cell: object) -> str:
    if isinstance(cell, float):  # a long number keeps its exponent, by which an id is known to have lost digits
        return f"{cell:.15g}" if abs(cell) < EXACT_BELOW else f"{cell:.14E}"
    return " ".join(str(cell).splitlines())
