"""Sets of rows, as a bit for each in 64-bit words."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from freshrecall.state.jit.kernel import inlined, intrinsic, kernel, pinned
from freshrecall.state.tables.arrays import Array

WORD = 64


def words_for(rows: int) -> int:
    return rows // WORD + 1


def new_bitmap(rows: int) -> Array:
    return np.zeros(words_for(rows), np.uint64)


def flags_of(bitmap: Array, rows: int) -> Array:
    return np.unpackbits(bitmap.view(np.uint8), count=rows, bitorder="little").view(np.bool_)


@intrinsic
def _bits_in(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@inlined
def has_bit(bitmap: Array, row: int) -> bool:
    return bool(bitmap[np.uint64(row) >> np.uint64(6)] >> np.uint64(row % WORD) & np.uint64(1))


@inlined
def set_bit(bitmap: Array, row: int) -> None:
    bitmap[np.uint64(row) >> np.uint64(6)] |= np.uint64(1) << np.uint64(row % WORD)


@pinned
@kernel
def count_bits(bitmap: Array) -> int:
    count = 0
    for at in range(len(bitmap)):
        count += _bits_in(bitmap[at])
    return count


@kernel
def list_bits(bitmap: Array, rows: int, out: Array) -> int:
    """Writes the members below `rows`, in order. Returns how many."""
    count, one = 0, np.uint64(1)
    for at in range((rows + WORD - 1) // WORD):
        word = bitmap[at]
        while word:
            out[count] = row = at * WORD + _bits_in(~word & (word - one))
            count, word = count + (row < rows), word & (word - one)
    return count
