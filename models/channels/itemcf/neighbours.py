"""Sums the neighbours of a query's seeds, offers the best, and describes any candidate by those sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.channels.itemcf.counts import MAX_NEIGHBOURS, PAIR, Counts
from freshrecall.models.pool.accumulator import Accumulator, accumulator, clear, enter
from freshrecall.models.pool.candidates import Inlet, Pool, offer
from freshrecall.models.store.shared import SESSION_SECONDS
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.jit.simd import CACHE_LINE, prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import row_of

_BUDGET = 2560  # cells read for a query
_PAIRS_PER_LINE = CACHE_LINE // PAIR.itemsize
_LINES_PREFETCHED = 8  # of a row; the CPU's own prefetcher follows the rest

# "history" weighs the seeds almost evenly, and "recent" favours the newest.
_SUMS = record(near_history="f4", near_recent="f4", after_recent="f4", before_recent="f4")


class Neighbours(NamedTuple):
    """One thread's scratch."""

    totals: Accumulator
    of_last: Array  # the sums as they stood after the newest seed alone
    last_size: Array  # how many entries there were then
    history_weights: Array  # of a seed, by its position
    recent_weights: Array


def new_neighbours(items: int, history_weights: Array, recent_weights: Array) -> Neighbours:
    totals, of_last = accumulator(items, _BUDGET, _SUMS), zeros(MAX_NEIGHBOURS + 1, _SUMS)
    return Neighbours(totals, of_last, zeros(1, np.int64), history_weights, recent_weights)


@inlined
def _seeds_within_budget(counts: Counts, pool: Pool) -> int:
    seeds, budget = pool.seeds[: pool.query[0].depth], _BUDGET
    for seed in seeds:
        prefetch(counts.rows.spans, seed)
        prefetch(counts.totals, seed)
    for count, seed in enumerate(seeds):
        budget -= counts.rows.spans[seed].size
        if budget < 0:
            return count
    return len(seeds)


@inlined
def _prefetch_rows(counts: Counts, totals: Accumulator, seeds: Array) -> None:
    """In passes of their own, so that no load waits for another."""
    for seed in seeds:
        span = counts.rows.spans[seed]
        for at in range(0, min(span.size, _LINES_PREFETCHED * _PAIRS_PER_LINE), _PAIRS_PER_LINE):
            prefetch(counts.rows.cells, span.start + at)
    for seed in seeds:
        for pair in row_of(counts.rows, seed):
            prefetch(totals.entry, pair.item)
            prefetch(counts.damping, pair.item)


@inlined
def _add_seed(counts: Counts, scratch: Neighbours, pool: Pool, back: int) -> None:
    config, totals, seed = counts.config[0], scratch.totals, pool.seeds[back]
    scale = f32(1) / np.sqrt(counts.totals[seed].count + f32(config.shrink))
    scale *= f32(1 if pool.ages[back] - pool.ages[0] < SESSION_SECONDS else config.other_session_weight)
    history, recent, size = scale * scratch.history_weights[back], scale * scratch.recent_weights[back], totals.size[0]
    for pair in row_of(counts.rows, seed):
        near, after, before = pair.near, pair.after, pair.before
        at, size = enter(totals, size, pair.item, seed)
        sums = totals.sums[at]
        sums.near_history += history * near
        sums.near_recent += recent * near
        sums.after_recent += recent * after
        sums.before_recent += recent * before
    totals.size[0] = size


@inlined
def _keep_sums_of_last(scratch: Neighbours) -> None:
    scratch.last_size[0] = scratch.totals.size[0]
    for at in range(scratch.last_size[0]):
        scratch.of_last[at] = scratch.totals.sums[at]


@inlined
def _score(counts: Counts, totals: Accumulator) -> None:
    after_weight, history_weight = f32(counts.config[0].after_weight), f32(counts.config[0].history_weight)
    for at in range(1, totals.size[0]):
        sums = totals.sums[at]
        together = sums.near_recent + after_weight * sums.after_recent + history_weight * sums.near_history
        totals.scores[at] = together * counts.damping[np.uint32(totals.ids[at])]


@pinned
@kernel
def offer_neighbours(counts: Counts, scratch: Neighbours, inlet: Inlet, count: int) -> None:
    pool, totals = inlet.pool, scratch.totals
    seeds = _seeds_within_budget(counts, pool)
    clear(totals)
    scratch.last_size[0] = 0
    _prefetch_rows(counts, totals, pool.seeds[:seeds])
    for back in range(seeds):
        _add_seed(counts, scratch, pool, back)
        if back == 0:
            _keep_sums_of_last(scratch)
    _score(counts, totals)
    for slot in inlet.slots[: offer(inlet, totals.ids, totals.scores, totals.size[0], count)]:
        pool.because[slot] = totals.origins[totals.entry[pool.items[slot]]]


@pinned
@kernel
def describe_neighbours(counts: Counts, scratch: Neighbours, pool: Pool, inputs: Array, scores: Array) -> None:
    totals, last_size = scratch.totals, scratch.last_size[0]
    last_count = counts.totals[pool.seeds[0]].count if last_size else f32(0)
    for slot in range(pool.query[0].size):
        item, row = np.uint32(pool.items[slot]), inputs[slot]
        at, damping = totals.entry[item], counts.damping[item]
        sums, last = totals.sums[at], scratch.of_last[np.uint32(at if at < last_size else 0)]
        scores[slot] = totals.scores[at]
        row.near_history, row.near_recent = sums.near_history * damping, sums.near_recent * damping
        row.after_recent, row.before_recent = sums.after_recent * damping, sums.before_recent * damping
        row.near_last, row.last_count = last.near_recent * damping, last_count
        row.after_last, row.before_last = last.after_recent * damping, last.before_recent * damping
