"""One feature's values over all items, sorted. Any condition on the feature is some stretches of them.

A stretch becomes a bitmap of items. For a long one, most of that is ready in a binary tree of bitmaps, so the cost
hardly depends on how many items pass. Items that changed since the tree was made are masked out, and sorted apart.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.bitmaps import has_bit, new_bitmap, set_bit, words_for
from freshrecall.state.tables.ragged import Ragged, row_of

_MAX_LEAVES = 32
_MIN_LEAF = 1024  # entries. A leaf also has as many as a bitmap has words, or setting their bits would be cheaper
_MAX_CHANGED = 16_384  # entries or items, beyond which the tree is made again


class Entries(NamedTuple):
    keys: Array  # ascending
    items: Array


class Column(NamedTuple):
    entries: Entries
    tree: Array  # node n has the items of nodes 2n and 2n + 1. The second half are the leaves
    leaf: int  # the entries in each
    changed: Array  # a bitmap of the items whose `entries` are out of date
    changes: int  # no fewer than those
    recent: Entries  # theirs


@pinned
@kernel
def _gather(facets: Ragged, name: int, items: Array, out: Entries) -> int:
    """Returns how many entries these items have, and writes as many as fit."""
    count = 0
    for item in items:
        for facet in row_of(facets, item):
            if np.int64(facet.name) == name:
                if count < len(out.keys):
                    out.keys[count], out.items[count] = facet.value, item
                count += 1
    return count


@pinned
@kernel
def _merge(old: Entries, dropped: Array, new: Entries, out: Entries) -> int:
    count = taken = 0
    for at in range(len(old.keys) + 1):
        while taken < len(new.keys) and (at == len(old.keys) or new.keys[taken] < old.keys[at]):
            out.keys[count], out.items[count] = new.keys[taken], new.items[taken]
            count, taken = count + 1, taken + 1
        if at < len(old.keys) and not has_bit(dropped, old.items[at]):
            out.keys[count], out.items[count] = old.keys[at], old.items[at]
            count += 1
    return count


@kernel
def _set_bits(bitmap: Array, items: Array) -> None:
    for item in items:
        set_bit(bitmap, item)


_set_bits_from_python = pinned(_set_bits)


@inlined
def _count_below(keys: Array, key: np.uint64, inclusive: bool) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        below = keys[middle] < key or (inclusive and keys[middle] == key)
        low, high = (middle + 1, high) if below else (low, middle)
    return low


@kernel
def _add_node(node: Array, out: Array) -> None:
    for at in range(len(node)):
        out[at] |= node[at]


@inlined
def _add_stretch(column: Column, start: int, stop: int, out: Array) -> None:
    items, leaves = column.entries.items, len(column.tree) // 2
    first, last = (start + column.leaf - 1) // column.leaf, leaves if stop == len(items) else stop // column.leaf
    if first >= last:
        _set_bits(out, items[start:stop])
        return
    _set_bits(out, items[start : first * column.leaf])
    _set_bits(out, items[min(last * column.leaf, stop) : stop])
    first, last = first + leaves, last + leaves
    while first < last:
        if first & 1:
            _add_node(column.tree[first], out)
        if last & 1:
            _add_node(column.tree[last - 1], out)
        first, last = (first + 1) // 2, last // 2


@pinned
@kernel
def select(column: Column, bounds: Array, out: Array) -> None:
    """Makes `out` the items with a key within any row of `bounds`, both ends included."""
    keys, recent = column.entries.keys, column.recent
    out[:] = 0
    for n in range(len(bounds)):
        _add_stretch(column, _count_below(keys, bounds[n, 0], False), _count_below(keys, bounds[n, 1], True), out)
    for at in range(len(out) if column.changes else 0):
        out[at] &= ~column.changed[at]
    for n in range(len(bounds)):
        start, stop = _count_below(recent.keys, bounds[n, 0], False), _count_below(recent.keys, bounds[n, 1], True)
        _set_bits(out, recent.items[start:stop])


def _room(count: int) -> Entries:
    return Entries(np.empty(count, np.uint64), np.empty(count, np.int32))


def _sorted_entries(facets: Ragged, name: int, items: Array) -> Entries:
    found = _room(len(items))
    if (count := _gather(facets, name, items, found)) > len(items):
        _gather(facets, name, items, found := _room(count))
    order = found.keys[:count].argsort()
    return Entries(found.keys[order], found.items[order])


def _merged(old: Entries, dropped: Array, new: Entries) -> Entries:
    out = _room(len(old.keys) + len(new.keys))
    count = _merge(old, dropped, new, out)
    return Entries(out.keys[:count], out.items[:count])


def _with_tree(entries: Entries, used: int, capacity: int) -> Column:
    words, count = words_for(used), len(entries.keys)
    leaves = min(1 << (count // max(words, _MIN_LEAF)).bit_length() >> 1, _MAX_LEAVES)
    tree, leaf = np.zeros((2 * leaves, words), np.uint64), count // max(leaves, 1) + 1
    for n in range(leaves):
        _set_bits_from_python(tree[leaves + n], entries.items[n * leaf : (n + 1) * leaf])
    for node in range(leaves - 1, 0, -1):
        np.bitwise_or(tree[2 * node], tree[2 * node + 1], tree[node])
    return Column(entries, tree, leaf, new_bitmap(capacity), 0, _room(0))


def new_column(facets: Ragged, name: int, used: int) -> Column:
    """`used` is one more than the highest row."""
    return _with_tree(_sorted_entries(facets, name, np.arange(used, dtype=np.int32)), used, len(facets.spans))


def updated(column: Column, facets: Ragged, name: int, used: int, items: Array) -> Column:
    """After these distinct items have changed. The old column must not be read again."""
    dropped = new_bitmap(used)
    for bitmap in (dropped, column.changed):
        _set_bits_from_python(bitmap, items)
    recent, changes = _merged(column.recent, dropped, _sorted_entries(facets, name, items)), column.changes + len(items)
    if max(len(recent.keys), changes) > _MAX_CHANGED:
        return _with_tree(_merged(column.entries, column.changed, recent), used, len(facets.spans))
    return column._replace(changes=changes, recent=recent)
