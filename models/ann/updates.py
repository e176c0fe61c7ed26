"""Changes to the index. A full cell splits in two, and one that has become small is dissolved.

Vectors drift as they learn. So upkeep goes round the cells, and takes one step of k-means in each.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.index import (
    CELL,
    CODE_LEVELS,
    HUB_CELLS,
    HUBS,
    MIN_CELL,
    QUERY_LEVELS,
    Index,
    centroid_products,
    quantise,
)
from freshrecall.models.nn.embeddings import WIDTH, prefetch_vector
from freshrecall.models.nn.linalg import TINY, add_scaled, dot, set_scaled
from freshrecall.models.nn.top_k import top_k
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES, load, prefetch, reduce_max, store
from freshrecall.state.tables.arrays import Array, zeros

_MAX_SQUARED_NORM = 1e12
_UPDATES_MASK = 0xFFFFFF  # the count wraps while a float32 still holds it exactly
_MIN_HUB_UPDATES = 32
_CLAIM_DECAY = 0.995  # each time that another item fails to replace a hub
_CELLS_PER_UPDATE = 32  # on average, an update may compare its vector with this many centroids
_POWER_ITERATIONS = 6


class IndexWriter(NamedTuple):
    """An index, and the scratch of the one thread that changes it."""

    ivf: Index
    changed: Array  # by item: since its vector was last published
    query: Array
    mean: Array
    direction: Array
    closeness: Array  # of 16 centroids
    splitting: Array  # the members of a cell that is being split
    projections: Array  # theirs on `direction`
    picks: Array
    homeless: Array  # the members of a cell that is being dissolved


def index_writer(index: Index, used: int) -> IndexWriter:
    """Every vector that the index has already counts as changed."""
    changed = zeros(len(index.places), np.bool_)
    changed[:used] = index.places["slot"][:used] > 0
    return IndexWriter(
        index,
        changed,
        query=zeros(WIDTH, np.int16),
        mean=zeros(WIDTH),
        direction=zeros(WIDTH),
        closeness=zeros(LANES),
        splitting=zeros(CELL, np.int32),
        projections=zeros(CELL + LANES),
        picks=zeros(CELL + 1, np.int32),
        homeless=zeros(MIN_CELL, np.int32),
    )


@kernel
def _nearest_cell(writer: IndexWriter, vector: Array) -> int:
    """By Euclidean distance. 0 if every cell is empty."""
    index, scale, best, highest = writer.ivf, quantise(vector, writer.query, QUERY_LEVELS), 0, -np.inf
    for first in range(0, index.meta[0].cells, LANES):
        closeness = centroid_products(index, first, writer.query, scale) - load(index.half_squares, first)
        if reduce_max(closeness) > highest:
            store(writer.closeness, 0, closeness)
            for at in range(LANES):
                if writer.closeness[at] > highest and index.sizes[first + at]:
                    best, highest = first + at, writer.closeness[at]
    return best


@kernel
def _write_slot(index: Index, slot: int, item: int) -> None:
    """Writes the item's code there, and in its hub slot if it is a hub."""
    index.members[slot], index.scales[slot] = item, quantise(index.vectors[item], index.codes[slot], CODE_LEVELS)
    index.places[item].slot, hub = slot, item % HUBS
    if index.members[hub] == item:
        index.scales[hub] = quantise(index.vectors[item], index.codes[hub], CODE_LEVELS)
        index.hubs[hub].cell = slot // CELL


@inlined
def _clear_slot(index: Index, slot: int) -> None:
    index.members[slot] = index.scales[slot] = index.codes[slot] = 0


@kernel
def _join(index: Index, cell: int, item: int) -> None:
    _write_slot(index, cell * CELL + index.sizes[cell], item)
    index.sizes[cell] += 1


@kernel
def _leave(index: Index, item: int) -> None:
    """The cell's last member takes the item's slot."""
    slot = index.places[item].slot
    cell = slot // CELL
    index.sizes[cell] -= 1
    last = cell * CELL + index.sizes[cell]
    _write_slot(index, slot, index.members[last])
    _clear_slot(index, last)
    index.places[item].slot = 0


@kernel
def _recentre(index: Index, cell: int, mean: Array) -> None:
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
def _empty_cell(index: Index) -> int:
    meta = index.meta[0]
    for cell in range(HUB_CELLS, meta.cells):
        if not index.sizes[cell]:
            return cell
    meta.cells += 1
    return int(meta.cells - 1)


@inlined
def _project_on_principal_direction(writer: IndexWriter) -> None:
    """Sets `projections` for the members in `splitting`, around `mean`. The direction is found by power iteration."""
    vectors, items, direction = writer.ivf.vectors, writer.splitting, writer.direction
    set_scaled(direction, vectors[items[0]], 1.0)
    add_scaled(direction, writer.mean, -1.0)
    for _ in range(_POWER_ITERATIONS):
        middle, scale = dot(writer.mean, direction), 1 / np.sqrt(dot(direction, direction) + TINY)
        for n in range(CELL):
            writer.projections[n] = (dot(vectors[items[n]], direction) - middle) * scale
        direction[:] = 0
        for n in range(CELL):
            add_scaled(direction, vectors[items[n]], writer.projections[n] / CELL)


