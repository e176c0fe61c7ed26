"""The examples that channels learn from: one for each positive event.

An example holds all that a channel may know of the store as of its event. So channels can learn a whole run of
events one channel after another, and still not depend on where runs begin and end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.store.shared import CONTEXT, TICK, Tables
from freshrecall.models.training.sampling import (
    Sampler,
    count_positive,
    easy_negative,
    hard_negative,
    share_of,
    survives_subsampling,
    uniform_negative,
)
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import copy_newest, position
from freshrecall.state.tables.ragged import row_of

NEGATIVES = 4
MAX_GRADIENT_WEIGHT = 4.0  # the models that follow gradients weigh no example more than this
_NO_NEGATIVES_AMONG = 256  # the user's newest items

EXAMPLE = record(
    user="i4",
    item="i4",
    weight="f4",
    share="f4",  # the item's share of positive events
    step="i8",  # counts examples from 1
    ms="i8",  # the clock
    late_ms="f4",  # how far the event is behind the clock
    length="i4",  # of the user's history before it
    depth="i4",  # how many entries of `context` and `ages` are set
    uniform_negative="i4",  # or a hard one, for the set share of draws; 0 for none
    uniform_negative_share="f4",
    negative_share="f4",  # of the first of `negatives`
    catalogue="i4",  # how many items there are
    kept="?",  # by the subsampling of hot items
    repeat="?",  # the user has had the item before
)


class Examples(NamedTuple):
    """Each array has a row for each example."""

    rows: Array
    context: Array  # the user's earlier items, newest first
    ages: Array  # of those, in seconds
    negatives: Array  # easy or hard, with 0 for none. It has no columns unless a channel sets `needs_negatives`

    def first(self, count: int) -> Examples:
        return Examples(self.rows[:count], self.context[:count], self.ages[:count], self.negatives[:count])


def example_buffer(with_negatives: bool) -> Examples:
    negatives = zeros((TICK, NEGATIVES if with_negatives else 0), np.int32)
    return Examples(zeros(TICK, EXAMPLE), zeros((TICK, CONTEXT), np.int32), zeros((TICK, CONTEXT)), negatives)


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
    if out.negatives.shape[1]:
        row.negative_share = share_of(sampler, tables, out.negatives[n, 0])


@kernel
def write_example(
    tables: Tables, sampler: Sampler, out: Examples, n: int, user: int, item: int, weight: float, ms: int, repeat: bool
) -> None:
    """Writes example `n`, for an event that has just become the newest entry of its user's history."""
    clock, row, earlier = tables.clock[0], out.rows[n], row_of(tables.seen, user)[:-1]
    clock.steps += 1
    row.user, row.item, row.weight, row.step, row.repeat = user, item, weight, clock.steps, repeat
    row.ms, row.late_ms, row.catalogue = clock.ms, clock.ms - ms, clock.top_item
    row.length, row.depth = len(earlier), copy_newest(earlier, ms // 1000, out.context[n], out.ages[n])
    out.context[n, row.depth :] = 0
    out.ages[n, row.depth :] = 0
    row.share = count_positive(sampler, tables, item)
    row.kept = survives_subsampling(sampler, row.share, row.step)
    _draw_negatives(tables, sampler, out, n)
