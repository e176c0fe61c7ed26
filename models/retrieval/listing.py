"""From a scored pool to a list: the best k, within the quotas and the limit per category."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.top_k import argsort_descending, top_k
from freshrecall.models.pool.candidates import MAX_CHANNELS, NEW_ITEM, POOL_ROOM, Pool
from freshrecall.models.pool.eligibility import BARRED, Eligibility, is_pooled, mark, slot_of
from freshrecall.models.records import MAX_K
from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import Ragged, row_of

MAX_ENTRIES = 16 * MAX_K  # of the lists that are written out together
_CATEGORY_SLOTS = 1 << 14  # more than a list can hold
_MAX_CATEGORIES = 8  # of one item, that count
SCORE_PLACES = 7  # scores are rounded, which keeps JSON short
_SCORE_STEPS = 10.0**SCORE_PLACES

QUOTA = record(source="i8", places="i8")  # `source` is a channel's number
_DRAFT = record(
    k="i8",
    max_per_category="i8",  # 0 for no limit
    category="u8",  # the facet name of the feature that holds it
    start="i8",  # of this list, in the entries
    quotas="i8",  # how many there are
    size="i8",
    serial="i8",  # counts lists
)
_CATEGORY = record(value="u8", serial="i8", count="i8")  # one with another list's serial is empty


class Entries(NamedTuple):
    """Finished lists, each in a run of k cells. Cells past a short list's end are zero."""

    items: Array
    because: Array
    sources: Array
    scores: Array


class Listing(NamedTuple):
    """One thread's scratch."""

    draft: Array
    quotas: Array
    entries: Entries
    facets: Ragged  # the store's
    categories: Array  # a hash table of those in the list
    reserved: Array  # by slot: it has a place by a quota
    slots: Array  # some of the pool's
    scores: Array  # theirs
    order: Array


def new_listing(store: Store) -> Listing:
    entries = Entries(*(zeros(MAX_ENTRIES, dtype) for dtype in (np.intp, np.intp, np.int64, np.float64)))
    by_slot = (zeros(POOL_ROOM, dtype) for dtype in (np.bool_, np.int32, np.float32, np.int32))
    return Listing(
        zeros(1, _DRAFT), zeros(MAX_CHANNELS, QUOTA), entries, store.facets, zeros(_CATEGORY_SLOTS, _CATEGORY), *by_slot
    )


@kernel
def _count_categories(draft: Array, facets: Array, categories: Array, add: int) -> bool:
    """Adds to the counts of an item's categories, and tells whether all had room before."""
    serial, room, counted = draft[0].serial, True, 0
    for facet in facets:
        if facet.name == draft[0].category and counted < _MAX_CATEGORIES:
            counted += 1
            at = np.int64(facet.value % np.uint64(_CATEGORY_SLOTS))
            while categories[at].serial == serial and categories[at].value != facet.value:
                at = (at + 1) % _CATEGORY_SLOTS
            slot = categories[at]
            count = slot.count if slot.serial == serial else 0
            room &= count < draft[0].max_per_category
            if add:
                slot.value, slot.serial, slot.count = facet.value, serial, count + add
    return room


@inlined
def _fits(listing: Listing, item: int) -> bool:
    if not listing.draft[0].max_per_category:
        return True
    return _count_categories(listing.draft, row_of(listing.facets, item), listing.categories, 0)


@inlined
def _admit(listing: Listing, item: int) -> bool:
    """Gives the item a place, if one is left and its categories have room."""
    draft = listing.draft[0]
    if draft.size == draft.k or not _fits(listing, item):
        return False
    if draft.max_per_category:
        _count_categories(listing.draft, row_of(listing.facets, item), listing.categories, 1)
    draft.size += 1
    return True


@inlined
def _write(entries: Entries, at: int, item: int, because: int, sources: int, score: float) -> None:
    entries.items[at], entries.because[at], entries.sources[at] = item, because, sources
    entries.scores[at] = np.rint(score * _SCORE_STEPS) / _SCORE_STEPS


@kernel
def _reserve(listing: Listing, pool: Pool, scores: Array, source: int, places: int) -> None:
    """Admits a source's best candidates until it has its places, counting those that an earlier quota admitted."""
    count = 0
    for slot in range(pool.query[0].size):
        if pool.sources[slot] >> source & 1:
            places -= listing.reserved[slot]
            listing.slots[count], listing.scores[count] = slot, scores[slot]
            count += not listing.reserved[slot]
    argsort_descending(listing.scores, count, listing.order)
    for at in listing.order[:count]:
        if places > 0 and _admit(listing, pool.items[listing.slots[at]]):
            listing.reserved[listing.slots[at]] = True
            places -= 1


@inlined
def _shortlist(listing: Listing, size: int, scores: Array) -> int:
    """Orders the reserved and the best k, which hold the list unless categories turn some away. Returns how many."""
    wanted = size if listing.draft[0].max_per_category else listing.draft[0].k
    best, next_best, count = top_k(scores, size, wanted, wanted, listing.order), 0, 0
    for slot in range(size):
        among_best = next_best < best and listing.order[next_best] == slot
        next_best += among_best
        listing.slots[count], listing.scores[count] = slot, scores[slot]
        count += among_best or listing.reserved[slot]
    argsort_descending(listing.scores, count, listing.order)
    return count


@kernel
def choose(listing: Listing, pool: Pool, rows_of_scores: Array, row: int) -> None:
    """Writes the list that the draft asks for, in the order of that row's scores."""
    draft, size, entries, scores = listing.draft[0], pool.query[0].size, listing.entries, rows_of_scores[row]
    k, start, draft.size, draft.serial = draft.k, draft.start, 0, draft.serial + 1
    listing.reserved[:size] = False
    for quota in listing.quotas[: draft.quotas]:
        _reserve(listing, pool, scores, quota.source, quota.places)
    if pool.query[0].new_places:
        _reserve(listing, pool, scores, NEW_ITEM, pool.query[0].new_places)
    at = start
    for n in listing.order[: _shortlist(listing, size, scores)]:
        slot = listing.slots[n]
        if listing.reserved[slot] or _admit(listing, pool.items[slot]):
            _write(
                entries, at, pool.items[slot], pool.because[slot], pool.sources[slot] & ~(1 << NEW_ITEM), scores[slot]
            )
            at += 1
    for empty in range(at, start + k):
        _write(entries, empty, 0, 0, 0, 0.0)


@pinned
@kernel
def keep_fillers(listing: Listing, eligibility: Eligibility, items: Array, count: int) -> int:
    """Of some eligible items, keeps those that were never pooled and whose categories have room. Returns how many."""
    kept = 0
    for at in range(count):
        items[kept] = items[at]
        kept += not is_pooled(slot_of(eligibility, items[at])) and _fits(listing, items[at])
    return kept


@pinned
@kernel
def append_fillers(
    listing: Listing, eligibility: Eligibility, items: Array, scores: Array, count: int, sources: int
) -> int:
    """Tries the best k at the end of the list, with scores no higher than the one before. Returns the list's length."""
    draft, entries = listing.draft[0], listing.entries
    count = top_k(scores, count, draft.k, draft.k, listing.slots)
    for n in range(count):
        listing.scores[n] = scores[listing.slots[n]]
    argsort_descending(listing.scores, count, listing.order)
    for n in listing.order[:count]:
        item, at = items[listing.slots[n]], draft.start + draft.size
        mark(eligibility, item, BARRED)  # so that it is tried once
        if _admit(listing, item):
            _write(entries, at, item, 0, sources, min(entries.scores[at - 1], 0) if at > draft.start else 0.0)
    return int(draft.size)
