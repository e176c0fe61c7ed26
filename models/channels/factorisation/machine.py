"""Factorisation machines as inner products, trained on triples, as `fm` and `ffm` share them.

The last dimension of an embedding is its linear weight. An item's vector ends with its linear weights plus the pairwise
terms among its own features, and a user's ends with 1. Their product is the machine's score less a constant per user.
The loss is `-log sigmoid(score(positive) - score(negative))` for each negative.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.updates import IndexWriter, set_vector
from freshrecall.models.channels.config import Proposals
from freshrecall.models.channels.factorisation.bags import (
    BAGS,
    FIRST_NEGATIVE,
    ITEM_ID,
    POSITIVE,
    USER,
    BagConfig,
    Bags,
    bag_tables,
    descend_bags,
    initialise_bags,
    new_bags,
    put_example,
    put_item,
    put_user,
    sum_bag,
    sum_bag_backward,
)
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.channels.vector import RefreshPerTick, VectorChannel
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.linalg import add_scaled, dot, set_scaled
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.training.examples import MAX_GRADIENT_WEIGHT, Examples
from freshrecall.state.jit.kernel import f32, inlined, kernel, long_kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros

LINEAR = WIDTH - 1
_MAX_MARGIN = 20.0  # bounding it keeps the gradient of a badly ranked pair at 1, where an overflow would give NaN


class MachineConfig(BagConfig, frozen=True, kw_only=True):
    """It repeats the fields of `VectorConfig`, since a Struct can have only one base."""

    proposals: Proposals = 32
    refresh_per_tick: RefreshPerTick = 64


class Interactions(NamedTuple):
    """Which dimensions meet which. An item's own terms are half of `sum of sums[k] * sums[partner[k]] * own[k]`."""

    masks: Array  # by field: the dimensions that its embeddings use
    shared: Array  # 1 where user and item vectors meet
    own: Array  # 1 where an item's features meet each other
    partner: Array


class Machine(NamedTuple):
    """One thread's scratch, with the model that it refers to."""

    bags: Bags
    interactions: Interactions
    vectors: Array  # by bag: as exported
    of_user: Array  # gradients
    of_sums: Array
    of_squares: Array


@kernel
def _embed(machine: Machine, bag: int) -> None:
    """Sets the bag's exported vector."""
    meet, out, own = machine.interactions, machine.vectors[bag], f32(0)
    sum_bag(machine.bags, bag, meet.masks)
    sums, squares = machine.bags.sums[bag], machine.bags.squares[bag]
    for k in range(WIDTH):
        out[k] = sums[k] * meet.shared[k]
        own += meet.own[k] * (sums[k] * sums[meet.partner[k]] - (squares[k] if meet.partner[k] == k else 0))
    out[LINEAR] = 1 if bag == USER else sums[LINEAR] + own / 2


@inlined
def _score_backward(machine: Machine, bag: int, of_score: float) -> None:
    """From the gradient of an item's score to those of its embeddings. Adds to the gradient of the user's vector."""
    meet, sums = machine.interactions, machine.bags.sums[bag]
    add_scaled(machine.of_user, machine.vectors[bag], of_score)
    for k in range(WIDTH):
        machine.of_sums[k] = of_score * (machine.vectors[USER, k] + meet.own[k] * sums[meet.partner[k]])
        machine.of_squares[k] = -of_score * meet.own[k] / 2 if meet.partner[k] == k else 0
    sum_bag_backward(machine.bags, bag, meet.masks, machine.of_sums, machine.of_squares)


@kernel
def triple_loss(machine: Machine, count: int, weight: float) -> float:
    """The loss over the filled bags. Leaves its gradients in `bags.gradients`."""
    vectors, loss, of_positive = machine.vectors, 0.0, 0.0
    for bag in range(count):
        _embed(machine, bag)
    machine.of_user[:] = 0
    for bag in range(FIRST_NEGATIVE, count):
        margin = dot(vectors[USER], vectors[POSITIVE]) - dot(vectors[USER], vectors[bag])
        odds = np.exp(min(max(-margin, -_MAX_MARGIN), _MAX_MARGIN))
        of_negative = weight * odds / (1 + odds)
        loss, of_positive = loss + weight * np.log1p(odds), of_positive - of_negative
        _score_backward(machine, bag, of_negative)
    _score_backward(machine, POSITIVE, of_positive)
    machine.of_user[LINEAR], machine.of_squares[:] = 0, 0
    sum_bag_backward(machine.bags, USER, machine.interactions.masks, machine.of_user, machine.of_squares)
    return loss


@kernel
def _export(machine: Machine, writer: IndexWriter, item: int) -> None:
    put_item(machine.bags, POSITIVE, item)
    initialise_bags(machine.bags, POSITIVE, POSITIVE + 1)
    _embed(machine, POSITIVE)
    set_vector(writer, item, machine.vectors[POSITIVE])


@pinned
@kernel
def _refresh(machine: Machine, writer: IndexWriter, items: Array) -> None:
    for item in items:
        _export(machine, writer, item)


@pinned
@long_kernel
def _learn(machine: Machine, writer: IndexWriter, examples: Examples) -> None:
    for n, row in enumerate(examples.rows):
        if row.kept:
            count = put_example(machine.bags, examples, n)
            triple_loss(machine, count, min(row.weight, MAX_GRADIENT_WEIGHT))
            descend_bags(machine.bags, count)
            _export(machine, writer, row.item)
            if examples.negatives[n, 0]:  # the other negatives wait for upkeep
                _export(machine, writer, examples.negatives[n, 0])


@pinned
@kernel
def _embed_query(machine: Machine, pool: Pool, out: Array) -> None:
    put_user(machine.bags, pool.query[0].user, pool.seeds[: pool.query[0].depth])
    _embed(machine, USER)
    set_scaled(out, machine.vectors[USER], 1.0)


class FactorisationMachine(VectorChannel):
    config: MachineConfig  # type: ignore[assignment]
    needs_negatives = True

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        self._tables, self._interactions = bag_tables(setup), self.interactions()
        self._interactions.masks[ITEM_ID:, LINEAR] = 1  # a user's linear weights would change no ranking
        self.machine = self.new_model_scratch()  # the learning thread's

    @staticmethod
    @abstractmethod
    def interactions() -> Interactions: ...

    def new_model_scratch(self) -> Machine:
        gradients = zeros(WIDTH), zeros(WIDTH), zeros(WIDTH)
        return Machine(new_bags(self._tables), self._interactions, zeros((BAGS, WIDTH)), *gradients)

    def learn(self, examples: Examples) -> None:
        _learn(self.machine, self.writer, examples)

    def refresh(self, items: Array) -> None:
        _refresh(self.machine, self.writer, items)

    def embed_query(self, search: Search) -> None:
        _embed_query(search.scratch.model, search.pool, search.scratch.vector)
