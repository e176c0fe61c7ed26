"""Enters a positive event in one user's history, whether that is stored or came with a request."""

from __future__ import annotations

from typing import Any

import numpy as np

from freshrecall.models.store.shared import REPEATS_KEPT, SEEN_KEPT
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.history import (
    MAX_LEVEL,
    MUTED,
    entry_of,
    is_tied,
    level_of,
    remember,
    seconds_of,
    set_level,
    visit_stop,
)
from freshrecall.state.tables.ragged import Ragged, resize, row_of

VISIT_DECAY = 0.7  # what is left of an item's `recent` count after each later visit
_LEVELS_PER_DOUBLING, LEVEL_OF_ONE = 4, 32  # how a history holds a weight


@inlined
def level_for(weight: float) -> int:
    if weight == 1:
        return LEVEL_OF_ONE
    return min(max(round(_LEVELS_PER_DOUBLING * np.log2(weight)) + LEVEL_OF_ONE, MUTED + 1), MAX_LEVEL)


@inlined
def weight_of(entry: int) -> float:
    return np.exp2((level_of(entry) - LEVEL_OF_ONE) / _LEVELS_PER_DOUBLING)  # type: ignore[no-any-return]


@inlined
def _visits_after(entries: Array, at: int) -> int:
    visits = 0
    for entry in entries[at + 1 :]:
        visits += not is_tied(entry)
    return visits


@inlined
def _repeat_of(repeats: Ragged, user: int, item: int, seconds: int) -> int:
    """The place of the item's record, which is made if need be. In a full row, the least recent gives way."""
    held, least = row_of(repeats, user), 0
    for at in range(len(held)):
        if held[at].item == item:
            return at
        least = at if held[at].recent < held[least].recent else least
    if len(held) < REPEATS_KEPT:
        least = len(held)
        resize(repeats, user, least + 1, least // 2)
    repeat = row_of(repeats, user)[least]
    repeat.item, repeat.count, repeat.recent, repeat.first_seconds = item, 1, 1, seconds
    return least


@kernel
def enter_positive(
    seen: Ragged, repeats: Ragged, who: Any, user: int, at: int, item: int, level: int, ms: int
) -> tuple[int, bool]:
    """`who` is the user's record, and `at` the item's position in their history, or -1.

    Returns its new position, and whether they had it on another visit.
    """
    entries, seconds = row_of(seen, user), ms // 1000
    new_visit = ms > who.ms or not len(entries)
    who.ms, who.visits = max(who.ms, ms), who.visits + new_visit
    if at < 0:
        place = remember(seen, user, at, entry_of(item, level, seconds), not new_visit, SEEN_KEPT)
        joined = is_tied(row_of(seen, user)[place]) or visit_stop(row_of(seen, user), place) > place + 1
        who.visits += not (new_visit or joined)  # a visit that arrived late
        return place, False
    had, visits_since = seconds_of(entries[at]), _visits_after(entries, at) + new_visit
    if had == seconds and not visits_since:  # twice in one visit
        set_level(entries, at, max(level, level_of(entries[at])))
        return at, False
    place = _repeat_of(repeats, user, item, had)
    repeat = row_of(repeats, user)[place]
    repeat.count, repeat.first_seconds = repeat.count + 1, min(repeat.first_seconds, seconds)
    if seconds < had:
        return at, True
    repeat.recent = repeat.recent * f32(VISIT_DECAY**visits_since) + 1
    return remember(seen, user, at, entry_of(item, level, seconds), not new_visit, SEEN_KEPT), True
