"""Tables that give each id a row. Ids are compared byte for byte, so two never share a row."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.hashing import COUNTS, PROBE, SLOT, HashTable, find_many, find_one, rehash, unlink
from freshrecall.state.tables.inventory import Inventory
from freshrecall.state.tables.ragged import Ragged, clear_rows, compact, ragged

EVICTED_SHARE = 16  # one row in this many goes at once, since each eviction reads every store that names rows
_CHUNK = 4096  # ids looked up in one kernel call


def lowest(rows: Array, priority: Array, count: int) -> Array:
    """So many of these rows, in order. `priority` is by row, and ties go by row."""
    if count >= len(rows):
        return rows
    priorities = priority[rows]
    limit = np.partition(priorities, count - 1)[count - 1]
    lower = rows[priorities < limit]
    return np.sort(np.concatenate([lower, rows[priorities == limit][: count - len(lower)]]))


class IdTable:
    """Ids and the per-row arrays that belong to them. Releasing a row empties it in all of those.

    `cap` is enforced by the owner, who may add `slack` ids between two checks. `longest` is the most bytes in an
    id. Any number of threads may look ids up at once, while none adds or releases any.
    """

    def __init__(self, inventory: Inventory, name: str, cap: int, slack: int, longest: int) -> None:
        self.cap, self._inventory = cap, inventory
        self._counts = inventory.add(f"{name}.counts", 1, COUNTS)
        self._top, self._free = self._counts["top"], self._counts["free"]
        self.capacity = max(cap, self.used()) + slack + 1
        self.parts: dict[str, Array | Ragged] = {}  # by name: all that a row has, but its id
        self._table = HashTable(
            text=ragged(inventory, f"{name}.ids", np.uint8, self.capacity, self.used, self.capacity * longest),
            counts=self._counts,
            free=inventory.adopt(f"{name}.free", zeros(self.capacity, np.int32), lambda: int(self._free[0])),
            slots=zeros(4 * (self.capacity + _CHUNK), SLOT),
            mask=zeros(1, np.int64),
            salt=secrets.randbits(63),
        )
        self._room = 0  # ids that can be added before the hash table is half full
        self._make_room(_CHUNK)

    @property
    def text(self) -> Ragged:
        """Each row's id, in UTF-8."""
        return self._table.text

    def __len__(self) -> int:
        return int(self._top[0] - self._free[0])

    def used(self) -> int:
        """One more than the highest row."""
        return int(self._top[0]) + 1

    @property
    def evicted(self) -> int:
        return int(self._counts["evicted"][0])

    def column(self, name: str, dtype: DTypeLike = np.float32, *shape: int) -> Array:
        """A stored array with a row per id."""
        self.parts[name] = column = self._inventory.adopt(name, zeros((self.capacity, *shape), dtype), self.used)
        return column

    def ragged(self, name: str, dtype: DTypeLike, most: int) -> Ragged:
        """A stored row of any length per id. `most` bounds the cells of all rows together."""
        self.parts[name] = cells = ragged(self._inventory, name, dtype, self.capacity, self.used, most)
        return cells

    def find(self, name: str) -> int:
        """The id's row, or 0."""
        return find_one(self._table, name.encode())

    def rows(self, names: Sequence[str]) -> Array:
        """The ids' rows, with 0 for unknown ones."""
        return self._look_up(names, False)[0]

    def add(self, names: Sequence[str]) -> tuple[Array, list[int]]:
        """The ids' rows, created where needed, and the positions in `names` that created one. "" gets row 0."""
        self._make_room(len(names))
        rows, created = self._look_up(names, True)
        self._room -= len(created)
        return rows, created

    def names(self, rows: Array) -> list[str]:
        spans, text = self._table.text.spans[rows], self._table.text.cells.data
        return [
            str(text[a : a + n], "utf-8") for a, n in zip(spans["start"].tolist(), spans["size"].tolist(), strict=True)
        ]

    def held(self, start: int = 0, stop: int | None = None) -> Array:
        """The rows that have an id."""
        return start + np.flatnonzero(self._table.text.spans["size"][: self.used()][start:stop])

    def choose_evictions(self, priority: Array) -> Array:
        """The rows of lowest priority: as many as exceed the cap, and a share more. It counts them as evicted."""
        rows = lowest(self.held(), priority, len(self) - self.cap + self.cap // EVICTED_SHARE)
        self._counts["evicted"] += len(rows)
        return rows

    def release(self, rows: Array) -> None:
        """Frees distinct rows for reuse."""
        unlink(self._table, rows.astype(np.int64))
        for part in (self.text, *self.parts.values()):
            if isinstance(part, Ragged):
                clear_rows(part, rows)
            else:
                part[rows] = 0
        free = int(self._free[0])
        self._table.free[free : free + len(rows)] = rows[::-1]
        self._free += len(rows)
        self._room += len(rows)

    def compact(self, always: bool = False) -> None:
        for part in (self.text, *self.parts.values()):
            if isinstance(part, Ragged):
                compact(part, self.used(), always)

    def _look_up(self, names: Sequence[str], create: bool) -> tuple[Array, list[int]]:
        rows, created = np.empty(len(names), np.int32), []
        for start in range(0, len(names), _CHUNK):
            chunk = names[start : start + _CHUNK]
            text = "\0".join(chunk).encode()
            if text.count(b"\0") >= len(chunk):
                raise ValueError("an id holds a NUL character")
            probes = np.empty(len(chunk), PROBE)
            if find_many(self._table, text, create, probes, rows[start : start + _CHUNK]):
                created += (start + probes["created"].nonzero()[0]).tolist()
        return rows, created

    def _make_room(self, count: int) -> None:
        if count > self._room:
            size = 1 << (2 * (len(self) + count) - 1).bit_length()
            self._table.slots[:size] = 0
            self._table.mask[0] = size - 1
            rehash(self._table)
            self._room = size // 2 - len(self)
