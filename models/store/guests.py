"""Joins a guest's past to a user's at a login, and remembers the guest's id so that `forget` covers it."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.msgpack import decode, encode

from freshrecall.models.store.features import CONTEXT_TOKENS
from freshrecall.models.store.opinions import enter_dislike, enter_impression, mark_seen, outweighs_dislike
from freshrecall.models.store.shared import Store, Tables
from freshrecall.models.store.visits import add_repeats, enter_positive
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.history import MUTED, is_tied, item_of, level_of, position, seconds_of
from freshrecall.state.tables.ragged import row_of

_GUESTS_KEPT = 256  # of one user
_OWNER = b"o"  # and a guest's id: the key of the id that it was merged into
_GUESTS = b"g"  # and a user's id: the key of their guests' ids, oldest first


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
    """The ids that were merged. They are on disk, for as long as their user is known."""

    def __init__(self, store: Store) -> None:
        self._store, self._records = store, store.records

    def merge(self, name: str, into: str, guest: int, user: int) -> None:
        """`guest` and `user` are those ids' rows in the user table. The guest's may be 0, and the caller drops it."""
        if guest:
            _join(self._store.tables, guest, user)
        if before := self._owner_of(name):
            self._set_guests(before, [other for other in self._guests_of(before) if other != name])
        inherited = self._guests_of(name)
        self._set_guests(name, [])
        self._set_guests(into, [*self._guests_of(into), *inherited, name][-_GUESTS_KEPT:])

    def same_person(self, name: str) -> list[str]:
        """This id, the one that it was merged into, and all that were merged into either."""
        owner = self._owner_of(name)
        others = [owner, *self._guests_of(name), *self._guests_of(owner)] if owner else self._guests_of(name)
        return list(dict.fromkeys([name, *others]))

    def drop(self, users: Sequence[str]) -> None:
        for key in self._records.get([_GUESTS + user.encode() for user in users]):
            self._set_guests(key[len(_GUESTS) :].decode(), [])

    def _owner_of(self, guest: str) -> str:
        return b"".join(self._records.get([_OWNER + guest.encode()]).values()).decode()

    def _guests_of(self, user: str) -> list[str]:
        return [name for names in self._records.get([_GUESTS + user.encode()]).values() for name in decode(names)]

    def _set_guests(self, user: str, guests: list[str]) -> None:
        """None of them may be another user's."""

        def as_records(names: list[str]) -> dict[bytes, bytes]:
            owners = {_OWNER + name.encode(): user.encode() for name in names}
            return owners | {_GUESTS + user.encode(): encode(names)} if names else {}

        old, new = as_records(self._guests_of(user)).items(), as_records(guests).items()
        self._records.change(dict(old - new), dict(new - old))
