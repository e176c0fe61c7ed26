"""Writes many rows of a ragged array at once, from their bytes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from struct import pack_into
from typing import Any

import numpy as np

from freshrecall.models.store.shared import TICK
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, set_row


@kernel
def _set_rows(ragged: Ragged, rows: Array, lengths: Array, cells: Array) -> None:
    """`lengths` are in bytes."""
    start = 0
    for n in range(len(rows)):
        end = start + lengths[n] // cells.itemsize
        set_row(ragged, rows[n], cells[start:end])
        start = end


@cache
def _row_setter(_: np.dtype[Any]) -> Callable[[Ragged, Array, Array, Array], None]:
    """One for each type of cell, which all engines share, so that warming one up serves the others."""
    return pinned(_set_rows)


class RowWriter:
    def __init__(self, ragged: Ragged) -> None:
        self._ragged, self._cell, self._set_rows = ragged, ragged.cells.dtype, _row_setter(ragged.cells.dtype)
        self._lengths = zeros(TICK, np.int64)
        self._length_bytes = self._lengths.data

    def write(self, rows: Array, packed: list[bytes]) -> Array:
        """Takes up to `TICK` rows, as int32. Gives all the cells that it wrote."""
        cells = np.frombuffer(bytearray().join(packed), self._cell)
        pack_into(f"{len(packed)}q", self._length_bytes, 0, *map(len, packed))
        self._set_rows(self._ragged, rows, self._lengths, cells)
        return cells
