"""Users beyond memory. An idle one moves to disk with all their rows, and comes back with their next record.

A question must not change the state. So for its length the user is put in a spare row, beyond those of the state.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, repeat, takewhile
from typing import NamedTuple

import msgspec
import numpy as np

from freshrecall.models.store.references import drop_features, drop_items
from freshrecall.models.store.shared import DAY_MS, TICK, VISITORS, Store
from freshrecall.state.tables.arrays import Array, record
from freshrecall.state.tables.packing import Part, admit, dismiss, lodge, lodged, pack, width_of
from freshrecall.state.tables.ragged import Ragged, settle_all

_USER = b"u"  # and the id: the key of a `_Moved`
_QUEUE = b"q"  # and the time of the move, and the id: a key with no value, which orders users for expiry
_TIME_BYTES = 8
_LAYOUT_BYTES = 1 << 20
_META = record(users="i8", expired="i8", oldest_ms="i8")  # nobody on disk was moved before that time

Layout = list[tuple[str, int]]  # each part's name and width


class _Moved(NamedTuple):
    ms: int  # on the site's clock
    layout: int
    evicted_items: int  # by then, as for features
    evicted_features: int
    parts: tuple[bytes, ...]


_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(_Moved).decode


def _keys(names: Sequence[str]) -> list[bytes]:
    return [_USER + name.encode() for name in names]


def _queue_key(ms: int, key: bytes = _USER) -> bytes:
    return _QUEUE + ms.to_bytes(_TIME_BYTES) + key[len(_USER) :]


class IdleUsers:
    def __init__(self, store: Store) -> None:
        """Make it last, when the user table has all its parts."""
        self._store, self._records = store, store.records
        self._parts = list(store.users.parts.values())
        self._meta = store.inventory.add("idle.meta", 1, _META)[0]
        self._visitors = np.arange(store.users.capacity - VISITORS, store.users.capacity, dtype=np.int32)
        self._visit = threading.Lock()
        self._read_layouts([(name, width_of(part)) for name, part in store.users.parts.items()])

    def _read_layouts(self, ours: Layout) -> None:
        """Parts come and go with channels. One that starts empty takes nothing from users who moved before."""
        inventory = self._store.inventory
        stored = inventory.saved("idle.layouts").tobytes() if inventory.is_restored("idle") and len(self) else b"[]"
        layouts = [
            [part if part in ours and inventory.is_restored(part[0]) else ("", 0) for part in layout]
            for layout in msgspec.json.decode(stored, type=list[Layout])
        ]
        layouts += [ours] * (ours not in layouts)
        self._layout = layouts.index(ours)
        self._places = [[layout.index(part) if part in layout else None for part in ours] for layout in layouts]
        self._blanks = [bytes(width) for _, width in ours]
        text = np.frombuffer(msgspec.json.encode(layouts), np.uint8)
        inventory.add("idle.layouts", _LAYOUT_BYTES, np.uint8, lambda: len(text))[: len(text)] = text

    def __len__(self) -> int:
        return int(self._meta["users"])

    @property
    def expired(self) -> int:
        return int(self._meta["expired"])

    def names(self) -> list[str]:
        return [key[len(_USER) :].decode() for key, _ in self._records.scan(_USER)]  # they are the last keys

    def among(self, names: Sequence[str]) -> list[str]:
        """Those that are on disk."""
        return [key[len(_USER) :].decode() for key in self._records.get(_keys(names))] if len(self) else []

    def move_out(self, rows: Array) -> None:
        """The caller then releases the rows."""
        store, ms = self._store, int(self._store.clock["site_ms"])
        keys, head = _keys(store.users.names(rows)), (ms, self._layout, store.items.evicted, store.features.evicted)
        packed = zip(*(pack(part, rows) for part in self._parts), strict=True)
        added = {key: _encode((*head, parts)) for key, parts in zip(keys, packed, strict=True)}
        self._records.change(added=added | dict.fromkeys(map(_queue_key, repeat(ms), keys), b""))
        self._meta["users"] += len(rows)

    def rows(self, names: Sequence[str], *, observed: bool = False) -> Array:
        """The rows of at most `TICK` users, who are brought back or created where needed.

        If their events are to be `observed`, that gives each history its room, so that the arenas fill in the same
        order however records are cut into calls.
        """
        rows, created = self._store.users.add(names)
        if created and len(self):
            keys = _keys([names[at] for at in created])
            if found := self._records.get(keys):
                moved = list(map(_decode, found.values()))
                back = rows[[at for at, key in zip(created, keys, strict=True) if key in found]]
                queued = {_queue_key(user.ms, key): b"" for key, user in zip(found, moved, strict=True)}
                self._records.change(removed=found | queued)
                self._meta["users"] -= len(back)
                self._admit(self._lodge(back, moved), back, observed)
        return rows

    def find(self, names: Sequence[str]) -> Array:
        """The same, but with 0 for users who are not known."""
        self.rows(self.among(names))
        return self._store.users.rows(names)

    def due(self) -> list[str]:
        """Some of the users who have been on disk for longer than the retention. The caller drops them."""
        before = int(self._store.clock["site_ms"]) - int(self._store.settings.user_retention_days * DAY_MS)
        if not len(self) or before <= self._meta["oldest_ms"]:
            return []
        queue, end = self._records.scan(_queue_key(int(self._meta["oldest_ms"]))), _queue_key(before)
        keys = [key[len(_QUEUE) :] for key, _ in islice(takewhile(lambda pair: pair[0] < end, queue), TICK)]
        self._meta["oldest_ms"] = int.from_bytes(keys[-1][:_TIME_BYTES]) if len(keys) == TICK else before
        self._meta["expired"] += len(keys)
        return [key[_TIME_BYTES:].decode() for key in keys]

    @contextmanager
    def visiting(self, names: Sequence[str]) -> Iterator[Array]:
        """The rows of at most `VISITORS` users, for reading, with 0 for unknown ones. It changes no state."""
        rows = self._store.users.rows(names)
        absent = np.flatnonzero(rows == 0).tolist() if len(self) else []
        keys = _keys([names[at] for at in absent])
        if not (found := self._records.get(keys) if keys else {}):
            yield rows
            return
        with self._visit:
            spare = self._visitors[: len(found)]
            places = dict(zip(found, spare.tolist(), strict=True))
            rows[absent] = [places.get(key, 0) for key in keys]
            written = self._lodge(spare, list(map(_decode, found.values())))
            try:
                yield rows
            finally:
                for part in written:
                    dismiss(part, spare)

    @contextmanager
    def visiting_one(self, name: str | None) -> Iterator[int]:
        if (row := self._store.users.find(name) if name else 0) or not (name and len(self)):
            yield row
        else:
            with self.visiting([name]) as rows:
                yield rows.item()

    def _lodge(self, rows: Array, moved: list[_Moved]) -> list[Part]:
        """Gives the parts that it wrote. What was evicted since a user moved is taken out, as it was in memory."""
        by_part = zip(
            *(user.parts if user.layout == self._layout else self._relaid(user) for user in moved), strict=True
        )
        written = [part for part, values in zip(self._parts, by_part, strict=True) if lodge(part, rows, values)]
        store = self._store
        if store.items.evicted:
            drop_items(store, rows, np.array([user.evicted_items for user in moved]), lodged)
        if store.features.evicted:
            drop_features(store, lodged(store.user_tokens), rows, np.array([user.evicted_features for user in moved]))
        return written

    def _relaid(self, user: _Moved) -> tuple[bytes, ...]:
        places = zip(self._places[user.layout], self._blanks, strict=True)
        return tuple(blank if at is None else user.parts[at] for at, blank in places)

    def _admit(self, parts: list[Part], rows: Array, observed: bool) -> None:
        for part in parts:
            if isinstance(part, Ragged):
                admit(part, rows)
                if not (observed and any(part is history for history in self._store.tables)):
                    settle_all(part, rows)
