"""Keeps every table within its cap. A row is reused only after all references to it are gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import long_kernel
from freshrecall.state.tables import history
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ids import EVICTED_SHARE, IdTable
from freshrecall.state.tables.ragged import Ragged, resize, row_of

_ROOM_PER_ENTRY = 3  # that a history may reserve before the room counts against `max_history`
_FEW_CLICKS = 3
_TIER = 1 << 50  # ticks. A row goes before all those of a higher tier, however long they have been idle
_UNCLICKED, _BARELY_SEEN, _CLICKED, _LONG_WITHDRAWN, _CATALOGUED, _WITHDRAWN = range(6)


class Referrer(Protocol):
    """Something that refers to users and items by row. `dropped` flags the rows that are about to be released."""

    def drop_items(self, dropped: Array) -> None: ...
    def drop_users(self, dropped: Array) -> None: ...


@long_kernel
def _drop_repeats(repeats: Ragged, users: int, dropped: Array) -> None:
    for user in range(users):
        held, size = row_of(repeats, user), 0
        for at in range(len(held)):
            held[size] = held[at]
            size += not dropped[held[size].item]
        resize(repeats, user, size, 0)


@long_kernel
def _drop_tokens(tokens: Ragged, rows: int, dropped: Array) -> None:
    for row in range(rows):
        held, size = row_of(tokens, row), 0
        for at in range(len(held)):
            held[size] = held[at]
            size += not dropped[held[size].feature]
        resize(tokens, row, size, 0)


def _flags(table: IdTable, rows: Array) -> Array:
    dropped = np.zeros(table.used(), np.bool_)
    dropped[rows] = True
    return dropped


class Eviction:
    def __init__(self, store: Store, referrers: Sequence[Referrer]) -> None:
        self._store, self._referrers = store, referrers

    def enforce(self) -> None:
        store = self._store
        users, items, features = store.users, store.items, store.features
        last_ticks = store.tables.users["last_tick"]
        if len(users) > users.cap:
            self.drop_users(users.choose_evictions(last_ticks))
        while self._history_entries() > store.settings.max_history:
            self.drop_users(users.choose_evictions(last_ticks, len(users) // EVICTED_SHARE + 1))
        if len(items) > items.cap:
            self._drop_items(items.choose_evictions(self._item_priority()))
        if len(features) > features.cap:
            self._drop_features(features.choose_evictions(store.holders))
        for table in (users, items, features):
            table.compact()

    def drop_users(self, rows: Array) -> None:
        dropped = _flags(self._store.users, rows)
        for referrer in self._referrers:
            referrer.drop_users(dropped)
        self._store.users.release(rows)

    def _history_entries(self) -> int:
        """A history keeps its room when its items are evicted, so room counts too once most of it is empty."""
        usages = [entries.usage[0] for entries in (*self._store.histories, self._store.tables.repeats)]
        cells, room = sum(usage["cells"] for usage in usages), sum(usage["held"] for usage in usages)
        return int(max(cells, room // _ROOM_PER_ENTRY))

    def _item_priority(self) -> Array:
        """Ids that only events have named go first, and of them the least seen.

        Withdrawn items go last, since a late click would bring an evicted one back. They may fill half the table, and
        there a hidden or deleted one outlasts one that has only expired.
        """
        rows = self._store.tables.items[: self._store.items.used()]
        conditions = rows["catalogued"], rows["clicks"] >= _FEW_CLICKS, rows["clicks"] > 0
        tiers = np.select(conditions, (_CATALOGUED, _CLICKED, _BARELY_SEEN), _UNCLICKED).astype(np.int64)
        flagged = rows["hidden"] | rows["deleted"]
        withdrawn = np.flatnonzero(flagged | ((rows["expires"] > 0) & (rows["expires"] <= self._store.clock["ms"])))
        least_wanted_first = withdrawn[np.lexsort((rows["last_tick"][withdrawn], flagged[withdrawn]))]
        tiers[withdrawn] = _LONG_WITHDRAWN
        tiers[least_wanted_first[-(self._store.items.cap // 2) :]] = _WITHDRAWN
        priority: Array = tiers * _TIER + flagged * (_TIER // 2) + rows["last_tick"]
        return priority

    def _drop_items(self, rows: Array) -> None:
        store, dropped = self._store, _flags(self._store.items, rows)
        for referrer in self._referrers:
            referrer.drop_items(dropped)
        for entries in store.histories:
            history.drop_items(entries, store.users.used(), dropped)
        _drop_repeats(store.tables.repeats, store.users.used(), dropped)
        store.items.release(rows)
        store.item_names[rows] = None

    def _drop_features(self, rows: Array) -> None:
        store, dropped = self._store, _flags(self._store.features, rows)
        _drop_tokens(store.item_tokens, store.items.used(), dropped)
        _drop_tokens(store.user_tokens, store.users.used(), dropped)
        store.features.release(rows)
