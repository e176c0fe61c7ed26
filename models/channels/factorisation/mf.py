"""Weighted matrix factorisation for implicit feedback (Hu, Koren and Volinsky 2008), by stochastic gradient.

    loss = weight * (1 - <p, q>) ** 2 / 2 + w0 * sum over negatives of <p, q'> ** 2 / 2

Subsampling weighs hot items down.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann import index as ivf
from freshrecall.models.channels.base import Wiring
from freshrecall.models.channels.vector import VectorChannel
from freshrecall.models.nn.embeddings import WIDTH, Embeddings, Steps, descend, embeddings, prefetch_row, start
from freshrecall.models.nn.network import add_scaled, dot, set_scaled
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.training.observe import NEGATIVES, Examples
from freshrecall.state.jit.kernel import bind, kernel, long_kernel
from freshrecall.state.tables.arrays import Array, zeros


class Factors(NamedTuple):
    users: Embeddings
    items: Embeddings
    rows: Array  # the positive, then the negatives
    errors: Array  # an item's gradient is its error times the user's vector
    user_slopes: Array
    w0: float


@kernel
def squared_loss(factors: Factors, user: int, weight: float) -> float:
    """The loss over `rows`. Leaves its gradients in `errors` and `user_slopes`."""
    factors.user_slopes[:], loss = 0, 0.0
    for n, item in enumerate(factors.rows):
        miss = dot(factors.users.vectors[user], factors.items.vectors[item]) - (n == 0)
        factors.errors[n] = weight * miss * (factors.w0 if n else 1.0)
        add_scaled(factors.user_slopes, factors.items.vectors[item], factors.errors[n])
        loss += factors.errors[n] * miss / 2
    return loss


@kernel
def _refresh(items: Embeddings, index: ivf.Index, rows: Array, count: int) -> None:
    for item in rows[:count]:
        if items.squares[item]:
            ivf.update(index, item, items.vectors[item])


@long_kernel
def _learn(factors: Factors, index: ivf.Index, examples: Examples) -> None:
    users, items, rows = factors.users, factors.items, factors.rows
    for n in range(examples.size[0]):
        row, ahead = examples.rows[n], min(n + 1, examples.size[0] - 1)
        prefetch_row(users, examples.rows[ahead].user)
        prefetch_row(items, examples.rows[ahead].item)
        if not row.kept:
            continue
        start(users, row.user)
        for k in range(len(rows)):
            rows[k] = examples.negatives[n, k - 1] if k else row.item
            start(items, rows[k])
        squared_loss(factors, row.user, min(row.weight, 4.0))
        vector = users.vectors[row.user]
        square = dot(vector, vector)
        for k in range(len(rows)):
            descend(items, rows[k], vector, square, factors.errors[k])
        descend(users, row.user, factors.user_slopes, dot(factors.user_slopes, factors.user_slopes), 1.0)
        _refresh(items, index, rows, 2)


@kernel
def _embed_query(factors: Factors, pool: Pool, out: Array) -> None:
    """The user's vector, leaning to their newest items, which is all that an anonymous basket has."""
    set_scaled(out, factors.users.vectors[pool.query[0].user], 1.0)
    for back in range(min(pool.query[0].depth, 8)):
        add_scaled(out, factors.items.vectors[pool.seeds[back]], 0.2 * 0.7**back)


class MF(VectorChannel):
    name = "mf"
    needs_negatives = True

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        world = wiring.world
        steps = Steps(rate=0.2, start=0.1, decay=0.02)
        users = embeddings(world.users, "mf.users", world.settings.seed, steps._replace(rate=0.6, fade=0.9))
        items = embeddings(world.items, "mf.items", world.settings.seed, steps)
        self.factors = factors = Factors(
            users, items, zeros(1 + NEGATIVES, np.int32), zeros(1 + NEGATIVES), zeros(WIDTH), 0.5
        )
        self.learn = bind(_learn, factors, self.index, wiring.examples)
        self.refresh = bind(_refresh, items, self.index, self.stale)
        self.embed_query = bind(_embed_query, factors, wiring.pool, self.vector)
