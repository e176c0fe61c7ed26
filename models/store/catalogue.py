"""Applies item and user records, and answers which items are on offer and which pass a filter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrecall.models.channels.base import Channel
from freshrecall.models.records import Features, ItemRecord, UserRecord
from freshrecall.models.store.features import MOST_FACETS, MOST_TOKENS, Described, describe, facet, members
from freshrecall.models.store.shared import EXPIRING, NOT_OFFERED, OFFERED, TICK, Tables, World
from freshrecall.state.jit.kernel import bind, kernel
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, resize, row_of

_FILTERS_KEPT = 256


class _Staged(NamedTuple):
    features: Array
    weights: Array
    facets: Array
    unheld: Array


@kernel
def _replace_tokens(tokens: Ragged, holders: Array, new: _Staged, row: int, count: int) -> int:
    """Returns how many features nobody holds any more, having written them to `new.unheld`."""
    for feature in new.features[:count]:
        holders[feature] += 1
    freed = 0
    for token in row_of(tokens, row):
        holders[token.feature] -= 1
        new.unheld[freed] = token.feature
        freed += holders[token.feature] == 0
    resize(tokens, row, count, 0)
    for at, token in enumerate(row_of(tokens, row)):
        token.feature, token.weight = new.features[at], new.weights[at]
    return freed


@kernel
def _replace_facets(facets: Ragged, new: _Staged, item: int, count: int) -> None:
    resize(facets, item, count, 0)
    for at, held in enumerate(row_of(facets, item)):
        held.name, held.value = new.facets[2 * at], new.facets[2 * at + 1]


@kernel
def _set_status(tables: Tables, item: int, hidden: int, deleted: int, expires: int) -> None:
    """A negative argument leaves its field as it is."""
    row, clock = tables.items[item], tables.clock[0]
    row.used, clock.top_item = clock.seq // TICK + 1, max(clock.top_item, item)
    row.hidden = row.hidden if hidden < 0 else hidden > 0
    row.deleted = row.deleted if deleted < 0 else deleted > 0
    row.expires = row.expires if expires < 0 else expires
    tables.status[item] = NOT_OFFERED if row.hidden or row.deleted else EXPIRING if row.expires else OFFERED


@kernel
def _match(facets: Ragged, wanted: Array, items: Array, out: Array) -> None:
    """Flags the items that have any of the facet values in `wanted`."""
    for item in items:
        out[item] = False
        for held in row_of(facets, item):
            for value in wanted:
                out[item] |= held.value == value


class Catalogue:
    def __init__(self, world: World, channels: Sequence[Channel]) -> None:
        self._world, self._channels = world, channels
        rows = zeros(MOST_TOKENS, np.int32), zeros(MOST_TOKENS + 1, np.int32)
        self._staged = staged = _Staged(rows[0], zeros(MOST_TOKENS), zeros(2 * MOST_FACETS, np.uint64), rows[1])
        self._replace_item_tokens = bind(_replace_tokens, world.item_tokens, world.holders, staged)
        self._replace_user_tokens = bind(_replace_tokens, world.user_tokens, world.holders, staged)
        self._replace_facets = bind(_replace_facets, world.facets, staged)
        self._set_status = bind(_set_status, world.tables)
        self._matches: dict[tuple[int, ...], tuple[Array, int]] = {}  # flags, and how much of `_edited` they cover
        self._edited: list[int] = []

    def apply_item(self, record: ItemRecord) -> None:
        item = self._world.add_items([record.item]).item()
        self._set_status(
            item, *(-1 if value is None else value for value in (record.hidden, record.deleted, record.expires))
        )
        if record.features is not None:
            described = describe(record.features, "i:")
            self._release(self._replace_item_tokens(item, self._stage(described)))
            self._staged.facets[: len(described.facets)] = described.facets
            self._replace_facets(item, len(described.facets) // 2)
            self._note_edit(item)
            for channel in self._channels:
                channel.catalogued(item, described)

    def apply_user(self, record: UserRecord, tick: int) -> None:
        user = int(self._world.users.add([record.user])[0][0])
        self._world.tables.users[user]["used"] = tick
        self._release(self._replace_user_tokens(user, self._stage(describe(record.features, "u:"))))

    def drop_items(self, rows: Array) -> None:
        self._drop(self._world.item_tokens, rows)
        self._matches.clear()

    def drop_users(self, rows: Array) -> None:
        self._drop(self._world.user_tokens, rows)

    def offered(self, now: int) -> Array:
        """By row: whether the item is neither hidden, deleted nor expired."""
        tables = self._world.tables
        status = tables.status[: self._world.items.used()]
        offered: Array = status == OFFERED
        expiring = np.flatnonzero(status == EXPIRING)
        offered[expiring] = now < tables.items["expires"][expiring]
        return offered

    def matching(self, conditions: Features, out: Array) -> None:
        """Flags, by row, the items that meet every condition."""
        used = self._world.items.used()
        out[:used] = True
        for name, values in conditions.items():
            wanted = tuple(facet(name, value) for value in members(values))
            flags, covered = self._matches.pop(wanted, (None, 0))
            rows = np.arange(used) if flags is None else np.array(self._edited[covered:], np.int64)
            flags = zeros(self._world.items.capacity, np.bool_) if flags is None else flags
            if len(rows):
                _match(self._world.facets, np.array(wanted, np.uint64), rows, flags)
            self._matches[wanted] = flags, len(self._edited)
            if len(self._matches) > _FILTERS_KEPT:
                del self._matches[next(iter(self._matches))]
            out[:used] &= flags[:used]

    def _note_edit(self, item: int) -> None:
        if not self._matches or len(self._edited) > self._world.items.used():
            self._edited.clear()
            self._matches.clear()
        self._edited.append(item)

    def _stage(self, described: Described) -> int:
        count = len(described.tokens)
        self._staged.features[:count] = self._world.features.add(described.tokens)[0]
        self._staged.weights[:count] = described.weights
        return count

    def _release(self, count: int) -> None:
        if count:
            self._world.features.release(self._staged.unheld[:count])

    def _drop(self, tokens: Ragged, rows: Array) -> None:
        """A feature goes with its last holder, so a forgotten user's values leave no text behind."""
        replace = self._replace_item_tokens if tokens is self._world.item_tokens else self._replace_user_tokens
        unheld = []
        for row in rows[tokens.spans["size"][rows] > 0].tolist():
            unheld += self._staged.unheld[: replace(row, 0)].tolist()
        if unheld:
            self._world.features.release(np.array(unheld))
