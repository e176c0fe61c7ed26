"""Trains the towers by sampled softmax.

Examples wait in a replay buffer until a batch is full. While the model is young, batches come four times as often and
are made up with older examples. An older one is corrected by its item's frequency of today, so replay blurs no trend.

A batch's logits have a row for each user and a column for each item: the batch's own, then some shared negatives.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.updates import IndexWriter
from freshrecall.models.channels.towers.model import (
    DEPTH,
    FAST,
    SKIP_WEIGHT,
    SLOW,
    Towers,
    export_items,
    in_newest_session,
    item_tower,
    normalise,
    set_input,
    user_tower,
)
from freshrecall.models.nn.adam import adam
from freshrecall.models.nn.draws import uniform
from freshrecall.models.nn.embeddings import WIDTH, descend, descend_tokens, initialise, prefetch_row
from freshrecall.models.nn.linalg import add_scaled, dot, multiply, set_scaled, softmax
from freshrecall.models.nn.network import Activations, Network, activations, backward, input_gradients
from freshrecall.models.store.shared import prefetch_tokens
from freshrecall.models.training.examples import MAX_GRADIENT_WEIGHT, Examples
from freshrecall.models.training.frequency import ESTIMATOR_RATE, probability, record_sighting
from freshrecall.models.training.sampling import NEGATIVE_POWER
from freshrecall.state.jit.kernel import f32, inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.simd import LANES, prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import row_of

BATCH = 32
BUFFER_SIZE = 1 << 16
_SHARED_NEGATIVES = 16
_COLUMNS = BATCH + _SHARED_NEGATIVES
_MIN_NEW = BATCH // 4  # new examples in a batch
_MASKED = f32(-1e9)
_REPLAY_STREAM = 21
_RECENCY = 3  # a replayed example's age is a uniform draw to this power
_SMOOTHING = 3  # times the mean share, added to both shares when an old example is corrected
_TEMPERATURE_RATE = 1e-4
_MIN_INVERSE_TEMPERATURE, _MAX_INVERSE_TEMPERATURE = 2.0, 20.0

BUFFERED = record(
    user="i4",
    item="i4",
    negative="i4",
    depth="i2",
    in_session="i2",
    weight="f4",
    idle="f4",
    share="f4",
    log_q="f4",
    negative_log_q="f4",
    catalogue="i4",
    step="i8",
)
PROGRESS = record(
    stored="i8", waiting="i8", batches="i8", temperature_gradient="f8"
)  # `waiting` are not yet trained on


class ReplayBuffer(NamedTuple):
    examples: Array  # a ring
    contexts: Array
    progress: Array
    estimates: Array  # of frequency: its own, since the shared ones run ahead of it
    corrected: bool  # whether logits get the logQ correction
    config: Array


class TowerBatch(NamedTuple):
    """The learning thread's scratch."""

    rows: Array  # in the replay buffer
    columns: Array  # items
    log_q: Array
    layers: Activations
    users: Array  # vectors
    user_scales: Array  # that normalised them
    items: Array
    item_scales: Array
    transposed: Array  # `items`
    logits: Array  # and then their gradients
    of_users: Array  # gradients, from here on
    of_items: Array
    of_sums: Array  # one user's fast and slow sums
    of_embedding: Array
    exported: Array  # one item's vector


def new_batch(net: Network) -> TowerBatch:
    return TowerBatch(
        rows=zeros(BATCH, np.int32),
        columns=zeros(_COLUMNS, np.int32),
        log_q=zeros(_COLUMNS),
        layers=activations(net, BATCH),
        users=zeros((BATCH, WIDTH)),
        user_scales=zeros(BATCH),
        items=zeros((_COLUMNS, WIDTH)),
        item_scales=zeros(_COLUMNS),
        transposed=zeros((WIDTH, _COLUMNS + LANES)),
        logits=zeros((BATCH, _COLUMNS + LANES)),
        of_users=zeros((BATCH, WIDTH)),
        of_items=zeros((_COLUMNS, WIDTH)),
        of_sums=zeros(2 * WIDTH),
        of_embedding=zeros(WIDTH),
        exported=zeros(WIDTH),
    )


@inlined
def _choose_rows(buffer: ReplayBuffer, batch: TowerBatch) -> None:
    """The waiting examples, then older ones, most of them recent."""
    progress = buffer.progress[0]
    for n in range(BATCH):
        age = uniform(progress.stored * BATCH + n, _REPLAY_STREAM) ** _RECENCY
        back = n if n < progress.waiting else int(min(progress.stored, BUFFER_SIZE) * age)
        batch.rows[n] = (progress.stored - 1 - back) % BUFFER_SIZE


