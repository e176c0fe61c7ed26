"""Decayed co-occurrence counts, in a bounded row of neighbours for each item.

A row is a small hash table that grows with its item's clicks, up to `MAX_NEIGHBOURS`. When a bucket is full, a
newcomer wears down its weakest member, and in time takes its place.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from freshrecall.models.store.shared import DAY_MS, SESSION_SECONDS
from freshrecall.models.training.examples import BASKET_SAMPLE, Examples
from freshrecall.models.training.recency import even_out
from freshrecall.state.jit.kernel import f32, inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, record
from freshrecall.state.tables.ragged import Ragged, resize, row_of

MAX_NEIGHBOURS = 256
_BUCKET = 8  # neighbours, which fill two cache lines
_ROOM_PER_CLICK = 6  # a row grows only while it has fewer cells than this for each click
_WEAR = 0.25  # the share of a newcomer's count that the weakest neighbour loses
_MIN_HALVINGS, _MAX_HALVINGS = 0.125, 4.0  # a row decays in steps of this size, so that most clicks skip the work

PAIR = record(
    item="i4",  # the neighbour; 0 in an empty cell
    near="f4",  # the two were close in a history, in either order
    after="f4",  # the neighbour came just after the row's item
    before="f4",
)
TOTAL = record(count="f4", decayed_count="f4", ms="i8")  # the item's clicks; they and the time at the last decay


class Counts(NamedTuple):
    rows: Ragged
    totals: Array
    damping: Array  # by item: (count + shrink) ** -damping, or 0 for no count. It follows from `totals`
    near_weights: Array  # by distance in a history
    ordered_weights: Array
    evened: Array  # the learning thread's scratch: both, for one example
    config: Array


@inlined
def _bucket_start(neighbour: int, size: int) -> int:
    return ((neighbour * 0x9E3779B1) >> 16) & (size - 1) & -_BUCKET


@inlined
def _scale(pair: Any, factor: float) -> None:
    pair.near, pair.after, pair.before = pair.near * factor, pair.after * factor, pair.before * factor


@kernel
def _double_row(counts: Counts, item: int) -> None:
    size = counts.rows.spans[item].size
    resize(counts.rows, item, max(2 * size, _BUCKET), 0)
    row, empty = row_of(counts.rows, item), counts.rows.cells[-1]
    for at in range(size):
        if row[at].item and _bucket_start(row[at].item, 2 * size) >= size:
            row[at + size] = row[at]
            row[at] = empty


@inlined
def _find(bucket: Array, neighbour: int) -> tuple[int, int]:
    """Where the neighbour is, or -1, and where the weakest is. It has no branches."""
    found, weakest, least = -1, 0, bucket[0].near
    for at in range(_BUCKET):
        found = at if bucket[at].item == neighbour else found
        weaker = bucket[at].near < least
        weakest, least = at if weaker else weakest, bucket[at].near if weaker else least
    return found, weakest


@inlined
def _add_pair(counts: Counts, item: int, neighbour: int, near: float, after: float, before: float) -> None:
    while True:
        row = row_of(counts.rows, item)
        if len(row):
            start = _bucket_start(neighbour, len(row))
            bucket = row[start : start + _BUCKET]
            found, weakest = _find(bucket, neighbour)
            if found >= 0:
                pair = bucket[found]
                pair.near, pair.after, pair.before = pair.near + near, pair.after + after, pair.before + before
                return
            pair = bucket[weakest]
            if pair.near == 0 or len(row) >= min(MAX_NEIGHBOURS, _ROOM_PER_CLICK * (counts.totals[item].count + 1)):
                if pair.near <= near:
                    pair.item, pair.near, pair.after, pair.before = neighbour, near, after, before
                else:
                    _scale(pair, 1 - _WEAR * near / pair.near)
                return
        _double_row(counts, item)


@inlined
def _set_damping(counts: Counts, item: int) -> None:
    config = counts.config[0]
    counts.damping[item] = (counts.totals[item].count + f32(config.shrink)) ** f32(-config.damping)


@pinned
@long_kernel
def derive_damping(counts: Counts, items: int) -> None:
    for item in range(items):
        if counts.totals[item].count:
            _set_damping(counts, item)


@inlined
def _count_click(counts: Counts, item: int, weight: float, ms: int) -> None:
    """Adds to the item's own count. Its row decays with time and with its clicks."""
    total, config = counts.totals[item], counts.config[0]
    halvings = (ms - total.ms) / (config.half_life_days * DAY_MS)
    halvings += (total.count - total.decayed_count) / config.half_life_clicks
    if halvings > _MIN_HALVINGS:
        left = f32(np.exp2(-min(halvings, _MAX_HALVINGS)))
        for pair in row_of(counts.rows, item):
            _scale(pair, left)
        total.count *= left
        total.decayed_count, total.ms = total.count, ms
    total.count += weight
    _set_damping(counts, item)


