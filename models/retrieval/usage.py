"""Counts what the lists of this process held. It is for monitoring, and no part of the state."""

from __future__ import annotations

import numpy as np

from freshrecall.models.retrieval.listing import Entries
from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array, record, zeros

_COVERAGE_LISTS = 100_000  # coverage counts the items of about this many recent lists
_COVERAGE_ROWS = 1 << 15  # in a larger catalogue it looks at a sample of at most this many


@pinned
@kernel
def _count(totals: Array, last_listed: Array, entries: Entries, lists: int, k: int, fallback: int) -> None:
    """It holds the GIL, so threads take turns."""
    for start in range(0, lists * k, k):
        totals[0].lists += 1
        sources = 0
        for at in range(start, start + k):
            last_listed[entries.items[at]] = totals[0].lists
            sources |= entries.sources[at]
        totals[0].fallbacks += sources | fallback == fallback


class ListUsage:
    def __init__(self, store: Store, fallback: int) -> None:
        """`fallback` is that channel's bit of `sources`."""
        self._store, self._fallback = store, fallback
        self._totals = zeros(1, record(lists="i8", fallbacks="i8"))
        self._last_listed = zeros(store.items.capacity, np.int64)  # by item: the number of the last list that had it

    @property
    def lists(self) -> int:
        return int(self._totals["lists"][0])

    @property
    def fallback_lists(self) -> int:
        """Those to which only the fallback channel gave anything."""
        return int(self._totals["fallbacks"][0])

    def count(self, entries: Entries, lists: int, k: int) -> None:
        _count(self._totals, self._last_listed, entries, lists, k, self._fallback)

    def coverage(self, now: int) -> float:
        """The share of the items on offer that were in a recent list."""
        used = self._store.items.used()
        step = used // _COVERAGE_ROWS + 1
        offered = self._store.offered(now, step)
        recent = self._last_listed[:used:step] > max(self.lists - _COVERAGE_LISTS, 0)
        return int(np.count_nonzero(recent & offered)) / max(int(np.count_nonzero(offered)), 1)
