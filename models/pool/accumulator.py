"""Sums per id over a few of many ids, as retrieval needs them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.state.jit.kernel import inlined
from freshrecall.state.jit.simd import LANES, spread, store
from freshrecall.state.tables.arrays import Array, zeros


class Tally(NamedTuple):
    """Entry 0 stays empty, and stands for every id that was not counted."""

    size: Array
    entry: Array  # by id
    ids: Array  # by entry, as are the rest
    sums: Array
    scores: Array
    origins: Array


def tally(ids: int, most: int, sums: int) -> Tally:
    most += 2 + LANES
    entries = zeros(ids, np.uint16), zeros(most, np.int32), zeros((most, sums)), zeros(most), zeros(most, np.int32)
    return Tally(np.ones(1, np.int64), *entries)


@inlined
def clear(tally: Tally) -> None:
    for at in range(tally.size[0]):
        tally.entry[np.uint32(tally.ids[at])] = 0
    for at in range(0, tally.size[0] * tally.sums.shape[1], LANES):
        store(tally.sums, at, spread(0))
    tally.size[0] = 1


@inlined
def enter(tally: Tally, size: int, key: int, origin: int) -> tuple[int, int]:
    """The id's entry and the new size, without a branch. The caller keeps the size, and stores it when done."""
    known = tally.entry[np.uint32(key)]
    at = size if known == 0 else np.int64(known)
    tally.entry[np.uint32(key)], tally.ids[np.uint64(size)], tally.origins[np.uint64(size)] = at, key, origin
    return np.uint64(at), size + (known == 0)  # type: ignore[return-value]
