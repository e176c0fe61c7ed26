"""Item-based collaborative filtering on decayed co-occurrence counts.

Each event pairs its item with the user's last `WINDOW` items, weighted by kind and by distance. For a seed i,

    score(j) = count(i, j) / ((n(i) + SHRINK) ** 0.5 * (n(j) + SHRINK) ** DAMPING)

A pair has three counts: the two were near in either order, j came just after i, and j came just before i. An item's
row is a small hash table that grows with its clicks, up to `MOST_NEIGHBOURS`. When a bucket is full, a newcomer wears
down its weakest member and then takes its place.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.channels.base import Channel, Input, Place, Wiring
from freshrecall.models.pool.accumulator import Tally, clear, enter, tally
from freshrecall.models.pool.candidates import Gate, Pool, offer
from freshrecall.models.store.shared import TICK
from freshrecall.models.training.observe import CONTEXT, VISIT_SECONDS, Examples
from freshrecall.state.jit.kernel import bind, f32, inlined, kernel, long_kernel
from freshrecall.state.jit.simd import LANES, load, prefetch, store
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import Ragged, clear_rows, resize, row_of

WINDOW = 12
NEAR_POWER, ORDERED_POWER = 0.3, 1.5  # a pair's weight falls with its distance to these powers
SHRINK, DAMPING = 6, 0.35
AFTER_WEIGHT, SLOW_WEIGHT = 0.2, 0.1  # in the channel's own score, against nearness to the newest seeds
MOST_NEIGHBOURS = 256
WAYS = 8  # neighbours in a bucket
_ROOM_PER_CLICK = 6
_HALF_LIFE_MS, _HALF_LIFE_CLICKS = 365 * 86_400_000, 400  # a row fades with time and with its item's clicks
_BUDGET = 2560  # neighbours read for a query
PAIR = record(item="i4", near="f4", after="f4", before="f4")
_TOTAL = record(count="f4", decayed_count="f4", ms="i8")


class Counts(NamedTuple):
    rows: Ragged
    totals: Array
    damping: Array  # by item: (n + SHRINK) ** -DAMPING
    near: Array  # a pair's weight by distance
    ordered: Array
    recency: Array  # a seed's weight by position, falling slowly and fast


@inlined
def _bucket(neighbour: int, size: int) -> int:
    return ((neighbour * 0x9E3779B1) >> 16) & (size - 1) & -WAYS


@kernel
def _double(counts: Counts, item: int) -> None:
    size = counts.rows.spans[item].size
    resize(counts.rows, item, max(2 * size, WAYS), 0)
    row = row_of(counts.rows, item)
    for at in range(size):
        if row[at].item and _bucket(row[at].item, 2 * size) >= size:
            row[at + size] = row[at]
            row[at] = counts.rows.cells[-1]


@kernel
def _add(counts: Counts, item: int, neighbour: int, near: float, after: float, before: float) -> None:
    while True:
        row = row_of(counts.rows, item)
        if len(row):
            start = _bucket(neighbour, len(row))
            bucket = row[start : start + WAYS]
            found, weakest, least = -1, 0, bucket[0].near
            for way in range(WAYS):
                found = way if bucket[way].item == neighbour else found
                weakest = way if bucket[way].near < least else weakest
                least = min(least, bucket[way].near)
            if found >= 0:
                pair = bucket[found]
                pair.near, pair.after, pair.before = pair.near + near, pair.after + after, pair.before + before
                return
            if least == 0 or len(row) >= min(MOST_NEIGHBOURS, _ROOM_PER_CLICK * (counts.totals[item].count + 1)):
                pair = bucket[weakest]
                if least <= near:
                    pair.item, pair.near, pair.after, pair.before = neighbour, near, after, before
                else:
                    left = 1 - near / (4 * least)
                    pair.near, pair.after, pair.before = pair.near * left, pair.after * left, pair.before * left
                return
        _double(counts, item)


@inlined
def _count(counts: Counts, item: int, weight: float, ms: int) -> None:
    """Adds to the item's own count. Its row decays with time and with use, a little at a time."""
    total = counts.totals[item]
    halvings = (ms - total.ms) / _HALF_LIFE_MS + (total.count - total.decayed_count) / _HALF_LIFE_CLICKS
    if halvings > 0.125:
        left = f32(np.exp2(-min(halvings, 4.0)))
        for pair in row_of(counts.rows, item):
            pair.near, pair.after, pair.before = pair.near * left, pair.after * left, pair.before * left
        total.count *= left
        total.decayed_count, total.ms = total.count, ms
    total.count += weight
    counts.damping[item] = (total.count + f32(SHRINK)) ** f32(-DAMPING)