@inlined
def _set_columns(buffer: ReplayBuffer, batch: TowerBatch, step: int) -> None:
    for n in range(BATCH):
        row = buffer.examples[batch.rows[n]]
        batch.columns[n], batch.log_q[n] = row.item, row.log_q
        if n >= buffer.progress[0].waiting and row.item and buffer.corrected:
            mean = 1 / row.catalogue
            today = probability(buffer.estimates, row.item, step, ESTIMATOR_RATE, mean)
            batch.log_q[n] += np.log((today + _SMOOTHING * mean) / (row.share + _SMOOTHING * mean))
        if n < _SHARED_NEGATIVES:
            batch.columns[BATCH + n], batch.log_q[BATCH + n] = row.negative, row.negative_log_q


@inlined
def _prefetch_embeddings(towers: Towers, buffer: ReplayBuffer, batch: TowerBatch) -> None:
    for at in batch.rows:
        for item in buffer.contexts[at, : buffer.examples[at].depth]:
            prefetch_row(towers.ids, item)
    for item in batch.columns:
        prefetch_row(towers.ids, item)
        prefetch(towers.item_tokens.spans, item)


@kernel
def _embed_batch(towers: Towers, buffer: ReplayBuffer, batch: TowerBatch, step: int) -> None:
    _set_columns(buffer, batch, step)
    _prefetch_embeddings(towers, buffer, batch)
    for n, at in enumerate(batch.rows):
        row = buffer.examples[at]
        recent = buffer.contexts[at, : row.depth]
        for item in recent:
            initialise(towers.ids, item)
        set_input(towers, batch.layers.x[n], row.user, recent, row.in_session, row.idle, float(step - row.step))
    for item in batch.columns:  # these arrive while the user tower runs
        prefetch_tokens(towers.item_tokens, item)
    user_tower(towers, batch.layers, BATCH)
    for n in range(BATCH):
        batch.user_scales[n] = normalise(towers, batch.layers.out[n], batch.users[n], towers.inverse_temperature[0])
    for column in range(_COLUMNS):
        batch.item_scales[column] = item_tower(towers, batch.columns[column], batch.items[column])
        for k in range(WIDTH):
            batch.transposed[k, column] = batch.items[column, k]


@inlined
def _mask(logits: Array, columns: Array, item: int) -> None:
    for column in range(_COLUMNS):
        logits[column] = _MASKED if columns[column] == np.int32(item) else logits[column]


@inlined
def _row_loss(towers: Towers, buffer: ReplayBuffer, batch: TowerBatch, n: int) -> float:
    """One user's cross-entropy. Replaces their logits with the gradients."""
    row, logits = buffer.examples[batch.rows[n]], batch.logits[n]
    add_scaled(logits[:_COLUMNS], batch.log_q, -1.0)
    own = logits[n]
    if not towers.normalised:  # YouTube's model has only sampled negatives
        logits[:BATCH] = _MASKED
    # These are no negatives: an empty column, the clicked item again, and an item that the user has just had.
    _mask(logits, batch.columns, 0)
    _mask(logits, batch.columns, row.item)
    for item in buffer.contexts[batch.rows[n], : row.depth]:
        _mask(logits, batch.columns, item)
    logits[n] = own
    softmax(logits, _COLUMNS)
    loss = -row.weight * np.log(logits[n])
    logits[n] -= 1
    set_scaled(logits, logits, row.weight)
    return loss  # type: ignore[no-any-return]


@inlined
def _normalise_backward(gradient: Array, vector: Array, scale: float, length: float) -> None:
    add_scaled(gradient, vector, -dot(gradient, vector) / (length * length))
    set_scaled(gradient, gradient, scale)


@kernel
def batch_loss(towers: Towers, buffer: ReplayBuffer, batch: TowerBatch, step: int) -> float:
    """The batch's loss. Leaves its gradients in `of_items`, `of_users`, `temperature_gradient` and the network."""
    _embed_batch(towers, buffer, batch, step)
    multiply(batch.users, batch.transposed, batch.logits, BATCH, WIDTH)
    progress, loss = buffer.progress[0], 0.0
    for n in range(BATCH):
        loss += _row_loss(towers, buffer, batch, n)
    multiply(batch.logits, batch.items, batch.of_users, BATCH, _COLUMNS)
    multiply(batch.logits.T, batch.users, batch.of_items, _COLUMNS, BATCH)
    progress.temperature_gradient = 0
    if towers.normalised:
        for n in range(BATCH):
            # Only new examples set the temperature: the model is too sure of those that it has seen.
            progress.temperature_gradient += dot(batch.of_users[n], batch.users[n]) if n < progress.waiting else 0
            _normalise_backward(batch.of_users[n], batch.users[n], batch.user_scales[n], towers.inverse_temperature[0])
        for column in range(_COLUMNS):
            _normalise_backward(batch.of_items[column], batch.items[column], batch.item_scales[column], 1.0)
    backward(towers.net, batch.layers, BATCH, batch.of_users)
    return loss


