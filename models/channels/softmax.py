"""Sampled softmax over a batch, with the logQ correction (Yi et al. 2019). The towers and the machines train by it.

A batch's logits have a row for each user and a column for each item: the batch's own, then some shared negatives.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.channels.replay import BATCH, SHARED_NEGATIVES, ReplayBuffer
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.linalg import add_scaled, multiply, set_scaled, softmax
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, zeros

COLUMNS = BATCH + SHARED_NEGATIVES
_MASKED = f32(-1e9)


class Batch(NamedTuple):
    """The learning thread's scratch."""

    rows: Array  # in the replay buffer
    columns: Array  # items
    log_q: Array
    users: Array  # vectors, which the model sets
    items: Array
    transposed: Array  # `items`
    logits: Array  # and then their gradients
    of_users: Array  # gradients
    of_items: Array


def new_batch() -> Batch:
    return Batch(
        rows=zeros(BATCH, np.int32),
        columns=zeros(COLUMNS, np.int32),
        log_q=zeros(COLUMNS),
        users=zeros((BATCH, WIDTH)),
        items=zeros((COLUMNS, WIDTH)),
        transposed=zeros((WIDTH, COLUMNS + LANES)),
        logits=zeros((BATCH, COLUMNS + LANES)),
        of_users=zeros((BATCH, WIDTH)),
        of_items=zeros((COLUMNS, WIDTH)),
    )


@inlined
def _mask(logits: Array, columns: Array, item: int) -> None:
    for column in range(COLUMNS):
        logits[column] = _MASKED if columns[column] == np.int32(item) else logits[column]


@inlined
def _row_loss(buffer: ReplayBuffer, batch: Batch, n: int) -> float:
    """One user's cross-entropy. Replaces their logits with the gradients."""
    row, logits = buffer.examples[batch.rows[n]], batch.logits[n]
    add_scaled(logits[:COLUMNS], batch.log_q, -1.0)
    own = logits[n]
    # These are no negatives: an empty column, the clicked item again, and an item that the user has just had.
    _mask(logits, batch.columns, 0)
    _mask(logits, batch.columns, row.item)
    for item in buffer.recent[batch.rows[n], : row.depth]:
        _mask(logits, batch.columns, item)
    logits[n] = own
    softmax(logits, COLUMNS)
    loss = -row.weight * np.log(logits[n])
    logits[n] -= 1
    set_scaled(logits, logits, row.weight)
    return loss  # type: ignore[no-any-return]


@kernel
def softmax_loss(buffer: ReplayBuffer, batch: Batch) -> float:
    """The loss for the batch's `users` and `items`. Leaves their gradients in `of_users` and `of_items`."""
    for column in range(COLUMNS):
        for k in range(WIDTH):
            batch.transposed[k, column] = batch.items[column, k]
    multiply(batch.users, batch.transposed, batch.logits, BATCH, WIDTH)
    loss = 0.0
    for n in range(BATCH):
        loss += _row_loss(buffer, batch, n)
    multiply(batch.logits, batch.items, batch.of_users, BATCH, COLUMNS)
    multiply(batch.logits.T, batch.users, batch.of_items, COLUMNS, BATCH)
    return loss
