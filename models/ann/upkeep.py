"""Vectors go stale as their features learn, and cells as their vectors move. Upkeep mends one cell at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from freshrecall.models.ann.cells import recentre
from freshrecall.models.ann.groups import regroup
from freshrecall.models.ann.index import CELL, FIRST_CELL
from freshrecall.models.ann.updates import IndexWriter, assign, dissolve_if_small
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array

Refresh = Callable[[Array], None]

_MIN_CELL_COST = 16  # what a step costs in an empty cell, counted in vectors
_STALE_JUMPS = 4  # make a cell stale
_STALE_SPEED = 16  # stale cells are mended this many times as fast as the others


@pinned
@kernel
def _k_means_step(writer: IndexWriter, cell: int, items: Array) -> None:
    """Recentres the cell, and moves those of `items` that are still in it to their nearest cells."""
    index = writer.ivf
    recentre(index, cell, writer.work.mean)
    regroup(index, writer.groups, writer.work, cell)
    for item in items:
        if index.places[item].slot // CELL == cell:
            assign(writer, item)
    recentre(index, cell, writer.work.mean)
    regroup(index, writer.groups, writer.work, cell)
    dissolve_if_small(writer, cell)


def _mend(writer: IndexWriter, refresh: Refresh, cell: int, reassign: bool) -> int:
    """Recomputes the cell's vectors and its centroid. Returns the cost."""
    items = writer.ivf.members[cell * CELL : cell * CELL + writer.ivf.sizes[cell]].copy()
    refresh(items)
    if len(items):
        _k_means_step(writer, cell, items if reassign else items[:0])
    writer.jumps[cell] = 0
    return max(len(items), _MIN_CELL_COST)


def keep_up(writer: IndexWriter, refresh: Refresh, vectors: int) -> None:
    """Mends cells that hold about this many vectors, in turn. A large index first mends its stalest cells."""
    meta, credit = writer.ivf.meta[0], _STALE_SPEED * vectors
    for cell in writer.stalest[np.argsort(-writer.jumps[writer.stalest], kind="stable")].tolist():
        if credit <= 0 or writer.jumps[cell] < _STALE_JUMPS:
            break
        credit -= _mend(writer, refresh, cell, reassign=False)
    meta["credit"] += vectors
    while meta["credit"] > 0:
        meta["cursor"] = meta["cursor"] + 1 if FIRST_CELL <= meta["cursor"] + 1 < meta["cells"] else FIRST_CELL
        meta["credit"] -= _mend(writer, refresh, int(meta["cursor"]), reassign=True)
