"""A report as text for a terminal."""

from __future__ import annotations

import textwrap

from rich.cells import cell_len, set_cell_size

from freshrecall.models.evaluation.report import Report
from freshrecall.ops.console.logs import printable
from freshrecall.ops.evaluation.tables import Table, difference_table, overview, score_tables, split_tables, verdict

WIDTH = 80  # columns
GAP = "  "
MIN_LABEL = 12  # columns that a label keeps, however wide its table is


def as_text(report: Report) -> str:
    """A comparison comes last, where it stays on the screen."""
    parts = [paragraph(overview(report)), *map(_table, [*score_tables(report), *split_tables(report)])]
    if other := report.comparison:
        changes = [paragraph(change, GAP) for change in other.changes or ["none"]]
        parts.append("\n".join(["Settings that differ, from the current to the other:", *changes]))
        parts += [_table(difference_table(report, other)), paragraph(verdict(report, other))]
    return "\n\n".join(parts)


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=indent, subsequent_indent=2 * indent, break_on_hyphens=False
    )


def _table(table: Table) -> str:
    labels = ["", *(printable(label) for label, _ in table.rows)]
    cells = [table.columns, *(row for _, row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    figures = ["".join(GAP + cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in cells]
    room = min(max(map(cell_len, labels)), max(WIDTH - len(figures[0]), MIN_LABEL))
    lines = [_label(label, room) + row for label, row in zip(labels, figures, strict=True)]
    return "\n".join([paragraph(f"{table.title}: {table.note}"), *lines])


def _label(label: str, room: int) -> str:
    """One that is too long gets a line of its own, above its figures."""
    return set_cell_size(label, room) if cell_len(label) <= room else f"{paragraph(label)}\n{' ' * room}"
