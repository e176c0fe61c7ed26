"""Trains the towers by sampled softmax, on batches from a replay buffer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.updates import IndexWriter
from freshrecall.models.channels.replay import BATCH, ReplayBuffer, count_example, draw_batch, store_example
from freshrecall.models.channels.softmax import COLUMNS, Batch, new_batch, softmax_loss
from freshrecall.models.channels.towers.model import (
    FAST,
    SKIP_WEIGHT,
    SLOW,
    Towers,
    export_items,
    item_tower,
    normalise,
    set_input,
    set_weights,
    user_tower,
)
from freshrecall.models.nn.adam import adam
from freshrecall.models.nn.embeddings import WIDTH, descend, descend_tokens, initialise, prefetch_row
from freshrecall.models.nn.linalg import add_scaled, dot, set_scaled
from freshrecall.models.nn.network import Activations, Network, activations, backward, input_gradients
from freshrecall.models.store.shared import prefetch_tokens
from freshrecall.models.training.examples import Examples
from freshrecall.models.training.recency import DEPTH
from freshrecall.state.jit.kernel import inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import row_of

_TEMPERATURE_RATE = 1e-4
_MIN_INVERSE_TEMPERATURE, _MAX_INVERSE_TEMPERATURE = 2.0, 20.0


class TowerBatch(NamedTuple):
    """The learning thread's scratch."""

    batch: Batch
    weights: Array  # of each user's recent items
    layers: Activations
    user_scales: Array  # that normalised the vectors
    item_scales: Array
    of_sums: Array  # the gradients of one user's fast and slow sums
    of_embedding: Array
    exported: Array  # one item's vector


def new_tower_batch(net: Network) -> TowerBatch:
    return TowerBatch(
        batch=new_batch(),
        weights=zeros((BATCH, 2, DEPTH)),
        layers=activations(net, BATCH),
        user_scales=zeros(BATCH),
        item_scales=zeros(COLUMNS),
        of_sums=zeros(2 * WIDTH),
        of_embedding=zeros(WIDTH),
        exported=zeros(WIDTH),
    )


@inlined
def _prefetch_embeddings(towers: Towers, buffer: ReplayBuffer, batch: Batch) -> None:
    for at in batch.rows:
        for item in buffer.recent[at, : buffer.examples[at].depth]:
            prefetch_row(towers.ids, item)
    for item in batch.columns:
        prefetch_row(towers.ids, item)
        prefetch(towers.item_tokens.spans, item)


@kernel
def _embed_batch(towers: Towers, buffer: ReplayBuffer, work: TowerBatch, step: int) -> None:
    batch = work.batch
    _prefetch_embeddings(towers, buffer, batch)
    for n, at in enumerate(batch.rows):
        row = buffer.examples[at]
        recent = buffer.recent[at, : row.depth]
        for item in recent:
            initialise(towers.ids, item)
        set_weights(towers, row.depth, row.in_session, row.ties, work.weights[n])
        set_input(towers, work.layers.x[n], row.user, recent, work.weights[n], row.idle, float(step - row.step))
    for item in batch.columns:  # these arrive while the user tower runs
        prefetch_tokens(towers.item_tokens, item)
    user_tower(towers, work.layers, BATCH)
    for n in range(BATCH):
        work.user_scales[n] = normalise(towers, work.layers.out[n], batch.users[n], towers.inverse_temperature[0])
    for column in range(COLUMNS):
        work.item_scales[column] = item_tower(towers, batch.columns[column], batch.items[column])


@inlined
def _normalise_backward(gradient: Array, vector: Array, scale: float, length: float) -> None:
    add_scaled(gradient, vector, -dot(gradient, vector) / (length * length))
    set_scaled(gradient, gradient, scale)


@kernel
def batch_loss(towers: Towers, buffer: ReplayBuffer, work: TowerBatch, step: int) -> float:
    """The drawn batch's loss. Leaves its gradients in the batch, `temperature_gradient` and the network."""
    _embed_batch(towers, buffer, work, step)
    batch, progress = work.batch, buffer.progress[0]
    loss, progress.temperature_gradient = softmax_loss(buffer, batch), 0
    if towers.normalised:
        for n in range(BATCH):
            # Only new examples set the temperature: the model is too sure of those that it has seen.
            progress.temperature_gradient += dot(batch.of_users[n], batch.users[n]) if n < progress.waiting else 0
            _normalise_backward(batch.of_users[n], batch.users[n], work.user_scales[n], towers.inverse_temperature[0])
        for column in range(COLUMNS):
            _normalise_backward(batch.of_items[column], batch.items[column], work.item_scales[column], 1.0)
    backward(towers.net, work.layers, BATCH, batch.of_users)
    return loss


@kernel
def descend_embeddings(towers: Towers, buffer: ReplayBuffer, work: TowerBatch) -> None:
    batch, of_fast, of_slow, gradient = work.batch, work.of_sums[FAST:SLOW], work.of_sums[SLOW:], work.of_embedding
    for n, at in enumerate(batch.rows):
        row = buffer.examples[at]
        input_gradients(towers.net, work.layers, n, work.of_sums)
        add_scaled(of_fast, batch.of_users[n], SKIP_WEIGHT)
        add_scaled(of_slow, batch.of_users[n], SKIP_WEIGHT)
        for back in range(row.depth):
            set_scaled(gradient, of_fast, work.weights[n, 0, back])
            add_scaled(gradient, of_slow, work.weights[n, 1, back])
            descend(towers.ids, buffer.recent[at, back], gradient, dot(gradient, gradient), 1.0)
        descend_tokens(towers.features, row_of(towers.user_tokens, row.user), of_slow)
    for column, item in enumerate(batch.columns):
        of_item = batch.of_items[column]
        descend(towers.ids, item, of_item, dot(of_item, of_item), 1.0)
        if towers.normalised:
            descend_tokens(towers.features, row_of(towers.item_tokens, item), of_item)


@kernel
def _train_batch(towers: Towers, buffer: ReplayBuffer, work: TowerBatch, writer: IndexWriter, step: int) -> None:
    progress, batch = buffer.progress[0], work.batch
    draw_batch(buffer, batch.rows, batch.columns, batch.log_q)
    batch_loss(towers, buffer, work, step)
    descend_embeddings(towers, buffer, work)
    progress.batches, progress.waiting = progress.batches + 1, 0
    stepped = towers.inverse_temperature[0] * np.exp(-_TEMPERATURE_RATE * progress.temperature_gradient)
    towers.inverse_temperature[0] = min(max(stepped, _MIN_INVERSE_TEMPERATURE), _MAX_INVERSE_TEMPERATURE)
    adam(towers.net.parameters, towers.network_learning_rate, progress.batches)
    export_items(towers, writer, work.exported, batch.columns)


@pinned
@long_kernel
def train(towers: Towers, buffer: ReplayBuffer, work: TowerBatch, writer: IndexWriter, examples: Examples) -> None:
    for n, example in enumerate(examples.rows):
        count_example(buffer, examples, n)
        has_input = example.depth or example.mates or towers.user_tokens.spans[example.user].size
        if has_input and store_example(buffer, examples, n):
            _train_batch(towers, buffer, work, writer, example.step)
