"""An inverted file for inner products, which is updated one vector at a time and never rebuilt.

Vectors lie in cells around centroids, as 8-bit codes. `updates` and `upkeep` keep the cells in shape, and `scan`
searches them. All of it is stored state, so a restarted worker searches as an uninterrupted one does.

It also holds copies of the hubs: the items that are updated most. Those are popular, and score well even for queries
far from their own cell, so every search scans them.

The centroids lie in a second such file, whose cells are called groups and whose hubs are the widest cells. A large
index reads only the centroids in the most promising groups.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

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
)
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.inventory import Inventory

CELL = 256  # slots in a cell
MIN_CELL = 32  # every cell has at least this many members, unless it is the only one
FIRST_CELL = 2  # 0 means none, and format 1 kept the hubs in 0 and 1
HUBS = 512  # of a small index. An item can be a hub only in a slot that equals its row modulo this
LARGE_HUBS = 6 * HUBS
CODE_LEVELS, QUERY_LEVELS = 127, 16383  # the largest integer in a code, and in an encoded query
FLAT_CELLS = 2048  # with more, which takes about 250,000 items, an index is large
BLOCK = 256  # cells whose empty ones are counted together

_PLACE = record(slot="i4", updates="i4")  # slot 0 means that the item has no vector
_HUB = record(item="i4", cell="i4", claim="f4")  # another item needs more updates than `claim` to replace it
_META = record(
    cells="i8",
    members="i8",
    cursor="i8",  # the cell that upkeep has reached
    credit="i8",  # vectors that upkeep may still refresh
    has_hubs="?",
)


class Index(NamedTuple):
    """One level. The members of the lower are items, and those of the upper are the lower's cells."""

    vectors: Array  # by item
    places: Array
    codes: Array  # by slot
    scales: Array  # the value of 1 in a code
    members: Array
    member_half_squares: Array  # in the upper level only
    sizes: Array  # by cell
    centroids: Array  # as codes
    centroid_scales: Array
    half_squares: Array  # half a centroid's squared norm, which turns an inner product into a distance
    spreads: Array  # the members' standard deviation along one dimension
    empties: Array  # by block of cells: how many are empty
    hubs: Array  # by hub slot
    hub_codes: Array
    hub_scales: Array
    meta: Array


def cell_column(inventory: Inventory, index: Index, name: str, dtype: DTypeLike, *shape: int) -> Array:
    """A stored array with a row for each cell."""
    return inventory.adopt(name, zeros((len(index.sizes), *shape), dtype), lambda: int(index.meta["cells"][0]))


def _new_level(inventory: Inventory, name: str, column: Callable[..., Array], upper: bool) -> Index:
    """`column` makes a stored array with a row for each possible member."""
    vectors, meta = column(f"{name}.vectors", np.float32, WIDTH), inventory.add(f"{name}.meta", 1, _META)
    meta["cells"] = max(meta["cells"][0], FIRST_CELL)
    most_cells = len(vectors) // MIN_CELL + 2 * LANES

    def table(part: str, per_cell: float, dtype: type, *shape: int) -> Array:
        array = zeros((ceil(most_cells * per_cell), *shape), dtype)
        return inventory.adopt(f"{name}.{part}", array, lambda: ceil(int(meta["cells"][0]) * per_cell))

    def hub_table(part: str, dtype: DTypeLike, *shape: int) -> Array:
        array = zeros((HUBS if upper else LARGE_HUBS, *shape), dtype)
        return inventory.adopt(f"{name}.{part}", array, lambda: len(array) if meta["cells"][0] > FLAT_CELLS else HUBS)

    return Index(
        vectors=vectors,
        places=column(f"{name}.places", _PLACE),
        codes=table("codes", CELL, np.int8, WIDTH),
        scales=table("scales", CELL, np.float32),
        members=table("members", CELL, np.int32),
        member_half_squares=table("member_half_squares", CELL, np.float32) if upper else zeros(0),
        sizes=table("sizes", 1, np.int32),
        centroids=table("centroids", 1, np.int8, WIDTH),
        centroid_scales=table("centroid_scales", 1, np.float32),
        half_squares=table("half_squares", 1, np.float32),
        spreads=table("spreads", 1, np.float32),
        empties=table("empties", 1 / BLOCK, np.int32),
        hubs=hub_table("hubs", _HUB),
        hub_codes=hub_table("hub_codes", np.int8, WIDTH),
        hub_scales=hub_table("hub_scales", np.float32),
        meta=meta,
    )


def new_levels(shared: Store, name: str) -> tuple[Index, Index]:
    """The index of items, and that of its cells."""
    inventory = shared.inventory
    index = _new_level(inventory, name, shared.items.column, upper=False)
    return index, _new_level(inventory, f"{name}.groups", partial(cell_column, inventory, index), upper=True)


@inlined
def is_large(index: Index) -> bool:
    return bool(index.meta[0].cells > FLAT_CELLS)


@inlined
def hub_slots(index: Index) -> int:
    return len(index.hubs) if is_large(index) else HUBS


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
def products(codes: Array, scales: Array, first: int, query: Array, scale: float) -> Lanes:
    """The inner products of a quantised query with 16 codes."""
    return integer_dots(codes, first, query) * load(scales, first) * scale
