"""Embedding tables with a row-wise adaptive step. Row 0 stays zero.

An id's row gets a random start when training first touches it. A feature's row may as well start from zero, where
something else breaks the symmetry.
"""

from __future__ import annotations

from typing import NamedTuple
from zlib import crc32

import numpy as np

from freshrecall.models.nn.draws import bits
from freshrecall.models.nn.network import dot
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, load, prefetch, store
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ids import IdTable

WIDTH = 32


class Steps(NamedTuple):
    """A step is `rate * gradient / sqrt(squares + calm)`, where `squares` sums the row's squared gradient norms."""

    rate: float
    start: float  # the norm of a new row
    calm: float = 0.0  # keeps a small first gradient from making a full step
    decay: float = 0.0  # L2 regularisation
    fade: float = 0.99  # of `squares` at each step, so that learning never stops


class Embeddings(NamedTuple):
    vectors: Array
    squares: Array  # 0 until the row is started
    steps: Steps
    seed: int


def embeddings(table: IdTable, name: str, seed: int, steps: Steps) -> Embeddings:
    columns = table.column(f"{name}.vectors", np.float32, WIDTH), table.column(f"{name}.squares")
    return Embeddings(*columns, Steps._make(map(np.float32, steps)), crc32(name.encode(), seed))


@inlined
def prefetch_vector(vectors: Array, row: int) -> None:
    for at in range(0, WIDTH, LANES):
        prefetch(vectors, row * WIDTH + at)


@inlined
def prefetch_row(table: Embeddings, row: int) -> None:
    prefetch_vector(table.vectors, row)
    prefetch(table.squares, row)


@kernel
def add_random_signs(vector: Array, counter: int, stream: int, norm: float) -> None:
    signs, size = bits(counter, stream), f32(norm / np.sqrt(WIDTH))
    for k in range(WIDTH):
        vector[k] += size if (signs >> k) & 1 else -size


@inlined
def start(table: Embeddings, row: int) -> None:
    """Readies a row for training."""
    if row and not table.squares[row]:
        add_random_signs(table.vectors[row], row, table.seed, float(table.steps.start))
        table.squares[row] = 1e-6


@inlined
def descend(table: Embeddings, row: int, gradient: Array, square: float, scale: float) -> None:
    """One step against `scale * gradient`. `square` is the gradient's squared norm."""
    if row:
        steps, size, at = table.steps, f32(scale), np.uint32(row)
        table.squares[at] = table.squares[at] * steps.fade + size * size * square + f32(1e-4)
        step = steps.rate * size / np.sqrt(table.squares[at] + steps.calm)
        keep = f32(1) - min(abs(step) * steps.decay, f32(0.5))
        for k in range(0, WIDTH, LANES):
            store(
                table.vectors, row * WIDTH + k, load(table.vectors, row * WIDTH + k) * keep - load(gradient, k) * step
            )


@inlined
def add_tokens(out: Array, table: Embeddings, tokens: Array) -> None:
    for k in range(0, WIDTH, LANES):
        lanes = load(out, k)
        for token in tokens:
            lanes += load(table.vectors, token.feature * WIDTH + k) * token.weight
        store(out, k, lanes)


@kernel
def descend_tokens(table: Embeddings, tokens: Array, gradient: Array) -> None:
    square = dot(gradient, gradient)
    for token in tokens:
        descend(table, token.feature, gradient, square, token.weight)
