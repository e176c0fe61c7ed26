"""Lists that need no model, to set the engine's figures against.

    popular     The items with the most positive events so far.
    trending    The same, with each event's weight halving in every half-life.
    own_items   The user's items, by the number of visits that had them and then newest first; after those, trending.

They leave out what is withdrawn, disliked, or barred by the profile's rule for repeats. Its other rules play no part.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, filterfalse, islice

import numpy as np

from freshrecall.models.engine import Engine
from freshrecall.models.evaluation.protocol import Protocol, allows_repeats
from freshrecall.models.kinds import DISLIKE, SEEN
from freshrecall.models.records import Events, ItemRecord
from freshrecall.models.settings import Profile
from freshrecall.models.store.shared import HOUR_MS
from freshrecall.models.views import HistoryEntry
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ragged import read_row

POPULAR, TRENDING, OWN_ITEMS = "popular", "trending", "own_items"
_FIRST_LEADERS = 128


class Leaderboard:
    """Rows in the order of scores that only rise. So the leaders are among the last leaders and the rows that rose.

    `add` is the ufunc that joins an amount to a score. Of equal scores, the lower row comes first.
    """

    def __init__(self, add: np.ufunc) -> None:
        self._add, self._scores, self._rows = add, np.empty(0), 0
        self._leaders, self._kept = np.empty(0, np.int64), _FIRST_LEADERS

    def raise_scores(self, rows: Array, amounts: Array | float) -> None:
        """Rows are numbered from 0 up, with no gaps."""
        self._rows = max(self._rows, int(rows.max()) + 1)
        if self._rows > len(self._scores):
            self._scores = np.append(self._scores, np.full(self._rows, self._add.identity))
        self._add.at(self._scores, rows, amounts)
        running = np.sort(np.concatenate([self._leaders, rows]))
        self._leaders = self._best(running[np.append(True, running[1:] != running[:-1])])  # np.unique is slower

    def __iter__(self) -> Iterator[int]:
        """Every row, best first. More leaders are kept from the time that a caller reads past them."""
        yield from self._leaders.tolist()
        while (given := len(self._leaders)) < self._rows:
            self._kept *= 2
            self._leaders = self._best(np.arange(self._rows))
            yield from self._leaders[given:].tolist()

    def _best(self, rows: Array) -> Array:
        best: Array = rows[np.argsort(-self._scores[rows], kind="stable")[: self._kept]]
        return best


class Baselines:
    """`engine` says what is withdrawn, and how often a user has had an item."""

    def __init__(self, engine: Engine, profile: Profile, protocol: Protocol) -> None:
        self._engine, self._profile, self._half_life_ms = engine, profile, protocol.half_life * HOUR_MS
        self.names = [POPULAR, TRENDING, *[OWN_ITEMS] * (allows_repeats(profile) and protocol.task != "first")]
        self._row_of: dict[str, int] = {}
        self._items: list[str] = []
        # Trending holds the logarithm of the sum of 2 ** (time / half-life), which orders items as decayed counts do.
        self._popular, self._trending = Leaderboard(np.add), Leaderboard(np.logaddexp2)
        self._newest = 0
        self._withdrawn: set[str] = set()
        self._changes_at: list[int] = []  # a heap of the times from which `_withdrawn` is out of date

    def learn(self, events: Events) -> None:
        """Takes positive events. One with no time, or a late one, counts as of the newest time."""
        if not events:
            return
        for item in filterfalse(self._row_of.__contains__, events.items):
            self._row_of[item] = len(self._items)
            self._items.append(item)
        rows = np.array([self._row_of[item] for item in events.items])
        times = np.maximum.accumulate([self._newest, *events.ts])[1:]
        self._newest = int(times[-1])
        self._popular.raise_scores(rows, 1.0)
        self._trending.raise_scores(rows, times / self._half_life_ms)

    def item_changed(self, record: ItemRecord) -> None:
        if (record.hidden, record.deleted, record.expires) != (None, None, None):
            for time in {0, record.expires or 0}:
                heapq.heappush(self._changes_at, time)

    def lists(self, user: str, seen: Sequence[HistoryEntry], now: int) -> list[list[str]]:
        """One for each of `names`. `seen` is the user's history, newest first, without impressions."""
        barred, withdrawn = self._barred(seen, now), self._withdrawn_at(now)

        def offer(items: Iterable[str]) -> list[str]:
            allowed = filterfalse(withdrawn.__contains__, filterfalse(barred.__contains__, items))
            return list(islice(allowed, self._profile.k))

        lists = [offer(map(self._items.__getitem__, board)) for board in (self._popular, self._trending)]
        if OWN_ITEMS in self.names:
            lists.append(offer(dict.fromkeys(chain(self._own_items(user, seen), lists[-1]))))
        return lists

    def _barred(self, seen: Sequence[HistoryEntry], now: int) -> set[str]:
        if not allows_repeats(self._profile):
            return {entry.item for entry in seen}
        waits = (None if entry.kind == DISLIKE else self._profile.repeat_seconds(entry.kind) for entry in seen)
        return {
            entry.item
            for entry, wait in zip(seen, waits, strict=True)
            if wait is None or max(now - entry.ts, 0) < 1000 * wait
        }

    def _withdrawn_at(self, now: int) -> set[str]:
        if self._changes_at and self._changes_at[0] <= now:
            self._withdrawn = self._engine.withdrawn(now)
            while self._changes_at and self._changes_at[0] <= now:
                heapq.heappop(self._changes_at)
        return self._withdrawn

    def _own_items(self, user: str, seen: Sequence[HistoryEntry]) -> list[str]:
        store = self._engine.store
        with self._engine.idle.visiting_one(user) as row:
            repeats = read_row(store.tables.repeats, row).copy()
        visits = dict(zip(store.item_names[repeats["item"]], repeats["count"].tolist(), strict=True))
        return sorted((entry.item for entry in seen if entry.kind != SEEN), key=lambda item: -visits.get(item, 1))
