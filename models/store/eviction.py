"""Keeps every store within its cap. A row is reused only after all references to it are gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.shared import World
from freshrecall.models.training import sampling
from freshrecall.state.jit.kernel import long_kernel
from freshrecall.state.tables import history
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.ragged import Ragged, resize, row_of


class Holder(Protocol):
    """Something that refers to users and items by row."""

    def drop_items(self, dropped: Array) -> None: ...
    def drop_users(self, dropped: Array) -> None: ...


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
    def __init__(
        self, world: World, catalogue: Catalogue, sampler: sampling.Sampler, holders: Sequence[Holder]
    ) -> None:
        self._world, self._catalogue, self._sampler, self._holders = world, catalogue, sampler, holders

    def enforce(self) -> None:
        world = self._world
        users, items, features = world.users, world.items, world.features
        if len(users) > users.cap:
            self.drop_users(users.stalest(world.tables.users["used"]))
        while self._history_entries() > world.settings.max_history:
            self.drop_users(users.stalest(world.tables.users["used"], len(users) // 16 + 1))
        if len(items) > items.cap:
            self._drop_items(items.stalest(self._item_priority()))
        if len(features) > features.cap:
            rows = features.stalest(world.holders)
            _drop_tokens(world.item_tokens, items.used(), _flags(features, rows))
            _drop_tokens(world.user_tokens, users.used(), _flags(features, rows))
            features.release(rows)
        for table in (users, items, features):
            table.compact()

    def drop_users(self, rows: Array) -> None:
        dropped = _flags(self._world.users, rows)
        for holder in self._holders:
            holder.drop_users(dropped)
        self._catalogue.drop_users(rows)
        self._world.users.release(rows)

    def _history_entries(self) -> int:
        """A history keeps its room when its items are evicted, so room counts too once most of it is empty."""
        usages = [entries.usage[0].item() for entries in self._world.histories]
        return int(max(sum(cells for _, _, cells in usages), sum(held for _, held, _ in usages) // 3))

    def _item_priority(self) -> Array:
        """Withdrawn items go last, since a late click would bring an evicted one back. They may fill half the table."""
        rows = self._world.tables.items[: self._world.items.used()]
        priority: Array = rows["used"].copy()
        expired = (rows["expires"] > 0) & (rows["expires"] <= self._world.clock["ms"])
        withdrawn = np.flatnonzero(rows["hidden"] | rows["deleted"] | expired)
        newest = withdrawn[np.argsort(priority[withdrawn], kind="stable")][-(self._world.items.cap // 2) :]
        priority[newest] += 1 << 50
        return priority

    def _drop_items(self, rows: Array) -> None:
        world, dropped = self._world, _flags(self._world.items, rows)
        for holder in self._holders:
            holder.drop_items(dropped)
        for entries in world.histories:
            history.drop_items(entries, world.users.used(), dropped)
        sampling.drop_items(self._sampler, dropped)
        self._catalogue.drop_items(rows)
        world.items.release(rows)
        world.item_names[rows] = None
