"""The one rule that says which items may answer a query, for every channel and every path."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.store.shared import EXPIRING, OFFERED, Store, Tables
from freshrecall.models.store.visits import KINDS, kind_of
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.bitmaps import has_bit, list_bits, new_bitmap
from freshrecall.state.tables.history import MUTED, item_of, level_of, seconds_of
from freshrecall.state.tables.ragged import row_of

SEEN, BARRED = 4094, 4095  # in place of a slot. A seen item is one that the rule for repeats lets back
_MAX_EPOCH = 1 << 30

RULES = record(
    now="i8",
    repeat_seconds=("i8", KINDS),  # by kind, until a seen item may be offered again; negative for never
    any_repeats="?",
    catalogued_only="?",
    rest_after="i8",  # impressions that begin a rest; 0 for never
    rest_seconds="i8",
    unseen_too="?",  # whether items that the user has not had are eligible
    seen_too="?",
    filtered="?",
    passing="i8",  # about how many items pass the filter
    rows="i8",  # of the item table, that it was worked out for
    epoch="i4",  # marks below this are from earlier queries, so no mark has to be cleared
)


class Eligibility(NamedTuple):
    rules: Array
    marks: Array  # by item: the epoch plus its slot in the pool, or plus SEEN or BARRED
    passes_filter: Array  # a bitmap, if the query is filtered
    status: Array  # the store's
    items: Array  # the store's


def new_eligibility(store: Store) -> Eligibility:
    marks, passes_filter = zeros(store.items.capacity, np.int32), new_bitmap(store.items.capacity)
    return Eligibility(zeros(1, RULES), marks, passes_filter, store.tables.status, store.tables.items)


@inlined
def slot_of(eligibility: Eligibility, item: int) -> int:
    """The item's slot in the pool, SEEN, BARRED, or a negative number if it is none of these."""
    return eligibility.marks[np.uint32(item)] - eligibility.rules[0].epoch  # type: ignore[no-any-return]


@inlined
def is_pooled(slot: int) -> bool:
    return 0 <= slot < SEEN


@inlined
def mark(eligibility: Eligibility, item: int, slot: int) -> None:
    eligibility.marks[np.uint32(item)] = eligibility.rules[0].epoch + slot


@inlined
def is_eligible(eligibility: Eligibility, item: int) -> bool:
    rules, row = eligibility.rules[0], np.uint32(item)
    status = eligibility.status[row]
    if status != OFFERED and not (status == EXPIRING and rules.now < eligibility.items[row].expires):
        return False
    if rules.catalogued_only and not eligibility.items[row].catalogued:
        return False
    slot = slot_of(eligibility, item)
    wanted = rules.unseen_too if slot < 0 else rules.seen_too if slot == SEEN else slot != BARRED
    return bool(wanted and (not rules.filtered or has_bit(eligibility.passes_filter, item)))


@inlined
def begin_rules(eligibility: Eligibility, tables: Tables, user: int, seen: Array, now: int, only_seen: bool) -> int:
    """Forgets the last query, and bars what this user has seen, dislikes, or was shown too often.

    Returns how many of the seen may be offered again.
    """
    rules, seconds = eligibility.rules[0], now // 1000
    if rules.epoch > _MAX_EPOCH:
        eligibility.marks[:] = 0
        rules.epoch = 0
    rules.epoch += BARRED + 1
    rules.now, rules.filtered = now, False
    rules.unseen_too, rules.seen_too, again = not only_seen, True, 0
    for entry in seen:
        due = 0 <= rules.repeat_seconds[kind_of(entry)] <= max(seconds - seconds_of(entry), 0)
        may_repeat = level_of(entry) != MUTED if only_seen else due
        mark(eligibility, item_of(entry), SEEN if may_repeat else BARRED)
        again += may_repeat
    for entry in row_of(tables.disliked, user):
        mark(eligibility, item_of(entry), BARRED)
    if rules.rest_after:
        for entry in row_of(tables.shown, user):
            if level_of(entry) >= rules.rest_after and seconds - seconds_of(entry) < rules.rest_seconds:
                mark(eligibility, item_of(entry), BARRED)
    return again


@pinned
@kernel
def bar(eligibility: Eligibility, items: Array) -> None:
    for item in items:
        mark(eligibility, item, BARRED)


@kernel
def all_eligible(eligibility: Eligibility, top_item: int, most: int, out: Array) -> int:
    """Writes the first `most` eligible items up to row `top_item`. Returns how many. It may read every row."""
    rules, count = eligibility.rules[0], 0
    for at in range(list_bits(eligibility.passes_filter, top_item + 1, out) if rules.filtered else top_item):
        out[count] = item = out[at] if rules.filtered else at + 1
        count += is_eligible(eligibility, item)
        if count == most:
            break
    return count
