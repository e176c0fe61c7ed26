"""Factorisation machines as inner products, trained by sampled softmax, as `mf`, `fm` and `ffm` share them.

The last dimension of an embedding is its linear weight. An item's vector ends with its linear terms plus the pairwise
ones among its own features, and a user's ends with 1. Their product is the machine's score less a constant per user.

One linear term is the log of the item's streaming frequency. So a trend counts at once, and the embeddings are left to
learn who likes what.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.ann.updates import IndexWriter, prefetch_entries, set_vector
from freshrecall.models.channels.base import Input
from freshrecall.models.channels.config import Power, Proposals
from freshrecall.models.channels.factorisation.bags import (
    FIELDS,
    ITEM_ID,
    BagConfig,
    Bags,
    add_recent,
    bag_tables,
    descend_bags,
    initialise_bags,
    new_bags,
    put_item,
    put_query,
    put_user,
    sum_bag,
    sum_bag_backward,
)
from freshrecall.models.channels.replay import (
    BATCH,
    BasketShare,
    NewPerBatch,
    ReplayBuffer,
    ReplayExamples,
    count_example,
    draw_batch,
    replay_buffer,
    share_today,
    store_example,
)
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.channels.softmax import COLUMNS, Batch, new_batch, softmax_loss
from freshrecall.models.channels.vector import RefreshPerTick, VectorChannel, describe_products
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.linalg import dot, set_scaled
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.shared import prefetch_tokens
from freshrecall.models.training.examples import Examples
from freshrecall.state.jit.kernel import f32, inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.simd import LANES, load, prefetch, store
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, zeros

LINEAR = WIDTH - 1
_MIN_FREQUENCY = 0.3  # times the average: it is added to every item's, and is that of an item with no clicks


class MachineConfig(BagConfig, frozen=True, kw_only=True):
    """It repeats the fields of `VectorConfig`, since a Struct can have only one base."""

    proposals: Proposals = 24
    refresh_per_tick: RefreshPerTick = 64
    replay_examples: ReplayExamples = 400_000
    new_per_batch: NewPerBatch = 8
    basket_share: BasketShare = 0.5
    frequency_weight: Annotated[Power, Meta(description="The linear weight of the log of an item's frequency")] = 0.9


class Interactions(NamedTuple):
    """Which dimensions meet which. An item's own terms are half of `sum of sums[k] * sums[partner[k]] * own[k]`."""

    masks: Array  # by field: the dimensions that its embeddings use
    shared: Array  # 1 where user and item vectors meet
    own: Array  # 1 where an item's features meet each other
    own_squares: Array  # the same, where a dimension meets itself. A feature does not, so its squares are taken off
    partner: Array


class Machine(NamedTuple):
    """One thread's scratch, with the model that it refers to."""

    bags: Bags
    interactions: Interactions
    frequency_weight: float
    partners: Array  # one item's `sums[partner] * own`
    of_sums: Array  # gradients
    of_squares: Array


@inlined
def _embed_user(machine: Machine, bag: int, out: Array) -> None:
    sum_bag(machine.bags, bag, machine.interactions.masks)
    for at in range(0, WIDTH, LANES):
        store(out, at, load(machine.bags.sums, bag * WIDTH + at) * load(machine.interactions.shared, at))
    out[LINEAR] = 1


@inlined
def _find_partners(machine: Machine, sums: Array) -> None:
    for k in range(WIDTH):
        machine.partners[k] = sums[np.uint32(machine.interactions.partner[k])] * machine.interactions.own[k]


@inlined
def _log_frequency(buffer: ReplayBuffer, item: int) -> float:
    """About 0 for an item of average frequency."""
    relative = share_today(buffer, item) * max(buffer.progress[0].catalogue, 1)
    relative = relative if buffer.estimates[item].sightings else _MIN_FREQUENCY
    return np.log(f32(relative + _MIN_FREQUENCY))  # type: ignore[no-any-return]


@kernel
def _embed_item(machine: Machine, buffer: ReplayBuffer, bag: int, item: int, out: Array) -> None:
    meet, sums = machine.interactions, machine.bags.sums[bag]
    sum_bag(machine.bags, bag, meet.masks)
    _find_partners(machine, sums)
    own = dot(sums, machine.partners) - dot(machine.bags.squares[bag], meet.own_squares)
    for at in range(0, WIDTH, LANES):
        store(out, at, load(sums, at) * load(meet.shared, at))
    out[LINEAR] = sums[LINEAR] + own / f32(2) + f32(machine.frequency_weight) * _log_frequency(buffer, item)


@inlined
def _item_backward(machine: Machine, bag: int, of_item: Array) -> None:
    """From the gradient of an item's vector to those of its embeddings."""
    meet, of_linear = machine.interactions, of_item[LINEAR]
    _find_partners(machine, machine.bags.sums[bag])
    for at in range(0, WIDTH, LANES):
        store(machine.of_sums, at, load(of_item, at) * load(meet.shared, at) + load(machine.partners, at) * of_linear)
    machine.of_sums[LINEAR] = of_linear
    set_scaled(machine.of_squares, meet.own_squares, -of_linear / 2)
    sum_bag_backward(machine.bags, bag, meet.masks, machine.of_sums, machine.of_squares)


