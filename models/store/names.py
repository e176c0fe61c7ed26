"""Items' ids as Python strings, by row."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ids import IdTable

_MOST_KEPT = 1 << 18


class ItemNames:
    """It keeps those that were last asked for, since lists name the same items again and again."""

    def __init__(self, table: IdTable) -> None:
        size = min(1 << table.capacity.bit_length(), _MOST_KEPT)
        self._table, self._mask, self._lock = table, size - 1, threading.Lock()
        self._rows, self._names = np.zeros(size, np.int32), np.empty(size, object)  # by the row's low bits

    def __getitem__(self, rows: ArrayLike) -> Any:
        """An array of the same shape, or one id for one row. A row that is not in use gives None."""
        flat = np.ravel(rows)
        slots = flat & self._mask
        with self._lock:
            names, (missed,) = self._names.take(slots), (self._rows.take(slots) != flat).nonzero()
            if len(missed):
                wanted, places = np.unique(flat[missed], return_inverse=True)
                found = np.array([name or None for name in self._table.names(wanted)], object)
                names[missed] = found[places]
                kept, first = np.unique(wanted & self._mask, return_index=True)
                self._rows[kept], self._names[kept] = wanted[first], found[first]
        return names.reshape(np.shape(rows))[()]

    def forget(self, rows: Array) -> None:
        """Call it when these rows gain or lose their id."""
        self._rows[rows & self._mask] = -1
