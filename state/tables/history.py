"""Per-user lists of distinct items, oldest first.

An entry is one int64: epoch seconds in the top 32 bits, a small level (a weight or a count) in 6, the item in 26.
"""

from __future__ import annotations

from freshrecall.state.jit.kernel import inlined, kernel, long_kernel
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ragged import Ragged, resize, row_of

_LEVEL_SHIFT, _SECONDS_SHIFT = 26, 32
_ITEM_MASK, _SECONDS_MASK = (1 << _LEVEL_SHIFT) - 1, 0xFFFFFFFF
MAX_LEVEL = 63
_TRIM_SHARE = 8  # a history may exceed its limit by one entry in this many, so that it is not shifted at every event


@inlined
def item_of(entry: int) -> int:
    return entry & _ITEM_MASK


@inlined
def level_of(entry: int) -> int:
    return (entry >> _LEVEL_SHIFT) & MAX_LEVEL


@inlined
def seconds_of(entry: int) -> int:
    return (entry >> _SECONDS_SHIFT) & _SECONDS_MASK


@inlined
def position(entries: Array, item: int) -> int:
    """Where the item is, or -1."""
    found = 0
    for at in range(len(entries)):  # no early exit, so that it vectorises; at most one entry matches
        found += at + 1 if item_of(entries[at]) == item else 0
    return found - 1


@inlined
def copy_newest(entries: Array, seconds: int, items: Array, ages: Array) -> int:
    """Writes as many items as fit, newest first, and their ages at that time. Returns how many."""
    count = min(len(entries), len(items))
    for back in range(count):
        entry = entries[len(entries) - 1 - back]
        items[back], ages[back] = item_of(entry), max(seconds - seconds_of(entry), 0)
    return count


@inlined
def _close_gap(entries: Array, start: int, count: int) -> None:
    target, source = entries[start:], entries[start + count :]
    for at in range(len(source)):
        target[at] = source[at]


@kernel
def remember(history: Ragged, user: int, at: int, item: int, level: int, seconds: int, keep: int) -> None:
    """Makes the item the newest entry. `at` is its `position`. At least the newest `keep` entries stay."""
    entries = row_of(history, user)
    size = len(entries)
    if at >= 0:
        _close_gap(entries, at, 1)
        size -= 1
    elif size >= keep + keep // _TRIM_SHARE:
        _close_gap(entries, 0, size - keep)
        size = keep
    resize(history, user, size + 1, size // 2 + 3)  # room grows by half, so that moves get rarer
    row_of(history, user)[size] = (seconds & _SECONDS_MASK) << _SECONDS_SHIFT | level << _LEVEL_SHIFT | item


@inlined
def remove(history: Ragged, user: int, item: int) -> None:
    """Takes the item out, if it is there."""
    entries = row_of(history, user)
    at = position(entries, item)
    if at >= 0:
        _close_gap(entries, at, 1)
        resize(history, user, len(entries) - 1, 0)


@long_kernel
def drop_items(history: Ragged, users: int, dropped: Array) -> None:
    """Removes the entries of items flagged in `dropped`, for all users."""
    for user in range(users):
        entries, size = row_of(history, user), 0
        for entry in entries:
            entries[size] = entry
            size += not dropped[item_of(entry)]
        resize(history, user, size, 0)


def unpack(entries: Array) -> tuple[Array, Array]:
    """The entries' items and epoch seconds."""
    return entries & _ITEM_MASK, (entries >> _SECONDS_SHIFT) & _SECONDS_MASK
