"""The columns of the features that filters have named, which all threads share."""

from __future__ import annotations

import threading

import numpy as np

from freshrecall.models.filters.column import Column, new_column, updated
from freshrecall.models.store.edits import EditLog
from freshrecall.models.store.facets import name_bit
from freshrecall.models.store.shared import Store

_COLUMNS_KEPT = 64


class FilterIndex:
    """A column is made when it is first asked for, and from then on follows the catalogue's edits."""

    def __init__(self, store: Store, edits: EditLog) -> None:
        self._store, self._edits, self._lock = store, edits, threading.Lock()
        self._columns: dict[int, tuple[Column, int]] = {}  # with the edits that each has had; the least recent first

    def column(self, name: int) -> Column | None:
        """Takes a facet's name. None if surely no item has it."""
        facets, used = self._store.facets, self._store.items.used()
        with self._lock:
            if not self._edits.may_be_held(name):
                return None
            column, seen = self._columns.pop(name, (None, 0))
            if column is None or seen != self._edits.count:
                edited = None if column is None else self._edits.since(seen, name_bit(name))
                if column is None or edited is None:
                    column = new_column(facets, name, used)
                elif len(edited):
                    column = updated(column, facets, name, used, edited.astype(np.int32))
            self._columns[name] = column, self._edits.count
            if len(self._columns) > _COLUMNS_KEPT:
                del self._columns[next(iter(self._columns))]
        return column