@kernel
def _split(writer: IndexWriter, cell: int) -> None:
    """Cuts a full cell across its principal direction, at the mean unless that leaves one side small."""
    index, moving = writer.ivf, 0
    _recentre(index, cell, writer.mean)
    for n in range(CELL):
        writer.splitting[n] = index.members[cell * CELL + n]
    _project_on_principal_direction(writer)
    for n in range(CELL):
        moving += writer.projections[n] > 0
    moving = min(max(moving, 2 * MIN_CELL), CELL - 2 * MIN_CELL)
    other = _empty_cell(index)
    for n in writer.picks[: top_k(writer.projections, CELL, moving, moving, writer.picks)]:
        _leave(index, writer.splitting[n])
        _join(index, other, writer.splitting[n])
    _recentre(index, cell, writer.mean)
    _recentre(index, other, writer.mean)


@kernel
def _assign(writer: IndexWriter, item: int) -> None:
    """Puts the item in its nearest cell."""
    index = writer.ivf
    nearest, here = _nearest_cell(writer, index.vectors[item]) or _empty_cell(index), index.places[item].slot // CELL
    if nearest != here:
        if here:
            _leave(index, item)
        _join(index, nearest, item)
        if index.sizes[nearest] == CELL:
            _split(writer, nearest)


@inlined
def _compete_for_hub(index: Index, item: int) -> None:
    hub, updates = index.hubs[item % HUBS], index.places[item].updates
    if updates > max(hub.claim, _MIN_HUB_UPDATES):
        index.members[item % HUBS], hub.claim, index.meta[0].has_hubs = item, updates, True
    else:
        hub.claim = max(hub.claim * _CLAIM_DECAY, _MIN_HUB_UPDATES)


@inlined
def _due_for_assignment(index: Index, item: int) -> bool:
    """A young vector moves fast, so it is checked at each power of two. Later checks get rarer as cells multiply."""
    place = index.places[item]
    power_of_two = place.updates & (place.updates - 1) == 0
    due = power_of_two or place.updates % (1 + index.meta[0].cells // _CELLS_PER_UPDATE) == 0
    return bool(due and index.sizes[place.slot // CELL] > MIN_CELL)


@inlined
def prefetch_entries(index: Index, items: Array) -> None:
    """Loads what `set_vector` will write for these items."""
    for item in items:
        prefetch_vector(index.vectors, item)
        prefetch(index.codes, index.places[item].slot * WIDTH)
        prefetch(index.scales, index.places[item].slot)


@kernel
def set_vector(writer: IndexWriter, item: int, vector: Array) -> None:
    """Sets an item's vector. One that is not finite, or absurdly long, is ignored."""
    if not dot(vector, vector) < _MAX_SQUARED_NORM:
        return
    index = writer.ivf
    place, stored, differs = index.places[item], index.vectors[item], False
    for k in range(WIDTH):
        differs |= stored[k] != vector[k]
    if place.slot and not differs:
        return
    set_scaled(stored, vector, 1.0)
    writer.changed[item], place.updates = True, (place.updates + 1) & _UPDATES_MASK
    if not place.slot:
        index.meta[0].members += 1
        _assign(writer, item)
        return
    _compete_for_hub(index, item)
    _write_slot(index, place.slot, item)
    if _due_for_assignment(index, item):
        _assign(writer, item)


@kernel
def _dissolve_if_small(writer: IndexWriter, cell: int) -> None:
    index, size = writer.ivf, writer.ivf.sizes[cell]
    if size < MIN_CELL and size < index.meta[0].members:
        for n in range(size):
            writer.homeless[n] = index.members[cell * CELL]
            _leave(index, writer.homeless[n])
        for item in writer.homeless[:size]:
            _assign(writer, item)


@kernel
def remove_vector(writer: IndexWriter, item: int) -> None:
    index, cell = writer.ivf, writer.ivf.places[item].slot // CELL
    if cell:
        _leave(index, item)
        if index.members[item % HUBS] == item:
            _clear_slot(index, item % HUBS)
        index.vectors[item] = 0
        index.meta[0].members -= 1
        writer.changed[item] = True
        _dissolve_if_small(writer, cell)


@pinned
@kernel
def remove_vectors(writer: IndexWriter, items: Array) -> None:
    for item in items:
        remove_vector(writer, item)


def next_cell(index: Index) -> Array:
    """Moves upkeep on, and gives the members of the cell that it has reached."""
    meta = index.meta[0]
    cell = meta["cursor"] = meta["cursor"] + 1 if HUB_CELLS <= meta["cursor"] + 1 < meta["cells"] else HUB_CELLS
    return index.members[cell * CELL : cell * CELL + index.sizes[cell]].copy()


@pinned
@kernel
def k_means_step(writer: IndexWriter, items: Array) -> None:
    """For the cell that upkeep has reached, whose members were `items`."""
    index, cell = writer.ivf, writer.ivf.meta[0].cursor
    if len(items):
        _recentre(index, cell, writer.mean)
        for item in items:
            if index.places[item].slot // CELL == cell:
                _assign(writer, item)
        _recentre(index, cell, writer.mean)
        _dissolve_if_small(writer, cell)