@inlined
def _fill_bags(bags: Bags, buffer: ReplayBuffer, batch: Batch) -> None:
    """The users, then the items. A backfilled example leaves the user's id alone, which stands for today's taste."""
    for item in batch.columns:
        prefetch(bags.tables.item_tokens.spans, item)
        prefetch(buffer.estimates, item)
    for n, at in enumerate(batch.rows):
        row = buffer.examples[at]
        put_user(bags, n, row.user, not row.backfilled, buffer.history[at], buffer.context[at])
        add_recent(bags, n, buffer.recent[at, : row.depth], row.in_session, row.ties)
    for item in batch.columns:
        prefetch_tokens(bags.tables.item_tokens, item)
    for column, item in enumerate(batch.columns):
        put_item(bags, BATCH + column, item)
    initialise_bags(bags, 0, BATCH + COLUMNS)


@kernel
def batch_loss(machine: Machine, buffer: ReplayBuffer, batch: Batch) -> float:
    """The drawn batch's loss. Leaves its gradients in `bags.gradients`."""
    _fill_bags(machine.bags, buffer, batch)
    for n in range(BATCH):
        _embed_user(machine, n, batch.users[n])
    for column, item in enumerate(batch.columns):
        _embed_item(machine, buffer, BATCH + column, item, batch.items[column])
    loss = softmax_loss(buffer, batch)
    machine.of_squares[:] = 0
    for n in range(BATCH):
        sum_bag_backward(machine.bags, n, machine.interactions.masks, batch.of_users[n], machine.of_squares)
    for column in range(COLUMNS):
        _item_backward(machine, BATCH + column, batch.of_items[column])
    return loss


@long_kernel
def _export(machine: Machine, buffer: ReplayBuffer, writer: IndexWriter, vector: Array, items: Array) -> None:
    prefetch_entries(writer.ivf, items)
    for item in items:
        if item:
            put_item(machine.bags, 0, item)
            initialise_bags(machine.bags, 0, 1)
            _embed_item(machine, buffer, 0, item, vector)
            set_vector(writer, item, vector)


_export_from_python = pinned(_export)


@pinned
@long_kernel
def _learn(machine: Machine, buffer: ReplayBuffer, batch: Batch, writer: IndexWriter, examples: Examples) -> None:
    for n, example in enumerate(examples.rows):
        prefetch(machine.bags.tables.user_tokens.spans, example.user)
        count_example(buffer, examples, n)
        if example.kept and store_example(buffer, examples, n):
            draw_batch(buffer, batch.rows, batch.columns, batch.log_q)
            batch_loss(machine, buffer, batch)
            descend_bags(machine.bags, BATCH + COLUMNS)
            buffer.progress[0].waiting = 0
            _export(machine, buffer, writer, batch.items[0], batch.columns)


@kernel
def _embed_query(machine: Machine, pool: Pool, out: Array) -> None:
    put_query(machine.bags, pool)
    _embed_user(machine, 0, out)


@kernel
def _describe(vectors: Array, vector: Array, pool: Pool, inputs: Array, scores: Array) -> None:
    describe_products(vectors, vector, pool, inputs, scores)
    for slot in range(pool.query[0].size):
        inputs[slot].affinity = scores[slot] - vectors[np.uint32(pool.items[slot]), LINEAR]


class FactorisationMachine(VectorChannel):
    config: MachineConfig  # type: ignore[assignment]
    inputs = (*VectorChannel.inputs, Input("affinity"))  # the score without the item's own terms

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        masks, shared, own, partner = self.dimensions()
        masks[ITEM_ID:, LINEAR] = 1  # a user's linear weights would change no ranking
        self._interactions = Interactions(masks, shared, own, own * (partner == np.arange(WIDTH)), partner)
        self._tables, self.buffer = bag_tables(setup), replay_buffer(setup, whole_user=True)
        self.machine, self.batch = self._new_machine(BATCH + COLUMNS), new_batch()  # the learning thread's

    @staticmethod
    def dimensions() -> tuple[Array, Array, Array, Array]:
        """`masks`, `shared`, `own` and `partner`. Every field uses every latent dimension, and each meets itself."""
        latent = (np.arange(WIDTH) < LINEAR).astype(np.float32)
        return np.tile(latent, (FIELDS, 1)), latent, latent, np.arange(WIDTH)

    def new_model_scratch(self) -> Machine:
        return self._new_machine(1)

    def learn(self, examples: Examples) -> None:
        _learn(self.machine, self.buffer, self.batch, self.writer, examples)

    def refresh(self, items: Array) -> None:
        _export_from_python(self.machine, self.buffer, self.writer, self.batch.items[0], items)

    def embedding(self, search: Search) -> Bound:
        return Bound(_embed_query, search.scratch.model, search.pool, search.scratch.vector)

    def describing(self) -> Callable[[Array, Array, Pool, Array, Array], None]:
        return _describe

    def drop_items(self, dropped: Array) -> None:
        super().drop_items(dropped)
        self.buffer.drop_items(dropped)

    def drop_users(self, dropped: Array) -> None:
        self.buffer.drop_users(dropped)

    def _new_machine(self, bags: int) -> Machine:
        weight = float(self.config.frequency_weight)
        return Machine(
            new_bags(self._tables, bags), self._interactions, weight, zeros(WIDTH), zeros(WIDTH), zeros(WIDTH)
        )