@kernel
def descend_embeddings(towers: Towers, buffer: ReplayBuffer, batch: TowerBatch) -> None:
    of_fast, of_slow, gradient = batch.of_sums[FAST:SLOW], batch.of_sums[SLOW:], batch.of_embedding
    for n, at in enumerate(batch.rows):
        row = buffer.examples[at]
        input_gradients(towers.net, batch.layers, n, batch.of_sums)
        add_scaled(of_fast, batch.of_users[n], SKIP_WEIGHT)
        add_scaled(of_slow, batch.of_users[n], SKIP_WEIGHT)
        fast_weights = towers.fast_weights[row.depth, row.in_session]
        slow_weights = towers.slow_weights[row.depth, row.in_session]
        for back in range(row.depth):
            set_scaled(gradient, of_fast, fast_weights[back])
            add_scaled(gradient, of_slow, slow_weights[back])
            descend(towers.ids, buffer.contexts[at, back], gradient, dot(gradient, gradient), 1.0)
        descend_tokens(towers.features, row_of(towers.user_tokens, row.user), of_slow)
    for column, item in enumerate(batch.columns):
        of_item = batch.of_items[column]
        descend(towers.ids, item, of_item, dot(of_item, of_item), 1.0)
        if towers.normalised:
            descend_tokens(towers.features, row_of(towers.item_tokens, item), of_item)


@kernel
def _train_batch(towers: Towers, buffer: ReplayBuffer, batch: TowerBatch, writer: IndexWriter, step: int) -> None:
    progress = buffer.progress[0]
    _choose_rows(buffer, batch)
    batch_loss(towers, buffer, batch, step)
    descend_embeddings(towers, buffer, batch)
    progress.batches, progress.waiting = progress.batches + 1, 0
    stepped = towers.inverse_temperature[0] * np.exp(-_TEMPERATURE_RATE * progress.temperature_gradient)
    towers.inverse_temperature[0] = min(max(stepped, _MIN_INVERSE_TEMPERATURE), _MAX_INVERSE_TEMPERATURE)
    adam(towers.net.parameters, buffer.config[0].network_learning_rate, progress.batches)
    export_items(towers, writer, batch.exported, batch.columns)


@inlined
def _log_q(towers: Towers, buffer: ReplayBuffer, share: float, catalogue: int) -> float:
    """The log of how often an item is among a batch's negatives, up to a constant."""
    if not buffer.corrected:
        return 0.0
    if towers.normalised:
        return float(np.log(BATCH * share + _SHARED_NEGATIVES / catalogue))
    return float(NEGATIVE_POWER * np.log(share))


@inlined
def _store_example(towers: Towers, buffer: ReplayBuffer, examples: Examples, n: int) -> None:
    progress, example = buffer.progress[0], examples.rows[n]
    row, context = buffer.examples[progress.stored % BUFFER_SIZE], buffer.contexts[progress.stored % BUFFER_SIZE]
    progress.stored, progress.waiting = progress.stored + 1, progress.waiting + 1
    row.user, row.item, row.step, row.catalogue = example.user, example.item, example.step, example.catalogue
    row.weight, row.depth, row.idle = (
        min(example.weight, MAX_GRADIENT_WEIGHT),
        min(example.depth, DEPTH),
        examples.ages[n, 0],
    )
    row.in_session = in_newest_session(examples.ages[n], row.depth)
    row.share, row.log_q = example.share, _log_q(towers, buffer, example.share, row.catalogue)
    row.negative = example.uniform_negative if towers.normalised else examples.negatives[n, 0]
    negative_share = example.uniform_negative_share if towers.normalised else example.negative_share
    row.negative_log_q = _log_q(towers, buffer, negative_share, row.catalogue)
    for back in range(DEPTH):
        context[back] = examples.context[n, back]


@pinned
@long_kernel
def train(towers: Towers, buffer: ReplayBuffer, batch: TowerBatch, writer: IndexWriter, examples: Examples) -> None:
    progress, youth = buffer.progress[0], buffer.config[0].replay_examples
    for n, example in enumerate(examples.rows):
        if progress.stored < youth:
            record_sighting(buffer.estimates, example.item, example.step, ESTIMATOR_RATE)
        if example.depth or towers.user_tokens.spans[example.user].size:  # otherwise the user tower has no input
            _store_example(towers, buffer, examples, n)
            if progress.waiting >= min(max(BATCH * progress.stored // youth, _MIN_NEW), BATCH):
                _train_batch(towers, buffer, batch, writer, example.step)
