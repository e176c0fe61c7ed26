"""Trains the towers by sampled softmax.

Examples wait in a ring until a batch is full. While the model is young, batches come four times as often and are made
up with older examples. An older example is corrected by its item's frequency of today, so replay does not blur trends.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann import index as ivf
from freshrecall.models.channels.base import Wiring
from freshrecall.models.channels.towers import model as parts
from freshrecall.models.channels.towers.model import DEPTH, DIRECT, INPUTS, Towers
from freshrecall.models.channels.vector import VectorChannel
from freshrecall.models.nn.draws import uniform
from freshrecall.models.nn.embeddings import WIDTH, Steps, descend, descend_tokens, embeddings, prefetch_row, start
from freshrecall.models.nn.network import (
    adam,
    add_scaled,
    backward,
    dot,
    initial_parameters,
    input_slopes,
    multiply,
    network,
    set_scaled,
    softmax,
)
from freshrecall.models.training.frequency import ESTIMATE, probability, sight
from freshrecall.models.training.observe import Examples
from freshrecall.models.training.sampling import ESTIMATOR_RATE, POWER
from freshrecall.state.jit.kernel import bind, f32, inlined, kernel, long_kernel
from freshrecall.state.jit.simd import LANES, prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import row_of

BATCH = 32
EXTRA = 16  # negatives that a batch shares, besides its own items
_COLUMNS = BATCH + EXTRA
_HIDDEN = 32
_RING = 1 << 16
_GROWN = 400_000  # examples, after which none is replayed
_MASKED = f32(-1e9)
_STORED = record(
    user="i4", item="i4", other="i4", depth="i2", in_visit="i2", weight="f4", idle="f4",
    share="f4", log_q="f4", other_log_q="f4", catalogue="i4", step="i8",
)  # fmt: skip


class Trainer(NamedTuple):
    corrected: bool
    estimates: Array  # of frequency: its own, since the shared ones run ahead of it
    ring: Array
    contexts: Array
    meta: Array
    batch: Array  # scratch from here on
    columns: Array
    log_q: Array
    users: Array
    items: Array
    transposed: Array
    scales: Array
    logits: Array
    user_slopes: Array
    item_slopes: Array
    input_slopes: Array


@kernel
def _embed_batch(towers: Towers, t: Trainer, step: int) -> None:
    for n in range(BATCH):
        row = t.ring[t.batch[n]]
        t.columns[n], t.log_q[n] = row.item, row.log_q
        if n >= t.meta[0].waiting and row.item and t.corrected:
            prior = 1 / row.catalogue
            today = probability(t.estimates, row.item, step, ESTIMATOR_RATE, prior)
            t.log_q[n] += np.log((today + 3 * prior) / (row.share + 3 * prior))
        if n < EXTRA:
            t.columns[BATCH + n], t.log_q[BATCH + n] = row.other, row.other_log_q
        for item in t.contexts[t.batch[n], : row.depth]:
            prefetch_row(towers.ids, item)
    for item in t.columns:
        prefetch_row(towers.ids, item)
        prefetch(towers.item_tokens.spans, item)
    for n in range(BATCH):
        row = t.ring[t.batch[n]]
        recent = t.contexts[t.batch[n], : row.depth]
        for item in recent:
            start(towers.ids, item)
        parts.set_input(towers, n, row.user, recent, row.in_visit, row.idle, float(step - row.step))
    for item in t.columns:
        prefetch(towers.item_tokens.cells, towers.item_tokens.spans[item].start)
        prefetch(towers.item_tokens.cells, towers.item_tokens.spans[item].start + 8)
    parts.user_outputs(towers, BATCH)
    for n in range(BATCH):
        t.scales[0, n] = parts.normalise(towers, towers.outputs[n], t.users[n], towers.length[0])
    for column in range(_COLUMNS):
        t.scales[1, column] = parts.item_vector(towers, t.columns[column], t.items[column])
        for k in range(WIDTH):
            t.transposed[k, column] = t.items[column, k]


@inlined
def _mask(logits: Array, columns: Array, item: int) -> None:
    for column in range(_COLUMNS):
        logits[column] = _MASKED if columns[column] == np.int32(item) else logits[column]


@inlined
def _through_normalising(slopes: Array, vector: Array, scale: float, length: float) -> None:
    add_scaled(slopes, vector, -dot(slopes, vector) / (length * length))
    set_scaled(slopes, slopes, scale)


@kernel
def batch_loss(towers: Towers, t: Trainer, step: int) -> float:
    """The batch's loss. Leaves its gradients in `item_slopes`, `user_slopes` and the network."""
    _embed_batch(towers, t, step)
    multiply(t.users, t.transposed, t.logits, BATCH, WIDTH)
    meta, loss, columns = t.meta[0], 0.0, t.columns
    for n in range(BATCH):
        row, logits = t.ring[t.batch[n]], t.logits[n]
        add_scaled(logits[:_COLUMNS], t.log_q, -1.0)
        own = logits[n]
        for column in range(0 if towers.normalised else BATCH):
            logits[column] = _MASKED
        # No negative: an empty column, the clicked item again, or an item that the user has just had.
        _mask(logits, columns, 0)
        _mask(logits, columns, row.item)
        for item in t.contexts[t.batch[n], : row.depth]:
            _mask(logits, columns, item)
        logits[n] = own
        softmax(logits, _COLUMNS)
        loss -= row.weight * np.log(logits[n])
        logits[n] -= 1
        set_scaled(logits, logits, row.weight)
    multiply(t.logits, t.items, t.user_slopes, BATCH, _COLUMNS)
    multiply(t.logits.T, t.users, t.item_slopes, _COLUMNS, BATCH)
    meta.length_slope = 0
    if towers.normalised:
        for n in range(BATCH):
            # Only new examples set the temperature: the model is too sure of those that it has seen.
            meta.length_slope += dot(t.user_slopes[n], t.users[n]) if n < meta.waiting else 0
            _through_normalising(t.user_slopes[n], t.users[n], t.scales[0, n], towers.length[0])
        for column in range(_COLUMNS):
            _through_normalising(t.item_slopes[column], t.items[column], t.scales[1, column], 1.0)
    backward(towers.net, towers.x, BATCH, t.user_slopes)
    return loss


