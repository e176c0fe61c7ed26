"""Per-user lists of distinct items, in the order of their times, oldest first.

An entry is one int64: epoch seconds in the top 32 bits, a small level (a weight or a count) in 6, a tie in 1, and the
item in 25. Entries with one timestamp form a visit, and all but its first are tied to the entry before. A visit is a
set, so its entries lie in a hashed order, which says nothing of how they arrived.
"""

from __future__ import annotations

from freshrecall.state.jit.kernel import inlined, kernel, long_kernel
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ragged import Ragged, resize, row_of

_LEVEL_SHIFT, _SECONDS_SHIFT = 26, 32
_TIE = 1 << (_LEVEL_SHIFT - 1)
_ITEM_MASK, _SECONDS_MASK = _TIE - 1, 0xFFFFFFFF
MUTED, MAX_LEVEL = 0, 63  # a muted entry is remembered, and says nothing of the user's taste
TRIM_SHARE = 8  # a history may exceed its limit by one entry in this many, so that it is not shifted at every event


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
def is_tied(entry: int) -> bool:
    return entry & _TIE != 0


@inlined
def entry_of(item: int, level: int, seconds: int) -> int:
    return (seconds & _SECONDS_MASK) << _SECONDS_SHIFT | level << _LEVEL_SHIFT | item


@inlined
def set_level(entries: Array, at: int, level: int) -> None:
    entries[at] = entries[at] & ~(MAX_LEVEL << _LEVEL_SHIFT) | level << _LEVEL_SHIFT


@inlined
def position(entries: Array, item: int) -> int:
    """Where the item is, or -1."""
    found = 0
    for at in range(len(entries)):  # no early exit, so that it vectorises; at most one entry matches
        found += at + 1 if item_of(entries[at]) == item else 0
    return found - 1


@inlined
def visit_start(entries: Array, at: int) -> int:
    while at > 0 and is_tied(entries[at]):
        at -= 1
    return at


@inlined
def visit_stop(entries: Array, at: int) -> int:
    at += 1
    while at < len(entries) and is_tied(entries[at]):
        at += 1
    return at


@kernel
def copy_newest(entries: Array, seconds: int, span: int, items: Array, ages: Array) -> tuple[int, int]:
    """Writes the unmuted items within `span` seconds of the newest, as far as they fit, and their ages at that time.

    Returns how many, and a bit for each that shares a visit with the one written before it.
    """
    count, ties, tied = 0, 0, False
    for at in range(len(entries) - 1, -1, -1):
        entry = entries[at]
        if count == len(items) or (count and seconds - seconds_of(entry) - ages[0] > span):
            break
        if level_of(entry) == MUTED:
            tied &= is_tied(entry)
        else:
            items[count], ages[count] = item_of(entry), max(seconds - seconds_of(entry), 0)
            ties, tied, count = ties | int(tied) << count, is_tied(entry), count + 1
    return count, ties


@kernel
def sample_items(entries: Array, offset: float, items: Array) -> int:
    """Writes unmuted items from all over the history, at even steps. `offset` is in [0, 1). Returns how many."""
    wanted, count = min(len(entries), len(items)), 0
    for n in range(wanted):
        entry = entries[min(int((n + offset) * len(entries) / wanted), len(entries) - 1)]
        items[count] = item_of(entry)
        count += level_of(entry) != MUTED
    items[count:] = 0
    return count


@inlined
def _close_gap(entries: Array, start: int, count: int) -> None:
    target, source = entries[start:], entries[start + count :]
    if len(source) and not (start and is_tied(entries[start])):  # the gap held the start of this entry's visit
        source[0] &= ~_TIE
    for at in range(len(source)):
        target[at] = source[at]


@inlined
def _hashed(entry: int) -> int:
    mixed = ((item_of(entry) + seconds_of(entry)) * 0x2545F491) & _SECONDS_MASK
    return ((mixed ^ (mixed >> 15)) * 0x2C1B3C6D) & _SECONDS_MASK


@inlined
def _find_place(entries: Array, entry: int, may_tie: bool) -> tuple[int, bool]:
    """Where the entry belongs, and whether it is tied there. If it comes to begin a visit, this ties the next."""
    place = len(entries)
    while place and seconds_of(entries[place - 1]) > seconds_of(entry):
        place -= 1
    if not (may_tie and place and seconds_of(entries[place - 1]) == seconds_of(entry)):
        return place, False
    while _hashed(entries[place - 1]) > _hashed(entry):
        place -= 1
        if not is_tied(entries[place]):
            entries[place] |= _TIE
            return place, False
    return place, True


@kernel
def remember(history: Ragged, user: int, at: int, entry: int, may_tie: bool, keep: int) -> int:
    """Enters an item in place of its entry `at`, if that is not -1, and returns its new position.

    With `may_tie` it joins the last visit of its second, if there is one. At least the newest `keep` entries stay.
    """
    entries = row_of(history, user)
    size = len(entries)
    if at >= 0:
        _close_gap(entries, at, 1)
        size -= 1
    elif size >= keep + keep // TRIM_SHARE:
        _close_gap(entries, 0, size - keep)
        size = keep
    resize(history, user, size + 1, size // 2 + 3)  # room grows by half, so that moves get rarer
    entries = row_of(history, user)
    place, tied = _find_place(entries[:size], entry, may_tie)
    for later in range(size, place, -1):
        entries[later] = entries[later - 1]
    entries[place] = entry | _TIE if tied else entry
    return place


@inlined
def remove(history: Ragged, user: int, item: int) -> None:
    """Takes the item out, if it is there."""
    entries = row_of(history, user)
    at = position(entries, item)
    if at >= 0:
        _close_gap(entries, at, 1)
        resize(history, user, len(entries) - 1, 0)


@long_kernel
def drop_items(history: Ragged, users: Array, evicted_at: Array, since: Array) -> None:
    """Removes each user's entries of the items that were evicted after that user's `since`."""
    for n, user in enumerate(users):
        entries, size, has_start = row_of(history, user), 0, False
        for entry in entries:
            has_start &= is_tied(entry)
            entries[size] = entry if has_start else entry & ~_TIE
            kept = evicted_at[item_of(entry)] <= since[n]
            size, has_start = size + kept, has_start or kept
        resize(history, user, size, 0)


def unpack(entries: Array) -> tuple[Array, Array, Array]:
    """The entries' items, levels and epoch seconds."""
    return entries & _ITEM_MASK, (entries >> _LEVEL_SHIFT) & MAX_LEVEL, (entries >> _SECONDS_SHIFT) & _SECONDS_MASK
