"""Weighted matrix factorisation for implicit feedback (Hu, Koren and Volinsky 2008), by stochastic gradient.

    loss = weight * ((1 - <p, q>) ** 2 + negative_weight * sum over negatives of <p, q'> ** 2) / 2

p is the user's vector and q the item's. Subsampling weighs hot items down.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.ann.updates import IndexWriter, set_vector
from freshrecall.models.channels.config import Fraction, InitialNorm, Rate, Weight, WeightDecay
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.channels.vector import VectorChannel, VectorConfig
from freshrecall.models.nn.embeddings import WIDTH, Adagrad, Embeddings, descend, initialise, prefetch_row
from freshrecall.models.nn.linalg import add_scaled, dot, set_scaled
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.shared import CONTEXT
from freshrecall.models.training.examples import MAX_GRADIENT_WEIGHT, NEGATIVES, Examples
from freshrecall.state.jit.kernel import inlined, kernel, long_kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros

_USER_SQUARE_DECAY = 0.9  # a user's step recovers sooner than an item's, since tastes move faster
_EXPORTED = 2  # after a step: the positive and the first negative. The other negatives wait for upkeep


class MFConfig(VectorConfig, frozen=True, kw_only=True):
    learning_rate: Annotated[Rate, Meta(description="AdaGrad's step for items")] = 0.2
    user_learning_rate: Annotated[Rate, Meta(description="AdaGrad's step for users")] = 0.6
    initial_norm: InitialNorm = 0.1
    weight_decay: WeightDecay = 0.02
    negative_weight: Annotated[Weight, Meta(description="The weight of a sampled negative, against a click")] = 0.5
    history_items: Annotated[int, Meta(ge=0, le=CONTEXT, description="Recent items added to a query's vector")] = 8
    history_weight: Annotated[Weight, Meta(description="The newest one's weight, against the user's vector")] = 0.2
    history_decay: Annotated[Fraction, Meta(description="An item's weight over that of the next newer one")] = 0.7


class Factors(NamedTuple):
    users: Embeddings
    items: Embeddings
    config: Array


class Step(NamedTuple):
    """The learning thread's scratch."""

    items: Array  # the positive, then the negatives
    errors: Array  # an item's gradient is its error times the user's vector
    of_user: Array


@kernel
def squared_loss(factors: Factors, step: Step, user: int, weight: float) -> float:
    """The loss over the step's items. Leaves its gradients in `errors` and `of_user`."""
    step.of_user[:], loss = 0, 0.0
    for n, item in enumerate(step.items):
        residual = dot(factors.users.vectors[user], factors.items.vectors[item]) - (n == 0)
        step.errors[n] = weight * residual * (factors.config[0].negative_weight if n else 1.0)
        add_scaled(step.of_user, factors.items.vectors[item], step.errors[n])
        loss += step.errors[n] * residual / 2
    return loss


@inlined
def _descend(factors: Factors, step: Step, user: int) -> None:
    vector = factors.users.vectors[user]
    square = dot(vector, vector)
    for n, item in enumerate(step.items):
        descend(factors.items, item, vector, square, step.errors[n])
    descend(factors.users, user, step.of_user, dot(step.of_user, step.of_user), 1.0)


@kernel
def _export(items: Embeddings, writer: IndexWriter, rows: Array) -> None:
    for item in rows:
        if items.squares[item]:
            set_vector(writer, item, items.vectors[item])


_export_from_python = pinned(_export)


@pinned
@long_kernel
def _learn(factors: Factors, step: Step, writer: IndexWriter, examples: Examples) -> None:
    for n, row in enumerate(examples.rows):
        ahead = examples.rows[min(n + 1, len(examples.rows) - 1)]
        prefetch_row(factors.users, ahead.user)
        prefetch_row(factors.items, ahead.item)
        if row.kept:
            initialise(factors.users, row.user)
            for k in range(len(step.items)):
                step.items[k] = examples.negatives[n, k - 1] if k else row.item
                initialise(factors.items, step.items[k])
            squared_loss(factors, step, row.user, min(row.weight, MAX_GRADIENT_WEIGHT))
            _descend(factors, step, row.user)
            _export(factors.items, writer, step.items[:_EXPORTED])


@pinned
@kernel
def _embed_query(factors: Factors, pool: Pool, out: Array) -> None:
    """The user's vector, leaning to their newest items, which is all that an anonymous basket has."""
    config = factors.config[0]
    set_scaled(out, factors.users.vectors[pool.query[0].user], 1.0)
    for back in range(min(pool.query[0].depth, config.history_items)):
        add_scaled(out, factors.items.vectors[pool.seeds[back]], config.history_weight * config.history_decay**back)


class MF(VectorChannel):
    config: MFConfig
    needs_negatives = True

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        config = self.config
        of_items = Adagrad(config.learning_rate, config.initial_norm, weight_decay=config.weight_decay)
        of_users = of_items._replace(learning_rate=config.user_learning_rate, square_decay=_USER_SQUARE_DECAY)
        users = setup.embeddings("users", self.store.users, setup.stream("users"), of_users)
        items = setup.embeddings("items", self.store.items, setup.stream("items"), of_items)
        self.factors = Factors(users, items, config.as_record())
        self.step = Step(zeros(1 + NEGATIVES, np.int32), zeros(1 + NEGATIVES), zeros(WIDTH))

    def learn(self, examples: Examples) -> None:
        _learn(self.factors, self.step, self.writer, examples)

    def refresh(self, items: Array) -> None:
        _export_from_python(self.factors.items, self.writer, items)

    def embed_query(self, search: Search) -> None:
        _embed_query(self.factors, search.pool, search.scratch.vector)
