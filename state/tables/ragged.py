"""Rows of any length, each contiguous, in one arena. A row that outgrows its room moves to the end."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import DTypeLike

from freshrecall.state.jit.bounds import check_range
from freshrecall.state.jit.kernel import intrinsic, kernel, long_kernel
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.inventory import Inventory, RowsInUse

SPAN = record(start="i8", size="i4", room="i4")
_USAGE = record(end="i8", held="i8", cells="i8")  # the arena's used length; the sum of rooms; the sum of sizes
_SPARE = 1 << 16  # abandoned cells that are not worth a compaction
_ARENA_FACTOR = 6  # the arena's size over the cells in use: rows have spare room, and leave gaps when they move


class Ragged(NamedTuple):
    cells: Array  # the arena. Its last cell is never used, and so stays zero
    spans: Array  # by row
    usage: Array


def ragged(inventory: Inventory, name: str, dtype: DTypeLike, rows: int, used: RowsInUse, most: int) -> Ragged:
    """`most` bounds the cells in use at any moment. Spare room and abandoned cells come on top."""
    usage = inventory.add(f"{name}.usage", 1, _USAGE)
    cells = inventory.add(f"{name}.cells", _ARENA_FACTOR * most + 2 * _SPARE, dtype, lambda: int(usage["end"][0]))
    return Ragged(cells, inventory.adopt(f"{name}.spans", zeros(rows, SPAN), used), usage)


def single_row(cells: Array) -> Ragged:
    """Scratch with one row, which has all but the last of these cells for its room and so never moves."""
    spans = zeros(1, SPAN)
    spans["room"] = len(cells) - 1
    return Ragged(cells, spans, zeros(1, _USAGE))


@intrinsic
def row_of(_: Any, rows: Any, row: Any) -> Any:
    """A row's cells, as a view. Written as an intrinsic, since a kernel cannot return part of an array."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cells, spans = (
            context.make_array(rows[n])(context, builder, builder.extract_value(args[0], n)) for n in (0, 1)
        )
        check_range(context, builder, args[1], args[1].type(1), spans.nitems)
        span = builder.gep(spans.data, [args[1]])
        start, size = (
            builder.load(cgutils.get_record_member(builder, span, SPAN.fields[name][1], ir.IntType(bits)))  # type: ignore[index]
            for name, bits in (("start", 64), ("size", 32))
        )
        size = builder.zext(size, start.type)
        check_range(context, builder, start, size, cells.nitems)
        cells.data, cells.nitems = builder.gep(cells.data, [start]), size
        cells.shape = cgutils.pack_array(builder, [cells.nitems])
        return cells._getvalue()

    return rows[0](rows, types.intp), code


@kernel
def resize(rows: Ragged, row: int, size: int, spare: int) -> None:
    """Sets a row's length. New cells are zero. If it has to move, it takes `spare` cells more."""
    span, usage = rows.spans[row], rows.usage[0]
    cells, blank = rows.cells, rows.cells[-1]
    for at in range(span.start + size, span.start + span.size):
        cells[at] = blank
    if size > span.room:
        if usage.end + size + spare >= len(cells):
            raise MemoryError("a ragged array's arena is full")
        for offset in range(span.size):
            cells[usage.end + offset] = cells[span.start + offset]
            cells[span.start + offset] = blank
        usage.held += size + spare - span.room
        span.start, span.room = usage.end, size + spare
        usage.end += span.room
    usage.cells += size - span.size
    span.size = size


@kernel
def settle(rows: Ragged, row: int) -> None:
    """Moves a row that was lodged (see `packing.py`) into the arena."""
    if rows.spans[row].size > rows.spans[row].room:
        resize(rows, row, rows.spans[row].size, 0)


@kernel
def settle_all(rows: Ragged, which: Array) -> None:
    for row in which:
        settle(rows, row)


def read_row(rows: Ragged, row: int) -> Array:
    """`row_of`, for Python."""
    start, size, _ = rows.spans[row].item()
    return rows.cells[start : start + size]


@kernel
def set_row(rows: Ragged, row: int, cells: Array) -> None:
    resize(rows, row, len(cells), 0)
    stored = row_of(rows, row)
    for at in range(len(cells)):
        stored[at] = cells[at]


def clear_rows(rows: Ragged, which: Array) -> None:
    """Zeroes the rows' cells and gives up their room."""
    spans = rows.spans[which]
    if not np.count_nonzero(spans["room"]):
        return
    _erase(rows.cells.view(np.uint8), spans, rows.cells.itemsize)
    rows.usage["held"] -= spans["room"].sum()
    rows.usage["cells"] -= spans["size"].sum()
    rows.spans[which] = 0


def compact(rows: Ragged, used: int, always: bool) -> None:
    """Closes the gaps in the arena, once they are half as large as what is held."""
    end, held, _ = rows.usage[0].item()
    if always or end - held > held // 2 + _SPARE:
        spans = rows.spans[:used]
        order = np.flatnonzero(spans["room"])
        _slide(rows.cells.view(np.uint8), spans, order[np.argsort(spans["start"][order])], rows.cells.itemsize)
        rows.cells[held:end].view(np.uint8)[:] = 0
        rows.usage["end"] = held


@kernel
def _erase(arena: Array, spans: Array, itemsize: int) -> None:
    for span in spans:
        arena[span.start * itemsize : (span.start + span.size) * itemsize] = 0


@long_kernel
def _slide(arena: Array, spans: Array, order: Array, itemsize: int) -> None:
    end = 0
    for row in order:
        span = spans[row]
        source, target = arena[span.start * itemsize :], arena[end * itemsize :]
        for offset in range(span.room * itemsize):
            target[offset] = source[offset]
        span.start = end
        end += span.room
