"""Picking and ordering the highest scores, with vector comparisons in place of sorting. Ties go by position.

Score arrays need `LANES` spare cells past their size.
"""

from __future__ import annotations

import numpy as np

from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, larger, load, peak, spread, store, total, where_positive
from freshrecall.state.tables.arrays import Array


@inlined
def _count_above(scores: Array, size: int, limit: float) -> int:
    above = spread(0)
    for at in range(0, size, LANES):
        above += where_positive(load(scores, at) - limit, 1)
    return int(total(above))


@inlined
def _halfway_in_bits(low: float, high: float) -> float:
    """The float with as many floats below as above it in the range, so that bisection ends for any magnitudes."""
    if low < 0 < high:
        return f32(0)
    size = np.int32((np.float32(abs(low)).view(np.int32) + np.int64(np.float32(abs(high)).view(np.int32))) // 2)
    return f32(size.view(np.float32) if high > 0 else -size.view(np.float32))


@kernel
def top(scores: Array, size: int, fewest: int, most: int, out: Array) -> int:
    """Writes, in order, the positions of the highest scores: any number from `fewest` to `most`. Returns how many."""
    if size <= most:
        for at in range(size):
            out[at] = at
        return size
    store(scores, size, spread(scores[0]))
    highest, lowest = spread(scores[0]), spread(-scores[0])
    for at in range(0, size, LANES):
        highest, lowest = larger(highest, load(scores, at)), larger(lowest, 0 - load(scores, at))
    store(scores, size, spread(-np.inf))
    # Bisection keeps: at least `fewest` scores are >= low, and the `above` that are > high are fewer.
    low, high, above = -peak(lowest), peak(highest), 0
    for step in range(48):
        middle = f32(0.5) * low + f32(0.5) * high if step < 12 else _halfway_in_bits(low, high)
        if not low < middle < high:
            break
        count = _count_above(scores, size, middle)
        if count > most:
            low = middle
            continue
        high, above = middle, count
        if count >= fewest:
            break
    taken = 0
    if above >= fewest:
        for at in range(size):
            out[taken] = at
            taken += scores[at] > high
        return taken
    ties = fewest - above
    if _count_above(scores, size, low) >= fewest:
        low = np.nextafter(low, high)
    for at in range(size):
        if scores[at] > high or (ties and scores[at] >= low):
            ties -= scores[at] <= high
            out[taken] = at
            taken += 1
    return taken


@kernel
def rank(scores: Array, size: int, out: Array) -> None:
    """Writes the positions of the scores, highest first. Quadratic, and faster than sorting for a list's length."""
    store(scores, size, spread(-np.inf))
    out[: size + 1] = -1
    for at in range(size):
        place = _count_above(scores, size, scores[at])
        while out[place] >= 0:
            place += 1
        out[place] = at
