"""The one rule that says which items may answer a query, for every channel and every path."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.store.shared import EXPIRING, OFFERED, Store, Tables
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import item_of, level_of, seconds_of
from freshrecall.state.tables.ragged import row_of

BARRED = 4095  # in place of a slot
_MAX_EPOCH = 1 << 30

RULES = record(
    now="i8",
    repeat_seconds="i8",  # until a seen item may be offered again; negative for never
    rest_after="i8",  # impressions that begin a rest; 0 for never
    rest_seconds="i8",
    filtered="?",
    narrow="?",  # so few items pass the filter that they are listed in `passing`
    passing="i8",  # how many
    epoch="i4",  # marks below this are from earlier queries, so no mark has to be cleared
)


class Eligibility(NamedTuple):
    rules: Array
    marks: Array  # by item: the epoch plus its slot in the pool, or plus BARRED
    passes_filter: Array  # by item, if the query is filtered
    passing: Array
    status: Array  # the store's
    items: Array  # the store's


def new_eligibility(store: Store) -> Eligibility:
    marks, passes_filter, passing = (zeros(store.items.capacity, dtype) for dtype in (np.int32, np.bool_, np.int32))
    return Eligibility(zeros(1, RULES), marks, passes_filter, passing, store.tables.status, store.tables.items)


@inlined
def slot_of(eligibility: Eligibility, item: int) -> int:
    """The item's slot in the pool, BARRED, or a negative number if it is neither pooled nor barred."""
    return eligibility.marks[np.uint32(item)] - eligibility.rules[0].epoch  # type: ignore[no-any-return]


@inlined
def mark(eligibility: Eligibility, item: int, slot: int) -> None:
    eligibility.marks[np.uint32(item)] = eligibility.rules[0].epoch + slot


@inlined
def is_eligible(eligibility: Eligibility, item: int) -> bool:
    rules, row = eligibility.rules[0], np.uint32(item)
    status = eligibility.status[row]
    if status != OFFERED and not (status == EXPIRING and rules.now < eligibility.items[row].expires):
        return False
    return bool(slot_of(eligibility, item) != BARRED and (not rules.filtered or eligibility.passes_filter[row]))


@inlined
def begin_rules(eligibility: Eligibility, tables: Tables, user: int, now: int) -> None:
    """Forgets the last query, and bars what this user has seen, dislikes, or was shown too often."""
    rules, seconds = eligibility.rules[0], now // 1000
    if rules.epoch > _MAX_EPOCH:
        eligibility.marks[:] = 0
        rules.epoch = 0
    rules.epoch += BARRED + 1
    rules.now, rules.filtered, rules.narrow = now, False, False
    for entry in row_of(tables.seen, user):
        if rules.repeat_seconds < 0 or max(seconds - seconds_of(entry), 0) < rules.repeat_seconds:
            mark(eligibility, item_of(entry), BARRED)
    for entry in row_of(tables.disliked, user):
        mark(eligibility, item_of(entry), BARRED)
    if rules.rest_after:
        for entry in row_of(tables.shown, user):
            if level_of(entry) >= rules.rest_after and seconds - seconds_of(entry) < rules.rest_seconds:
                mark(eligibility, item_of(entry), BARRED)


@pinned
@kernel
def bar(eligibility: Eligibility, items: Array) -> None:
    for item in items:
        mark(eligibility, item, BARRED)


@pinned
@kernel
def all_eligible(eligibility: Eligibility, top_item: int, out: Array) -> int:
    """Writes every eligible item up to row `top_item`, and returns how many. It reads the whole catalogue."""
    count, filtered = 0, eligibility.rules[0].filtered
    for item in range(1, top_item + 1):
        if not filtered or eligibility.passes_filter[item]:  # the quickest test first
            out[count] = item
            count += is_eligible(eligibility, item)
    return count
