"""Channels whose score is the inner product of a query vector and an item vector."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
from msgspec import Struct

from freshrecall.models.ann import index as ivf
from freshrecall.models.channels.base import Channel, Input, Place, Wiring
from freshrecall.models.nn.embeddings import WIDTH, prefetch_vector
from freshrecall.models.nn.network import dot
from freshrecall.models.pool.candidates import Gate, Pool, offer
from freshrecall.models.store.features import Described
from freshrecall.models.store.shared import TICK
from freshrecall.state.jit.kernel import bind, f32, kernel
from freshrecall.state.tables.arrays import Array, zeros

_REMOVALS_KEPT = 1 << 20  # when nobody takes them


class VectorChanges(Struct):
    items: list[str]
    vectors: Array
    removed: list[str]


@kernel
def search(index: ivf.Index, vector: Array, pool: Pool, gate: Gate, place: Place, budget: int, count: int) -> int:
    """Offers the best items for the vector, scanning further while too few are eligible. Returns how many."""
    pooled = 0
    while count and index.meta[0].members and dot(vector, vector) > 0:
        size = ivf.scan(index, vector, budget)
        passing = size
        if pool.query[0].filtered:
            for item in index.items[:size]:
                passing -= not gate.allowed[item]
        if passing >= 4 * count or size == index.meta[0].members:
            pooled = offer(pool, gate, place.channel, index.items, index.scores, size, count)
        if pooled == count or size == index.meta[0].members:
            break
        budget *= 8
    return pooled


@kernel
def _describe(vectors: Array, vector: Array, pool: Pool, place: Place) -> None:
    size, scores = pool.query[0].size, pool.scores[place.channel]
    best = f32(-np.inf)
    for slot in range(size):
        prefetch_vector(vectors, pool.items[min(slot + 6, size - 1)])
        score = dot(vectors[np.uint32(pool.items[slot])], vector)
        pool.inputs[slot, place.column], scores[slot], best = score, score, max(best, score)
    for slot in range(size):
        pool.inputs[slot, place.column + 1] = scores[slot] - best


class VectorChannel(Channel):
    """A subclass sets `learn` and two more callables:

    - `embed_query()` writes the current query's vector to `self.vector`.
    - `refresh(count)` recomputes the vectors of the first items in `self.stale` and updates the index.
    """

    inputs: ClassVar[tuple[Input, ...]] = (Input("score", prior=0.2), Input("behind_best"))
    proposals = 32
    sweep: ClassVar[int] = (
        TICK // 16
    )  # vectors refreshed in a tick, since features drift under items that get no clicks

    embed_query: Callable[[], None]
    refresh: Callable[[int], None]

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        world, _, pool, gate, place = wiring
        self.is_new = not world.arrays.is_restored(self.name)
        self.index, self.vector, self.stale = ivf.index(world, self.name), zeros(WIDTH), zeros(TICK, np.int32)
        self._meta = self.index.meta[0]
        self._search = bind(search, self.index, self.vector, pool, gate, place)
        self._next_cell, self._tidy = (
            bind(ivf.next_cell, self.index, self.stale),
            bind(ivf.tidy, self.index, self.stale),
        )
        self.describe = bind(_describe, self.index.vectors, self.vector, pool, place)
        self._cursor, self._withheld = 0, zeros(world.items.capacity, np.bool_)
        self._removed: dict[str, None] = {}

    def budget(self, count: int) -> int:
        """How many vectors to scan for the best `count`. The few that the blend takes need not be the very best."""
        return count * min(2 * count + 16, 110)

    def proposing(self, count: int) -> list[Callable[[], object]]:
        return [self.embed_query, partial(self._search, self.budget(count), count)]

    def catch_up(self) -> None:
        """Gives vectors to the items that were catalogued before this channel was turned on."""
        if self.is_new:
            rows = np.flatnonzero(self.world.item_tokens.spans["size"][: self.world.items.used()])
            for part in np.split(rows, range(TICK, len(rows), TICK)):
                self.stale[: len(part)] = part
                self.refresh(len(part))

    def catalogued(self, item: int, described: Described) -> None:
        self.stale[0] = item
        self.refresh(1)

    def tick(self) -> None:
        self._meta["credit"] += self.sweep
        while self._meta["credit"] > 0:
            count = self._next_cell()
            self.refresh(count)
            self._tidy(count)
            self._meta["credit"] -= max(count, 16)

    def drop_items(self, dropped: Array) -> None:
        rows = np.flatnonzero(dropped)
        if len(self._removed) < _REMOVALS_KEPT:
            self._removed |= dict.fromkeys(self.world.item_names[rows[self.index.places["slot"][rows] > 0]])
        ivf.remove(self.index, rows)
        self.index.changed[rows] = False

    def nearest(self, vector: Array, k: int, offered: Array, exact: bool) -> tuple[Array, Array]:
        """The rows and scores of the best items among those flagged in `offered`."""
        if exact:
            rows = np.flatnonzero(self.index.places["slot"][: len(offered)])
        else:
            rows = self.index.items[: ivf.scan(self.index, vector, self.budget(max(k, self.proposals)))]
        rows = rows[offered[rows]]
        scores = self.index.vectors[rows] @ vector
        best = np.argsort(-scores, kind="stable")[:k]
        return rows[best], scores[best]

    def take_changes(self, limit: int, offered: Array) -> VectorChanges:
        """Up to `limit` changed rows, starting where the last call ended so that none starves."""
        self.index.changed[: len(offered)] |= self._withheld[: len(offered)] == offered
        self._withheld[: len(offered)] = ~offered
        rows = np.flatnonzero(self.index.changed[: len(offered)])
        rows = np.roll(rows, -int(np.searchsorted(rows, self._cursor)))[:limit]
        self.index.changed[rows], self._cursor = False, int(rows[-1]) + 1 if len(rows) else 0
        present = offered[rows] & (self.index.places["slot"][rows] > 0)
        names = self.world.item_names
        items: list[str] = names[rows[present]].tolist()
        evicted = list(self._removed)
        self._removed.clear()
        # An evicted id may have come back since, and then its new row speaks for it.
        known = self.world.items.rows(evicted)
        self.index.changed[known[(known > 0) & ~np.isin(known, rows)]] = True
        removed = [name for name, row in zip(evicted, known.tolist(), strict=True) if not row]
        removed += filter(None, names[rows[~present]].tolist())
        return VectorChanges(items, self.index.vectors[rows[present]], removed)

    def mark_changed(self, items: list[str] | None) -> None:
        if items is None:
            used = self.world.items.used()
            self.index.changed[:used] |= self.index.places["slot"][:used] > 0
            return
        rows = self.world.items.rows(items)
        self.index.changed[rows[rows > 0]] = True
        self._removed |= {name: None for name, row in zip(items, rows.tolist(), strict=True) if not row}