@inlined
def _prefetch(counts: Counts, examples: Examples, n: int) -> None:
    """Loads the spans for the example after next, and the buckets for the next, whose spans have arrived by now."""
    spans, window, last = counts.rows.spans, len(counts.near_weights), len(examples.rows) - 1
    later, sooner = min(n + 2, last), min(n + 1, last)
    prefetch(spans, examples.rows[later].item)
    prefetch(counts.totals, examples.rows[later].item)
    for back in range(min(examples.rows[later].depth, window)):
        prefetch(spans, examples.recent[later, back])
    for back in range(min(examples.rows[sooner].depth, window)):
        a, b = examples.rows[sooner].item, examples.recent[sooner, back]
        for half in (0, _BUCKET // 2):
            prefetch(counts.rows.cells, spans[a].start + _bucket_start(b, spans[a].size) + half)
            prefetch(counts.rows.cells, spans[b].start + _bucket_start(a, spans[b].size) + half)


@inlined
def _pair_with_earlier(counts: Counts, examples: Examples, n: int, weight: float) -> None:
    row, other_session = examples.rows[n], f32(counts.config[0].other_session_weight)
    depth = min(row.depth, len(counts.near_weights))
    even_out(counts.near_weights, row.ties, depth, counts.evened[0])
    even_out(counts.ordered_weights, row.ties, depth, counts.evened[1])
    for back in range(depth):
        scale = weight * (f32(1) if examples.ages[n, back] < SESSION_SECONDS else other_session)
        near, ordered = scale * counts.evened[0, back], scale * counts.evened[1, back]
        _add_pair(counts, examples.recent[n, back], row.item, near, ordered, f32(0))
        _add_pair(counts, row.item, examples.recent[n, back], near, f32(0), ordered)


@inlined
def _pair_within_visit(counts: Counts, examples: Examples, n: int, weight: float) -> None:
    """A visit has no order. Each mate in the sample stands for several of a large one."""
    row = examples.rows[n]
    near = weight * f32(counts.config[0].basket_weight) * np.sqrt(f32(max(row.mates / BASKET_SAMPLE, 1)))
    for mate in examples.basket[n]:
        if mate:
            _add_pair(counts, mate, row.item, near, f32(0), f32(0))
            _add_pair(counts, row.item, mate, near, f32(0), f32(0))


@pinned
@long_kernel
def count_pairs(counts: Counts, examples: Examples) -> None:
    """Pairs each example's item with the user's items before it, in both rows."""
    for n, row in enumerate(examples.rows):
        _prefetch(counts, examples, n)
        weight = row.weight
        if row.backfilled:
            weight *= np.exp2(f32(-min(row.late_ms / (counts.config[0].half_life_days * DAY_MS), _MAX_HALVINGS)))
        _count_click(counts, row.item, weight, row.ms)
        _pair_with_earlier(counts, examples, n, weight)
        if row.mates:
            _pair_within_visit(counts, examples, n, weight)


@long_kernel
def drop_neighbours(counts: Counts, dropped: Array) -> None:
    for pair in counts.rows.cells[: counts.rows.usage[0].end]:
        if dropped[pair.item]:
            pair.item, pair.near, pair.after, pair.before = 0, 0, 0, 0
