"""The hash table behind an id table: open addressing with linear probing, from an id's bytes to its row.

It is rebuilt on loading, so its secret salt is no part of the state. Looking up changes nothing in it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.state.jit.kernel import inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, record
from freshrecall.state.tables.ragged import Ragged, resize, row_of

COUNTS = record(top="i8", free="i8", evicted="i8")  # the highest row ever given out; rows waiting for reuse
SLOT = record(hash="u4", row="i4")
PROBE = record(start="i8", end="i8", hash="u4", created="?")  # one id of a batch, by its place in the batch's text
_PREFETCH_AHEAD = 8  # ids


class HashTable(NamedTuple):
    text: Ragged  # by row: the id's bytes
    counts: Array
    free: Array  # rows to reuse, the next one last
    slots: Array
    mask: Array  # one less than the number of slots in use, which is a power of two
    salt: int


@inlined
def _hash(text: Array | bytes, start: int, end: int, salt: int) -> int:
    value = np.uint64(salt)
    for at in range(start, end):
        value = (value ^ np.uint64(text[at])) * np.uint64(0x9E3779B97F4A7C15)
        value ^= value >> np.uint64(29)
    return np.int64((value * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(32))  # type: ignore[return-value]


@inlined
def _hash_of_row(table: HashTable, row: int) -> int:
    stored = row_of(table.text, row)
    return _hash(stored, 0, len(stored), table.salt)


@inlined
def _holds(table: HashTable, row: int, text: bytes, start: int, end: int) -> bool:
    stored = row_of(table.text, row)
    same = len(stored) == end - start
    for offset in range(len(stored) if same else 0):
        same &= stored[offset] == text[start + offset]
    return same


@inlined
def _slot_of(table: HashTable, hashed: int, text: bytes, start: int, end: int) -> int:
    """The slot that holds the id, or the empty one where it would go."""
    slots, mask = table.slots, table.mask[0]
    at = hashed & mask
    while slots[at].row and not (slots[at].hash == hashed and _holds(table, slots[at].row, text, start, end)):
        at = (at + 1) & mask
    return int(at)


@inlined
def _new_row(table: HashTable, text: bytes, start: int, end: int) -> int:
    counts = table.counts[0]
    if counts.free:
        counts.free -= 1
        row = np.int64(table.free[counts.free])
    else:
        counts.top += 1
        row = counts.top
    resize(table.text, row, end - start, 0)  # type: ignore[arg-type]
    stored = row_of(table.text, row)
    for offset in range(len(stored)):
        stored[offset] = text[start + offset]
    return row  # type: ignore[return-value]


@inlined
def _split_and_hash(table: HashTable, text: bytes, probes: Array) -> None:
    count = start = 0
    for end in range(len(text) + 1):
        if end == len(text) or text[end] == 0:
            probe = probes[count]
            probe.start, probe.end, probe.hash = start, end, _hash(text, start, end, table.salt)
            prefetch(table.slots, probe.hash & table.mask[0])
            count, start = count + 1, end + 1


@pinned
@kernel
def find_one(table: HashTable, text: bytes) -> int:
    """The id's row, or 0."""
    return int(table.slots[_slot_of(table, _hash(text, 0, len(text), table.salt), text, 0, len(text))].row)


@pinned
@kernel
def find_many(table: HashTable, text: bytes, create: bool, probes: Array, rows: Array) -> int:
    """Writes the rows of NUL-separated ids, and returns how many it created. Three passes hide the cache misses."""
    slots, mask, created = table.slots, table.mask[0], 0
    _split_and_hash(table, text, probes)
    for probe in probes:
        prefetch(table.text.spans, slots[probe.hash & mask].row)
    for n, probe in enumerate(probes):
        ahead = probes[min(n + _PREFETCH_AHEAD, len(probes) - 1)]
        prefetch(table.text.cells, table.text.spans[slots[ahead.hash & mask].row].start)
        slot = slots[_slot_of(table, probe.hash, text, probe.start, probe.end)]
        probe.created = create and not slot.row and probe.end > probe.start
        if probe.created:
            slot.hash, slot.row = probe.hash, _new_row(table, text, probe.start, probe.end)
            created += 1
        rows[n] = slot.row
    return created


@long_kernel
def rehash(table: HashTable) -> None:
    """Enters every row into slots that are all empty."""
    slots, mask = table.slots, table.mask[0]
    for row in range(1, table.counts[0].top + 1):
        if table.text.spans[row].size:
            hashed = _hash_of_row(table, row)
            at = hashed & mask
            while slots[at].row:
                at = (at + 1) & mask
            slots[at].hash, slots[at].row = hashed, row


@kernel
def unlink(table: HashTable, rows: Array) -> None:
    """Takes rows out, shifting later entries back so that no probe meets a hole."""
    slots, mask = table.slots, table.mask[0]
    for row in rows:
        hole = _hash_of_row(table, row) & mask
        while slots[hole].row != row:
            hole = (hole + 1) & mask
        at = (hole + 1) & mask
        while slots[at].row:
            if (at - slots[at].hash) & mask >= (at - hole) & mask:
                slots[hole] = slots[at]
                hole = at
            at = (at + 1) & mask
        slots[hole].row = 0
