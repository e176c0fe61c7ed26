"""Sets and removes items' vectors. One that has moved goes to its nearest cell, and a small cell is dissolved."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.cells import (
    CellScratch,
    empty_cell,
    leave,
    move,
    new_cell_scratch,
    vacate_if_small,
    write_slot,
)
from freshrecall.models.ann.change_queue import ChangeQueue, enqueue, new_change_queue
from freshrecall.models.ann.groups import nearest_cell, regroup
from freshrecall.models.ann.hubs import compete_for_hub, remove_if_hub
from freshrecall.models.ann.index import CELL, MIN_CELL, Index, cell_column, is_large, new_levels
from freshrecall.models.nn.embeddings import WIDTH, prefetch_vector
from freshrecall.models.nn.linalg import dot, set_scaled
from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array

_MAX_SQUARED_NORM = 1e12
_UPDATES_MASK = 0xFFFFFF  # the count wraps while a float32 still holds it exactly
_CELLS_PER_UPDATE = 32  # on average, an update may compare its vector with this many centroids

# In a large index. Steps, lengths and radii are all squared.
_JUMP = 0.3  # a step of this share of the vector's length suggests that the cell's other members are stale too
_STEP, _OUTSIDE = 0.5, 2.5  # in radii of its cell: a vector strays if it takes such a step and ends so far out
_UPDATES_PER_CHECK = 32  # of a vector that does neither
_FIRST_PROBES, _PROBES = 8, 2  # groups in which a new vector's cell is sought, and a moved one's
_STALE_CELLS = 64


class IndexWriter(NamedTuple):
    """An index, and the scratch of the one thread that changes it."""

    ivf: Index
    groups: Index
    jumps: Array  # by cell: its members' jumps less their other updates, since upkeep was there
    stalest: Array  # at each remainder of the cells' numbers, the one with the most jumps
    changed: ChangeQueue
    work: CellScratch


def index_writer(store: Store, name: str) -> IndexWriter:
    (index, groups), inventory = new_levels(store, name), store.inventory
    jumps = cell_column(inventory, index, f"{name}.jumps", np.int32)
    stalest, work = inventory.add(f"{name}.stalest", _STALE_CELLS, np.int32), new_cell_scratch(index)
    if not groups.meta["members"][0]:  # format 1 has no groups
        for cell in np.flatnonzero(index.sizes[: index.meta["cells"][0]]).tolist():
            regroup(index, groups, work, cell)
    return IndexWriter(index, groups, jumps, stalest, new_change_queue(len(index.places)), work)


@inlined
def _squared_distance(a: Array, b: Array) -> float:
    return dot(a, a) + dot(b, b) - 2 * dot(a, b)


@kernel
def assign(writer: IndexWriter, item: int) -> None:
    """Puts the item in its nearest cell."""
    index, groups, work = writer.ivf, writer.groups, writer.work
    vector, here = index.vectors[item], index.places[item].slot // CELL
    probes = (_PROBES if here else _FIRST_PROBES) * is_large(index)
    nearest = nearest_cell(index, groups, work, vector, probes) or empty_cell(index)
    if nearest == here:
        return
    own, found = _squared_distance(vector, groups.vectors[here]), _squared_distance(vector, groups.vectors[nearest])
    if here and is_large(index) and own <= found:  # its own cell's group was not read
        return
    other = move(index, work, item, nearest)
    if other or index.sizes[nearest] == 1:
        regroup(index, groups, work, nearest)
    if other:
        regroup(index, groups, work, other)


@kernel
def dissolve_if_small(writer: IndexWriter, cell: int) -> None:
    homeless = writer.work.homeless[0]
    size = vacate_if_small(writer.ivf, cell, homeless)
    if not writer.ivf.sizes[cell]:
        regroup(writer.ivf, writer.groups, writer.work, cell)
        writer.jumps[cell] = 0
    for item in homeless[:size]:
        assign(writer, item)


@inlined
def _due_for_assignment(index: Index, item: int) -> bool:
    """For a small index. A young vector moves fast, so it is checked at each power of two, and later more rarely."""
    place = index.places[item]
    power_of_two = place.updates & (place.updates - 1) == 0
    due = power_of_two or place.updates % (1 + index.meta[0].cells // _CELLS_PER_UPDATE) == 0
    return bool(due and index.sizes[place.slot // CELL] > MIN_CELL)


@inlined
def _note_step(writer: IndexWriter, item: int, vector: Array) -> bool:
    """For a large index, before the vector is stored. Tells whether the item may now belong in another cell."""
    index, jumps = writer.ivf, writer.jumps
    stored, place = index.vectors[item], index.places[item]
    cell, step = place.slot // CELL, _squared_distance(stored, vector)
    # The last dimension may hold the item's popularity, which says nothing of the cell's other members.
    jumped = step - (vector[-1] - stored[-1]) ** 2 > _JUMP * dot(vector, vector)
    jumps[cell] = jumps[cell] + 1 if jumped else max(jumps[cell] - 1, 0)
    if jumps[cell] > jumps[writer.stalest[cell % _STALE_CELLS]]:
        writer.stalest[cell % _STALE_CELLS] = cell
    radius = WIDTH * index.spreads[cell] ** 2
    strayed = step > _STEP * radius and _squared_distance(vector, writer.groups.vectors[cell]) > _OUTSIDE * radius
    return bool(jumped or strayed or place.updates % _UPDATES_PER_CHECK == 0)


@inlined
def prefetch_entries(index: Index, items: Array) -> None:
    """Loads what `set_vector` will write for these items."""
    for item in items:
        prefetch_vector(index.vectors, item)
        prefetch(index.codes, index.places[item].slot * WIDTH)
        prefetch(index.scales, index.places[item].slot)
        prefetch(index.members, index.places[item].slot)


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
    cell, large = place.slot // CELL, is_large(index)
    place.updates = (place.updates + 1) & _UPDATES_MASK
    due = not cell or (_note_step(writer, item, vector) if large else _due_for_assignment(index, item))
    set_scaled(stored, vector, 1.0)
    enqueue(writer.changed, item)
    if cell:
        compete_for_hub(index, item)
        write_slot(index, place.slot, item)
    else:
        index.meta[0].members += 1
    if due:
        assign(writer, item)
        if cell and large:
            dissolve_if_small(writer, cell)


@kernel
def remove_vector(writer: IndexWriter, item: int) -> None:
    index, cell = writer.ivf, writer.ivf.places[item].slot // CELL
    if cell:
        leave(index, item)
        remove_if_hub(index, item)
        index.vectors[item] = 0
        index.meta[0].members -= 1
        enqueue(writer.changed, item)
        dissolve_if_small(writer, cell)


@pinned
@kernel
def remove_vectors(writer: IndexWriter, items: Array) -> None:
    for item in items:
        remove_vector(writer, item)
