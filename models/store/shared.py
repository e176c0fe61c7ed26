"""What all channels share: the clock, the id tables, histories and the catalogue."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.records import MAX_ID_BYTES
from freshrecall.models.settings import ModelSettings
from freshrecall.models.store.features import FACET, MOST_FACETS, MOST_TOKENS, TOKEN, TOKEN_BYTES
from freshrecall.state.tables.arrays import Array, Arrays, record
from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.ragged import Ragged

TICK = 1024  # records between two checks of the caps
SEEN_KEPT = 5000  # per user, as for dislikes
SHOWN_KEPT = 256
NOT_OFFERED, OFFERED, EXPIRING = 0, 1, 2  # an item's status

CLOCK = record(
    seq="i8",  # records applied
    events="i8",  # interactions learned
    retries="i8",
    steps="i8",  # positive events that the channels learned from
    ms="i8",  # the newest event's time
    top_item="i8",  # the highest row that a record has reached; the id table runs ahead of the events
)
USER = record(used="i8", ms="i8", activity="f4")  # `used` is the tick of the last record, counted from 1
ITEM = record(used="i8", clicks="i8", expires="i8", hidden="?", deleted="?")


class Tables(NamedTuple):
    clock: Array
    users: Array
    items: Array
    status: Array
    seen: Ragged
    disliked: Ragged
    shown: Ragged


class World:
    def __init__(self, settings: ModelSettings, arrays: Arrays) -> None:
        self.settings, self.arrays = settings, arrays
        self.users = IdTable(arrays, "users", settings.max_users, TICK, MAX_ID_BYTES)
        self.items = IdTable(arrays, "items", settings.max_items, TICK, MAX_ID_BYTES)
        self.features = IdTable(arrays, "features", settings.max_features, TICK * MOST_TOKENS, TOKEN_BYTES)
        entries = settings.max_history + TICK * SEEN_KEPT
        self.tables = Tables(
            clock=arrays.add("clock", 1, CLOCK),
            users=self.users.column("users.rows", USER),
            items=self.items.column("items.rows", ITEM),
            status=self.items.column("items.status", np.uint8),
            seen=self.users.ragged("seen", np.int64, entries),
            disliked=self.users.ragged("disliked", np.int64, entries),
            shown=self.users.ragged("shown", np.int64, entries),
        )
        self.clock = self.tables.clock[0]
        self.item_tokens = self.items.ragged("item_tokens", TOKEN, self.items.capacity * MOST_TOKENS)
        self.user_tokens = self.users.ragged("user_tokens", TOKEN, self.users.capacity * MOST_TOKENS)
        self.facets = self.items.ragged("facets", FACET, self.items.capacity * MOST_FACETS)
        self.holders = self.features.column("features.holders", np.int32)  # items and users that have it
        self.item_names = np.full(self.items.used() + TICK, None, object)  # by row, for writing lists
        held = self.items.held()
        self.item_names[held] = np.array(self.items.names(held), object)

    @property
    def histories(self) -> tuple[Ragged, Ragged, Ragged]:
        return self.tables.seen, self.tables.disliked, self.tables.shown

    def add_items(self, names: list[str]) -> Array:
        """The items' rows, created where needed."""
        rows, created = self.items.add(names)
        if created:
            if self.items.used() > len(self.item_names):
                self.item_names = np.concatenate([self.item_names, np.full(self.items.used(), None, object)])
            for at in created:
                self.item_names[rows[at]] = names[at]
        return rows
