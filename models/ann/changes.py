"""Which vectors have changed since they were last published. None of it is stored: a new process publishes all."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from freshrecall.models.ann.change_queue import dequeue, enqueue_all
from freshrecall.models.ann.updates import IndexWriter
from freshrecall.models.store.shared import EXPIRING, OFFERED, Store
from freshrecall.state.tables.arrays import Array, zeros

_EVICTIONS_KEPT = 1 << 20  # when nobody takes them
_BLOCK = 2048  # rows that are read when one of them expires
_NEVER = np.iinfo(np.int64).max


class VectorChanges(Struct):
    items: list[str]
    vectors: Array
    removed: list[str]


class ChangeFeed:
    def __init__(self, store: Store, writer: IndexWriter) -> None:
        self._store, self._queue = store, writer.changed
        self._vectors, self._slots = writer.ivf.vectors, writer.ivf.places["slot"]
        blocks = store.items.capacity // _BLOCK + 1
        self._expiring = zeros(blocks * _BLOCK, np.bool_)  # by row: it was published, and has yet to expire
        self._next_expiry = np.full(blocks, _NEVER)  # of those, by block. It may be too early
        self._evicted: dict[str, None] = {}  # by id, since their rows are reused
        self.mark_changed(None)

    def note_evicted(self, rows: Array) -> None:
        """Call it while the rows still have their vectors."""
        if len(self._evicted) < _EVICTIONS_KEPT:
            self._evicted |= dict.fromkeys(self._store.item_names[rows[self._slots[rows] > 0]])

    def note_released(self, rows: Array) -> None:
        """Call it once their vectors are gone, so that no change is put down to the rows' next items."""
        waiting = dequeue(self._queue, len(self._slots))
        enqueue_all(self._queue, waiting[~np.isin(waiting, rows)])
        self._expiring[rows] = False

    def note_edited(self, items: Array) -> None:
        """They may have been withdrawn or restored, and their features may be published beside their vectors."""
        enqueue_all(self._queue, items[self._slots[items] > 0])

    def mark_changed(self, items: list[str] | None) -> None:
        """Has these items, or all, published again."""
        if items is None:
            enqueue_all(self._queue, np.flatnonzero(self._slots[: self._store.items.used()]))
            return
        rows = self._store.items.rows(items)
        enqueue_all(self._queue, rows[rows > 0])
        self._evicted |= {name: None for name, row in zip(items, rows.tolist(), strict=True) if not row}

    def take(self, limit: int, now: int) -> VectorChanges:
        """Up to `limit` changed rows, the longest waiting first. An item that is not offered counts as removed."""
        self._note_expired(now)
        rows, names, tables = dequeue(self._queue, limit), self._store.item_names, self._store.tables
        status, expires, held = tables.status[rows], tables.items["expires"][rows], self._slots[rows] > 0
        self._expiring[rows] = expiring = held & (status == EXPIRING) & (now < expires)
        np.minimum.at(self._next_expiry, rows[expiring] // _BLOCK, expires[expiring])
        present = expiring | held & (status == OFFERED)
        removed = self._take_evicted(rows) + names[rows[~present]].tolist()
        return VectorChanges(names[rows[present]].tolist(), self._vectors[rows[present]], removed)

    def _note_expired(self, now: int) -> None:
        for block in np.flatnonzero(self._next_expiry <= now).tolist():
            rows = block * _BLOCK + np.flatnonzero(self._expiring[block * _BLOCK : (block + 1) * _BLOCK])
            expires = self._store.tables.items["expires"][rows]
            enqueue_all(self._queue, rows[expires <= now])
            self._next_expiry[block] = expires[expires > now].min(initial=_NEVER)

    def _take_evicted(self, taken: Array) -> list[str]:
        """An evicted id that has come back is not removed: its new row is published instead."""
        evicted = list(self._evicted)
        self._evicted.clear()
        rows = self._store.items.rows(evicted)
        enqueue_all(self._queue, rows[(rows > 0) & ~np.isin(rows, taken)])
        return [name for name, row in zip(evicted, rows.tolist(), strict=True) if not row]
