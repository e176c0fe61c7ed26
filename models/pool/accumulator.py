"""A sparse accumulator: sums for a few of many ids, which is cleared in time that follows the few."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from freshrecall.state.jit.kernel import inlined
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, zeros


class Accumulator(NamedTuple):
    """Entry 0 stays empty, and stands for every id that was not counted."""

    size: Array
    entry: Array  # by id
    ids: Array  # by entry, as are the rest
    sums: Array
    scores: Array
    origins: Array  # what led to the id first


def accumulator(ids: int, most: int, sums: np.dtype[Any]) -> Accumulator:
    """For `most` distinct ids below `ids`."""
    room = most + 2 + LANES
    assert room <= np.iinfo(np.uint16).max
    by_entry = zeros(room, np.int32), zeros(room, sums), zeros(room), zeros(room, np.int32)
    return Accumulator(np.ones(1, np.int64), zeros(ids, np.uint16), *by_entry)


@inlined
def clear(totals: Accumulator) -> None:
    for at in range(1, totals.size[0]):
        totals.entry[np.uint32(totals.ids[at])] = 0
        totals.sums[at] = totals.sums[0]
    totals.size[0] = 1


@inlined
def enter(totals: Accumulator, size: int, key: int, origin: int) -> tuple[int, int]:
    """The id's entry and the new size, without a branch. The caller keeps the size, and stores it when done."""
    known = totals.entry[np.uint32(key)]
    at = size if known == 0 else np.int64(known)
    totals.entry[np.uint32(key)], totals.ids[np.uint64(size)], totals.origins[np.uint64(size)] = at, key, origin
    return np.uint64(at), size + (known == 0)  # type: ignore[return-value]
