"""Vector and matrix arithmetic in single precision. Every width is a multiple of `LANES`."""

from __future__ import annotations

import math

import numpy as np

from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import LANES, broadcast, exp2, fma, load, maximum, reduce_max, reduce_sum, store
from freshrecall.state.tables.arrays import Array

ROW_BLOCK = 4  # `multiply` takes this many rows at once, so its matrices need as many spare ones
TINY = 1e-20  # added to values that decay, to keep them clear of subnormal numbers, which are slow
_LOG2_E = math.log2(math.e)
_LOWEST_LOGIT = -1e30


@inlined
def dot(a: Array, b: Array) -> float:
    lanes = broadcast(0)
    for at in range(0, len(a), LANES):
        lanes = fma(load(a, at), load(b, at), lanes)
    return reduce_sum(lanes)  # type: ignore[no-any-return]


@inlined
def add_scaled(target: Array, source: Array, scale: float) -> None:
    for at in range(0, len(target), LANES):
        store(target, at, fma(load(source, at), scale, load(target, at)))


@inlined
def set_scaled(target: Array, source: Array, scale: float) -> None:
    for at in range(0, len(target), LANES):
        store(target, at, load(source, at) * scale)


@inlined
def copy_floats(target: Array, source: Array, count: int) -> None:
    """Copies the first `count` values, counted flat and rounded up to whole lanes."""
    for at in range(0, count, LANES):
        store(target, at, load(source, at))


@kernel
def multiply(a: Array, b: Array, out: Array, rows: int, inner: int) -> None:
    """out[:rows] = a[:rows, :inner] @ b[:inner]. The sums of four rows stay in registers."""
    width = b.shape[1]
    for row in range(0, rows, ROW_BLOCK):
        # An unsigned index spares numba's check for a negative one, here and in other inner loops.
        r0, r1, r2, r3 = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
        for column in range(0, width, LANES):
            s0 = s1 = s2 = s3 = broadcast(0)
            for k in range(inner):
                lanes, at = load(b, k * width + column), np.uint64(k)
                s0 = fma(lanes, a[r0, at], s0)
                s1 = fma(lanes, a[r1, at], s1)
                s2 = fma(lanes, a[r2, at], s2)
                s3 = fma(lanes, a[r3, at], s3)
            store(out, row * width + column, s0)
            store(out, (row + 1) * width + column, s1)
            store(out, (row + 2) * width + column, s2)
            store(out, (row + 3) * width + column, s3)


@kernel
def softmax(values: Array, size: int) -> None:
    """In place. Needs `LANES` spare cells."""
    store(values, size, broadcast(_LOWEST_LOGIT))
    highest, mass = broadcast(_LOWEST_LOGIT), broadcast(0)
    for at in range(0, size, LANES):
        highest = maximum(highest, load(values, at))
    shift = reduce_max(highest)
    for at in range(0, size, LANES):
        store(values, at, exp2((load(values, at) - shift) * _LOG2_E))
        mass += load(values, at)
    scale = 1 / reduce_sum(mass)
    for at in range(0, size, LANES):
        store(values, at, load(values, at) * scale)
