"""Finds the items that are hidden, deleted or expired, some rows at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.store.shared import OFFERED, Store

STEP_ROWS = 1 << 17  # well under a millisecond, unless many are found


class Moment(NamedTuple):
    tick: int
    ms: int


def withdrawn(store: Store, now: int, since: Moment | None = None, rows: slice = slice(0, None)) -> set[str]:
    """With `since`, it leaves out those that were withdrawn by then and have had no record from then on."""
    found = rows.start + np.flatnonzero(store.tables.status[: store.items.used()][rows] != OFFERED)
    items = store.tables.items[found]
    expired = (items["expires"] > 0) & (items["expires"] <= now)
    wanted = items["hidden"] | items["deleted"] | expired
    if since:
        wanted &= (items["last_tick"] >= since.tick) | (expired & (items["expires"] > since.ms))
    return set(store.items.names(found[wanted]))
