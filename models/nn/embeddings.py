"""Embedding tables, trained by row-wise AdaGrad. Row 0 stays zero.

A row gets its random start when training first touches it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.draws import bits
from freshrecall.models.nn.linalg import dot
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, fma, load, prefetch, store
from freshrecall.state.tables.arrays import Array

WIDTH = 32
_INITIALISED = 1e-6  # in `squares`, marks a row that has its random start and has had no step
_MIN_SQUARE = 1e-4  # added at each step, so that a zero gradient divides nothing by zero
_MAX_SHRINKAGE = 0.5  # by weight decay, in one step


class Adagrad(NamedTuple):
    """A step is `learning_rate * gradient / sqrt(squares + epsilon)`; `squares` sums a row's squared gradient norms."""

    learning_rate: float
    initial_norm: float  # of a new row. 0 does where something else breaks the symmetry, as for features
    epsilon: float = 0.0  # keeps a small first gradient from making a full step
    weight_decay: float = 0.0
    square_decay: float = 0.99  # of `squares` at each step, so that learning never stops


class Embeddings(NamedTuple):
    vectors: Array
    squares: Array  # 0 until the row is initialised
    optimiser: Adagrad
    stream: int  # of the random starts


def embeddings(vectors: Array, squares: Array, stream: int, optimiser: Adagrad) -> Embeddings:
    return Embeddings(vectors, squares, Adagrad._make(map(np.float32, optimiser)), stream)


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
    """Adds a random vector of this norm, whose elements differ only in sign."""
    signs, size = bits(counter, stream), f32(norm / np.sqrt(WIDTH))
    for k in range(WIDTH):
        vector[k] += size if (signs >> k) & 1 else -size


@inlined
def initialise(table: Embeddings, row: int) -> None:
    """Gives a row its random start, unless it has had one."""
    if row and not table.squares[row]:
        add_random_signs(table.vectors[row], row, table.stream, float(table.optimiser.initial_norm))
        table.squares[row] = _INITIALISED


@inlined
def descend(table: Embeddings, row: int, gradient: Array, square: float, scale: float) -> None:
    """One step against `scale * gradient`. `square` is the gradient's squared norm."""
    if row:
        optimiser, size, at = table.optimiser, f32(scale), np.uint32(row)
        table.squares[at] = table.squares[at] * optimiser.square_decay + size * size * square + f32(_MIN_SQUARE)
        step = optimiser.learning_rate * size / np.sqrt(table.squares[at] + optimiser.epsilon)
        keep = f32(1) - min(abs(step) * optimiser.weight_decay, f32(_MAX_SHRINKAGE))
        for k in range(0, WIDTH, LANES):
            cell = row * WIDTH + k
            store(table.vectors, cell, fma(load(gradient, k), -step, load(table.vectors, cell) * keep))


@inlined
def add_tokens(out: Array, table: Embeddings, tokens: Array) -> None:
    """Adds the weighted embeddings of an item's or a user's feature tokens."""
    for k in range(0, WIDTH, LANES):
        lanes = load(out, k)
        for token in tokens:
            lanes = fma(load(table.vectors, token.feature * WIDTH + k), token.weight, lanes)
        store(out, k, lanes)


@kernel
def descend_tokens(table: Embeddings, tokens: Array, gradient: Array) -> None:
    """One step for each token, given the gradient of what `add_tokens` added."""
    square = dot(gradient, gradient)
    for token in tokens:
        descend(table, token.feature, gradient, square, token.weight)
