"""An inverted file for inner products, which is updated one vector at a time and never rebuilt.

Vectors lie in cells around centroids, as 8-bit codes. `updates` keeps the cells in shape, and `scan` searches them.
All of it is stored state, so a restarted worker searches as an uninterrupted one does.

The first cells hold copies of the hubs: the items that are updated most. Those are popular, and score well even for
queries far from their own cell, so every search scans them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import f32, inlined
from freshrecall.state.jit.simd import (
    LANES,
    Lanes,
    broadcast,
    integer_dots,
    load,
    maximum,
    reduce_max,
    store,
    where_positive,
)
from freshrecall.state.tables.arrays import Array, record, zeros

CELL = 256  # slots in a cell
MIN_CELL = 32  # every cell has at least this many members, unless it is the only one
HUB_CELLS = 2
HUBS = HUB_CELLS * CELL  # an item can be a hub only in the slot of its row modulo this
CODE_LEVELS, QUERY_LEVELS = 127, 16383  # the largest integer in a code, and in an encoded query
_EMPTY_PENALTY = 1e3  # puts an empty cell after all others

_PLACE = record(slot="i4", updates="i4")  # slot 0 means that the item has no vector
_HUB = record(cell="i4", claim="f4")  # the hub's own cell, and the updates that another item needs to replace it
_META = record(
    cells="i8",
    members="i8",
    cursor="i8",  # the cell that upkeep has reached
    credit="i8",  # vectors that upkeep may still refresh
    has_hubs="?",
)


class Index(NamedTuple):
    vectors: Array  # by item
    places: Array
    codes: Array  # by slot
    scales: Array  # the value of 1 in a code
    members: Array
    sizes: Array  # by cell
    centroids: Array  # as codes
    centroid_scales: Array
    half_squares: Array  # half a centroid's squared norm, which turns an inner product into a distance
    spreads: Array  # the members' standard deviation along one dimension
    hubs: Array
    meta: Array


def new_index(shared: Store, name: str) -> Index:
    inventory, items = shared.inventory, shared.items
    meta = inventory.add(f"{name}.meta", 1, _META)
    meta["cells"] = max(meta["cells"][0], HUB_CELLS)
    most_cells = items.capacity // MIN_CELL + 2 * LANES

    def table(part: str, per_cell: int, dtype: type, *shape: int) -> Array:
        array = zeros((most_cells * per_cell, *shape), dtype)
        return inventory.adopt(f"{name}.{part}", array, lambda: int(meta["cells"][0]) * per_cell)

    return Index(
        vectors=items.column(f"{name}.vectors", np.float32, WIDTH),
        places=items.column(f"{name}.places", _PLACE),
        codes=table("codes", CELL, np.int8, WIDTH),
        scales=table("scales", CELL, np.float32),
        members=table("members", CELL, np.int32),
        sizes=table("sizes", 1, np.int32),
        centroids=table("centroids", 1, np.int8, WIDTH),
        centroid_scales=table("centroid_scales", 1, np.float32),
        half_squares=table("half_squares", 1, np.float32),
        spreads=table("spreads", 1, np.float32),
        hubs=inventory.add(f"{name}.hubs", HUBS, _HUB),
        meta=meta,
    )


@inlined
def quantise(vector: Array, out: Array, levels: int) -> float:
    """Writes the vector as integers up to `levels`, and returns the value of 1."""
    largest = broadcast(1e-18)  # not 0, so that a zero vector divides nothing by zero
    for at in range(0, WIDTH, LANES):
        largest = maximum(largest, maximum(load(vector, at), 0 - load(vector, at)))
    scale = reduce_max(largest) / f32(levels)
    for at in range(0, WIDTH, LANES):
        store(out, at, load(vector, at) * (1 / scale))
    return scale  # type: ignore[no-any-return]


@inlined
def centroid_products(index: Index, first: int, query: Array, scale: float) -> Lanes:
    """The inner products of a quantised query with the centroids of 16 cells."""
    products = integer_dots(index.centroids, first, query) * load(index.centroid_scales, first) * scale
    return products - where_positive(1 - load(index.sizes, first), _EMPTY_PENALTY)
