"""Tells a log with no times that is sorted by id from one that is in the order of its events.

An export is often sorted by user and item. Learned as it stands, it would teach that each id leads to the next higher.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from freshrecall.models.records import NO_TIME, Events

_STEPS_READ = 2000
_USERS_FOLLOWED = 500_000
_MIN_STEPS = 50  # distinct ones, so that a few pairs that many people click in turn are no evidence
_SORTED_SHARE = 0.99


class IdOrder:
    """Follows the steps from one item of a user to their next, at the start of a log."""

    def __init__(self) -> None:
        self._timed = False
        self._last: dict[str, str] = {}
        self._steps: set[tuple[str, str]] = set()

    def add(self, events: Events) -> None:
        self._timed = self._timed or max(events.ts, default=NO_TIME) != NO_TIME
        if not self._timed and len(self._steps) < _STEPS_READ and len(self._last) < _USERS_FOLLOWED:
            for user, item in zip(events.users, events.items, strict=True):
                if (last := self._last.get(user, item)) != item:
                    self._steps.add((last, item))
                self._last[user] = item

    @property
    def is_sorted(self) -> bool:
        """Upwards or downwards, as text in either letter case, or as numbers, which sort by their length first."""
        if self._timed or len(self._steps) < _MIN_STEPS:
            return False
        keys: list[Callable[[str], Any]] = [str, str.casefold, lambda item: (len(item), item)]
        directions = Counter((n, key(last) < key(item)) for n, key in enumerate(keys) for last, item in self._steps)
        return max(directions.values()) >= _SORTED_SHARE * len(self._steps)
