"""Changes to the cells of either level. A full cell splits in two."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.hubs import copy_if_hub
from freshrecall.models.ann.index import BLOCK, CELL, CODE_LEVELS, FIRST_CELL, MIN_CELL, Index, quantise
from freshrecall.models.nn.embeddings import WIDTH, prefetch_vector
from freshrecall.models.nn.linalg import TINY, add_scaled, dot, set_scaled
from freshrecall.models.nn.top_k import top_k
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, zeros

_POWER_ITERATIONS = 6


class CellScratch(NamedTuple):
    mean: Array
    direction: Array
    splitting: Array  # the members of a cell that is being split
    projections: Array  # theirs on `direction`
    picks: Array
    homeless: Array  # the members of a cell that is being dissolved, and those of a group
    query: Array
    closeness: Array  # of one group's members, and then of each centroid


def new_cell_scratch(index: Index) -> CellScratch:
    return CellScratch(
        mean=zeros(WIDTH),
        direction=zeros(WIDTH),
        splitting=zeros(CELL, np.int32),
        projections=zeros(CELL + LANES),
        picks=zeros(CELL + 1, np.int32),
        homeless=zeros((2, MIN_CELL), np.int32),
        query=zeros(WIDTH, np.int16),
        closeness=zeros(CELL + len(index.sizes) + LANES),
    )


@kernel
def write_slot(index: Index, slot: int, item: int) -> None:
    """Writes the item's code there, and in its hub slot if it is a hub."""
    index.members[slot], index.scales[slot] = item, quantise(index.vectors[item], index.codes[slot], CODE_LEVELS)
    index.places[item].slot = slot
    if len(index.member_half_squares):
        index.member_half_squares[slot] = dot(index.vectors[item], index.vectors[item]) / 2
    copy_if_hub(index, item)


@kernel
def _join(index: Index, cell: int, item: int) -> None:
    write_slot(index, cell * CELL + index.sizes[cell], item)
    if not index.sizes[cell]:
        index.empties[cell // BLOCK] -= 1
    index.sizes[cell] += 1


@kernel
def leave(index: Index, item: int) -> None:
    """The cell's last member takes the item's slot."""
    slot = index.places[item].slot
    cell = slot // CELL
    index.sizes[cell] -= 1
    if not index.sizes[cell]:
        index.empties[cell // BLOCK] += 1
    last = cell * CELL + index.sizes[cell]
    write_slot(index, slot, index.members[last])
    index.members[last] = index.scales[last] = index.codes[last] = 0
    index.places[item].slot = 0


@kernel
def recentre(index: Index, cell: int, mean: Array) -> None:
    """Sets the cell's centroid and spread from its members. Leaves the exact centroid in `mean`."""
    members = index.members[cell * CELL : cell * CELL + index.sizes[cell]]
    mean[:], mean_square = 0, 0.0
    for item in members:
        prefetch_vector(index.vectors, item)
    for item in members:
        add_scaled(mean, index.vectors[item], 1 / len(members))
        mean_square += dot(index.vectors[item], index.vectors[item]) / len(members)
    index.spreads[cell] = np.sqrt(max(mean_square - dot(mean, mean), 0) / WIDTH)
    index.centroid_scales[cell] = quantise(mean, index.centroids[cell], CODE_LEVELS)
    index.half_squares[cell] = dot(mean, mean) / 2


@kernel
def empty_cell(index: Index) -> int:
    """The first that is empty, or a new one."""
    meta = index.meta[0]
    for first in range(0, meta.cells, BLOCK):
        if index.empties[first // BLOCK]:
            for cell in range(max(first, FIRST_CELL), first + BLOCK):
                if not index.sizes[cell]:
                    return cell
    index.empties[meta.cells // BLOCK] += 1
    meta.cells += 1
    return int(meta.cells - 1)


@inlined
def _project_on_principal_direction(vectors: Array, work: CellScratch) -> None:
    """Sets `projections` for the members in `splitting`, around `mean`. The direction is found by power iteration."""
    items, direction = work.splitting, work.direction
    set_scaled(direction, vectors[items[0]], 1.0)
    add_scaled(direction, work.mean, -1.0)
    for _ in range(_POWER_ITERATIONS):
        middle, scale = dot(work.mean, direction), 1 / np.sqrt(dot(direction, direction) + TINY)
        for n in range(CELL):
            work.projections[n] = (dot(vectors[items[n]], direction) - middle) * scale
        direction[:] = 0
        for n in range(CELL):
            add_scaled(direction, vectors[items[n]], work.projections[n] / CELL)


@kernel
def _split(index: Index, work: CellScratch, cell: int) -> int:
    """Cuts a full cell across its principal direction, at the mean unless that leaves one side small.

    Returns the new cell.
    """
    moving = 0
    recentre(index, cell, work.mean)
    for n in range(CELL):
        work.splitting[n] = index.members[cell * CELL + n]
    _project_on_principal_direction(index.vectors, work)
    for n in range(CELL):
        moving += work.projections[n] > 0
    moving = min(max(moving, 2 * MIN_CELL), CELL - 2 * MIN_CELL)
    other = empty_cell(index)
    for n in work.picks[: top_k(work.projections, CELL, moving, moving, work.picks)]:
        leave(index, work.splitting[n])
        _join(index, other, work.splitting[n])
    recentre(index, cell, work.mean)
    recentre(index, other, work.mean)
    return other


@inlined
def move(index: Index, work: CellScratch, item: int, cell: int) -> int:
    """Puts the item in another cell, or its first. Returns the cell that was split off, or 0."""
    if index.places[item].slot:
        leave(index, item)
    _join(index, cell, item)
    return _split(index, work, cell) if index.sizes[cell] == CELL else 0


@inlined
def vacate_if_small(index: Index, cell: int, homeless: Array) -> int:
    """Takes all members out of a small cell, unless there is no other. Returns how many."""
    size = index.sizes[cell] if index.sizes[cell] < min(MIN_CELL, index.meta[0].members) else 0
    for n in range(size):
        homeless[n] = index.members[cell * CELL]
        leave(index, homeless[n])
    return int(size)
