"""The ids of recent events, by which a producer's retry is told from a new event."""

from __future__ import annotations

import numpy as np

from freshrecall.models.records import MAX_ID_BYTES, Events
from freshrecall.models.store.shared import TICK, Store
from freshrecall.state.tables.ids import EVICTED_SHARE, IdTable


class RetryWindow:
    def __init__(self, store: Store) -> None:
        window = store.settings.retry_window
        cap = window + 2 * window // EVICTED_SHARE + 2 * TICK  # so that the window is whole just after an eviction
        self._store, self._ids = store, IdTable(store.inventory, "retries", cap, TICK, MAX_ID_BYTES)
        self._ticks = self._ids.column("retries.ticks", np.int64)

    def without_retries(self, events: Events) -> Events:
        """Remembers the events' ids, and leaves out the events whose id was known."""
        if not any(events.ids):
            return events
        rows, created = self._ids.add(events.ids)
        self._ticks[rows[created]] = self._store.tick
        fresh = rows == 0
        fresh[created] = True
        if fresh.all():
            return events
        self._store.clock["retries"] += len(fresh) - np.count_nonzero(fresh)
        return events.where(fresh.tolist())

    def evict(self) -> None:
        if len(self._ids) > self._ids.cap:
            self._ids.release(self._ids.choose_evictions(self._ticks))
            self._ids.compact()
