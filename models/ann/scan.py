"""Searches the index: scores the members of the most promising cells, and the hubs, from their codes.

In a large index it then goes on for as long as the next cell may hold one of the best, and keeps only what may be.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.hubs import is_hub
from freshrecall.models.ann.index import (
    CELL,
    FLAT_CELLS,
    QUERY_LEVELS,
    Index,
    hub_slots,
    is_large,
    products,
    quantise,
)
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.linalg import dot
from freshrecall.models.nn.top_k import argsort_descending, count_above, top_k
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import (
    CACHE_LINE,
    LANES,
    broadcast,
    load,
    lowest_bit,
    mask_above,
    prefetch,
    store,
    where_positive,
)
from freshrecall.state.tables.arrays import Array, zeros

_DEVIATIONS = 3  # a cell's best member is taken to score this many standard deviations above its centroid
_MIN_CENTROIDS, _CENTROIDS_PER_CELL = 512, 20  # that a large index scores, in all and for each cell wanted
_LEAST_SCAN, _USUAL_SCAN, _MOST_SCAN = 1024, 4608, 6144  # members, in a scan that decides its own depth
_CELLS_PER_CHECK = 4  # of whether it can stop
_EMPTY_PENALTY = 1e3  # puts an empty cell after all others


class Scan(NamedTuple):
    """The scratch of one thread's searches, and the index's upper level."""

    items: Array  # what was found
    scores: Array
    query: Array
    cells: Array  # the most promising
    bounds: Array  # what their best members may score
    order: Array  # positions in `cells`, best first
    scanned: Array  # by cell; all False between searches
    lanes: Array
    groups: Index


def new_scan(index: Index, groups: Index) -> Scan:
    found, cells = len(index.places) + len(index.hubs) + 2 * CELL, len(index.sizes) + LANES
    by_cell = zeros(cells, np.int32), zeros(cells), zeros(cells, np.int32), zeros(cells, np.bool_)
    return Scan(zeros(found, np.int32), zeros(found), zeros(WIDTH, np.int16), *by_cell, zeros(LANES), groups)


@inlined
def _cells_for(index: Index, budget: int) -> int:
    """Half as many again as the cells of average size that hold `budget` members."""
    return int(3 * budget * index.meta[0].cells // (2 * max(index.meta[0].members, 1)) + 2)


@inlined
def _score_centroids(index: Index, scan: Scan, scale: float, reach: float) -> int:
    """Finds every cell, with what its best member may score. Returns how many."""
    cells = index.meta[0].cells
    for first in range(0, cells, LANES):
        scores = products(index.centroids, index.centroid_scales, first, scan.query, scale)
        scores -= where_positive(1 - load(index.sizes, first), _EMPTY_PENALTY)
        store(scan.scores, first, scores + load(index.spreads, first) * reach)
    for cell in range(cells):
        scan.items[cell] = cell
    return int(cells)


@inlined
def _rank_cells(scan: Scan, found: int, wanted: int) -> int:
    """Picks the best of the cells that were found, and orders them unless that would take longer than scanning all."""
    count = top_k(scan.scores, found, wanted, 2 * wanted, scan.cells)
    for n in range(count):
        scan.bounds[n], scan.cells[n], scan.order[n] = scan.scores[scan.cells[n]], scan.items[scan.cells[n]], n
    if count <= FLAT_CELLS:
        argsort_descending(scan.bounds, count, scan.order)
    return count


@inlined
def _prefetch_slots(index: Index, first: int) -> None:
    """Sixteen of them."""
    prefetch(index.members, first)
    prefetch(index.scales, first)
    for line in range(0, LANES * WIDTH, CACHE_LINE):
        prefetch(index.codes, first * WIDTH + line)


@inlined
def _add_cell(index: Index, scan: Scan, n: int, count: int, scale: float, size: int) -> int:
    """Adds the members of the nth of `count` ranked cells. The next is loaded meanwhile."""
    cell, next_cell = scan.cells[scan.order[n]], scan.cells[scan.order[n + 1]] if n + 1 < count else 0
    members, items = index.members[cell * CELL : cell * CELL + index.sizes[cell]], scan.items[size:]
    next_size = index.sizes[next_cell]
    for at in range(0, max(len(members), next_size), LANES):
        if at < next_size:
            _prefetch_slots(index, next_cell * CELL + at)
        if at < len(members):
            store(scan.scores, size + at, products(index.codes, index.scales, cell * CELL + at, scan.query, scale))
    for at in range(len(members)):
        items[at] = members[at]
    scan.scanned[cell] = True
    return size + len(members)


@inlined
def _add_hubs(index: Index, scan: Scan, scale: float, floor: float, size: int) -> int:
    """Those that score above the floor, unless their own cell was scanned."""
    for first in range(0, hub_slots(index), LANES):
        store(scan.lanes, 0, products(index.hub_codes, index.hub_scales, first, scan.query, scale))
        mask = mask_above(load(scan.lanes, 0), floor) & mask_above(load(index.hub_scales, first), 0)
        while mask:
            lane, mask = lowest_bit(mask), mask & (mask - 1)
            hub = index.hubs[np.uint64(first + lane)]
            if not scan.scanned[np.uint32(hub.cell)]:
                scan.items[np.uint64(size)], scan.scores[np.uint64(size)] = hub.item, scan.lanes[np.uint64(lane)]
                size += 1
    return size


@inlined
def _floor(scan: Scan, size: int, wanted: int) -> float:
    """A score that at least `wanted` of those found reach, if there are so many."""
    picks, floor = scan.items[size:], f32(np.inf)
    for at in picks[: top_k(scan.scores, size, wanted, 2 * wanted, picks)]:
        floor = min(floor, scan.scores[at])
    return floor


@inlined
def _keep_above(index: Index, scan: Scan, floor: float, size: int, end: int) -> int:
    """Of what was found from `size` to `end`, drops the hubs and all that are not above the floor."""
    store(scan.scores, end, broadcast(-np.inf))
    for first in range(size, end, LANES):
        mask = mask_above(load(scan.scores, first), floor)
        while mask:
            at, mask = np.uint64(first + lowest_bit(mask)), mask & (mask - 1)
            if not is_hub(index, scan.items[at]):
                scan.items[np.uint64(size)], scan.scores[np.uint64(size)] = scan.items[at], scan.scores[at]
                size += 1
    return size


@inlined
def _count_above(scan: Scan, size: int, limit: float) -> int:
    store(scan.scores, size, broadcast(-np.inf))
    return count_above(scan.scores, size, limit)


@kernel
def _scan_cells(index: Index, scan: Scan, scale: float, found: int, budget: int, wanted: int) -> int:
    """Replaces the cells that were found by members of the best. Returns how many."""
    meta, n, size = index.meta[0], 0, 0
    count = _rank_cells(scan, found, _cells_for(index, max(budget, _USUAL_SCAN) if wanted else budget))
    while n < count and (size < budget or count > FLAT_CELLS):
        n, size = n + 1, _add_cell(index, scan, n, count, scale, size)
    scanned, floor = size, _floor(scan, size, wanted) if wanted else f32(-np.inf)
    if meta.has_hubs and size < meta.members:
        size = _add_hubs(index, scan, scale, floor, size)
    while wanted and n < count and scanned < _MOST_SCAN:
        if n % _CELLS_PER_CHECK == 0 and _count_above(scan, size, scan.bounds[scan.order[n]]) >= wanted:
            break
        end = _add_cell(index, scan, n, count, scale, size)
        n, scanned, size = n + 1, scanned + end - size, _keep_above(index, scan, floor, size, end)
    for cell in scan.cells[:count]:
        scan.scanned[cell] = False
    return size


@kernel
def scan_index(index: Index, scan: Scan, vector: Array, budget: int, wanted: int) -> int:
    """Scores about `budget` members into `scan.items` and `scan.scores`. Returns how many.

    A large index scans further for the `wanted` best, which may be 0.
    """
    scale, reach = quantise(vector, scan.query, QUERY_LEVELS), _DEVIATIONS * np.sqrt(dot(vector, vector))
    wanted = wanted if is_large(index) and budget < _MOST_SCAN else 0
    centroids = max(
        _MIN_CENTROIDS, _CENTROIDS_PER_CELL * _cells_for(index, max(budget, _USUAL_SCAN) if wanted else budget)
    )
    if is_large(index) and 2 * centroids < index.meta[0].cells:
        found = _scan_cells(scan.groups, scan, scale, _score_centroids(scan.groups, scan, scale, reach), centroids, 0)
        for at in range(found):
            scan.scores[at] += index.spreads[np.uint32(scan.items[at])] * f32(reach)
    else:
        found = _score_centroids(index, scan, scale, reach)
    return _scan_cells(index, scan, scale, found, max(budget, _LEAST_SCAN) if wanted else budget, wanted)
