"""Tables that give each id a row. Ids are compared byte for byte, so two never share a row."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from freshrecall.state.jit.kernel import bind, inlined, kernel, long_kernel
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, Arrays, record, zeros
from freshrecall.state.tables.ragged import Ragged, clear_rows, compact, ragged, resize, row_of

_COUNTS = record(top="i8", free="i8", evicted="i8")  # the highest row ever given out; rows waiting for reuse
_SLOT = record(hash="u4", row="i4")
_PROBE = record(start="i8", end="i8", hash="u4")
_CHUNK = 4096  # ids looked up in one kernel call
_EVICTED_SHARE = 16  # one row in this many goes at once, as each eviction sweeps every store that names rows


class _Lookup(NamedTuple):
    text: Ragged
    counts: Array
    free: Array
    slots: Array  # open addressing; rebuilt on loading, so its secret salt is no part of the state
    mask: Array
    salt: int
    probes: Array
    rows: Array
    created: Array


@inlined
def _hash(text: Array | bytes, start: int, end: int, salt: int) -> int:
    value = np.uint64(salt)
    for at in range(start, end):
        value = (value ^ np.uint64(text[at])) * np.uint64(0x9E3779B97F4A7C15)
        value ^= value >> np.uint64(29)
    return np.int64((value * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(32))  # type: ignore[return-value]


@inlined
def _holds(table: _Lookup, row: int, text: bytes, start: int, end: int) -> bool:
    stored = row_of(table.text, row)
    same = len(stored) == end - start
    for offset in range(len(stored) if same else 0):
        same &= stored[offset] == text[start + offset]
    return same


@kernel
def _resolve(table: _Lookup, text: bytes, create: bool) -> int:
    """Finds the rows of NUL-separated ids. Returns how many it created. Three passes hide the cache misses."""
    slots, mask, counts, size, start, created = table.slots, table.mask[0], table.counts[0], 0, 0, 0
    for end in range(len(text) + 1):
        if end == len(text) or text[end] == 0:
            probe = table.probes[size]
            probe.start, probe.end, probe.hash = start, end, _hash(text, start, end, table.salt)
            prefetch(slots, probe.hash & mask)
            size, start = size + 1, end + 1
    for n in range(size):
        prefetch(table.text.spans, slots[table.probes[n].hash & mask].row)
    for n in range(size):
        prefetch(table.text.cells, table.text.spans[slots[table.probes[min(n + 8, size - 1)].hash & mask].row].start)
        probe = table.probes[n]
        at = probe.hash & mask
        while slots[at].row and not (
            slots[at].hash == probe.hash and _holds(table, slots[at].row, text, probe.start, probe.end)
        ):
            at = (at + 1) & mask
        if create and not slots[at].row and probe.end > probe.start:
            if counts.free:
                counts.free -= 1
                slots[at].row = table.free[counts.free]
            else:
                counts.top += 1
                slots[at].row = counts.top
            slots[at].hash = probe.hash
            resize(table.text, slots[at].row, probe.end - probe.start, 0)
            stored = row_of(table.text, slots[at].row)
            for offset in range(len(stored)):
                stored[offset] = text[probe.start + offset]
            table.created[created] = n
            created += 1
        table.rows[n] = slots[at].row
    return created


@long_kernel
def _rehash(table: _Lookup) -> None:
    slots, mask = table.slots, table.mask[0]
    for row in range(1, table.counts[0].top + 1):
        span = table.text.spans[row]
        if span.size:
            value = _hash(table.text.cells, span.start, span.start + span.size, table.salt)
            at = value & mask
            while slots[at].row:
                at = (at + 1) & mask
            slots[at].hash, slots[at].row = value, row


@kernel
def _unlink(table: _Lookup, rows: Array) -> None:
    """Takes rows out of the hash table, shifting later entries back so that no probe meets a hole."""
    slots, mask = table.slots, table.mask[0]
    for row in rows:
        span = table.text.spans[row]
        hole = _hash(table.text.cells, span.start, span.start + span.size, table.salt) & mask
        while slots[hole].row != row:
            hole = (hole + 1) & mask
        at = (hole + 1) & mask
        while slots[at].row:
            if (at - slots[at].hash) & mask >= (at - hole) & mask:
                slots[hole] = slots[at]
                hole = at
            at = (at + 1) & mask
        slots[hole].row = 0


class IdTable:
    """Ids and the per-row arrays that belong to them. Releasing a row empties it in all of those.

    `cap` is enforced by the owner, who may add `slack` ids between two checks.
    """

    def __init__(self, arrays: Arrays, name: str, cap: int, slack: int, longest: int) -> None:
        self.arrays, self.cap = arrays, cap
        self._counts = arrays.add(f"{name}.counts", 1, _COUNTS)
        self._top, self._free = self._counts["top"], self._counts["free"]
        self.capacity = max(cap, self.used()) + slack + 1
        self._columns: list[Array] = []
        self._raggeds: list[Ragged] = []
        self._table = _Lookup(
            text=self.ragged(f"{name}.ids", np.uint8, self.capacity * longest),
            counts=self._counts,
            free=arrays.adopt(f"{name}.free", zeros(self.capacity, np.int32), lambda: int(self._free[0])),
            slots=zeros(4 * (self.capacity + _CHUNK), _SLOT),
            mask=zeros(1, np.int64),
            salt=secrets.randbits(63),
            probes=zeros(_CHUNK, _PROBE),
            rows=zeros(_CHUNK, np.int32),
            created=zeros(_CHUNK, np.int32),
        )
        self._resolve, self._rehash = bind(_resolve, self._table), bind(_rehash, self._table)
        self._room = 0  # ids that can be added before the hash table is half full
        self._make_room(_CHUNK)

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
        self._columns.append(self.arrays.adopt(name, zeros((self.capacity, *shape), dtype), self.used))
        return self._columns[-1]

    def ragged(self, name: str, dtype: DTypeLike, most: int) -> Ragged:
        """A stored row of any length per id."""
        self._raggeds.append(ragged(self.arrays, name, dtype, self.capacity, self.used, most))
        return self._raggeds[-1]

    def find(self, name: str) -> int:
        """The id's row, or 0."""
        if "\0" in name:
            return 0
        self._resolve(name.encode(), False)
        return int(self._table.rows[0])

    def rows(self, names: Sequence[str]) -> Array:
        """The ids' rows, with 0 for unknown ones."""
        return self._look_up(names, False)[0]

    def add(self, names: Sequence[str]) -> tuple[Array, list[int]]:
        """The ids' rows, created where needed, and the positions in `names` that created one. "" gets row 0."""
        self._make_room(len(names))
        rows, created = self._look_up(names, True)
        self._room -= len(created)
        return rows, created

    def name(self, row: int) -> str:
        start, size, _ = self._table.text.spans[row].item()
        return self._table.text.cells[start : start + size].tobytes().decode()

    def names(self, rows: Array) -> list[str]:
        spans, text = self._table.text.spans[rows], self._table.text.cells.data
        return [
            str(text[a : a + n], "utf-8") for a, n in zip(spans["start"].tolist(), spans["size"].tolist(), strict=True)
        ]

    def held(self) -> Array:
        """The rows that have an id."""
        return np.flatnonzero(self._table.text.spans["size"][: self.used()])

    def stalest(self, last_use: Array, count: int = 0) -> Array:
        """The rows to evict: those beyond the cap and a share more, or `count` if that is more. Ties go by row."""
        rows = self.held()
        count = min(max(count, len(rows) - self.cap + self.cap // _EVICTED_SHARE), len(rows))
        ages = last_use[rows]
        limit = np.partition(ages, count - 1)[count - 1]
        older = rows[ages < limit]
        self._counts["evicted"] += count
        return np.sort(np.concatenate([older, rows[ages == limit][: count - len(older)]]))

    def release(self, rows: Array) -> None:
        """Frees distinct rows for reuse."""
        _unlink(self._table, rows.astype(np.int64))
        for column in self._columns:
            column[rows] = 0
        for cells in self._raggeds:
            clear_rows(cells, rows)
        free = int(self._free[0])
        self._table.free[free : free + len(rows)] = rows[::-1]
        self._free += len(rows)
        self._room += len(rows)

    def compact(self, always: bool = False) -> None:
        for cells in self._raggeds:
            compact(cells, self.used(), always)

    def _look_up(self, names: Sequence[str], create: bool) -> tuple[Array, list[int]]:
        rows, created = np.empty(len(names), np.int32), []
        for start in range(0, len(names), _CHUNK):
            chunk = names[start : start + _CHUNK]
            text = "\0".join(chunk).encode()
            if text.count(b"\0") >= len(chunk):
                raise ValueError("an id holds a NUL character")
            if count := self._resolve(text, create):
                created += [start + at for at in self._table.created[:count].tolist()]
            rows[start : start + _CHUNK] = self._table.rows[: len(chunk)]
        return rows, created

    def _make_room(self, count: int) -> None:
        if count > self._room:
            size = 1 << (2 * (len(self) + count) - 1).bit_length()
            self._table.slots[:size] = 0
            self._table.mask[0] = size - 1
            self._rehash()
            self._room = size // 2 - len(self)