@long_kernel
def _learn(counts: Counts, examples: Examples) -> None:
    spans, last, window = counts.rows.spans, examples.size[0] - 1, len(counts.near)
    for n in range(last + 1):
        far, soon = min(n + 2, last), min(n + 1, last)
        prefetch(spans, examples.rows[far].item)
        prefetch(counts.totals, examples.rows[far].item)
        for back in range(min(examples.rows[far].depth, window)):
            prefetch(spans, examples.context[far, back])
        for back in range(min(examples.rows[soon].depth, window)):
            a, b = examples.rows[soon].item, examples.context[soon, back]
            for way in (0, WAYS // 2):
                prefetch(counts.rows.cells, spans[a].start + _bucket(b, spans[a].size) + way)
                prefetch(counts.rows.cells, spans[b].start + _bucket(a, spans[b].size) + way)
        row = examples.rows[n]
        _count(counts, row.item, row.weight, row.ms)
        for back in range(min(row.depth, window)):
            weight = row.weight * f32(1 if examples.ages[n, back] < VISIT_SECONDS else 0.5)
            near, ordered = weight * counts.near[back], weight * counts.ordered[back]
            _add(counts, examples.context[n, back], row.item, near, ordered, f32(0))
            _add(counts, row.item, examples.context[n, back], near, f32(0), ordered)


@kernel
def _propose(counts: Counts, sums: Tally, last: Array, pool: Pool, gate: Gate, place: Place, count: int) -> None:
    """`last` keeps the sums as they stand after the newest seed; its first cell holds how many there are."""
    seeds, budget = 0, _BUDGET
    for seed in pool.seeds[: pool.query[0].depth]:
        prefetch(counts.rows.spans, seed)
        prefetch(counts.totals, seed)
    clear(sums)
    while seeds < pool.query[0].depth and counts.rows.spans[pool.seeds[seeds]].size <= budget:
        budget -= counts.rows.spans[pool.seeds[seeds]].size
        seeds += 1
    for seed in pool.seeds[:seeds]:
        span = counts.rows.spans[seed]
        for at in range(span.start, span.start + min(span.size, 32), 4):
            prefetch(counts.rows.cells, at)
    for seed in pool.seeds[:seeds]:  # a pass of its own, in which no load waits for another
        for pair in row_of(counts.rows, seed):
            prefetch(sums.entry, pair.item)
            prefetch(counts.damping, pair.item)
    size, values = 1, sums.sums
    last[0, 0] = 0
    for back in range(seeds):
        seed = pool.seeds[back]
        scale = f32(1) / np.sqrt(counts.totals[seed].count + f32(SHRINK))
        scale *= f32(1 if pool.ages[back] - pool.ages[0] < VISIT_SECONDS else 0.5)
        slow, fast = scale * counts.recency[0, back], scale * counts.recency[1, back]
        for pair in row_of(counts.rows, seed):
            near, after, before = pair.near, pair.after, pair.before
            at, size = enter(sums, size, pair.item, seed)
            values[at, 0] += slow * near
            values[at, 1] += fast * near
            values[at, 2] += fast * after
            values[at, 3] += fast * before
        if not back:
            for at in range(0, 4 * size, LANES):
                store(last, at, load(values, at))
            last[0, 0] = size
    sums.size[0] = size
    w_after, w_slow = f32(AFTER_WEIGHT), f32(SLOW_WEIGHT)
    for at in range(1, size):
        sums.scores[at] = (values[at, 1] + w_after * values[at, 2] + w_slow * values[at, 0]) * counts.damping[
            np.uint32(sums.ids[at])
        ]
    for slot in gate.picks[: offer(pool, gate, place.channel, sums.ids, sums.scores, size, count)]:
        pool.because[slot] = sums.origins[sums.entry[pool.items[slot]]]


@kernel
def _describe(counts: Counts, sums: Tally, last: Array, pool: Pool, place: Place) -> None:
    scores, of_last, seed_count = pool.scores[place.channel], int(last[0, 0]), counts.totals[pool.seeds[0]].count
    for slot in range(pool.query[0].size):
        item, inputs = np.uint32(pool.items[slot]), pool.inputs[slot, place.column :]
        at, damping = sums.entry[item], counts.damping[item]
        scores[slot] = sums.scores[at]
        for k in range(4):
            inputs[k] = sums.sums[at, k] * damping
        for k in range(1, 4):
            inputs[3 + k] = last[np.uint32(at * (at < of_last)), k] * damping
        inputs[7] = seed_count if of_last else 0


@long_kernel
def _drop(counts: Counts, dropped: Array) -> None:
    for pair in counts.rows.cells[: counts.rows.usage[0].end]:
        if dropped[pair.item]:
            pair.item, pair.near, pair.after, pair.before = 0, 0, 0, 0


class ItemCF(Channel):
    name = "itemcf"
    proposals = 44
    inputs = (
        Input("near_history", floor=0.003, prior=0.3),
        Input("near_recent", floor=0.003, prior=0.3),
        *(
            Input(name, floor=0.003)
            for name in ("after_recent", "before_recent", "near_last", "after_last", "before_last")
        ),
        Input("last_count", floor=1),
    )

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        world, examples, pool, gate, place = wiring
        distance, back = np.arange(1, WINDOW + 1, dtype=np.float32), np.arange(CONTEXT)
        most = world.settings.max_pairs + TICK * 2 * WINDOW * MOST_NEIGHBOURS
        self._counts = counts = Counts(
            rows=world.items.ragged("itemcf.rows", PAIR, most),
            totals=world.items.column("itemcf.totals", _TOTAL),
            damping=world.items.column("itemcf.damping"),
            near=distance**-NEAR_POWER,
            ordered=distance**-ORDERED_POWER,
            recency=np.array([(back + 1) ** -0.3, 0.75**back], np.float32),
        )
        sums, last = tally(world.items.capacity, _BUDGET, 4), zeros((MOST_NEIGHBOURS + LANES, 4))
        self.learn = bind(_learn, counts, examples)
        self.propose = bind(_propose, counts, sums, last, pool, gate, place)
        self.describe = bind(_describe, counts, sums, last, pool, place)

    def tick(self) -> None:
        """Over the cap, the longest idle items lose their rows."""
        rows, cap = self._counts.rows, self.world.settings.max_pairs
        if (excess := rows.usage[0]["held"] - cap) > 0:
            held = np.flatnonzero(rows.spans["room"][: self.world.items.used()])
            idle_first = held[np.argsort(self.world.tables.items["used"][held], kind="stable")]
            freed = np.cumsum(rows.spans["room"][idle_first])
            clear_rows(rows, idle_first[: np.searchsorted(freed, excess + cap // 16) + 1])

    def drop_items(self, dropped: Array) -> None:
        _drop(self._counts, dropped)
