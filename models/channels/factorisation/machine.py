"""Factorisation machines as inner products, trained on triples, as `fm` and `ffm` share them.

The last dimension of an embedding is its linear weight. An item's vector ends with its linear weights plus the pairwise
terms among its own features, and a user's ends with 1. Their product is the machine's score less a constant per user.
The loss is `-log sigmoid(score(positive) - score(negative))` for each negative.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann import index as ivf
from freshrecall.models.channels.base import Wiring
from freshrecall.models.channels.factorisation.bags import (
    BAGS,
    ITEM_ID,
    Bags,
    bags,
    descend_bags,
    pool_bag,
    put_example,
    put_item,
    put_user,
    set_slopes,
    start_rows,
)
from freshrecall.models.channels.vector import VectorChannel
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.network import add_scaled, dot, set_scaled
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.training.observe import Examples
from freshrecall.state.jit.kernel import bind, f32, kernel, long_kernel
from freshrecall.state.tables.arrays import Array, zeros

LINEAR = WIDTH - 1


class Layout(NamedTuple):
    """Which dimensions meet which. An item's own terms are half of `sum of sums[k] * sums[partner[k]] * own[k]`."""

    masks: Array  # by field: the dimensions that its embeddings use
    shared: Array  # 1 where user and item vectors meet
    own: Array
    partner: Array


class Machine(NamedTuple):
    bags: Bags
    layout: Layout
    vectors: Array  # by bag
    work: Array


@kernel
def embed(machine: Machine, bag: int) -> None:
    """Sets the bag's exported vector."""
    layout, out, sums, squares = machine.layout, machine.vectors[bag], machine.bags.sums[bag], machine.bags.squares[bag]
    pool_bag(machine.bags, bag, layout.masks)
    own = f32(0)
    for k in range(WIDTH):
        out[k] = sums[k] * layout.shared[k]
        own += layout.own[k] * (sums[k] * sums[layout.partner[k]] - (squares[k] if layout.partner[k] == k else 0))
    out[LINEAR] = sums[LINEAR] + own / 2 if bag else 1


@inlined  # as a kernel, it rounded differently in a process that compiled it and in one that loaded it from the cache
def triple_loss(machine: Machine, count: int, weight: float) -> float:
    """The loss over the filled bags. Leaves its gradients in `bags.slopes`."""
    layout, vectors = machine.layout, machine.vectors
    of_user, of_sums, of_squares = machine.work[0], machine.work[1], machine.work[2]
    for bag in range(count):
        embed(machine, bag)
    of_user[:] = 0
    loss = pull = 0.0
    for bag in range(count - 1, 0, -1):
        slope = -pull
        if bag > 1:
            margin = dot(vectors[0], vectors[1]) - dot(vectors[0], vectors[bag])
            # Bounding the exponent keeps the slope of a badly ranked pair at 1, not 0.
            odds = np.exp(min(max(-margin, -20.0), 20.0))
            slope = weight * odds / (1 + odds)
            loss, pull = loss + weight * np.log1p(odds), pull + slope
        add_scaled(of_user, vectors[bag], slope)
        sums = machine.bags.sums[bag]
        for k in range(WIDTH):
            of_sums[k] = slope * (vectors[0, k] + layout.own[k] * sums[layout.partner[k]])
            of_squares[k] = -slope * layout.own[k] / 2 if layout.partner[k] == k else 0
        set_slopes(machine.bags, bag, layout.masks, of_sums, of_squares)
    of_user[LINEAR], of_squares[:] = 0, 0
    set_slopes(machine.bags, 0, layout.masks, of_user, of_squares)
    return loss


@kernel
def _publish(machine: Machine, index: ivf.Index, item: int) -> None:
    put_item(machine.bags, 1, item)
    start_rows(machine.bags, 1, 2)
    embed(machine, 1)
    ivf.update(index, item, machine.vectors[1])


@kernel
def _refresh(machine: Machine, index: ivf.Index, items: Array, count: int) -> None:
    for item in items[:count]:
        _publish(machine, index, item)


@long_kernel
def _learn(machine: Machine, index: ivf.Index, examples: Examples) -> None:
    for n in range(examples.size[0]):
        row = examples.rows[n]
        if row.kept:
            count = put_example(machine.bags, examples, n)
            triple_loss(machine, count, min(row.weight, 4.0))
            descend_bags(machine.bags, count)
            _publish(machine, index, row.item)
            if examples.negatives[n, 0]:
                _publish(machine, index, examples.negatives[n, 0])


@kernel
def _embed_query(machine: Machine, pool: Pool, out: Array) -> None:
    put_user(machine.bags, pool.query[0].user, pool.seeds[: pool.query[0].depth])
    embed(machine, 0)
    set_scaled(out, machine.vectors[0], 1.0)


class FactorisationChannel(VectorChannel):
    needs_negatives = True

    def __init__(self, wiring: Wiring, layout: Layout) -> None:
        super().__init__(wiring)
        layout.masks[ITEM_ID:, LINEAR] = 1
        sides = bags(wiring.world, self.name)
        self.machine = machine = Machine(sides, layout, zeros((BAGS, WIDTH)), zeros((3, WIDTH)))
        self.learn = bind(_learn, machine, self.index, wiring.examples)
        self.refresh = bind(_refresh, machine, self.index, self.stale)
        self.embed_query = bind(_embed_query, machine, wiring.pool, self.vector)
