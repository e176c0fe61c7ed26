"""Which vectors have changed since they were last published. None of it is stored: a new process publishes all."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from freshrecall.models.ann.updates import IndexWriter
from freshrecall.models.store.shared import Store
from freshrecall.state.tables.arrays import Array, zeros

_EVICTIONS_KEPT = 1 << 20  # when nobody takes them


class VectorChanges(Struct):
    items: list[str]
    vectors: Array
    removed: list[str]


class ChangeFeed:
    def __init__(self, store: Store, writer: IndexWriter) -> None:
        self._store, self._changed = store, writer.changed
        self._vectors, self._slots = writer.ivf.vectors, writer.ivf.places["slot"]
        self._cursor = 0
        self._withdrawn = zeros(store.items.capacity, np.bool_)  # as of the last `take`
        self._evicted: dict[str, None] = {}  # by id, since their rows are reused

    def note_evicted(self, rows: Array) -> None:
        """Call it while the rows still have their vectors."""
        if len(self._evicted) < _EVICTIONS_KEPT:
            self._evicted |= dict.fromkeys(self._store.item_names[rows[self._slots[rows] > 0]])

    def note_edited(self, items: Array) -> None:
        """Their features may be published beside their vectors."""
        self._changed[items] |= self._slots[items] > 0

    def mark_changed(self, items: list[str] | None) -> None:
        """Has these items, or all, published again."""
        if items is None:
            used = self._store.items.used()
            self._changed[:used] |= self._slots[:used] > 0
            return
        rows = self._store.items.rows(items)
        self._changed[rows[rows > 0]] = True
        self._evicted |= {name: None for name, row in zip(items, rows.tolist(), strict=True) if not row}

    def take(self, limit: int, now: int) -> VectorChanges:
        """Up to `limit` changed rows. An item that is not offered counts as removed."""
        offered = self._store.offered(now)
        rows, names = self._next_rows(limit, offered), self._store.item_names
        present = offered[rows] & (self._slots[rows] > 0)
        removed = self._take_evicted(rows) + list(filter(None, names[rows[~present]].tolist()))
        return VectorChanges(names[rows[present]].tolist(), self._vectors[rows[present]], removed)

    def _next_rows(self, limit: int, offered: Array) -> Array:
        """Starts where the last call ended, so that no row waits for ever."""
        used = len(offered)
        self._changed[:used] |= self._withdrawn[:used] == offered
        self._withdrawn[:used] = ~offered
        rows = np.flatnonzero(self._changed[:used])
        rows = np.roll(rows, -int(np.searchsorted(rows, self._cursor)))[:limit]
        self._changed[rows], self._cursor = False, int(rows[-1]) + 1 if len(rows) else 0
        return rows

    def _take_evicted(self, taken: Array) -> list[str]:
        """An evicted id that has come back is not removed: its new row is published instead."""
        evicted = list(self._evicted)
        self._evicted.clear()
        rows = self._store.items.rows(evicted)
        self._changed[rows[(rows > 0) & ~np.isin(rows, taken)]] = True
        return [name for name, row in zip(evicted, rows.tolist(), strict=True) if not row]
