"""How far a positive event is trusted. It weighs that much in every channel, and in the history it counts in full.

Two things lower it. One account may have very many events. Or an item may have a streak: clicks by new accounts, with
none by a known one in between. Lists also hold such an item back, for what it gained before the streak stood out.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from freshrecall.models.store.shared import DAY_MS, Tables
from freshrecall.state.jit.kernel import f32, inlined
from freshrecall.state.tables.arrays import Array

TRUSTED_ACTIVITY = 512  # events in about a day; past this, a user's weight falls with the square
MIN_TRUST = 0.02  # below it, an event is no example
_MAX_HALVINGS = 30  # of a user's activity at once, which keeps it clear of subnormal numbers

_MIN_KNOWN, _MAX_KNOWN = 2, 16  # items that make an account known. Between these, it takes as many as is usual
_MIN_STREAK, _MAX_CHANCE, _MIN_STREAK_SHARE = 24, 1e-4, 0.2
_CROWD_SHARE, _MAX_CROWD = 1e-3, 500  # a streak is a real crowd at this share of all events, or at this length
_RATE = 1e-3  # of the running means


@inlined
def count_activity(who: Any, ms: int) -> float:
    """Counts the user's event before it moves their time on. A bot's clicks add up to 1,024 ordinary ones."""
    days_apart = abs(ms - who.ms) / DAY_MS
    if ms >= who.ms:
        who.activity = who.activity * np.exp2(f32(-min(days_apart, _MAX_HALVINGS))) + 1
    else:  # a year of backfilled events is no burst, but a burst with false dates adds up in time
        who.activity += 1 / (1 + days_apart)
    return min(1.0, float(TRUSTED_ACTIVITY / who.activity) ** 2)


@inlined
def is_pushed(clock: Any, item: Any) -> bool:
    """Whether the item's streak is beyond chance, makes up much of its clicks, and is short of a real crowd."""
    if not item.clicks * _MIN_STREAK_SHARE < item.streak < min(clock.events * _CROWD_SHARE, _MAX_CROWD):
        return False
    return bool(item.streak >= _MIN_STREAK and clock.new_share**item.streak < _MAX_CHANCE)


@inlined
def count_streak(tables: Tables, item: int, length: int) -> bool:
    """Counts a click on the item by a user with a history of that length. Tells whether to trust it."""
    clock, row, log_length = tables.clock[0], tables.items[item], np.log2(f32(length + 1))
    is_new = length < _MIN_KNOWN or (length < _MAX_KNOWN and log_length < clock.log_length)
    row.streak = min(row.streak + 1, _MAX_CROWD) if is_new else 0
    if is_pushed(clock, row):
        _suspect(tables.suspects, item)
        return False
    rate = max(1 / (clock.steps + 1), _RATE)
    clock.new_share += (is_new - clock.new_share) * rate
    clock.log_length += (log_length - clock.log_length) * rate
    return True


@inlined
def _suspect(suspects: Array, item: int) -> None:
    """Moves it to the front."""
    moving = item
    for at in range(len(suspects)):
        suspects[at], moving = moving, suspects[at]
        if moving == item:
            return
