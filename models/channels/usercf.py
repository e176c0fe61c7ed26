"""User-based collaborative filtering, in the manner of session kNN (Ludewig and Jannach 2018).

Each item keeps its last `VISITORS` users. Those of the user's recent items are compared with the user by weighted
overlap, in which newer and rarer items weigh more. The nearest vote for the items that they had around that time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.channels.base import Channel, Input, Place, Wiring
from freshrecall.models.nn.top_k import top
from freshrecall.models.pool.accumulator import Tally, clear, enter, tally
from freshrecall.models.pool.candidates import Gate, Pool, offer
from freshrecall.models.training.observe import CONTEXT, Examples
from freshrecall.state.jit.kernel import bind, f32, kernel
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import item_of
from freshrecall.state.tables.ragged import Ragged, row_of

VISITORS = 64
_SEEDS, _NEIGHBOURS = 8, 64
_REACH = 10  # a neighbour votes for this many items on each side of the one that it shares
_VISITOR = record(user="i4", position="i4")  # where the item entered the user's history


class Visitors(NamedTuple):
    rings: Array
    counts: Array
    seen: Ragged
    users: Tally
    items: Tally
    picks: Array


@kernel
def _learn(rings: Array, counts: Array, examples: Examples) -> None:
    for row in examples.rows[: examples.size[0]]:
        if not row.repeat:
            visitor = rings[row.item, counts[row.item] % rings.shape[1]]
            visitor.user, visitor.position = row.user, row.length
            counts[row.item] += 1


@kernel
def _propose(index: Visitors, pool: Pool, gate: Gate, place: Place, count: int) -> None:
    query, users, items = pool.query[0], index.users, index.items
    clear(users)
    clear(items)
    size, width = 1, index.rings.shape[1]
    for back in range(min(query.depth, _SEEDS)):
        seed = pool.seeds[back]
        visits = index.counts[seed]
        weight = f32(0.7**back * (visits + 5) ** -0.2)
        for n in range(min(visits, width)):
            visitor = index.rings[seed, (visits - 1 - n) % width]
            if visitor.user and visitor.user != query.user:
                at, size = enter(users, size, visitor.user, visitor.position * CONTEXT + back)
                users.sums[at, 0] += weight * (1 - 0.3 * n / width)
    users.size[0] = size
    for at in range(size):
        users.scores[at] = users.sums[at, 0]
    nearest = index.picks[: top(users.scores, size, _NEIGHBOURS, _NEIGHBOURS, index.picks)]
    for at in nearest:
        prefetch(index.seen.spans, users.ids[at])
    for at in nearest:
        prefetch(index.seen.cells, index.seen.spans[users.ids[at]].start + users.origins[at] // CONTEXT)
    size = 1
    for at in nearest:
        entries, middle = row_of(index.seen, users.ids[at]), users.origins[at] // CONTEXT
        seed = pool.seeds[users.origins[at] % CONTEXT]
        stop = min(middle + _REACH + 1, len(entries))
        start = max(stop - 2 * _REACH - 1, 0)
        similarity = f32(users.scores[at] ** 1.5 * (stop - start + 1) ** -0.3)
        for n in range(start, stop):
            entry, size = enter(items, size, item_of(entries[n]), seed)
            items.sums[entry, 0] += similarity
            items.sums[entry, 1] += similarity / (1 + abs(n - middle - 0.5) * 0.2)
    items.size[0] = size
    for at in range(1, size):
        items.scores[at] = items.sums[at, 1] / np.sqrt(np.sqrt(f32(index.counts[items.ids[at]] + 5)))
    for slot in gate.picks[: offer(pool, gate, place.channel, items.ids, items.scores, size, count)]:
        pool.because[slot] = pool.because[slot] or items.origins[items.entry[pool.items[slot]]]


@kernel
def _describe(items: Tally, pool: Pool, place: Place) -> None:
    for slot in range(pool.query[0].size):
        at = items.entry[pool.items[slot]]
        pool.scores[place.channel, slot] = pool.inputs[slot, place.column] = items.scores[at]
        pool.inputs[slot, place.column + 1] = items.sums[at, 0]


class UserCF(Channel):
    name = "usercf"
    proposals = 48
    inputs = (Input("votes", floor=0.003, prior=0.3), Input("flat_votes", floor=0.003))

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        world, examples, pool, gate, place = wiring
        self._index = index = Visitors(
            rings=world.items.column("usercf.visitors", _VISITOR, VISITORS),
            counts=world.items.column("usercf.counts", np.int64),
            seen=world.tables.seen,
            users=tally(world.users.capacity, VISITORS * _SEEDS, 1),
            items=tally(world.items.capacity, _NEIGHBOURS * (2 * _REACH + 1), 2),
            picks=zeros(VISITORS * _SEEDS + 2, np.int32),
        )
        self.learn = bind(_learn, index.rings, index.counts, examples)
        self.propose = bind(_propose, index, pool, gate, place)
        self.describe = bind(_describe, index.items, pool, place)

    def drop_users(self, dropped: Array) -> None:
        rings = self._index.rings[: self.world.items.used()]
        rings[dropped[rings["user"]]] = 0
