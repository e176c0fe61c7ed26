"""Searches the index: scores the members of the most promising cells, and the hubs, from their codes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.index import CELL, HUBS, QUERY_LEVELS, Index, centroid_products, quantise
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.linalg import dot
from freshrecall.models.nn.top_k import argsort_descending, top_k
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import CACHE_LINE, LANES, integer_dots, load, prefetch, store
from freshrecall.state.tables.arrays import Array, zeros

_DEVIATIONS = 3  # a cell's best member is taken to score this many standard deviations above its centroid


class Scan(NamedTuple):
    """The scratch of one thread's searches."""

    items: Array  # what was found
    scores: Array
    query: Array
    cells: Array  # the most promising
    order: Array  # positions in `cells`, best first
    scanned: Array  # by cell; all False between searches


def new_scan(index: Index) -> Scan:
    found, cells = len(index.places) + HUBS + 2 * CELL, len(index.sizes) + 1
    by_cell = zeros(cells, np.int32), zeros(cells, np.int32), zeros(cells, np.bool_)
    return Scan(zeros(found, np.int32), zeros(found), zeros(WIDTH, np.int16), *by_cell)


@inlined
def _rank_cells(index: Index, scan: Scan, vector: Array, scale: float, budget: int) -> int:
    """Picks and orders enough cells to hold `budget` members, by what their best may score. Returns how many."""
    meta, scores, reach = index.meta[0], scan.scores, _DEVIATIONS * np.sqrt(dot(vector, vector))
    for first in range(0, meta.cells, LANES):
        store(scores, first, centroid_products(index, first, scan.query, scale) + load(index.spreads, first) * reach)
    wanted = 3 * budget * meta.cells // (2 * max(meta.members, 1)) + 2  # half as many again as cells of average size
    count = top_k(scores, meta.cells, wanted, 2 * wanted, scan.cells)
    for n in range(count):
        scores[n] = scores[scan.cells[n]]
    argsort_descending(scores, count, scan.order)
    return count


@inlined
def _prefetch_cell(index: Index, cell: int) -> None:
    for at in range(0, CELL // 2, LANES):
        prefetch(index.members, cell * CELL + at)
        prefetch(index.scales, cell * CELL + at)
        prefetch(index.codes, cell * CELL * WIDTH + at // LANES * CACHE_LINE)


@inlined
def _score_slots(index: Index, scan: Scan, first: int, count: int, scale: float, out: Array) -> None:
    for at in range(0, count, LANES):
        for line in range(0, LANES * WIDTH, CACHE_LINE):
            prefetch(index.codes, (first + at + 2 * LANES) * WIDTH + line)
        store(out, at, integer_dots(index.codes, first + at, scan.query) * load(index.scales, first + at) * scale)


@inlined
def _add_cell(index: Index, scan: Scan, cell: int, scale: float, size: int) -> int:
    members, items = index.members[cell * CELL : cell * CELL + index.sizes[cell]], scan.items[size:]
    _score_slots(index, scan, cell * CELL, len(members), scale, scan.scores[size:])
    for at in range(len(members)):
        items[at] = members[at]
    scan.scanned[cell] = True
    return size + len(members)


@inlined
def _add_hubs(index: Index, scan: Scan, scale: float, size: int) -> int:
    """Leaves out those whose own cell was scanned."""
    hub_scores = scan.scores[size:]
    _score_slots(index, scan, 0, HUBS, scale, hub_scores)
    for hub in range(HUBS):
        item = index.members[hub]
        scan.items[np.uint64(size)], scan.scores[np.uint64(size)] = item, hub_scores[hub]
        size += (item > 0) & ~scan.scanned[np.uint32(index.hubs[hub].cell)]
    return size


@kernel
def scan_index(index: Index, scan: Scan, vector: Array, budget: int) -> int:
    """Scores about `budget` members into `scan.items` and `scan.scores`. Returns how many."""
    meta, scale, size = index.meta[0], quantise(vector, scan.query, QUERY_LEVELS), 0
    count = _rank_cells(index, scan, vector, scale, budget)
    for n in range(count):
        _prefetch_cell(index, scan.cells[scan.order[min(n + 1, count - 1)]])
        size = _add_cell(index, scan, scan.cells[scan.order[n]], scale, size)
        if size >= budget:
            break
    if meta.has_hubs and size < meta.members:
        size = _add_hubs(index, scan, scale, size)
    for cell in scan.cells[:count]:
        scan.scanned[cell] = False
    return size
