"""Applies item and user records to the store, and tells which items are on offer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.records import ItemRecord, UserRecord
from freshrecall.models.store.features import FACET, MAX_FACETS, MAX_TOKENS, ParsedFeatures, parse_features
from freshrecall.models.store.shared import EXPIRING, NOT_OFFERED, OFFERED, Store, Tables
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, resize, row_of, set_row

_UNCHANGED = -1  # in place of a flag or a time
_EDITS_KEPT = 1 << 16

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


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._new = _NewTokens(zeros(MAX_TOKENS, np.int32), zeros(MAX_TOKENS), zeros(MAX_TOKENS + 1, np.int32))
        self._new_facets = zeros(MAX_FACETS, FACET)
        self._new_facet_words = self._new_facets.view(np.uint64)
        self.edits = 0  # changes to items' facets in this process. Cached filters follow them; they are not state
        self._edited = zeros(_EDITS_KEPT, np.int64)  # the rows of the latest, as a ring

    def apply_item(self, record: ItemRecord) -> tuple[int, ParsedFeatures | None]:
        """Gives the item's row, and its features if the record has any."""
        store = self._store
        item = store.add_items([record.item]).item()
        flags = record.hidden, record.deleted, record.expires
        _set_status(store.tables, item, *(_UNCHANGED if value is None else value for value in flags))
        if record.features is None:
            return item, None
        parsed = parse_features(record.features, "i:", store.settings.filter_only)
        self._set_tokens(store.item_tokens, item, parsed)
        self._new_facet_words[: len(parsed.facets)] = parsed.facets
        _set_facets(store.facets, item, self._new_facets[: len(parsed.facets) // 2])
        self._edited[self.edits % _EDITS_KEPT] = item
        self.edits += 1
        return item, parsed

    def apply_user(self, record: UserRecord) -> None:
        store = self._store
        user = int(store.users.add([record.user])[0][0])
        store.tables.users[user]["last_tick"] = store.tick
        self._set_tokens(store.user_tokens, user, parse_features(record.features, "u:", store.settings.filter_only))

    def drop_items(self, dropped: Array) -> None:
        self._drop_tokens(self._store.item_tokens, dropped)
        self.edits += _EDITS_KEPT + 1  # more than the ring holds, so every cached filter starts again

    def drop_users(self, dropped: Array) -> None:
        self._drop_tokens(self._store.user_tokens, dropped)

    def edited_since(self, edits: int) -> Array | None:
        """The rows whose facets changed since `self.edits` had this value. None if that is too long ago."""
        if self.edits - edits > _EDITS_KEPT:
            return None
        return self._edited[np.arange(edits, self.edits) % _EDITS_KEPT]

    def offered(self, now: int) -> Array:
        """By row: whether the item is neither hidden, deleted nor expired."""
        tables = self._store.tables
        status = tables.status[: self._store.items.used()]
        offered: Array = status == OFFERED
        expiring = np.flatnonzero(status == EXPIRING)
        offered[expiring] = now < tables.items["expires"][expiring]
        return offered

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
