"""Vectors that came with the catalogue, kept at full width as 8-bit codes.

An item's vectors are summed, each with signs flipped by its name. That keeps the cosines of one vector exactly, and of
several it gives their mean, with noise that falls with the width.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.index import CODE_LEVELS
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.records import MAX_VECTOR
from freshrecall.models.store.facets import facet_name
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES, broadcast, fma, load, reduce_sum, store
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, row_of, set_row

FOLDED = WIDTH - 1  # the dimensions of the short code by which vectors are found
# The legacy generator, because numpy promises that its stream never changes.
SIGNS = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), 2 * MAX_VECTOR)
SIGNS[:WIDTH] = 1

_set_codes = pinned(set_row)


class Supplied(NamedTuple):
    codes: Ragged  # by item, padded to whole lanes
    scales: Array  # that give them unit length
    signs: Array


class SuppliedQuery(NamedTuple):
    """One thread's scratch."""

    vector: Array  # of unit length
    width: Array  # 0 if no seed has a vector


def new_supplied_query() -> SuppliedQuery:
    return SuppliedQuery(zeros(MAX_VECTOR), zeros(1, np.int64))


def set_supplied(supplied: Supplied, item: int, vectors: dict[str, Array]) -> None:
    total = np.zeros(-(-max(map(len, vectors.values()), default=0) // LANES) * LANES)
    for name, vector in vectors.items():
        total[: len(vector)] += vector * SIGNS[facet_name(name) % MAX_VECTOR :][: len(vector)]
    largest = np.abs(total).max(initial=0)
    codes = np.rint(total * (CODE_LEVELS / largest)) if largest else total[:0]
    supplied.scales[item] = np.square(codes).sum() ** -0.5 if largest else 0
    _set_codes(supplied.codes, item, codes.astype(np.int8))


@inlined
def fold_supplied(supplied: Supplied, item: int, weight: float, out: Array) -> None:
    """Adds a count sketch of the item's vector. One of up to `FOLDED` numbers is kept as it is."""
    scale = supplied.scales[item] * f32(weight)
    for at, code in enumerate(row_of(supplied.codes, item)):
        out[at % FOLDED] += code * supplied.signs[at] * scale


@kernel
def set_supplied_query(supplied: Supplied, query: SuppliedQuery, seeds: Array, weights: Array) -> None:
    query.vector[: query.width[0]] = 0
    width, squares = 0, broadcast(0)
    for back, seed in enumerate(seeds):
        codes, scale = row_of(supplied.codes, seed), supplied.scales[seed] * weights[back]
        width = max(width, len(codes))
        for at in range(0, len(codes), LANES):
            store(query.vector, at, fma(load(codes, at), scale, load(query.vector, at)))
    for at in range(0, width, LANES):
        squares = fma(load(query.vector, at), load(query.vector, at), squares)
    scale = f32(1) / np.sqrt(reduce_sum(squares) + f32(1e-12))
    for at in range(0, width, LANES):
        store(query.vector, at, load(query.vector, at) * scale)
    query.width[0] = width


@inlined
def supplied_cosine(supplied: Supplied, vector: Array, item: int) -> float:
    codes, products = row_of(supplied.codes, item), broadcast(0)
    for at in range(0, len(codes), LANES):
        products = fma(load(codes, at), load(vector, at), products)
    return reduce_sum(products) * supplied.scales[item]  # type: ignore[no-any-return]


@inlined
def nearest_seed(supplied: Supplied, seeds: Array, item: int) -> int:
    """0 if none points the same way."""
    nearest, best, codes = 0, f32(0), row_of(supplied.codes, item)
    for seed in seeds:
        others, products = row_of(supplied.codes, seed), broadcast(0)
        for at in range(0, min(len(codes), len(others)), LANES):
            products = fma(load(codes, at), load(others, at), products)
        if reduce_sum(products) * supplied.scales[seed] > best:
            nearest, best = seed, reduce_sum(products) * supplied.scales[seed]
    return nearest