@kernel
def descend_embeddings(towers: Towers, t: Trainer) -> None:
    pools = t.input_slopes[: 2 * WIDTH]
    fast, slow, mixed = pools[:WIDTH], pools[WIDTH:], t.input_slopes[2 * WIDTH :]
    for n in range(BATCH):
        row = t.ring[t.batch[n]]
        weights = towers.pooling[row.depth, row.in_visit]
        input_slopes(towers.net, n, pools)
        add_scaled(fast, t.user_slopes[n], DIRECT)
        add_scaled(slow, t.user_slopes[n], DIRECT)
        for back in range(row.depth):
            set_scaled(mixed, fast, weights[0, back])
            add_scaled(mixed, slow, weights[1, back])
            descend(towers.ids, t.contexts[t.batch[n], back], mixed, dot(mixed, mixed), 1.0)
        descend_tokens(towers.features, row_of(towers.user_tokens, row.user), slow)
    for column in range(_COLUMNS):
        item, slopes = t.columns[column], t.item_slopes[column]
        descend(towers.ids, item, slopes, dot(slopes, slopes), 1.0)
        if towers.normalised:
            descend_tokens(towers.features, row_of(towers.item_tokens, item), slopes)


@kernel
def _train(towers: Towers, index: ivf.Index, t: Trainer, step: int) -> None:
    meta = t.meta[0]
    for n in range(BATCH):
        recently = uniform(meta.stored * BATCH + n, 21) ** 3
        back = n if n < meta.waiting else int(min(meta.stored, _RING) * recently)
        t.batch[n] = (meta.stored - 1 - back) % _RING
    batch_loss(towers, t, step)
    descend_embeddings(towers, t)
    meta.batches, meta.waiting = meta.batches + 1, 0
    towers.length[0] = min(max(towers.length[0] * np.exp(-1e-4 * meta.length_slope), 2.0), 20.0)
    adam(towers.net.parameters, 1e-3, meta.batches)
    parts.refresh(towers, index, t.columns, _COLUMNS)


@inlined
def _log_q(towers: Towers, t: Trainer, share: float, catalogue: int) -> float:
    """The log of how often an item is among a batch's negatives, up to a constant."""
    if not t.corrected:
        return 0.0
    return float(np.log(BATCH * share + EXTRA / catalogue) if towers.normalised else POWER * np.log(share))


