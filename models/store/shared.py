"""The store: the clock, the id tables, histories and the catalogue's rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.records import MAX_ID_BYTES
from freshrecall.models.settings import ModelSettings
from freshrecall.models.store.features import FACET, MAX_FACETS, MAX_TOKENS, TOKEN, TOKEN_BYTES
from freshrecall.state.jit.kernel import inlined
from freshrecall.state.jit.simd import CACHE_LINE, prefetch
from freshrecall.state.tables.arrays import Array, record
from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.inventory import Inventory
from freshrecall.state.tables.ragged import Ragged

TICK = 1024  # records between two rounds of upkeep, such as checking the caps
SEEN_KEPT = 5000  # items in a user's history, and in their dislikes
SHOWN_KEPT = 256  # impressions
CONTEXT = 24  # recent items that describe a user, in an example and in a query
SESSION_SECONDS = 3600  # events further apart than this are in different sessions
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_TOKENS_PER_LINE = CACHE_LINE // TOKEN.itemsize
NOT_OFFERED, OFFERED, EXPIRING = 0, 1, 2  # an item's status

CLOCK = record(
    seq="i8",  # records applied
    tick="i8",  # the one that the next record falls in, counted from 1
    events="i8",  # interactions learned
    retries="i8",  # interactions left out, because their id was known
    steps="i8",  # positive events that the channels learned from
    ms="i8",  # the newest event's time
    top_item="i8",  # the highest row that a record has reached; the id table runs ahead of the events
)
USER = record(
    last_tick="i8",  # of the user's last record
    ms="i8",  # of their newest positive event
    activity="f4",  # positive events, halving each day
)
ITEM = record(last_tick="i8", clicks="i8", expires="i8", hidden="?", deleted="?")


class Tables(NamedTuple):
    """The part of the store that kernels are given."""

    clock: Array
    users: Array
    items: Array
    status: Array  # by item: its flags in one byte, for the eligibility rule
    seen: Ragged  # by user, as are the rest
    disliked: Ragged
    shown: Ragged


@inlined
def prefetch_tokens(tokens: Ragged, row: int) -> None:
    """Loads the first two cache lines of a row's tokens. Prefetch its span earlier."""
    prefetch(tokens.cells, tokens.spans[row].start)
    prefetch(tokens.cells, tokens.spans[row].start + _TOKENS_PER_LINE)


class Store:
    def __init__(self, settings: ModelSettings, inventory: Inventory) -> None:
        self.settings, self.inventory = settings, inventory
        self.users = IdTable(inventory, "users", settings.max_users, TICK, MAX_ID_BYTES)
        self.items = IdTable(inventory, "items", settings.max_items, TICK, MAX_ID_BYTES)
        self.features = IdTable(inventory, "features", settings.max_features, TICK * MAX_TOKENS, TOKEN_BYTES)
        entries = settings.max_history + TICK * SEEN_KEPT
        self.tables = Tables(
            clock=inventory.add("clock", 1, CLOCK),
            users=self.users.column("users.rows", USER),
            items=self.items.column("items.rows", ITEM),
            status=self.items.column("items.status", np.uint8),
            seen=self.users.ragged("seen", np.int64, entries),
            disliked=self.users.ragged("disliked", np.int64, entries),
            shown=self.users.ragged("shown", np.int64, entries),
        )
        self.clock = self.tables.clock[0]
        self._seq, self._tick = self.tables.clock["seq"], self.tables.clock["tick"]
        self.advance(0)
        self.item_tokens = self.items.ragged("item_tokens", TOKEN, self.items.capacity * MAX_TOKENS)
        self.user_tokens = self.users.ragged("user_tokens", TOKEN, self.users.capacity * MAX_TOKENS)
        self.facets = self.items.ragged("facets", FACET, self.items.capacity * MAX_FACETS)
        self.holders = self.features.column("features.holders", np.int32)  # how many items and users have a feature
        self.item_names = np.full(self.items.used() + TICK, None, object)  # by row, for writing lists
        held = self.items.held()
        self.item_names[held] = np.array(self.items.names(held), object)

    @property
    def seq(self) -> int:
        return int(self._seq[0])

    @property
    def tick(self) -> int:
        return int(self._tick[0])

    def advance(self, records: int) -> None:
        seq = self.seq + records
        self._seq[0], self._tick[0] = seq, seq // TICK + 1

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
