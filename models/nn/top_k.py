"""Picking and ordering the highest scores, with vector comparisons in place of sorting. Ties go by position.

Score arrays need `LANES` spare cells past their size.
"""

from __future__ import annotations

import numpy as np

from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import (
    LANES,
    broadcast,
    count_bits,
    load,
    lowest_bit,
    mask_above,
    maximum,
    reduce_max,
    store,
)
from freshrecall.state.tables.arrays import Array

_ARITHMETIC_STEPS, _BITWISE_STEPS = 12, 36  # of bisection. The second kind is slower, and ends for any float32


@inlined
def count_above(scores: Array, size: int, limit: float) -> int:
    """The spare cells must hold -inf."""
    above = 0
    for at in range(0, size, LANES):
        above += count_bits(mask_above(load(scores, at), limit))
    return above


@inlined
def _positions_above(scores: Array, size: int, limit: float, out: Array) -> int:
    taken = 0
    for at in range(0, size, LANES):
        mask = mask_above(load(scores, at), limit)
        while mask:
            out[np.uint64(taken)] = at + lowest_bit(mask)
            taken, mask = taken + 1, mask & (mask - 1)
    return taken


@inlined
def _halfway_in_bits(low: float, high: float) -> float:
    """The float with as many floats below as above it in the range, so that bisection ends for any magnitudes."""
    if low < 0 < high:
        return f32(0)
    size = np.int32((np.float32(abs(low)).view(np.int32) + np.int64(np.float32(abs(high)).view(np.int32))) // 2)
    return f32(size.view(np.float32) if high > 0 else -size.view(np.float32))


@inlined
def _lowest_and_highest(scores: Array, size: int) -> tuple[float, float]:
    store(scores, size, broadcast(scores[0]))
    highest, lowest_negated = broadcast(scores[0]), broadcast(-scores[0])
    for at in range(0, size, LANES):
        highest, lowest_negated = maximum(highest, load(scores, at)), maximum(lowest_negated, 0 - load(scores, at))
    return -reduce_max(lowest_negated), reduce_max(highest)


@inlined
def _bisect(scores: Array, size: int, fewest: int, most: int) -> tuple[float, float, int]:
    """Bounds `low` and `high` on the cut, and how many scores are above `high`.

    That count is from `fewest` to `most`, unless ties prevent it. At least `fewest` scores are `low` or more.
    """
    low, high = _lowest_and_highest(scores, size)
    store(scores, size, broadcast(-np.inf))
    above = 0
    for step in range(_ARITHMETIC_STEPS + _BITWISE_STEPS):
        middle = f32(0.5) * low + f32(0.5) * high if step < _ARITHMETIC_STEPS else _halfway_in_bits(low, high)
        if not low < middle < high:
            break
        count = count_above(scores, size, middle)
        if count > most:
            low = middle
            continue
        high, above = middle, count
        if count >= fewest:
            break
    return low, high, above


@kernel
def top_k(scores: Array, size: int, fewest: int, most: int, out: Array) -> int:
    """Writes the positions of the highest scores, ascending: any number from `fewest` to `most`. Returns how many."""
    if size <= most:
        for at in range(size):
            out[at] = at
        return size
    low, high, above = _bisect(scores, size, fewest, most)
    if above >= fewest:
        return _positions_above(scores, size, high, out)
    # Equal scores straddle the cut, so the first of them make up the number.
    ties, taken = fewest - above, 0
    if count_above(scores, size, low) >= fewest:
        low = np.nextafter(low, high)
    for at in range(size):
        if scores[at] > high or (ties and scores[at] >= low):
            ties -= scores[at] <= high
            out[taken] = at
            taken += 1
    return taken


@kernel
def argsort_descending(scores: Array, size: int, out: Array) -> None:
    """Writes the positions of the scores, highest first. Quadratic, and faster than sorting for a list's length."""
    store(scores, size, broadcast(-np.inf))
    out[: size + 1] = -1
    for at in range(size):
        place = count_above(scores, size, scores[at])
        while out[place] >= 0:
            place += 1
        out[place] = at
