"""The pool: who is asking, and the candidates that the channels have proposed for them. Each has a slot in it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.top_k import top_k
from freshrecall.models.pool.eligibility import BARRED, Eligibility, begin_rules, is_eligible, mark, slot_of
from freshrecall.models.records import MAX_K
from freshrecall.models.store.shared import CONTEXT, Store, Tables
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import copy_newest
from freshrecall.state.tables.ragged import row_of

POOL_SIZE = 4 * MAX_K
POOL_ROOM = POOL_SIZE + LANES  # of an array by slot: vector instructions run past the end
MAX_CHANNELS = 62  # each has a bit of `sources`
NEW_ITEM = MAX_CHANNELS  # the bit after theirs, which marks a match that has no clicks yet
_WIDENING = 4  # when too few of a channel's best are eligible, this many times more are tried

assert POOL_SIZE < BARRED

QUERY = record(
    now="i8",
    user="i4",  # 0 for an unknown one
    length="i4",  # of the history
    depth="i4",  # how many seeds there are
    idle="f4",  # seconds since the user's last event
    size="i4",  # of the pool
)


class Pool(NamedTuple):
    query: Array
    seeds: Array  # the user's recent items, newest first
    ages: Array  # of those, in seconds
    items: Array  # by slot, as are the rest
    sources: Array  # a bit for each channel that proposed it
    because: Array  # the seed that led to it, or 0


class Inlet(NamedTuple):
    """One channel's way into the pool."""

    pool: Pool
    eligibility: Eligibility
    channel: int
    slots: Array  # of what the last `offer` pooled
    items: Array  # the eligible ones among those offered
    scores: Array


def new_pool() -> Pool:
    by_slot = zeros(POOL_ROOM, np.int32), zeros(POOL_ROOM, np.int64), zeros(POOL_ROOM, np.int32)
    return Pool(zeros(1, QUERY), zeros(CONTEXT, np.int32), zeros(CONTEXT), *by_slot)


def most_offered(store: Store) -> int:
    """The length of an array that holds any offer, with its spare cells."""
    return store.items.capacity + 2 * POOL_SIZE


def new_inlet(store: Store, pool: Pool, eligibility: Eligibility) -> Inlet:
    """The first channel's. The others share its scratch, since they propose in turn."""
    room = most_offered(store)
    return Inlet(pool, eligibility, 0, zeros(room, np.int32), zeros(room, np.int32), zeros(room))


@pinned
@kernel
def begin_query(pool: Pool, eligibility: Eligibility, tables: Tables, user: int, now: int) -> int:
    """Starts an empty pool for a user, or for nobody if 0. Returns the number of seeds."""
    begin_rules(eligibility, tables, user, now)
    query, entries = pool.query[0], row_of(tables.seen, user)
    query.now, query.user, query.size = now, user, 0
    query.length, query.depth = len(entries), copy_newest(entries, now // 1000, pool.seeds, pool.ages)
    query.idle = max(now - tables.users[user].ms, 0) / 1000 if len(entries) else 0
    return int(query.depth)


@pinned
@kernel
def add_seeds(pool: Pool, basket: Array) -> int:
    """Makes a basket, oldest first, the newest seeds. Returns the number of seeds."""
    query = pool.query[0]
    for item in basket:
        at = 0
        while at < query.depth and pool.seeds[at] != item:
            at += 1
        if at == query.depth:
            query.length, query.depth = query.length + 1, min(query.depth + 1, CONTEXT)
        for back in range(min(at, CONTEXT - 1), 0, -1):
            pool.seeds[back], pool.ages[back] = pool.seeds[back - 1], pool.ages[back - 1]
        pool.seeds[0], pool.ages[0], query.idle = item, 0, 0
    return int(query.depth)


@inlined
def _best_eligible(inlet: Inlet, items: Array, scores: Array, size: int, count: int) -> int:
    """Copies eligible items into the inlet: the `count` best and a few more, or all if there are fewer."""
    wanted = count + count // 4
    while True:
        picked, kept = top_k(scores, size, wanted, 2 * wanted, inlet.slots), 0
        for at in inlet.slots[:picked]:
            inlet.items[kept], inlet.scores[kept] = items[at], scores[at]
            kept += is_eligible(inlet.eligibility, items[at])
        if kept >= count or picked == size:
            return kept
        wanted *= _WIDENING


@kernel
def offer(inlet: Inlet, items: Array, scores: Array, size: int, count: int) -> int:
    """Pools the `count` best eligible of `size` items. Returns how many there were, whose slots are `inlet.slots`.

    `scores` needs `LANES` spare cells.
    """
    if not count:
        return 0
    pool, query, pooled = inlet.pool, inlet.pool.query[0], 0
    kept = _best_eligible(inlet, items, scores, size, count)
    for at in inlet.slots[: top_k(inlet.scores, kept, count, count, inlet.slots)]:
        item = inlet.items[at]
        slot = slot_of(inlet.eligibility, item)
        if slot < 0:
            if query.size == POOL_SIZE:
                continue
            slot = query.size
            query.size += 1
            mark(inlet.eligibility, item, slot)
            pool.items[slot], pool.sources[slot], pool.because[slot] = item, 0, 0
        pool.sources[slot] |= 1 << inlet.channel
        inlet.slots[pooled] = slot
        pooled += 1
    return pooled


offer_from_python = pinned(offer)
