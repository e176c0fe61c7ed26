"""Users and items, each as a bag of weighted embeddings: the input of the factorisation machines and rescorers.

A user's bag holds their id, their recent items, a sample of their whole history, their features and the context. An
item's holds its id and features.

An item has one embedding, in a history and as a candidate, which learns faster than two. A user's latest items add a
second, for what comes next and is not alike.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.config import (
    ChannelConfig,
    InitialNorm,
    LearningRate,
    OtherSessionWeight,
    Power,
    Rate,
    Weight,
    WeightDecay,
)
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.nn.embeddings import WIDTH, Adagrad, Embeddings, descend, embeddings, initialise, prefetch_row
from freshrecall.models.nn.linalg import dot
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.features import CONTEXT_ROWS, CONTEXT_TOKENS, MAX_TOKENS
from freshrecall.models.training.recency import DEPTH, even_out, in_newest_session, weights_table
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, broadcast, fma, load, store
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import sample_items
from freshrecall.state.tables.ragged import Ragged, row_of

FIELDS = 7
USER_ID, LATEST, HISTORY, USER_FEATURE, CONTEXT, ITEM_ID, ITEM_FEATURE = range(FIELDS)
_LATEST = 3
_QUERY_SAMPLE = 64  # of the whole history. Training takes fewer, and others each time
_MAX_ENTRIES = 1 + _LATEST + DEPTH + _QUERY_SAMPLE + MAX_TOKENS + CONTEXT_TOKENS  # of a bag
_ENTRY = record(field="i4", row="i4", weight="f4")
_SQUARE_DECAY, _USER_SQUARE_DECAY = 0.999, 0.9  # a user's step recovers sooner, since tastes move faster

FeatureWeight = Annotated[Weight, Meta(description="The weight of all features together, against the id")]
ContextWeight = Annotated[Weight, Meta(description="The weight of the whole context, against the user's id")]


class BagConfig(ChannelConfig, frozen=True, kw_only=True):
    learning_rate: LearningRate = 0.25
    user_learning_rate: Annotated[Rate, Meta(description="AdaGrad's step for the embeddings of users' ids")] = 0.2
    latest_learning_rate: Annotated[Rate, Meta(description="And for the second embeddings of the latest items")] = 0.15
    initial_norm: InitialNorm = 0.2
    epsilon: Annotated[Weight, Meta(description="AdaGrad's epsilon; more makes the first steps smaller")] = 1.0
    weight_decay: WeightDecay = 0.03
    recent_items: Annotated[int, Meta(ge=0, le=DEPTH, description="Recent items that describe the user")] = 8
    recent_weight: Annotated[Weight, Meta(description="Their weight together, against the user's id")] = 1.5
    recent_power: Annotated[Power, Meta(description="An item's weight falls with its position to this power")] = 0.8
    other_session_weight: OtherSessionWeight = 0.5
    history_weight: Annotated[Weight, Meta(description="The weight of the mean of all the user's items")] = 0.7


class BagTables(NamedTuple):
    """What is learned, and what the bags are filled from."""

    by_field: tuple[Embeddings, ...]
    user_tokens: Ragged
    item_tokens: Ragged
    recent_weights: Array  # as `recency.weights_table` gives them
    recent_items: int
    field_weights: Array  # of the history, features and context. 0 leaves one out


class Bags(NamedTuple):
    """One thread's scratch, with the tables that it refers to."""

    tables: BagTables
    entries: Array
    ends: Array  # bag n is entries[ends[n] : ends[n + 1]]
    sums: Array  # by bag: the sum of its weighted vectors
    squares: Array  # and of their squares
    gradients: Array  # by entry: of the loss, for its vector
    weights: Array  # of one user's recent items
    sample: Array  # of a query's history


def _context_table(setup: ChannelSetup, optimiser: Adagrad) -> Embeddings:
    vectors, squares = zeros((CONTEXT_ROWS, WIDTH)), zeros(CONTEXT_ROWS)
    for part, array in (("vectors", vectors), ("squares", squares)):  # they are stored only once there is a context
        setup.array(f"context.{part}", array, lambda: CONTEXT_ROWS if squares.any() else 0)
    return embeddings(vectors, squares, setup.stream("context"), optimiser)


def bag_tables(setup: ChannelSetup) -> BagTables:
    """Features and the context are read only if the config has a `feature_weight`."""
    shared, config = setup.store, setup.config
    of_ids = Adagrad(config.learning_rate, config.initial_norm, config.epsilon, config.weight_decay, _SQUARE_DECAY)
    from_zero = of_ids._replace(initial_norm=0)
    of_users = from_zero._replace(learning_rate=config.user_learning_rate, square_decay=_USER_SQUARE_DECAY)
    users, items = setup.embeddings("users", shared.users, of_users), setup.embeddings("items", shared.items, of_ids)
    latest = setup.embeddings("latest", shared.items, from_zero._replace(learning_rate=config.latest_learning_rate))
    features = context = items
    weights = zeros(FIELDS)
    weights[HISTORY] = config.history_weight
    if hasattr(config, "feature_weight"):
        of_features = from_zero._replace(learning_rate=config.feature_learning_rate)
        features, context = setup.embeddings("features", shared.features, of_features), _context_table(setup, from_zero)
        weights[[USER_FEATURE, ITEM_FEATURE]], weights[CONTEXT] = config.feature_weight, config.context_weight
    by_position = (np.arange(DEPTH) + 1.0) ** -config.recent_power
    return BagTables(
        by_field=(users, latest, items, features, context, items, features),
        user_tokens=shared.user_tokens,
        item_tokens=shared.item_tokens,
        recent_weights=weights_table(by_position, config.other_session_weight) * np.float32(config.recent_weight),
        recent_items=config.recent_items,
        field_weights=weights,
    )


