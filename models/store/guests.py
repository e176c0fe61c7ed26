"""Joins a guest's past to a user's at a login, and remembers the guest's id so that `forget` covers it."""

from __future__ import annotations

import numpy as np

from freshrecall.models.records import MAX_ID_BYTES
from freshrecall.models.store.features import CONTEXT_TOKENS
from freshrecall.models.store.opinions import enter_dislike, enter_impression, mark_seen, outweighs_dislike
from freshrecall.models.store.shared import TICK, Store, Tables
from freshrecall.models.store.visits import add_repeats, enter_positive
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.history import MUTED, is_tied, item_of, level_of, position, seconds_of
from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.ragged import read_row, row_of, set_row

_GUESTS_KEPT = 256  # of one user

_set_row = pinned(set_row)


@inlined
def _join_seen(tables: Tables, guest: int, user: int) -> None:
    who, ms = tables.users[user], -1
    for entry in row_of(tables.seen, guest):
        item, level, seconds = item_of(entry), level_of(entry), seconds_of(entry)
        ms = ms if is_tied(entry) else max(1000 * seconds, min(ms + 1, 1000 * seconds + 999))
        if level == MUTED or not outweighs_dislike(tables, user, item, level, seconds):
            mark_seen(tables, user, item, seconds)
        else:
            at = position(row_of(tables.seen, user), item)
            enter_positive(tables.seen, tables.repeats, who, user, at, item, level, ms)
    for repeat in row_of(tables.repeats, guest):
        add_repeats(tables.repeats, user, repeat)


@pinned
@kernel
def _join(tables: Tables, guest: int, user: int) -> None:
    who, other = tables.users[user], tables.users[guest]
    if tables.contexts[guest, 0] and other.ms >= who.ms:
        for k in range(CONTEXT_TOKENS):
            tables.contexts[user, k] = tables.contexts[guest, k]
    _join_seen(tables, guest, user)
    for entry in row_of(tables.disliked, guest):
        enter_dislike(tables, user, item_of(entry), seconds_of(entry), level_of(entry))
    for entry in row_of(tables.shown, guest):
        enter_impression(tables, user, item_of(entry), seconds_of(entry), level_of(entry))
    who.ms, who.activity = max(who.ms, other.ms), who.activity + other.activity


class Guests:
    """The ids that were merged, each with the row of its user."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids = ids = IdTable(store.inventory, "guests", store.settings.max_users, TICK, MAX_ID_BYTES)
        self._owners, self._ticks = ids.column("guests.owners", np.int32), ids.column("guests.ticks", np.int64)
        # It may name rows that have since gone to another user's guest.
        self._of_user = store.users.ragged("guests.of_user", np.int32, store.users.capacity * _GUESTS_KEPT)

    def merge(self, name: str, guest: int, user: int) -> None:
        """`guest` is that id's row in the user table, or 0. The caller drops it."""
        if guest:
            _join(self._store.tables, guest, user)
        own, inherited, (new,) = self._held_by(user), self._held_by(guest), self._ids.add([name])[0]
        rows = np.concatenate([own[own != new], inherited[inherited != new], [new]]).astype(np.int32)
        self._ids.release(rows[:-_GUESTS_KEPT])
        rows = rows[-_GUESTS_KEPT:]
        self._owners[rows], self._ticks[new] = user, self._store.tick
        _set_row(self._of_user, user, rows)

    def same_person(self, name: str) -> list[str]:
        """This id, the one that it was merged into, and all that were merged into either."""
        users, owner = self._store.users, int(self._owners[self._ids.find(name)])
        rows = np.concatenate([self._held_by(users.find(name)), self._held_by(owner)])
        return list(
            dict.fromkeys([name, *users.names(np.array([owner] if owner else [], int)), *self._ids.names(rows)])
        )

    def evict(self) -> None:
        if len(self._ids) > self._ids.cap:
            self._ids.release(self._ids.choose_evictions(self._ticks))
        self._ids.compact()

    def drop_users(self, dropped: Array) -> None:
        if len(self._ids):
            users = np.flatnonzero(dropped)
            if held := list(map(self._held_by, users[self._of_user.spans["size"][users] > 0].tolist())):
                self._ids.release(np.concatenate(held))

    def drop_items(self, dropped: Array) -> None:
        """It names no items."""

    def _held_by(self, user: int) -> Array:
        rows = read_row(self._of_user, user)
        held: Array = rows[self._owners[rows] == user]
        return held
