"""Takes evicted items and features out of the rows that name them.

Each row of those tables remembers when it was last evicted, as a count of all evictions. So a user who was on disk
meanwhile is treated just as those in memory were.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import long_kernel, pinned
from freshrecall.state.tables import history
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ragged import Ragged, resize, row_of

_drop_from_history = pinned(history.drop_items)


@long_kernel
def drop_cells(cells: Ragged, named: Array, rows: Array, evicted_at: Array, since: Array) -> None:
    """Removes the cells that name a row which was evicted after `since`. `named` is that field of the arena."""
    for n, row in enumerate(rows):
        held, start, size = row_of(cells, row), cells.spans[row].start, 0
        for at in range(len(held)):
            kept = evicted_at[named[start + at]] <= since[n]
            held[size] = held[at]
            size += kept
        resize(cells, row, size, 0)


_drop_repeats, _drop_tokens = pinned(drop_cells), pinned(drop_cells)


def _as_is(cells: Ragged) -> Ragged:
    return cells


def every_row(used: int, since: int) -> tuple[Array, Array]:
    return np.arange(used, dtype=np.int32), np.full(used, since)


def drop_items(store: Store, users: Array, since: Array, view: Callable[[Ragged], Ragged] = _as_is) -> None:
    for entries in store.histories:
        _drop_from_history(view(entries), users, store.items_evicted_at, since)
    repeats = store.tables.repeats
    _drop_repeats(view(repeats), repeats.cells["item"], users, store.items_evicted_at, since)


def drop_features(store: Store, tokens: Ragged, rows: Array, since: Array) -> None:
    _drop_tokens(tokens, tokens.cells["feature"], rows, store.features_evicted_at, since)
