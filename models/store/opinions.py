"""Enters what is not positive in a user's past: impressions, dislikes, retractions, and marks that an item is seen."""

from __future__ import annotations

from freshrecall.models.store.shared import SEEN_KEPT, SHOWN_KEPT, Tables
from freshrecall.models.store.visits import is_deliberate
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.tables.history import (
    MAX_LEVEL,
    MUTED,
    entry_of,
    level_of,
    position,
    remember,
    remove,
    seconds_of,
    set_level,
)
from freshrecall.state.tables.ragged import Ragged, row_of


@inlined
def outweighs_dislike(tables: Tables, user: int, item: int, level: int, seconds: int) -> bool:
    """Whether a positive event counts. A deliberate one lifts an earlier dislike, and a mere click does not."""
    dislikes = row_of(tables.disliked, user)
    at = position(dislikes, item)
    if at < 0:
        return True
    lifts = is_deliberate(level) and seconds >= seconds_of(dislikes[at])
    if lifts:
        remove(tables.disliked, user, item)
    return bool(lifts)


@inlined
def _count(history: Ragged, user: int, item: int, seconds: int, times: int, keep: int) -> None:
    """In the histories of impressions and dislikes, an entry's level counts them."""
    entries = row_of(history, user)
    at = position(entries, item)
    if at >= 0:
        times, seconds = min(level_of(entries[at]) + times, MAX_LEVEL), max(seconds, seconds_of(entries[at]))
    remember(history, user, at, entry_of(item, times, seconds), False, keep)


@kernel
def enter_impression(tables: Tables, user: int, item: int, seconds: int, times: int) -> None:
    _count(tables.shown, user, item, seconds, times, SHOWN_KEPT)


@kernel
def enter_dislike(tables: Tables, user: int, item: int, seconds: int, times: int) -> None:
    seen = row_of(tables.seen, user)
    at = position(seen, item)
    if at >= 0:
        if seconds_of(seen[at]) > seconds and is_deliberate(level_of(seen[at])):
            return  # it arrived after what lifted it
        set_level(seen, at, MUTED)
    _count(tables.disliked, user, item, seconds, times, SEEN_KEPT)


@kernel
def retract(tables: Tables, user: int, item: int, seconds: int) -> None:
    """Takes back a dislike, or else a deliberate positive, unless that came later. The item stays seen."""
    dislikes, seen = row_of(tables.disliked, user), row_of(tables.seen, user)
    disliked, had = position(dislikes, item), position(seen, item)
    if disliked >= 0:
        if seconds >= seconds_of(dislikes[disliked]):
            remove(tables.disliked, user, item)
    elif had >= 0 and is_deliberate(level_of(seen[had])) and seconds >= seconds_of(seen[had]):
        set_level(seen, had, MUTED)


@kernel
def mark_seen(tables: Tables, user: int, item: int, seconds: int) -> None:
    if position(row_of(tables.seen, user), item) < 0:
        remember(tables.seen, user, -1, entry_of(item, MUTED, seconds), False, SEEN_KEPT)
        tables.users[user].visits += 1
