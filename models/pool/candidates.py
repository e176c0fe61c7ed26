"""The candidates of one query, and the one rule that says which items may be among them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.top_k import top
from freshrecall.models.records import MAX_K
from freshrecall.models.store.shared import EXPIRING, OFFERED, Tables, World
from freshrecall.models.training.observe import CONTEXT
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import item_of, level_of, seconds_of
from freshrecall.state.tables.ragged import row_of

POOL = 4 * MAX_K
NEW_ITEM = 15  # a bit of `sources` that marks a match with no clicks yet; the lower bits are channels
_BARRED = 4095  # in place of a slot

QUERY = record(
    now="i8",
    repeat_seconds="i8",  # negative for never
    rest_after="i8",  # 0 for never
    rest_seconds="i8",
    filtered="?",
    user="i4",
    length="i4",  # of the history
    depth="i4",  # of the seeds
    idle="f4",  # seconds since the user's last event
    size="i4",  # of the pool
    base="i4",  # marks below this are from earlier queries
)


class Pool(NamedTuple):
    query: Array
    seeds: Array  # the user's recent items, newest first
    ages: Array  # of those, in seconds
    items: Array
    sources: Array
    because: Array
    inputs: Array  # to the blend, a row per candidate
    scores: Array  # a row per channel


class Gate(NamedTuple):
    marks: Array  # by item: base + its slot in the pool, or base + _BARRED
    allowed: Array  # by item, if the query is filtered
    status: Array
    items: Array
    picks: Array
    best: Array
    best_scores: Array


def pool(channels: int, inputs: int) -> Pool:
    room = POOL + LANES
    candidates = zeros(room, np.int32), zeros(room, np.uint16), zeros(room, np.int32)
    seeds = zeros(CONTEXT, np.int32), zeros(CONTEXT)
    return Pool(zeros(1, QUERY), *seeds, *candidates, zeros((room, inputs)), zeros((channels, room)))


def gate(world: World) -> Gate:
    rows = world.items.capacity + 2 * POOL
    scratch = zeros(rows, np.int32), zeros(rows, np.int32), zeros(rows)
    return Gate(zeros(rows, np.int32), zeros(rows, np.bool_), world.tables.status, world.tables.items, *scratch)


@inlined
def eligible(gate: Gate, query: Array, item: int) -> bool:
    """Whether the item may be offered in answer to the query."""
    row, status = np.uint32(item), gate.status[np.uint32(item)]
    if status != OFFERED and not (status == EXPIRING and query[0].now < gate.items[row].expires):
        return False
    return bool(gate.marks[row] != query[0].base + _BARRED and (not query[0].filtered or gate.allowed[row]))


@inlined
def bar(gate: Gate, query: Array, item: int) -> None:
    gate.marks[np.uint32(item)] = query[0].base + _BARRED


@kernel
def begin(pool: Pool, gate: Gate, tables: Tables, user: int, now: int) -> int:
    """Starts an empty pool for a user, or for nobody if 0. Returns the number of seeds."""
    query = pool.query[0]
    if query.base > 1 << 30:
        gate.marks[:] = 0
        query.base = 0
    query.base += _BARRED + 1
    query.now, query.filtered = now, False
    entries, seconds = row_of(tables.seen, user), now // 1000
    query.user, query.size, query.length, query.depth = user, 0, len(entries), min(len(entries), CONTEXT)
    query.idle = max(query.now - tables.users[user].ms, 0) / 1000 if len(entries) else 0
    for back in range(query.depth):
        entry = entries[len(entries) - 1 - back]
        pool.seeds[back], pool.ages[back] = item_of(entry), max(seconds - seconds_of(entry), 0)
    for entry in entries:
        if query.repeat_seconds < 0 or max(seconds - seconds_of(entry), 0) < query.repeat_seconds:
            bar(gate, pool.query, item_of(entry))
    for entry in row_of(tables.disliked, user):
        bar(gate, pool.query, item_of(entry))
    if query.rest_after:
        for entry in row_of(tables.shown, user):
            if level_of(entry) >= query.rest_after and seconds - seconds_of(entry) < query.rest_seconds:
                bar(gate, pool.query, item_of(entry))
    return int(query.depth)


@kernel
def amend(pool: Pool, gate: Gate, basket: Array, excluded: Array) -> int:
    """Makes a basket, oldest first, the newest seeds, and bars it and the excluded. Returns the number of seeds."""
    query = pool.query[0]
    for item in excluded:
        bar(gate, pool.query, item)
    for item in basket:
        bar(gate, pool.query, item)
        at = 0
        while at < query.depth and pool.seeds[at] != item:
            at += 1
        if at == query.depth:
            query.length, query.depth = query.length + 1, min(query.depth + 1, CONTEXT)
        for back in range(min(at, CONTEXT - 1), 0, -1):
            pool.seeds[back], pool.ages[back] = pool.seeds[back - 1], pool.ages[back - 1]
        pool.seeds[0], pool.ages[0], query.idle = item, 0, 0
    return int(query.depth)


@kernel
def offer(pool: Pool, gate: Gate, channel: int, items: Array, scores: Array, size: int, count: int) -> int:
    """Pools a channel's `count` best eligible items. Returns how many there were; `gate.picks` holds their slots."""
    query, wanted, kept = pool.query[0], count + count // 4, 0
    while count:
        picked, kept = top(scores, size, wanted, 2 * wanted, gate.picks), 0
        for at in gate.picks[:picked]:
            gate.best[kept], gate.best_scores[kept] = items[at], scores[at]
            kept += eligible(gate, pool.query, items[at])
        if kept >= count or picked == size:
            break
        wanted *= 4
    pooled = 0
    for at in gate.picks[: top(gate.best_scores, kept, count, count, gate.picks)]:
        item = gate.best[at]
        slot = gate.marks[item] - query.base
        if slot < 0:
            if query.size == POOL:
                continue
            slot = query.size
            query.size += 1
            gate.marks[item] = query.base + slot
            pool.items[slot], pool.sources[slot], pool.because[slot] = item, 0, 0
        pool.sources[slot] |= 1 << channel
        gate.picks[pooled] = slot
        pooled += 1
    return pooled
