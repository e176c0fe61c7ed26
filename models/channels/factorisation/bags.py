"""A user and some items, each as a bag of weighted embeddings: the input of the factorisation machines and rescorers.

The user's bag holds their id, recent items and features. An item's holds its id and features.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.config import (
    ChannelConfig,
    FeatureLearningRate,
    Fraction,
    InitialNorm,
    LearningRate,
    Weight,
    WeightDecay,
)
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.nn.embeddings import WIDTH, Adagrad, Embeddings, descend, initialise, prefetch_row
from freshrecall.models.nn.linalg import dot
from freshrecall.models.store.features import MAX_TOKENS
from freshrecall.models.store.shared import CONTEXT
from freshrecall.models.training.examples import NEGATIVES, Examples
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import LANES, load, store
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import Ragged, row_of

FIELDS = 5
USER_ID, HISTORY, USER_FEATURE, ITEM_ID, ITEM_FEATURE = range(FIELDS)
USER, POSITIVE, FIRST_NEGATIVE = range(3)  # bags. Outside training, the one item is in `POSITIVE`
BAGS = FIRST_NEGATIVE + NEGATIVES
_ENTRY = record(field="i4", row="i4", weight="f4")


class BagConfig(ChannelConfig, frozen=True, kw_only=True):
    learning_rate: LearningRate = 0.18
    feature_learning_rate: FeatureLearningRate = 0.09
    initial_norm: InitialNorm = 0.3
    weight_decay: WeightDecay = 0.03
    history_items: Annotated[int, Meta(ge=0, le=CONTEXT, description="Recent items that describe the user")] = 8
    history_weight: Annotated[Weight, Meta(description="The newest one's weight, against the user's id")] = 0.6
    history_decay: Annotated[Fraction, Meta(description="An item's weight over that of the next newer one")] = 0.8
    feature_weight: Annotated[Weight, Meta(description="The weight of all features together, against the id")] = 0.5


class BagTables(NamedTuple):
    """What is learned, and what the bags are filled from."""

    by_field: tuple[Embeddings, ...]
    user_tokens: Ragged
    item_tokens: Ragged
    history_weights: Array
    feature_weight: float


class Bags(NamedTuple):
    """One thread's scratch, with the tables that it refers to."""

    tables: BagTables
    entries: Array
    ends: Array  # bag n is entries[ends[n] : ends[n + 1]]
    sums: Array  # by bag: the sum of its weighted vectors
    squares: Array  # and of their squares
    gradients: Array  # by entry: of the loss, for its vector


def bag_tables(setup: ChannelSetup) -> BagTables:
    shared, config = setup.store, setup.config
    of_ids = Adagrad(config.learning_rate, config.initial_norm, weight_decay=config.weight_decay)
    of_features = of_ids._replace(learning_rate=config.feature_learning_rate)
    users = setup.embeddings("users", shared.users, setup.stream("users"), of_ids)
    history = setup.embeddings("history", shared.items, setup.stream("history"), of_ids)
    items = setup.embeddings("items", shared.items, setup.stream("items"), of_ids)
    features = setup.embeddings("features", shared.features, setup.stream("features"), of_features)
    history_weights = config.history_weight * config.history_decay ** np.arange(config.history_items)
    by_field = users, history, features, items, features
    return BagTables(by_field, shared.user_tokens, shared.item_tokens, history_weights, config.feature_weight)


def new_bags(tables: BagTables) -> Bags:
    most = BAGS * (1 + MAX_TOKENS) + CONTEXT
    sums, squares = zeros((BAGS, WIDTH)), zeros((BAGS, WIDTH))
    return Bags(tables, zeros(most, _ENTRY), zeros(BAGS + 1, np.int64), sums, squares, zeros((most, WIDTH)))


@kernel
def _add(bags: Bags, bag: int, field: int, row: int, weight: float) -> None:
    if row:
        entry = bags.entries[bags.ends[bag + 1]]
        entry.field, entry.row, entry.weight = field, row, weight
        prefetch_row(bags.tables.by_field[field], row)
        bags.ends[bag + 1] += 1


@kernel
def put_user(bags: Bags, user: int, recent: Array) -> None:
    tables = bags.tables
    bags.ends[USER + 1] = 0
    _add(bags, USER, USER_ID, user, 1.0)
    for back in range(min(len(recent), len(tables.history_weights))):
        _add(bags, USER, HISTORY, recent[back], tables.history_weights[back])
    for token in row_of(tables.user_tokens, user):
        _add(bags, USER, USER_FEATURE, token.feature, token.weight * tables.feature_weight)


@kernel
def put_item(bags: Bags, bag: int, item: int) -> None:
    bags.ends[bag + 1] = bags.ends[bag]
    _add(bags, bag, ITEM_ID, item, 1.0)
    for token in row_of(bags.tables.item_tokens, item):
        _add(bags, bag, ITEM_FEATURE, token.feature, token.weight * bags.tables.feature_weight)


@kernel
def initialise_bags(bags: Bags, first: int, stop: int) -> None:
    for entry in bags.entries[bags.ends[first] : bags.ends[stop]]:
        initialise(bags.tables.by_field[entry.field], entry.row)


@kernel
def put_example(bags: Bags, examples: Examples, n: int) -> int:
    """Fills the bags with the user, the positive and the negatives, ready for training. Returns how many there are."""
    row, count = examples.rows[n], FIRST_NEGATIVE
    put_user(bags, row.user, examples.context[n, : row.depth])
    put_item(bags, POSITIVE, row.item)
    for negative in examples.negatives[n]:
        if negative:
            put_item(bags, count, negative)
            count += 1
    initialise_bags(bags, USER, count)
    return count


@kernel
def sum_bag(bags: Bags, bag: int, masks: Array) -> None:
    """Sets the bag's `sums` and `squares`, over the dimensions that `masks` gives each field."""
    sums, squares = bags.sums[bag], bags.squares[bag]
    sums[:] = squares[:] = 0
    for entry in bags.entries[bags.ends[bag] : bags.ends[bag + 1]]:
        vector = bags.tables.by_field[entry.field].vectors[entry.row]
        for at in range(0, WIDTH, LANES):
            value = load(vector, at) * load(masks, entry.field * WIDTH + at) * entry.weight
            store(sums, at, load(sums, at) + value)
            store(squares, at, load(squares, at) + value * value)


@inlined
def sum_bag_backward(bags: Bags, bag: int, masks: Array, of_sums: Array, of_squares: Array) -> None:
    """From the gradients of the bag's `sums` and `squares` to those of its vectors."""
    for n in range(bags.ends[bag], bags.ends[bag + 1]):
        entry = bags.entries[n]
        vector = bags.tables.by_field[entry.field].vectors[entry.row]
        for at in range(0, WIDTH, LANES):
            scale = load(masks, entry.field * WIDTH + at) * entry.weight
            of_value = load(of_sums, at) + load(of_squares, at) * load(vector, at) * scale * 2
            store(bags.gradients, n * WIDTH + at, scale * of_value)


@kernel
def descend_bags(bags: Bags, count: int) -> None:
    for n in range(bags.ends[count]):
        entry, gradient = bags.entries[n], bags.gradients[n]
        descend(bags.tables.by_field[entry.field], entry.row, gradient, dot(gradient, gradient), 1.0)
