"""Keeps every table within its cap. A row is reused only after all references to it are gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from freshrecall.models.store.guests import Guests
from freshrecall.models.store.idle import IdleUsers
from freshrecall.models.store.references import drop_features, drop_items, every_row
from freshrecall.models.store.shared import TICK, Store
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ids import EVICTED_SHARE, lowest

_MOVED_AT_ONCE = 2 * TICK  # users, at most: it takes about 10 ms
_WINDOW = EVICTED_SHARE * _MOVED_AT_ONCE  # the rows among which they are the longest idle
_ROOM_PER_ENTRY = 3  # that a history may reserve before the room counts against `max_history`
_FEW_CLICKS = 3
_TIER = 1 << 50  # ticks. A row goes before all those of a higher tier, however long they have been idle
_UNCLICKED, _BARELY_SEEN, _CLICKED, _LONG_WITHDRAWN, _CATALOGUED, _WITHDRAWN = range(6)


class Referrer(Protocol):
    """Something that refers to users and items by row. `dropped` flags the rows that are about to be released."""

    def drop_items(self, dropped: Array) -> None: ...
    def drop_users(self, dropped: Array) -> None: ...


class Eviction:
    def __init__(
        self, store: Store, referrers: Sequence[Referrer], catalogue: Referrer, idle: IdleUsers, guests: Guests
    ) -> None:
        self._store, self._referrers, self._catalogue, self._idle, self._guests = (
            store,
            referrers,
            catalogue,
            idle,
            guests,
        )
        self._hand = store.inventory.add("idle.hand", 1, np.int64)  # the user's row at which the next window starts
        self._flags = zeros(store.users.capacity, np.bool_)

    def enforce(self) -> None:
        store = self._store
        users, items, features = store.users, store.items, store.features
        if expired := self._idle.due():
            self.drop_users(self._idle.rows(expired))
        while len(users) > users.cap:
            self._move_users(len(users) - users.cap + users.cap // EVICTED_SHARE)
        while self._history_entries() > store.settings.max_history:
            self._move_users(len(users) // EVICTED_SHARE + 1)
        if len(items) > items.cap:
            self._evict_items()
        if len(features) > features.cap:
            self._evict_features()
        for table in (users, items, features):
            table.compact()

    def drop_users(self, rows: Array) -> None:
        """For good."""
        self._guests.drop(self._store.users.names(rows))
        self._release_users(rows, [*self._referrers, self._catalogue])

    def _move_users(self, count: int) -> None:
        """To disk, where they still hold their features. A large table is looked at a window at a time."""
        users, start = self._store.users, int(self._hand[0])
        rows = users.held(start, start + _WINDOW)
        if users.used() > _WINDOW:
            count = min(count, len(rows) // EVICTED_SHARE + 1)
            self._hand[0] = start + _WINDOW if start + _WINDOW < users.used() else 0
        if len(rows := lowest(rows, self._store.tables.users["last_tick"], count)):
            self._idle.move_out(rows)
            self._release_users(rows, self._referrers)

    def _release_users(self, rows: Array, referrers: Sequence[Referrer]) -> None:
        self._flags[rows] = True
        for referrer in referrers:
            referrer.drop_users(self._flags[: self._store.users.used()])
        self._flags[rows] = False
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

    def _evict_items(self) -> None:
        store, since = self._store, self._store.items.evicted
        rows = store.items.choose_evictions(self._item_priority())
        store.items_evicted_at[rows] = store.items.evicted
        dropped = store.items_evicted_at[: store.items.used()] > since
        for referrer in (*self._referrers, self._catalogue):
            referrer.drop_items(dropped)
        drop_items(store, *every_row(store.users.used(), since))
        store.items.release(rows)
        store.item_names.forget(rows)

    def _evict_features(self) -> None:
        store, since = self._store, self._store.features.evicted
        rows = store.features.choose_evictions(store.holders)
        store.features_evicted_at[rows] = store.features.evicted
        drop_features(store, store.item_tokens, *every_row(store.items.used(), since))
        drop_features(store, store.user_tokens, *every_row(store.users.used(), since))
        store.features.release(rows)
