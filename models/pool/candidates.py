"""The pool: who is asking, and the candidates that the channels have proposed for them. Each has a slot in it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.top_k import top_k
from freshrecall.models.pool.eligibility import SEEN, Eligibility, is_eligible, is_pooled, mark, slot_of
from freshrecall.models.records import MAX_K
from freshrecall.models.store.features import CONTEXT_TOKENS
from freshrecall.models.store.shared import RECENT, REPEAT, REPEATS_KEPT, SEEN_KEPT, Store
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import TRIM_SHARE

POOL_SIZE = 4 * MAX_K
POOL_ROOM = POOL_SIZE + LANES  # of an array by slot: vector instructions run past the end
MAX_HISTORY = SEEN_KEPT + SEEN_KEPT // TRIM_SHARE
MAX_CHANNELS = 62  # each has a bit of `sources`
NEW_ITEM = MAX_CHANNELS  # the bit after theirs, which marks a match that has no clicks yet
_WIDENING = 4  # when too few of a channel's best are eligible, this many times more are tried

assert POOL_SIZE < SEEN

QUERY = record(
    now="i8",
    last_ms="i8",  # the time of the user's last visit
    user="i4",  # 0 for an unknown one
    length="i4",  # of the history
    visits="i4",  # in it
    repeats="i4",  # how many of its items were had on several visits
    again="i4",  # how many of them may be offered again
    depth="i4",  # how many seeds there are
    newest="i4",  # the first of them, or 0
    ties="i4",  # a bit for each seed that shares a visit with the one before
    idle="f4",  # seconds since the user's last event
    in_basket="?",  # it is asked at the very time of the user's last visit, which may go on
    new_places="i4",  # that the list keeps for items with no clicks
    thorough="?",  # the list depends on one channel, so it should search harder
    size="i4",  # of the pool
    unseen="i4",  # the slots that were filled while no seen item was eligible
)


class Pool(NamedTuple):
    query: Array
    seeds: Array  # the user's recent items, newest first
    ages: Array  # of those, in seconds
    history: Array  # a copy of the user's, with the request's items
    repeats: Array  # likewise
    context: Array  # hashed tokens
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
    return Pool(
        query=zeros(1, QUERY),
        seeds=zeros(RECENT, np.int32),
        ages=zeros(RECENT),
        history=zeros(MAX_HISTORY + 1, np.int64),
        repeats=zeros(REPEATS_KEPT + 1, REPEAT),
        context=zeros(CONTEXT_TOKENS, np.uint16),
        items=zeros(POOL_ROOM, np.int32),
        sources=zeros(POOL_ROOM, np.int64),
        because=zeros(POOL_ROOM, np.int32),
    )


def most_offered(store: Store) -> int:
    """The length of an array that holds any offer, with its spare cells."""
    return store.items.capacity + 2 * POOL_SIZE


def new_inlet(store: Store, pool: Pool, eligibility: Eligibility) -> Inlet:
    """The first channel's. The others share its scratch, since they propose in turn."""
    room = most_offered(store)
    return Inlet(pool, eligibility, 0, zeros(room, np.int32), zeros(room, np.int32), zeros(room))


@inlined
def best_score(pool: Pool, scores: Array) -> float:
    """Of the unseen candidates if there are any, so that it does not depend on the rule for repeats."""
    best = f32(-np.inf)
    for slot in range(pool.query[0].unseen or pool.query[0].size):
        best = max(best, scores[slot])
    return best


@kernel
def best_eligible(inlet: Inlet, items: Array, scores: Array, size: int, count: int) -> int:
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
def pool_best(inlet: Inlet, kept: int, count: int) -> int:
    """Pools the best of what `best_eligible` kept. Returns how many there were, whose slots are `inlet.slots`."""
    pool, query, pooled = inlet.pool, inlet.pool.query[0], 0
    for at in inlet.slots[: top_k(inlet.scores, kept, count, count, inlet.slots)]:
        item = inlet.items[at]
        slot = slot_of(inlet.eligibility, item)
        if not is_pooled(slot):
            if query.size == POOL_SIZE:
                continue
            query.unseen += not (query.again and inlet.eligibility.rules[0].seen_too)
            slot = query.size
            query.size += 1
            mark(inlet.eligibility, item, slot)
            pool.items[slot], pool.sources[slot], pool.because[slot] = item, 0, 0
        pool.sources[slot] |= 1 << inlet.channel
        inlet.slots[pooled] = slot
        pooled += 1
    return pooled


@kernel
def offer(inlet: Inlet, items: Array, scores: Array, size: int, count: int) -> int:
    """Pools the `count` best eligible of `size` items, as `pool_best` does. `scores` needs `LANES` spare cells."""
    return pool_best(inlet, best_eligible(inlet, items, scores, size, count), count) if count else 0


offer_from_python = pinned(offer)
