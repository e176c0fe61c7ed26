"""How much each of a user's recent items weighs: less with its position, and the same for all of one visit."""

from __future__ import annotations

import numpy as np

from freshrecall.models.store.shared import SESSION_SECONDS
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.tables.arrays import Array

DEPTH = 16  # the most items that an embedding model sums


def weights_table(by_position: Array, other_session_weight: float) -> Array:
    """Weights of unit length, by the number of items, the number of those in the newest session, and position."""
    depth, in_session, back = np.ogrid[: DEPTH + 1, : DEPTH + 1, :DEPTH]
    weights = (back < depth) * np.where(back < in_session, 1, other_session_weight) * by_position
    return np.asarray(weights / np.sqrt((weights**2).sum(2, keepdims=True) + 1e-9), np.float32)


@inlined
def within_session(ages: Array, depth: int, newest_age: float) -> int:
    """How many of the items are in one session with an event of that age."""
    count = 0
    while count < depth and ages[count] - newest_age < SESSION_SECONDS:
        count += 1
    return count


@inlined
def in_newest_session(ages: Array, depth: int) -> int:
    return within_session(ages, depth, ages[0])


@kernel
def even_out(weights: Array, ties: int, depth: int, out: Array) -> None:
    """Gives each of `depth` items the mean weight of its visit. `ties` is as `history.copy_newest` gave it."""
    start = 0
    while start < depth:
        stop, total = start + 1, weights[start]
        while stop < depth and ties >> stop & 1:
            stop, total = stop + 1, total + weights[stop]
        out[start:stop] = total / f32(stop - start)
        start = stop
