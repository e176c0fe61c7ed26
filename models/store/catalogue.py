"""Applies item and user records to the store, and tells which items are on offer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec.json import encode

from freshrecall.models.records import ItemRecord, UserRecord
from freshrecall.models.store.descriptions import ITEM_BYTES, USER_BYTES, Description, Descriptions, patched
from freshrecall.models.store.edits import EVERY_NAME, EditLog
from freshrecall.models.store.facets import FACET, MAX_FACETS, NAME_MASK, facet_name, name_bit
from freshrecall.models.store.features import MAX_TOKENS, ParsedFeatures, parse_features
from freshrecall.models.store.shared import EXPIRING, NOT_OFFERED, OFFERED, Store, Tables
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, read_row, resize, row_of, set_row

_UNCHANGED = -1  # in place of a flag or a time

_set_facets = pinned(set_row)


class _NewTokens(NamedTuple):
    """Scratch: the tokens of the record being applied."""

    features: Array
    weights: Array
    orphans: Array  # features that it leaves with no holder


@pinned
@kernel
def _replace_tokens(tokens: Ragged, holders: Array, new: _NewTokens, row: int, count: int) -> int:
    """Returns the number of orphans."""
    for feature in new.features[:count]:
        holders[feature] += 1
    orphans = 0
    for token in row_of(tokens, row):
        holders[token.feature] -= 1
        new.orphans[orphans] = token.feature
        orphans += holders[token.feature] == 0
    resize(tokens, row, count, 0)
    for at, token in enumerate(row_of(tokens, row)):
        token.feature, token.weight = new.features[at], new.weights[at]
    return orphans


@pinned
@kernel
def _set_status(tables: Tables, item: int, hidden: int, deleted: int, expires: int) -> None:
    row, clock = tables.items[item], tables.clock[0]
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
    return sum({name_bit(facet_name(n)) for n in before | after if encode(before.get(n)) != encode(after.get(n))})


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._new = _NewTokens(zeros(MAX_TOKENS, np.int32), zeros(MAX_TOKENS), zeros(MAX_TOKENS + 1, np.int32))
        self._new_facets = zeros(MAX_FACETS, FACET)
        self._new_facet_words = self._new_facets.view(np.uint64)
        self.items = Descriptions(store.items, "items.described", ITEM_BYTES, store.facets)
        self.users = Descriptions(store.users, "users.described", USER_BYTES, store.user_tokens)
        self.edits, self._edited = EditLog(store.facets), store.tables.items["edited"]

    def apply_item(self, record: ItemRecord, seq: int) -> tuple[int, ParsedFeatures | None]:
        """Gives the item's row, and its features if the models should read them again."""
        store = self._store
        item = store.add_items([record.item]).item()
        flags = record.hidden, record.deleted, record.expires
        _set_status(store.tables, item, *(_UNCHANGED if value is None else value for value in flags))
        if record.features is None and record.patch is None:
            return item, None
        old = self.items.get(item)
        self.items.put(item, new := _described(old, record))
        parsed = parse_features(new.features, "i:", store.settings.filter_only)
        self._new_facet_words[: len(parsed.facets)] = parsed.facets
        facets = self._new_facets[: len(parsed.facets) // 2]
        if not new.whole:
            facets = self._with_unknown(facets, item, [*old.features, *(record.patch or ())])
        _set_facets(store.facets, item, facets)
        if names := _changed_names(old, new):
            self.edits.note(item, names, facets)
            self._edited[item] = seq + 1
        if not self._is_for_models(new, record):
            return item, None
        self._set_tokens(store.item_tokens, item, parsed)
        return item, parsed

    def apply_user(self, record: UserRecord) -> int:
        """Gives the user's row."""
        store = self._store
        user = int(store.users.add([record.user])[0][0])
        store.tables.users[user]["last_tick"] = store.tick
        if record.features is not None or record.patch is not None:
            self.users.put(user, new := _described(self.users.get(user), record))
            if self._is_for_models(new, record):
                self._set_tokens(
                    store.user_tokens, user, parse_features(new.features, "u:", store.settings.filter_only)
                )
        return user

    def drop_items(self, dropped: Array) -> None:
        self._drop_tokens(self._store.item_tokens, dropped)
        rows = np.flatnonzero(dropped)
        self.edits.note_removed(rows[self._store.facets.spans["size"][rows] > 0])

    def drop_users(self, dropped: Array) -> None:
        self._drop_tokens(self._store.user_tokens, dropped)

    def _is_for_models(self, new: Description, record: ItemRecord | UserRecord) -> bool:
        """Not if they would lose features that are not stored, or if a patch names only what they ignore."""
        ignored = self._store.settings.filter_only
        return new.whole and (record.features is not None or any(name not in ignored for name in record.patch or ()))

    def _with_unknown(self, facets: Array, item: int, known: list[str]) -> Array:
        """Adds the item's facets of features that are not stored."""
        held = read_row(self._store.facets, item)
        unknown = held[~np.isin(held["name"] & NAME_MASK, list(map(facet_name, known)))]
        return np.concatenate([facets, unknown]).astype(FACET)[:MAX_FACETS]

    def _set_tokens(self, tokens: Ragged, row: int, parsed: ParsedFeatures) -> None:
        store, count = self._store, len(parsed.tokens)
        self._new.features[:count] = store.features.add(parsed.tokens)[0]
        self._new.weights[:count] = parsed.weights
        if orphans := _replace_tokens(tokens, store.holders, self._new, row, count):
            store.features.release(self._new.orphans[:orphans])

    def _drop_tokens(self, tokens: Ragged, dropped: Array) -> None:
        """A feature goes with its last holder, so a forgotten user's values leave no text behind."""
        rows, orphans = np.flatnonzero(dropped), []
        for row in rows[tokens.spans["size"][rows] > 0].tolist():
            count = _replace_tokens(tokens, self._store.holders, self._new, row, 0)
            orphans += self._new.orphans[:count].tolist()
        if orphans:
            self._store.features.release(np.array(orphans))
