"""The examples that channels learn from: one for each positive event.

An example holds all that a channel may know of the store as of its event. So channels can learn a whole run of
events one channel after another, and still not depend on where runs begin and end.

It shows the user as a request just before the visit would have seen them. The visit's other items are apart, as a set.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.draws import below, uniform
from freshrecall.models.store.features import CONTEXT_TOKENS
from freshrecall.models.store.shared import RECENT, RECENT_SECONDS, TICK, Tables
from freshrecall.models.training.sampling import (
    BASKET_STREAM,
    HISTORY_STREAM,
    Sampler,
    count_positive,
    easy_negative,
    hard_negative,
    share_of,
    survives_subsampling,
    uniform_negative,
)
from freshrecall.models.training.timeline import is_backfilled
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import (
    MUTED,
    copy_newest,
    item_of,
    level_of,
    position,
    sample_items,
    visit_start,
    visit_stop,
)
from freshrecall.state.tables.ragged import row_of

NEGATIVES = 4
BASKET_SAMPLE, HISTORY_SAMPLE = 16, 8
MAX_GRADIENT_WEIGHT = 4.0  # the models that follow gradients weigh no example more than this
_NO_NEGATIVES_AMONG = 256  # the user's newest items

EXAMPLE = record(
    user="i4",
    item="i4",
    weight="f4",
    share="f4",  # the item's share of live positive events
    step="i8",  # counts examples from 1
    live_step="i8",  # counts those that are not backfilled
    ms="i8",  # the clock
    site_ms="i8",  # the one that popularity decays by
    late_ms="f4",  # how far the event is behind the present
    length="i4",  # of the user's history before the visit
    depth="i4",  # how many entries of `recent` and `ages` are set
    ties="i4",  # a bit for each of them that shares a visit with the one before
    mates="i4",  # the visit's items that came before this one. `basket` has some of them
    uniform_negative="i4",  # or a hard one, for the set share of draws; 0 for none
    uniform_negative_share="f4",
    catalogue="i4",  # how many items there are
    kept="?",  # by the subsampling of hot items
    repeat="?",  # the user has had the item before
    backfilled="?",
    hurried="?",  # it is part of a backlog
)


class Examples(NamedTuple):
    """Each array has a row for each example. Rows of items or tokens are padded with 0."""

    rows: Array
    recent: Array  # the items of the user's earlier visits, newest first
    ages: Array  # of those, in seconds
    basket: Array  # a sample of the mates
    history: Array  # a sample of the items of all earlier visits
    context: Array  # hashed tokens
    negatives: Array  # easy or hard. It has no columns unless a channel sets `needs_negatives`

    def first(self, count: int) -> Examples:
        return Examples._make([array[:count] for array in self])


def example_buffer(with_negatives: bool) -> Examples:
    return Examples(
        rows=zeros(TICK, EXAMPLE),
        recent=zeros((TICK, RECENT), np.int32),
        ages=zeros((TICK, RECENT)),
        basket=zeros((TICK, BASKET_SAMPLE), np.int32),
        history=zeros((TICK, HISTORY_SAMPLE), np.int32),
        context=zeros((TICK, CONTEXT_TOKENS), np.uint16),
        negatives=zeros((TICK, NEGATIVES if with_negatives else 0), np.int32),
    )


@inlined
def _draw_negatives(tables: Tables, sampler: Sampler, out: Examples, n: int) -> None:
    row = out.rows[n]
    entries, draw = row_of(tables.seen, row.user), row.step * (NEGATIVES + 1)
    negative = hard_negative(sampler, tables, row.user, row.item, draw) or uniform_negative(sampler, tables, draw)
    row.uniform_negative = negative if tables.status[negative] else 0
    row.uniform_negative_share = share_of(sampler, tables, row.uniform_negative)
    for k in range(out.negatives.shape[1]):
        draw += 1
        negative = hard_negative(sampler, tables, row.user, row.item, draw) or easy_negative(sampler, draw)
        newest = entries[max(len(entries) - _NO_NEGATIVES_AMONG, 0) :]
        out.negatives[n, k] = negative if position(newest, negative) < 0 else 0


@inlined
def _sample_mates(visit: Array, item: int, first: int, basket: Array) -> None:
    """Goes round the visit from entry `first`. Its order is hashed, so any run of it is a random sample."""
    count = 0
    for n in range(min(len(visit), len(basket) + 1)):
        entry = visit[(first + n) % len(visit)]
        if count < len(basket) and item_of(entry) != item and level_of(entry) != MUTED:
            basket[count] = item_of(entry)
            count += 1


@inlined
def _describe_user(tables: Tables, sampler: Sampler, out: Examples, n: int, place: int, ms: int) -> None:
    row = out.rows[n]
    entries = row_of(tables.seen, row.user)
    start, stop = visit_start(entries, place), visit_stop(entries, place)
    row.length, row.mates = start, stop - start - 1
    out.recent[n, :] = 0
    out.ages[n, :] = 0
    out.basket[n, :] = 0
    row.depth, row.ties = copy_newest(entries[:start], ms // 1000, RECENT_SECONDS, out.recent[n], out.ages[n])
    sample_items(entries[:start], uniform(row.step, sampler.stream + HISTORY_STREAM), out.history[n])
    if row.mates:
        first = below(stop - start, row.step, sampler.stream + BASKET_STREAM)
        _sample_mates(entries[start:stop], row.item, first, out.basket[n])


@kernel
def write_example(tables: Tables, sampler: Sampler, out: Examples, n: int, user: int, place: int, ms: int) -> None:
    """Writes example `n`, for the event that has just taken this place in its user's history.

    The caller sets its `weight`, `repeat`, `hurried` and `context`.
    """
    clock, row = tables.clock[0], out.rows[n]
    row.backfilled = is_backfilled(clock, ms)
    clock.steps, clock.live_steps = clock.steps + 1, clock.live_steps + (not row.backfilled)
    row.user, row.item = user, item_of(row_of(tables.seen, user)[place])
    row.step, row.live_step, row.catalogue = clock.steps, clock.live_steps, clock.top_item
    row.ms, row.site_ms, row.late_ms = clock.ms, clock.site_ms, clock.present_ms - ms
    _describe_user(tables, sampler, out, n, place, ms)
    row.share = share_of(sampler, tables, row.item) if row.backfilled else count_positive(sampler, tables, row.item)
    row.kept = survives_subsampling(sampler, row.share, row.step)
    _draw_negatives(tables, sampler, out, n)