@long_kernel
def _learn(towers: Towers, index: ivf.Index, t: Trainer, examples: Examples) -> None:
    meta = t.meta[0]
    for n in range(examples.size[0]):
        example = examples.rows[n]
        if meta.stored < _GROWN:
            sight(t.estimates, example.item, example.step, ESTIMATOR_RATE)
        if not example.depth and not towers.user_tokens.spans[example.user].size:
            continue
        row, context = t.ring[meta.stored % _RING], t.contexts[meta.stored % _RING]
        meta.stored, meta.waiting = meta.stored + 1, meta.waiting + 1
        row.user, row.item, row.weight, row.step = example.user, example.item, min(example.weight, 4), example.step
        row.depth, row.idle = min(example.depth, DEPTH), examples.ages[n, 0] if example.depth else 0
        row.in_visit, row.catalogue = parts.in_newest_visit(examples.ages[n], row.depth), example.catalogue
        row.share, row.log_q = example.share, _log_q(towers, t, example.share, row.catalogue)
        row.other = example.rival if towers.normalised else examples.negatives[n, 0]
        other_share = example.rival_share if towers.normalised else example.negative_share
        row.other_log_q = _log_q(towers, t, other_share, row.catalogue)
        for back in range(DEPTH):
            context[back] = examples.context[n, back] if back < row.depth else 0
        if meta.waiting >= min(max(BATCH * meta.stored // _GROWN, BATCH // 4), BATCH):
            _train(towers, index, t, example.step)


class TowerChannel(VectorChannel):
    def __init__(self, wiring: Wiring, normalised: bool, steps: Steps, feature_steps: Steps) -> None:
        super().__init__(wiring)
        world, name = wiring.world, self.name
        arrays, seed = world.arrays, world.settings.seed
        parameters = arrays.adopt(f"{name}.network", initial_parameters(INPUTS, _HIDDEN, WIDTH, seed, 0.3))
        self.towers = towers = Towers(
            ids=embeddings(world.items, f"{name}.items", seed, steps),
            features=embeddings(world.features, f"{name}.features", seed, feature_steps),
            net=network(parameters, INPUTS, BATCH),
            length=arrays.adopt(f"{name}.length", np.full(1, 6.0)),
            normalised=normalised,
            user_tokens=world.user_tokens,
            item_tokens=world.item_tokens,
            pooling=parts.pooling_weights(),
            x=zeros((BATCH, INPUTS)),
            outputs=zeros((BATCH, WIDTH)),
        )
        meta = arrays.add(f"{name}.meta", 1, record(stored="i8", waiting="i8", batches="i8", length_slope="f8"))

        def stored() -> int:
            return min(int(meta["stored"][0]), _RING)

        self.trainer = trainer = Trainer(
            corrected=world.settings.logq,
            estimates=world.items.column(f"{name}.frequency", ESTIMATE),
            ring=arrays.adopt(f"{name}.ring", zeros(_RING, _STORED), stored),
            contexts=arrays.adopt(f"{name}.contexts", zeros((_RING, DEPTH), np.int32), stored),
            meta=meta,
            batch=zeros(BATCH, np.int32),
            columns=zeros(_COLUMNS, np.int32),
            log_q=zeros(_COLUMNS),
            users=zeros((BATCH, WIDTH)),
            items=zeros((_COLUMNS, WIDTH)),
            transposed=zeros((WIDTH, _COLUMNS + LANES)),
            scales=zeros((2, _COLUMNS)),
            logits=zeros((BATCH, _COLUMNS + LANES)),
            user_slopes=zeros((BATCH, WIDTH)),
            item_slopes=zeros((_COLUMNS, WIDTH)),
            input_slopes=zeros(3 * WIDTH),
        )
        self.learn = bind(_learn, towers, self.index, trainer, wiring.examples)
        self.refresh = bind(parts.refresh, towers, self.index, self.stale)
        self.embed_query = bind(parts.embed_query, towers, wiring.pool, self.vector)

    def drop_items(self, dropped: Array) -> None:
        super().drop_items(dropped)
        ring, contexts = self.trainer.ring, self.trainer.contexts
        ring["weight"][dropped[ring["item"]]] = 0
        for items in (ring["item"], ring["other"], contexts):
            items[dropped[items]] = 0

    def drop_users(self, dropped: Array) -> None:
        theirs = np.flatnonzero(dropped[self.trainer.ring["user"]])
        self.trainer.ring[theirs] = self.trainer.contexts[theirs] = 0
