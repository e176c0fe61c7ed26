"""The store: the clock, the id tables, histories and the catalogue's rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.records import MAX_ID_BYTES
from freshrecall.models.settings import ModelSettings
from freshrecall.models.store.facets import FACET, MAX_FACETS
from freshrecall.models.store.features import CONTEXT_TOKENS, MAX_TOKENS, TOKEN, TOKEN_BYTES
from freshrecall.models.store.names import ItemNames
from freshrecall.state.jit.kernel import inlined
from freshrecall.state.jit.simd import CACHE_LINE, prefetch
from freshrecall.state.storage.records import Records
from freshrecall.state.tables.arrays import Array, record
from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.inventory import Inventory
from freshrecall.state.tables.ragged import Ragged

TICK = 1024  # records between two rounds of upkeep, such as checking the caps
VISITORS = TICK  # the user table's last rows, in which users on disk answer questions
_SPARE_USERS = 2 * TICK + VISITORS  # rows beyond the cap, with those for users who come back only to be dropped
SEEN_KEPT = 5000  # items in a user's history, and in their dislikes
REPEATS_KEPT = 2048  # items that a user has had more than once
SHOWN_KEPT = 256  # impressions
RECENT = 24  # recent items that describe a user, in an example and in a query
RECENT_SECONDS = 180 * 86_400  # an item from longer than this before the newest is not recent
SESSION_SECONDS = 3600  # events further apart than this are in different sessions
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_SUSPECTS = 64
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
    live_steps="i8",  # the steps that were not backfilled. Frequencies and trends are counted in these
    present_ms="i8",  # the time that the traffic has reached. `training/timeline.py` keeps this and the next four
    site_ms="i8",  # a clock that follows the present, but never goes back, and stands still in long silences
    silence_ms="f8",  # the longest of the recent gaps between events
    witnesses="f8",  # events that were on time, decaying
    log_pause="f8",  # the mean of log2 of the milliseconds between a user's visits in a session
    log_length="f8",  # and of the length of a clicking user's history. `training/trust.py` keeps this and the next
    new_share="f8",  # of clicks that come from new accounts
)
USER = record(
    last_tick="i8",  # of the user's last record
    ms="i8",  # of their newest positive event
    activity="f4",  # positive events, halving each day
    visits="i4",  # distinct times of positive events
)
ITEM = record(
    clicks="i8",
    expires="i8",
    edited="i8",  # the `seq` after its features last changed
    last_tick="u4",
    repeats="u4",  # clicks by users who had it on an earlier visit
    streak="u2",  # clicks by new accounts since its last by a known one
    hidden="?",
    deleted="?",
    catalogued="?",  # an item record has named it
)
REPEAT = record(
    item="i4",
    count="i4",  # visits with it
    recent="f4",  # the same, decaying at each visit, as of the last one with it
    first_seconds="u4",
)


class Tables(NamedTuple):
    """The part of the store that kernels are given."""

    clock: Array
    users: Array
    items: Array
    status: Array  # by item: its flags in one byte, for the eligibility rule
    suspects: Array  # the items that last had a streak of new accounts, newest first
    seen: Ragged  # by user, as are the rest
    repeats: Ragged  # of the seen items that were had on several visits, in no order
    disliked: Ragged
    shown: Ragged
    contexts: Array  # the tokens of the last context that came with a positive event


@inlined
def prefetch_tokens(tokens: Ragged, row: int) -> None:
    """Loads the first two cache lines of a row's tokens. Prefetch its span earlier."""
    prefetch(tokens.cells, tokens.spans[row].start)
    prefetch(tokens.cells, tokens.spans[row].start + _TOKENS_PER_LINE)


class Store:
    def __init__(self, settings: ModelSettings, inventory: Inventory) -> None:
        self.settings, self.inventory = settings, inventory
        self.users = IdTable(inventory, "users", settings.max_users, _SPARE_USERS, MAX_ID_BYTES)
        self.items = IdTable(inventory, "items", settings.max_items, TICK, MAX_ID_BYTES)
        self.features = IdTable(inventory, "features", settings.max_features, TICK * MAX_TOKENS, TOKEN_BYTES)
        entries = settings.max_history + TICK * SEEN_KEPT
        self.tables = Tables(
            clock=inventory.add("clock", 1, CLOCK),
            users=self.users.column("users.rows", USER),
            items=self.items.column("items.rows", ITEM),
            status=self.items.column("items.status", np.uint8),
            suspects=inventory.add("items.suspects", _SUSPECTS, np.int32),
            seen=self.users.ragged("seen", np.int64, entries),
            repeats=self.users.ragged("repeats", REPEAT, entries),
            disliked=self.users.ragged("disliked", np.int64, entries),
            shown=self.users.ragged("shown", np.int64, entries),
            contexts=self.users.column("users.contexts", np.uint16, CONTEXT_TOKENS),
        )
        self.clock = self.tables.clock[0]
        self._seq, self._tick = self.tables.clock["seq"], self.tables.clock["tick"]
        self.advance(0)
        self.item_tokens = self.items.ragged("item_tokens", TOKEN, self.items.capacity * MAX_TOKENS)
        self.user_tokens = self.users.ragged("user_tokens", TOKEN, self.users.capacity * MAX_TOKENS)
        self.facets = self.items.ragged("facets", FACET, self.items.capacity * MAX_FACETS)
        self.holders = self.features.column("features.holders", np.int32)  # how many items and users have a feature
        self.item_names, self.records = ItemNames(self.items), Records(inventory, "idle.records")
        # By row: the table's count of evictions when the row was last evicted. It outlasts the row's id.
        self.items_evicted_at = inventory.add("items.evicted_at", self.items.capacity, np.int64, self.items.used)
        self.features_evicted_at = inventory.add(
            "features.evicted_at", self.features.capacity, np.int64, self.features.used
        )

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

    def offered(self, now: int, step: int = 1) -> Array:
        """For every `step`th row: whether the item is neither hidden, deleted nor expired."""
        status = self.tables.status[: self.items.used() : step]
        offered: Array = status == OFFERED
        expiring = np.flatnonzero(status == EXPIRING)
        offered[expiring] = now < self.tables.items["expires"][expiring * step]
        return offered

    def add_items(self, names: list[str]) -> Array:
        """The items' rows, created where needed."""
        rows, created = self.items.add(names)
        if created:
            self.item_names.forget(rows[created])
        return rows
