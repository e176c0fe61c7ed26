"""The upper level: it finds a vector's nearest cell, and follows the cells as they move, split and dissolve."""

from __future__ import annotations

import numpy as np

from freshrecall.models.ann.cells import CellScratch, empty_cell, leave, move, recentre, vacate_if_small
from freshrecall.models.ann.hubs import copy_if_hub, remove_if_hub
from freshrecall.models.ann.index import CELL, HUBS, QUERY_LEVELS, Index, products, quantise
from freshrecall.models.nn.linalg import set_scaled
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import (
    LANES,
    broadcast,
    load,
    lowest_bit,
    mask_above,
    maximum,
    reduce_max,
    store,
    where_positive,
)
from freshrecall.state.tables.arrays import Array

_WIDE = 1.4  # times the mean spread


@inlined
def _closeness(
    codes: Array, scales: Array, half_squares: Array, held: Array, query: Array, scale: float, out: Array
) -> None:
    """Writes a score for each code that is the higher the nearer it is to the query, and -inf where `held` is 0."""
    for at in range(0, len(out), LANES):
        closeness = products(codes, scales, at, query, scale) - load(half_squares, at)
        store(out, at, closeness - where_positive(1 - load(held, at), np.inf))


@inlined
def _argmax(values: Array) -> int:
    """The first of the highest. 0 if all are -inf."""
    lanes = broadcast(-np.inf)
    for at in range(0, len(values), LANES):
        lanes = maximum(lanes, load(values, at))
    highest = broadcast(reduce_max(lanes))
    for at in range(0, len(values), LANES):
        lower = mask_above(highest, load(values, at))
        if lower != (1 << LANES) - 1:
            return int(at + lowest_bit(~lower))
    return 0


@inlined
def _whole_lanes(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@kernel
def nearest_cell(index: Index, groups: Index, work: CellScratch, vector: Array, probes: int) -> int:
    """By Euclidean distance, of the cells in that many nearest groups, or of all for none. 0 if every cell is empty."""
    level, scale = groups if probes else index, quantise(vector, work.query, QUERY_LEVELS)
    of_centroids = work.closeness[CELL : CELL + _whole_lanes(level.meta[0].cells)]
    _closeness(level.centroids, level.centroid_scales, level.half_squares, level.sizes, work.query, scale, of_centroids)
    if not probes:
        return _argmax(of_centroids)
    best, highest = 0, -np.inf
    for _ in range(probes):
        group = _argmax(of_centroids)
        of_centroids[group], first = -np.inf, group * CELL
        cells, of_cells = groups.members[first:], work.closeness[: _whole_lanes(max(groups.sizes[group], 1))]
        half_squares = groups.member_half_squares[first:]
        _closeness(groups.codes[first:], groups.scales[first:], half_squares, cells, work.query, scale, of_cells)
        at = _argmax(of_cells)
        if of_cells[at] > highest:
            best, highest = cells[at], of_cells[at]
    return best


@kernel
def _join_nearest_group(groups: Index, work: CellScratch, cell: int) -> None:
    group = nearest_cell(groups, groups, work, groups.vectors[cell], 0) or empty_cell(groups)
    move(groups, work, cell, group)
    recentre(groups, group, work.mean)


@inlined
def _choose_hub(index: Index, groups: Index, slot: int) -> None:
    """A wide cell may hold the best item for a query that is far from its group."""
    widest, cells, total = 0, 0, 0.0
    for cell in range(slot, index.meta[0].cells, HUBS):
        if groups.places[cell].slot:
            cells, total = cells + 1, total + index.spreads[cell]
            widest = cell if index.spreads[cell] > index.spreads[widest] else widest
    remove_if_hub(groups, groups.hubs[slot].item)
    if index.spreads[widest] * cells > _WIDE * total:
        groups.hubs[slot].item, groups.meta[0].has_hubs = widest, True
        copy_if_hub(groups, widest)


@kernel
def regroup(index: Index, groups: Index, work: CellScratch, cell: int) -> None:
    """Call it when a cell's centroid has changed, or the cell has become empty."""
    group, meta, homeless = groups.places[cell].slot // CELL, groups.meta[0], work.homeless[1]
    if group:
        leave(groups, cell)
        meta.members -= 1
    set_scaled(groups.vectors[cell], index.centroids[cell], index.centroid_scales[cell])
    if index.sizes[cell]:
        meta.members += 1
        _join_nearest_group(groups, work, cell)
    for other in homeless[: vacate_if_small(groups, group, homeless)]:
        _join_nearest_group(groups, work, other)
    _choose_hub(index, groups, cell % HUBS)
