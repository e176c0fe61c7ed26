"""Applies item and user records to the store."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.json import encode

from freshrecall.models.records import ItemRecord, UserRecord
from freshrecall.models.store.descriptions import ITEM_BYTES, USER_BYTES, Description, Descriptions, patched
from freshrecall.models.store.edits import EVERY_NAME, EditLog
from freshrecall.models.store.facets import FACET, MAX_FACETS, NAME_MASK, facet_name, name_bit
from freshrecall.models.store.features import ChangedItems, parse_features
from freshrecall.models.store.packed_rows import RowWriter
from freshrecall.models.store.shared import EXPIRING, NOT_OFFERED, OFFERED, Store, Tables
from freshrecall.models.store.token_rows import TokenRows
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ragged import read_row

_UNCHANGED = -1  # in place of a flag or a time


@pinned
@kernel
def _set_status(tables: Tables, items: Array, flags: Array) -> None:
    """`flags` has `hidden`, `deleted` and `expires` for each item in turn."""
    for n, item in enumerate(items):
        row, clock = tables.items[item], tables.clock[0]
        hidden, deleted, expires = flags[3 * n], flags[3 * n + 1], flags[3 * n + 2]
        row.last_tick, row.catalogued, clock.top_item = clock.tick, True, max(clock.top_item, item)
        row.hidden = row.hidden if hidden == _UNCHANGED else hidden > 0
        row.deleted = row.deleted if deleted == _UNCHANGED else deleted > 0
        row.expires = row.expires if expires == _UNCHANGED else expires
        tables.status[item] = NOT_OFFERED if row.hidden or row.deleted else EXPIRING if row.expires else OFFERED


def _described(old: Description, record: ItemRecord | UserRecord) -> Description:
    new = old if record.features is None else Description(record.features, True)
    return Description(patched(new.features, record.patch), new.whole) if record.patch else new


def _changed_names(old: Description, new: Description) -> int:
    """A `name_bit` for each. Values are compared as JSON, since True equals 1."""
    before, after = old.features, new.features
    if not (old.whole and before):
        return EVERY_NAME
    bits = 0
    for name in before | after:
        was, now = before.get(name), after.get(name)
        if was != now or (type(was) is not str and encode(was) != encode(now)):
            bits |= name_bit(facet_name(name))
    return bits


def _chosen(items: Array, places: list[int]) -> Array:
    return items if len(places) == len(items) else items[places]


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._item_tokens, self._user_tokens = TokenRows(store, store.item_tokens), TokenRows(store, store.user_tokens)
        self._facets, self._user_ticks = RowWriter(store.facets), store.tables.users["last_tick"]
        self.items = Descriptions(store.items, "items.described", ITEM_BYTES, store.facets)
        self.users = Descriptions(store.users, "users.described", USER_BYTES, store.user_tokens)
        self.edits, self._edited = EditLog(store.facets), store.tables.items["edited"].data

    def apply_items(self, records: Sequence[ItemRecord], seq: int) -> tuple[Array, ChangedItems | None]:
        """Takes records of distinct items, from this `seq` on. Gives their rows, and what the models should read."""
        store = self._store
        items = store.add_items([record.item for record in records])
        flags = [_UNCHANGED if flag is None else flag for r in records for flag in (r.hidden, r.deleted, r.expires)]
        _set_status(store.tables, items, np.array(flags, np.int64))
        described, descriptions, facets, modelled, features = [], [], [], [], []
        for n, (item, record) in enumerate(zip(items.tolist(), records, strict=True)):
            if record.features is None and record.patch is None:
                continue
            old = self.items.get(item)
            new = _described(old, record)
            parsed = parse_features(new.features, "i:", store.settings.filter_only)
            described.append(n)
            descriptions.append(new)
            facets.append(parsed.facets if new.whole else self._with_unknown(parsed.facets, item, old, record))
            if names := _changed_names(old, new):
                self.edits.note(item, names)
                self._edited[item] = seq + n + 1
            if self._is_for_models(new, record):
                modelled.append(n)
                features.append(parsed)
        if described:
            self.items.put(rows := _chosen(items, described), descriptions)
            self.edits.note_held(self._facets.write(rows, facets))
        if not modelled:
            return items, None
        rows = _chosen(items, modelled)
        return items, ChangedItems(rows, features, self._item_tokens.replace(rows, features))

    def apply_user(self, record: UserRecord) -> int:
        """Gives the user's row."""
        store = self._store
        rows = store.users.add([record.user])[0]
        user: int = rows.item()
        self._user_ticks[user] = store.tick
        if record.features is not None or record.patch is not None:
            self.users.put(rows, [new := _described(self.users.get(user), record)])
            if self._is_for_models(new, record):
                self._user_tokens.replace(rows, [parse_features(new.features, "u:", store.settings.filter_only)])
        return user

    def drop_items(self, dropped: Array) -> None:
        self._item_tokens.drop(dropped)
        rows = np.flatnonzero(dropped)
        self.edits.note_removed(rows[self._store.facets.spans["size"][rows] > 0])

    def drop_users(self, dropped: Array) -> None:
        self._user_tokens.drop(dropped)

    def _is_for_models(self, new: Description, record: ItemRecord | UserRecord) -> bool:
        """Not if they would lose features that are not stored, or if a patch names only what they ignore."""
        ignored = self._store.settings.filter_only
        return new.whole and (record.features is not None or any(name not in ignored for name in record.patch or ()))

    def _with_unknown(self, facets: bytes, item: int, old: Description, record: ItemRecord) -> bytes:
        """Adds the item's facets of features that are not stored."""
        held, known = read_row(self._store.facets, item), [*old.features, *(record.patch or ())]
        unknown = held[~np.isin(held["name"] & NAME_MASK, list(map(facet_name, known)))]
        return (facets + unknown.tobytes())[: MAX_FACETS * FACET.itemsize]
