"""Enters a positive event in one user's history, whether that is stored or came with a request."""

from __future__ import annotations

from typing import Any

import numpy as np

from freshrecall.models.kinds import HISTORY_KINDS, OTHER
from freshrecall.models.store.shared import REPEATS_KEPT, SEEN_KEPT
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.history import (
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

# An entry's level is a strength in three bits, above its place in HISTORY_KINDS in three more. A muted one has neither.
KINDS = len(HISTORY_KINDS)
_STRENGTHS = np.array([0, 0.25, 0.5, 1, 2, 2**1.5, 5, 12])  # the weights that they stand for
_OTHER, _USUAL_STRENGTH = HISTORY_KINDS.index(OTHER), 3
CLICKED = _USUAL_STRENGTH * KINDS + HISTORY_KINDS.index("click")


@inlined
def level_for(weight: float, kind: int) -> int:
    strength = 1
    for next_up in range(2, len(_STRENGTHS)):
        strength += weight * weight > _STRENGTHS[next_up - 1] * _STRENGTHS[next_up]
    return strength * KINDS + kind


@inlined
def weight_of(entry: int) -> float:
    return _STRENGTHS[level_of(entry) // KINDS]  # type: ignore[no-any-return]


@inlined
def kind_of(entry: int) -> int:
    return level_of(entry) % KINDS


@inlined
def is_deliberate(level: int) -> bool:
    """A purchase, a cart, a like, a bookmark, or another kind that weighs more than a click."""
    return level % KINDS > _OTHER or (level % KINDS == _OTHER and level // KINDS > _USUAL_STRENGTH)


@inlined
def with_kind_of(level: int, other: int) -> int:
    """Raises a level's kind to the other's, unless it is muted."""
    return level if level == MUTED else level + max(other % KINDS - level % KINDS, 0)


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


@inlined
def add_repeats(repeats: Ragged, user: int, other: Any) -> None:
    """Takes the record of another id of theirs, whose last visit with the item was entered already."""
    place = _repeat_of(repeats, user, other.item, other.first_seconds)
    repeat = row_of(repeats, user)[place]
    repeat.count, repeat.recent = repeat.count + other.count - 1, repeat.recent + other.recent - 1
    repeat.first_seconds = min(repeat.first_seconds, other.first_seconds)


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
    before = level_of(entries[at])
    if had == seconds and not visits_since:  # twice in one visit
        set_level(entries, at, max(with_kind_of(level, before), with_kind_of(before, level)))
        return at, False
    place = _repeat_of(repeats, user, item, had)
    repeat = row_of(repeats, user)[place]
    repeat.count, repeat.first_seconds = repeat.count + 1, min(repeat.first_seconds, seconds)
    if seconds < had:
        set_level(entries, at, with_kind_of(before, level))
        return at, True
    repeat.recent = repeat.recent * f32(VISIT_DECAY**visits_since) + 1
    entry = entry_of(item, with_kind_of(level, before), seconds)
    return remember(seen, user, at, entry, not new_visit, SEEN_KEPT), True
