"""From a scored pool to a list: the best k, within the quotas and the limit per category."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.top_k import rank, top
from freshrecall.models.pool.candidates import NEW_ITEM, POOL, Pool
from freshrecall.models.records import MAX_K
from freshrecall.models.store.shared import World
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import Ragged, row_of

ROOM = 16 * MAX_K  # entries of the lists that are written out together
_CATEGORIES = 1 << 14  # more than a list can hold
_MOST_PER_ITEM = 8  # categories of one item that count
_ITEM, _BECAUSE, _SOURCES = range(3)
_RULES = record(k="i8", most_per_category="i8", category="u8", start="i8", size="i8", serial="i8")


class Listing(NamedTuple):
    rules: Array
    quotas: Array  # by source bit
    entries: Array  # three rows: items, the items that led to them, and sources. A list starts at `rules.start`
    values: Array  # their scores
    facets: Ragged
    categories: Array  # a hash table of those in the list; entries with another serial are empty
    order: Array
    picks: Array
    scores: Array
    taken: Array


def listing(world: World) -> Listing:
    room = POOL + LANES
    categories = zeros(_CATEGORIES, record(value="u8", serial="i8", count="i8"))
    scratch = zeros(room, np.int32), zeros(room, np.int32), zeros(room), zeros(room, np.bool_)
    return Listing(
        zeros(1, _RULES),
        zeros(NEW_ITEM + 1, np.int64),
        zeros((3, ROOM), np.intp),
        zeros(ROOM, np.float64),
        world.facets,
        categories,
        *scratch,
    )


@kernel
def _count_categories(listing: Listing, item: int, add: int) -> bool:
    """Adds to the counts of the item's categories, and tells whether all had room before."""
    rules, room, counted = listing.rules[0], True, 0
    for facet in row_of(listing.facets, item):
        if facet.name == rules.category and counted < _MOST_PER_ITEM:
            counted += 1
            at = np.int64(facet.value % np.uint64(_CATEGORIES))
            while listing.categories[at].serial == rules.serial and listing.categories[at].value != facet.value:
                at = (at + 1) % _CATEGORIES
            slot = listing.categories[at]
            count = slot.count if slot.serial == rules.serial else 0
            room &= count < rules.most_per_category
            if add:
                slot.value, slot.serial, slot.count = facet.value, rules.serial, count + add
    return room


@inlined
def fits(listing: Listing, item: int) -> bool:
    return not listing.rules[0].most_per_category or _count_categories(listing, item, 0)


@inlined
def _admit(listing: Listing, item: int) -> bool:
    rules = listing.rules[0]
    if rules.size == rules.k or not fits(listing, item):
        return False
    if rules.most_per_category:
        _count_categories(listing, item, 1)
    rules.size += 1
    return True


@inlined
def _write(listing: Listing, at: int, item: int, because: int, sources: int, score: float) -> None:
    listing.entries[_ITEM, at], listing.entries[_BECAUSE, at], listing.entries[_SOURCES, at] = item, because, sources
    listing.values[at] = np.rint(score * 1e7) / 1e7  # keeps JSON short


@inlined
def append(listing: Listing, item: int, sources: int) -> None:
    """Adds a filler at the end if it fits, with a score no higher than the one before."""
    rules = listing.rules[0]
    if _admit(listing, item):
        at = rules.start + rules.size - 1
        _write(listing, at, item, 0, sources, min(listing.values[at - 1], 0) if rules.size > 1 else 0.0)


@kernel
def choose(listing: Listing, pool: Pool, by: int, start: int) -> int:
    """Writes the list from `start`, ordered by row `by` of the pool's scores. Returns its length."""
    rules, size, scores = listing.rules[0], pool.query[0].size, pool.scores[by]
    rules.start, rules.size, rules.serial = start, 0, rules.serial + 1
    listing.entries[:, start : start + rules.k] = 0
    taken = listing.taken
    taken[:size] = False
    for bit in range(NEW_ITEM + 1):
        if listing.quotas[bit]:
            owed, count = listing.quotas[bit], 0
            for slot in range(size):
                if pool.sources[slot] >> bit & 1:
                    owed -= taken[slot]
                    listing.picks[count], listing.scores[count] = slot, scores[slot]
                    count += not taken[slot]
            rank(listing.scores, count, listing.order)
            for at in listing.order[:count]:
                if owed > 0 and _admit(listing, pool.items[listing.picks[at]]):
                    taken[listing.picks[at]] = True
                    owed -= 1
    # The best k and those reserved above hold the list, unless categories turn some away.
    wanted = size if rules.most_per_category else rules.k
    best, count = top(scores, size, wanted, wanted, listing.order), 0
    at = 0
    for slot in range(size):
        among_best = at < best and listing.order[at] == slot
        at += among_best
        listing.picks[count], listing.scores[count] = slot, scores[slot]
        count += among_best or taken[slot]
    rank(listing.scores, count, listing.order)
    for at in listing.order[:count]:
        slot = listing.picks[at]
        if taken[slot] or _admit(listing, pool.items[slot]):
            sources = pool.sources[slot] & ((1 << NEW_ITEM) - 1)
            _write(listing, start, pool.items[slot], pool.because[slot], sources, scores[slot])
            start += 1
    return int(rules.size)


@kernel
def note_served(listing: Listing, last_listed: Array, served: Array, count: int) -> None:
    """Counts the `count` lists just written, and those that hold only the first channel's items: the fallback's."""
    k = listing.rules[0].k
    for start in range(0, count * k, k):
        served[0].lists += 1
        sources = 0
        for at in range(start, start + k):
            last_listed[listing.entries[_ITEM, at]] = served[0].lists
            sources |= listing.entries[_SOURCES, at]
        served[0].fallbacks += sources <= 1