def new_bags(tables: BagTables, bags: int) -> Bags:
    return Bags(
        tables=tables,
        entries=zeros(bags * _MAX_ENTRIES, _ENTRY),
        ends=zeros(bags + 1, np.int64),
        sums=zeros((bags, WIDTH)),
        squares=zeros((bags, WIDTH)),
        gradients=zeros((bags * _MAX_ENTRIES, WIDTH)),
        weights=zeros(DEPTH),
        sample=zeros(_QUERY_SAMPLE, np.int32),
    )


@inlined
def _add(bags: Bags, bag: int, field: int, row: int, weight: float) -> None:
    if row and weight:
        entry = bags.entries[bags.ends[bag + 1]]
        entry.field, entry.row, entry.weight = field, row, weight
        prefetch_row(bags.tables.by_field[field], row)
        bags.ends[bag + 1] += 1


@inlined
def _count_set(rows: Array) -> float:
    """At least 1, for dividing by."""
    count = 0
    for row in rows:
        count += row > 0
    return f32(max(count, 1))


@kernel
def put_user(bags: Bags, bag: int, user: int, with_id: bool, history: Array, context: Array) -> None:
    """Starts a user's bag with all but their recent items. Fill bags in their order."""
    weights = bags.tables.field_weights
    bags.ends[bag + 1] = bags.ends[bag]
    _add(bags, bag, USER_ID, user, f32(with_id))
    weight = weights[HISTORY] / _count_set(history)
    for item in history:
        _add(bags, bag, HISTORY, item, weight)
    for token in row_of(bags.tables.user_tokens, user):
        _add(bags, bag, USER_FEATURE, token.feature, token.weight * weights[USER_FEATURE])
    weight = weights[CONTEXT] / np.sqrt(_count_set(context))
    for row in context:
        _add(bags, bag, CONTEXT, row, weight)


@kernel
def add_recent(bags: Bags, bag: int, recent: Array, in_session: int, ties: int) -> None:
    depth = min(len(recent), bags.tables.recent_items)
    even_out(bags.tables.recent_weights[depth, min(in_session, depth)], ties, depth, bags.weights)
    for back in range(depth):
        _add(bags, bag, HISTORY, recent[back], bags.weights[back])
        if back < _LATEST:
            _add(bags, bag, LATEST, recent[back], bags.weights[back])


@kernel
def put_query(bags: Bags, pool: Pool) -> None:
    """Fills the first bag with the user who asks."""
    query = pool.query[0]
    sample_items(pool.history[: query.length], 0.5, bags.sample)
    put_user(bags, 0, query.user, True, bags.sample, pool.context)
    add_recent(bags, 0, pool.seeds[: query.depth], in_newest_session(pool.ages, query.depth), query.ties)


@kernel
def put_item(bags: Bags, bag: int, item: int) -> None:
    bags.ends[bag + 1] = bags.ends[bag]
    _add(bags, bag, ITEM_ID, item, f32(1))
    for token in row_of(bags.tables.item_tokens, item):
        _add(bags, bag, ITEM_FEATURE, token.feature, token.weight * bags.tables.field_weights[ITEM_FEATURE])


@kernel
def initialise_bags(bags: Bags, first: int, stop: int) -> None:
    for entry in bags.entries[bags.ends[first] : bags.ends[stop]]:
        initialise(bags.tables.by_field[entry.field], entry.row)


@kernel
def sum_bag(bags: Bags, bag: int, masks: Array) -> None:
    """Sets the bag's `sums` and `squares`, over the dimensions that `masks` gives each field."""
    for at in range(0, WIDTH, LANES):
        sums = squares = broadcast(0)
        for entry in bags.entries[bags.ends[bag] : bags.ends[bag + 1]]:
            vector = load(bags.tables.by_field[entry.field].vectors, entry.row * WIDTH + at)
            value = vector * load(masks, entry.field * WIDTH + at) * entry.weight
            sums, squares = sums + value, fma(value, value, squares)
        store(bags.sums, bag * WIDTH + at, sums)
        store(bags.squares, bag * WIDTH + at, squares)


@kernel
def sum_bag_backward(bags: Bags, bag: int, masks: Array, of_sums: Array, of_squares: Array) -> None:
    """From the gradients of the bag's `sums` and `squares` to those of its vectors."""
    for n in range(bags.ends[bag], bags.ends[bag + 1]):
        entry = bags.entries[n]
        vectors = bags.tables.by_field[entry.field].vectors
        for at in range(0, WIDTH, LANES):
            scale = load(masks, entry.field * WIDTH + at) * entry.weight
            of_value = fma(load(of_squares, at) * load(vectors, entry.row * WIDTH + at), scale * 2, load(of_sums, at))
            store(bags.gradients, n * WIDTH + at, scale * of_value)


@kernel
def descend_bags(bags: Bags, count: int) -> None:
    for n in range(bags.ends[count]):
        entry, gradient = bags.entries[n], bags.gradients[n]
        descend(bags.tables.by_field[entry.field], entry.row, gradient, dot(gradient, gradient), 1.0)
