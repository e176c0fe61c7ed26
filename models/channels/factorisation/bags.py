"""A user and some items, each as a bag of weighted embeddings: the input of the factorisation machines and rescorers.

Bag 0 is the user: their id, their recent items and their features. The next are items: an id and its features.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.embeddings import WIDTH, Embeddings, Steps, descend, embeddings, prefetch_row, start
from freshrecall.models.nn.network import dot
from freshrecall.models.store.features import MOST_TOKENS
from freshrecall.models.store.shared import World
from freshrecall.models.training.observe import NEGATIVES, Examples
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import LANES, load, store
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import Ragged, row_of

USER_ID, HISTORY, USER_FEATURE, ITEM_ID, ITEM_FEATURE = range(5)  # fields
BAGS = 2 + NEGATIVES
_RECENT = 8
_FEATURE_WEIGHT = 0.5  # of all features together, against the id


class Bags(NamedTuple):
    tables: tuple[Embeddings, ...]  # by field
    user_tokens: Ragged
    item_tokens: Ragged
    entries: Array
    ends: Array  # bag n is entries[ends[n] : ends[n + 1]]
    sums: Array  # by bag: the sum of its weighted vectors
    squares: Array  # and of their squares
    slopes: Array  # by entry: the gradient of the loss for its vector


def bags(world: World, name: str) -> Bags:
    seed, steps = world.settings.seed, Steps(rate=0.18, start=0.3, decay=0.03)
    users = embeddings(world.users, f"{name}.users", seed, steps)
    history = embeddings(world.items, f"{name}.history", seed, steps)
    items = embeddings(world.items, f"{name}.items", seed, steps)
    features = embeddings(world.features, f"{name}.features", seed, steps._replace(rate=steps.rate / 2))
    most = BAGS * (1 + MOST_TOKENS) + _RECENT
    return Bags(
        (users, history, features, items, features),
        world.user_tokens,
        world.item_tokens,
        entries=zeros(most, record(field="i4", row="i4", weight="f4")),
        ends=zeros(BAGS + 1, np.int64),
        sums=zeros((BAGS, WIDTH)),
        squares=zeros((BAGS, WIDTH)),
        slopes=zeros((most, WIDTH)),
    )


@kernel
def _add(bags: Bags, bag: int, field: int, row: int, weight: float) -> None:
    if row:
        entry = bags.entries[bags.ends[bag + 1]]
        entry.field, entry.row, entry.weight = field, row, weight
        prefetch_row(bags.tables[field], row)
        bags.ends[bag + 1] += 1


@kernel
def put_user(bags: Bags, user: int, recent: Array) -> None:
    bags.ends[1] = 0
    _add(bags, 0, USER_ID, user, 1.0)
    for back in range(min(len(recent), _RECENT)):
        _add(bags, 0, HISTORY, recent[back], 0.6 * 0.8**back)
    for token in row_of(bags.user_tokens, user):
        _add(bags, 0, USER_FEATURE, token.feature, token.weight * _FEATURE_WEIGHT)


@kernel
def put_item(bags: Bags, bag: int, item: int) -> None:
    bags.ends[bag + 1] = bags.ends[bag]
    _add(bags, bag, ITEM_ID, item, 1.0)
    for token in row_of(bags.item_tokens, item):
        _add(bags, bag, ITEM_FEATURE, token.feature, token.weight * _FEATURE_WEIGHT)


@kernel
def put_example(bags: Bags, examples: Examples, n: int) -> int:
    """Fills the bags with the user, the positive and the negatives, ready for training. Returns how many there are."""
    row, count = examples.rows[n], 2
    put_user(bags, row.user, examples.context[n, : row.depth])
    put_item(bags, 1, row.item)
    for negative in examples.negatives[n]:
        if negative:
            put_item(bags, count, negative)
            count += 1
    start_rows(bags, 0, count)
    return count


@kernel
def start_rows(bags: Bags, first: int, stop: int) -> None:
    for entry in bags.entries[bags.ends[first] : bags.ends[stop]]:
        start(bags.tables[entry.field], entry.row)


@kernel
def pool_bag(bags: Bags, bag: int, masks: Array) -> None:
    """Sets the bag's `sums` and `squares`, over the dimensions that `masks` gives each field."""
    sums, squares = bags.sums[bag], bags.squares[bag]
    sums[:] = squares[:] = 0
    for entry in bags.entries[bags.ends[bag] : bags.ends[bag + 1]]:
        vector = bags.tables[entry.field].vectors[entry.row]
        for at in range(0, WIDTH, LANES):
            value = load(vector, at) * load(masks, entry.field * WIDTH + at) * entry.weight
            store(sums, at, load(sums, at) + value)
            store(squares, at, load(squares, at) + value * value)


@inlined
def set_slopes(bags: Bags, bag: int, masks: Array, of_sums: Array, of_squares: Array) -> None:
    """Back through `pool_bag`: from the gradients of `sums` and `squares` to those of the bag's vectors."""
    for n in range(bags.ends[bag], bags.ends[bag + 1]):
        entry = bags.entries[n]
        vector = bags.tables[entry.field].vectors[entry.row]
        for at in range(0, WIDTH, LANES):
            scale = load(masks, entry.field * WIDTH + at) * entry.weight
            store(
                bags.slopes,
                n * WIDTH + at,
                scale * (load(of_sums, at) + load(of_squares, at) * load(vector, at) * scale * 2),
            )


@kernel
def descend_bags(bags: Bags, count: int) -> None:
    for n in range(bags.ends[count]):
        entry, slopes = bags.entries[n], bags.slopes[n]
        descend(bags.tables[entry.field], entry.row, slopes, dot(slopes, slopes), 1.0)
