"""The in-process inner-product index: an inverted file that is kept up one vector at a time, and never rebuilt.

Vectors live in cells around centroids, as 8-bit codes. A full cell splits in two. A sweep goes round the cells, moves
members that have drifted, and dissolves cells that have become small. All of it is stored state, so a restarted worker
searches as an uninterrupted one does. A search scans the cells nearest the query, and also the hubs: the
items updated most, which are popular, and score well for queries far from their cell. The caller rescores exactly.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.embeddings import WIDTH, prefetch_vector
from freshrecall.models.nn.network import add_scaled, dot, set_scaled
from freshrecall.models.nn.top_k import rank, top
from freshrecall.models.store.shared import World
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import (
    LANES,
    Lanes,
    integer_dots,
    larger,
    load,
    peak,
    prefetch,
    spread,
    store,
    where_positive,
)
from freshrecall.state.tables.arrays import Array, record, zeros

CELL = 256  # members at most
_SMALL = 32  # every cell has at least this many, unless it is the only one
_HUB_CELLS, _HUB_UPDATES = 2, 32  # the first cells hold copies of the hubs; the fewest updates that make one
_HUBS = _HUB_CELLS * CELL
_PLACE = record(slot="i4", updates="i4")


class Index(NamedTuple):
    vectors: Array  # by item
    places: Array
    changed: Array  # since it was last published; not part of the state
    codes: Array  # by slot
    scales: Array
    members: Array
    sizes: Array  # by cell
    centroids: Array
    centroid_scales: Array
    half_squares: Array
    spreads: Array  # of the members, along one direction
    hubs: Array
    meta: Array
    query: Array  # scratch from here on
    work: Array
    items: Array
    scores: Array
    picks: Array
    order: Array
    scanned: Array


def index(world: World, name: str) -> Index:
    arrays, items = world.arrays, world.items
    meta = arrays.add(f"{name}.index.meta", 1, record(cells="i8", members="i8", cursor="i8", credit="i8", has_hubs="?"))
    meta["cells"] = max(meta["cells"][0], _HUB_CELLS)
    most, room = items.capacity // _SMALL + 2 * LANES, items.capacity + 4 * CELL

    def table(part: str, per_cell: int, dtype: type, *shape: int) -> Array:
        array = zeros((most * per_cell, *shape), dtype)
        return arrays.adopt(f"{name}.index.{part}", array, lambda: int(meta["cells"][0]) * per_cell)

    places, changed = items.column(f"{name}.index.places", _PLACE), zeros(items.capacity, np.bool_)
    changed[: items.used()] = places["slot"][: items.used()] > 0
    return Index(
        vectors=items.column(f"{name}.index.vectors", np.float32, WIDTH),
        places=places,
        changed=changed,
        codes=table("codes", CELL, np.int8, WIDTH),
        scales=table("scales", CELL, np.float32),
        members=table("members", CELL, np.int32),
        sizes=table("sizes", 1, np.int32),
        centroids=table("centroids", 1, np.int8, WIDTH),
        centroid_scales=table("centroid_scales", 1, np.float32),
        half_squares=table("half_squares", 1, np.float32),
        spreads=table("spreads", 1, np.float32),
        hubs=arrays.add(f"{name}.index.hubs", _HUBS, record(cell="i4", claim="f4")),
        meta=meta,
        query=zeros(WIDTH, np.int16),
        work=zeros((3, WIDTH)),
        items=zeros(room, np.int32),
        scores=zeros(room),
        picks=zeros(room, np.int32),
        order=zeros(room, np.int32),
        scanned=zeros(most, np.bool_),
    )


@inlined
def _encode(vector: Array, out: Array, levels: int) -> float:
    """Writes the vector as integers up to `levels`, and returns the value of one."""
    largest = spread(1e-18)
    for at in range(0, WIDTH, LANES):
        largest = larger(largest, larger(load(vector, at), 0 - load(vector, at)))
    scale = peak(largest) / f32(levels)
    for at in range(0, WIDTH, LANES):
        store(out, at, load(vector, at) * (1 / scale))
    return scale  # type: ignore[no-any-return]


@inlined
def _closeness(index: Index, first: int, scale: float) -> Lanes:
    """The products of the encoded query with 16 centroids. Empty cells come last."""
    products = integer_dots(index.centroids, first, index.query) * load(index.centroid_scales, first) * scale
    return products - where_positive(1 - load(index.sizes, first), 1e3)


@kernel
def _nearest_cell(index: Index, vector: Array) -> int:
    """0 if there is none."""
    scale, best, closeness, lanes = _encode(vector, index.query, 16383), 0, -np.inf, index.work[2]
    for first in range(0, index.meta[0].cells, LANES):
        near = _closeness(index, first, scale) - load(index.half_squares, first)
        if peak(near) > closeness:
            store(lanes, 0, near)
            for at in range(LANES):
                if lanes[at] > closeness and index.sizes[first + at]:
                    best, closeness = first + at, lanes[at]
    return best


@kernel
def _put(index: Index, slot: int, item: int) -> None:
    index.members[slot], index.scales[slot] = item, _encode(index.vectors[item], index.codes[slot], 127)
    index.places[item].slot, hub = slot, item % _HUBS
    if index.members[hub] == item:
        index.scales[hub], index.hubs[hub].cell = _encode(index.vectors[item], index.codes[hub], 127), slot // CELL


@kernel
def _join(index: Index, cell: int, item: int) -> None:
    _put(index, cell * CELL + index.sizes[cell], item)
    index.sizes[cell] += 1


@inlined
def _vacate(index: Index, slot: int) -> None:
    index.members[slot] = index.scales[slot] = index.codes[slot] = 0


@kernel
def _leave(index: Index, item: int) -> None:
    slot = index.places[item].slot
    index.sizes[slot // CELL] -= 1
    last = slot // CELL * CELL + index.sizes[slot // CELL]
    _put(index, slot, index.members[last])
    _vacate(index, last)
    index.places[item].slot = 0


@kernel
def _centre(index: Index, cell: int) -> None:
    mean, members = index.work[0], index.members[cell * CELL : cell * CELL + index.sizes[cell]]
    mean[:], square = 0, 0.0
    for item in members:
        prefetch_vector(index.vectors, item)
    for item in members:
        add_scaled(mean, index.vectors[item], 1 / len(members))
        square += dot(index.vectors[item], index.vectors[item]) / len(members)
    index.spreads[cell] = np.sqrt(max(square - dot(mean, mean), 0) / WIDTH)
    index.centroid_scales[cell], index.half_squares[cell] = (
        _encode(mean, index.centroids[cell], 127),
        dot(mean, mean) / 2,
    )


@kernel
def _empty_cell(index: Index) -> int:
    meta = index.meta[0]
    for cell in range(_HUB_CELLS, meta.cells):
        if not index.sizes[cell]:
            return cell
    meta.cells += 1
    return int(meta.cells - 1)


@kernel
def _split(index: Index, number: int) -> None:
    """Cuts a full cell across its principal direction, found by power iteration."""
    _centre(index, number)
    mean, direction, items, scores = index.work[0], index.work[1], index.items, index.scores
    for n in range(CELL):
        items[n] = index.members[number * CELL + n]
    set_scaled(direction, index.vectors[items[0]], 1.0)
    add_scaled(direction, mean, -1.0)
    for _ in range(6):
        middle, scale = dot(mean, direction), 1 / np.sqrt(dot(direction, direction) + 1e-20)
        for n in range(CELL):
            scores[n] = (dot(index.vectors[items[n]], direction) - middle) * scale
        direction[:] = 0
        for n in range(CELL):
            add_scaled(direction, index.vectors[items[n]], scores[n] / CELL)
    above = min(max(_count_positive(scores), 2 * _SMALL), CELL - 2 * _SMALL)
    other = _empty_cell(index)
    for n in index.picks[: top(scores, CELL, above, above, index.picks)]:
        _leave(index, items[n])
        _join(index, other, items[n])
    _centre(index, number)
    _centre(index, other)


@inlined
def _count_positive(scores: Array) -> int:
    count = 0
    for n in range(CELL):
        count += scores[n] > 0
    return count


@kernel
def _settle(index: Index, item: int) -> None:
    """Puts the item in its nearest cell."""
    number, here = _nearest_cell(index, index.vectors[item]) or _empty_cell(index), index.places[item].slot // CELL
    if number != here:
        if here:
            _leave(index, item)
        _join(index, number, item)
        if index.sizes[number] == CELL:
            _split(index, number)


@kernel
def update(index: Index, item: int, vector: Array) -> None:
    """Sets an item's vector. One that is not finite, or absurdly long, is ignored."""
    if not dot(vector, vector) < 1e12:
        return
    place, stored, differs = index.places[item], index.vectors[item], False
    for k in range(WIDTH):
        differs |= stored[k] != vector[k]
    if place.slot and not differs:
        return
    set_scaled(stored, vector, 1.0)
    index.changed[item], place.updates = True, (place.updates + 1) & 0xFFFFFF
    if not place.slot:
        index.meta[0].members += 1
        _settle(index, item)
        return
    hub = index.hubs[item % _HUBS]
    if place.updates > max(hub.claim, _HUB_UPDATES):
        index.members[item % _HUBS], hub.claim, index.meta[0].has_hubs = item, place.updates, True
    else:
        hub.claim = max(hub.claim * 0.995, _HUB_UPDATES)
    _put(index, place.slot, item)
    # Young vectors move fast, so each power of two is checked. Other checks get rarer as they get dearer.
    due = place.updates & (place.updates - 1) == 0 or place.updates % (1 + index.meta[0].cells // 32) == 0
    if due and index.sizes[place.slot // CELL] > _SMALL:
        _settle(index, item)


@kernel
def _dissolve_if_small(index: Index, number: int) -> None:
    size = index.sizes[number]
    if size < _SMALL and size < index.meta[0].members:
        for n in range(size):
            index.order[n] = index.members[number * CELL]
            _leave(index, index.order[n])
        for item in index.order[:size]:
            _settle(index, item)


@kernel
def next_cell(index: Index, out: Array) -> int:
    """Moves the sweep on, and writes the members of the cell that it has reached. Returns how many."""
    meta = index.meta[0]
    meta.cursor = meta.cursor + 1 if _HUB_CELLS <= meta.cursor + 1 < meta.cells else _HUB_CELLS
    for n in range(index.sizes[meta.cursor]):
        out[n] = index.members[meta.cursor * CELL + n]
    return int(index.sizes[meta.cursor])


@kernel
def tidy(index: Index, items: Array, count: int) -> None:
    """One step of k-means for the cell that the sweep has reached, whose members were `items`."""
    number = index.meta[0].cursor
    if count:
        _centre(index, number)
        for item in items[:count]:
            if index.places[item].slot // CELL == number:
                _settle(index, item)
        _centre(index, number)
        _dissolve_if_small(index, number)


@kernel
def remove(index: Index, items: Array) -> None:
    for item in items:
        number = index.places[item].slot // CELL
        if number:
            _leave(index, item)
            if index.members[item % _HUBS] == item:
                _vacate(index, item % _HUBS)
            index.vectors[item] = 0
            index.meta[0].members -= 1
            index.changed[item] = True
            _dissolve_if_small(index, number)


@inlined
def _score_slots(index: Index, first: int, count: int, scale: float, out: Array) -> None:
    for at in range(0, count, LANES):
        for line in range(0, LANES * WIDTH, 64):
            prefetch(index.codes, (first + at + 2 * LANES) * WIDTH + line)
        store(out, at, integer_dots(index.codes, first + at, index.query) * load(index.scales, first + at) * scale)


@kernel
def scan(index: Index, vector: Array, budget: int) -> int:
    """Scores about `budget` members of the best cells into `items` and `scores`. Returns how many."""
    meta, scale, scores = index.meta[0], _encode(vector, index.query, 16383), index.scores
    # A cell is ranked by what its best member may score, which for a wide cell is well above its centroid.
    reach = 3 * np.sqrt(dot(vector, vector))
    for first in range(0, meta.cells, LANES):
        store(scores, first, _closeness(index, first, scale) + load(index.spreads, first) * reach)
    wanted = 3 * budget * meta.cells // (2 * max(meta.members, 1)) + 2
    cells = top(scores, meta.cells, wanted, 2 * wanted, index.picks)
    for n in range(cells):
        scores[n] = scores[index.picks[n]]
    rank(scores, cells, index.order)
    size = 0
    for n in range(cells):
        cell, following = index.picks[index.order[n]], index.picks[index.order[min(n + 1, cells - 1)]]
        for at in range(0, CELL // 2, LANES):
            prefetch(index.members, following * CELL + at)
            prefetch(index.scales, following * CELL + at)
            prefetch(index.codes, following * CELL * WIDTH + 4 * at)
        members, items = index.members[cell * CELL : cell * CELL + index.sizes[cell]], index.items[size:]
        _score_slots(index, cell * CELL, len(members), scale, scores[size:])
        for at in range(len(members)):
            items[at] = members[at]
        size, index.scanned[cell] = size + len(members), True
        if size >= budget:
            break
    if meta.has_hubs and size < meta.members:
        hub_scores = scores[size:]
        _score_slots(index, 0, _HUBS, scale, hub_scores)
        for hub in range(_HUBS):
            item = index.members[hub]
            index.items[np.uint64(size)], scores[np.uint64(size)] = item, hub_scores[hub]
            size += (item > 0) & ~index.scanned[np.uint32(index.hubs[hub].cell)]
    for cell in index.picks[:cells]:
        index.scanned[cell] = False
    return size
