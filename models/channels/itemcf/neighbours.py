"""Sums the neighbours of a query's seeds, offers the best, and describes any candidate by those sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.channels.itemcf.counts import PAIR, Counts
from freshrecall.models.pool.accumulator import Accumulator, accumulator, clear, enter
from freshrecall.models.pool.candidates import Inlet, Pool, best_score, offer
from freshrecall.models.store.shared import DAY_MS, RECENT, SESSION_SECONDS
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import CACHE_LINE, prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import MUTED, item_of, level_of, seconds_of, visit_start
from freshrecall.state.tables.ragged import row_of

_BUDGET = 2560  # cells read for a query, if each of the user's visits has one item
_MAX_WIDENING = 12
MAX_SEEDS = RECENT * _MAX_WIDENING
_PAIRS_PER_LINE = CACHE_LINE // PAIR.itemsize
_LINES_PREFETCHED = 8  # of a row; the CPU's own prefetcher follows the rest

# "history" weighs the seeds almost evenly, and "recent" favours the newest.
_SUMS = record(near_history="f4", near_recent="f4", after_recent="f4", before_recent="f4")


class Neighbours(NamedTuple):
    """One thread's scratch."""

    totals: Accumulator
    of_last: Array  # the sums as they stood after the newest visit alone
    last_size: Array  # how many entries there were then
    seeds: Array  # positions in the history, newest first
    history_weights: Array  # the sum of the seeds' weights before each position
    recent_weights: Array


def new_neighbours(items: int, history_weights: Array, recent_weights: Array) -> Neighbours:
    """The weights are of `MAX_SEEDS` seeds, newest first."""
    totals = accumulator(items, _BUDGET * _MAX_WIDENING, _SUMS)
    running = (np.append(0, weights.cumsum()) for weights in (history_weights, recent_weights))
    return Neighbours(totals, zeros(len(totals.sums), _SUMS), zeros(1, np.int64), zeros(MAX_SEEDS, np.int32), *running)


@inlined
def _choose_seeds(counts: Counts, pool: Pool, out: Array) -> int:
    """The newest unmuted entries whose rows fit the budget.

    Someone who has many items in a visit asks for that many fewer lists, and so gets that many more seeds.
    """
    query, count = pool.query[0], 0
    widening = min(max(query.length / max(query.visits, 1), 1.0), _MAX_WIDENING)
    for at in range(query.length - 1, max(query.length - int(RECENT * widening), 0) - 1, -1):
        prefetch(counts.rows.spans, item_of(pool.history[at]))
        prefetch(counts.totals, item_of(pool.history[at]))
        out[count] = at
        count += level_of(pool.history[at]) != MUTED
    budget = int(_BUDGET * widening)
    for n in range(count):
        budget -= counts.rows.spans[item_of(pool.history[out[n]])].size
        if budget < 0:
            return n
    return count


@inlined
def _prefetch_rows(counts: Counts, totals: Accumulator, history: Array, seeds: Array) -> None:
    """In passes of their own, so that no load waits for another."""
    for seed in seeds:
        span = counts.rows.spans[item_of(history[seed])]
        for at in range(0, min(span.size, _LINES_PREFETCHED * _PAIRS_PER_LINE), _PAIRS_PER_LINE):
            prefetch(counts.rows.cells, span.start + at)
    for seed in seeds[:RECENT]:
        for pair in row_of(counts.rows, item_of(history[seed])):
            prefetch(totals.entry, pair.item)
            prefetch(counts.damping, pair.item)


@inlined
def _add_seed(counts: Counts, totals: Accumulator, seed: int, history_weight: float, recent_weight: float) -> None:
    scale = f32(1) / np.sqrt(counts.totals[seed].count + f32(counts.config[0].shrink))
    history, recent, size = scale * f32(history_weight), scale * f32(recent_weight), totals.size[0]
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
def _add_visit(counts: Counts, scratch: Neighbours, pool: Pool, start: int, count: int) -> int:
    """Adds the visit that begins at seed `start`, all its seeds with one weight. Returns where the next begins."""
    seeds, history, stop = scratch.seeds, pool.history, start + 1
    oldest = visit_start(history, seeds[start])
    while stop < count and seeds[stop] >= oldest:
        stop += 1
    config, scale = counts.config[0], 1 / (stop - start)
    older_by = seconds_of(history[seeds[0]]) - seconds_of(history[oldest])
    if older_by >= SESSION_SECONDS:
        scale *= config.other_session_weight * np.exp2(-older_by * 1000 / (config.seed_half_life_days * DAY_MS))
    history_weight = (scratch.history_weights[stop] - scratch.history_weights[start]) * scale
    recent_weight = (scratch.recent_weights[stop] - scratch.recent_weights[start]) * scale
    for seed in seeds[start:stop]:
        _add_seed(counts, scratch.totals, item_of(history[seed]), history_weight, recent_weight)
    return stop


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


@kernel
def offer_neighbours(counts: Counts, scratch: Neighbours, inlet: Inlet, count: int) -> None:
    pool, totals = inlet.pool, scratch.totals
    seeds, added = _choose_seeds(counts, pool, scratch.seeds), 0
    clear(totals)
    scratch.last_size[0] = 0
    _prefetch_rows(counts, totals, pool.history, scratch.seeds[:seeds])
    while added < seeds:
        added = _add_visit(counts, scratch, pool, added, seeds)
        if not scratch.last_size[0]:
            _keep_sums_of_last(scratch)
    _score(counts, totals)
    for slot in inlet.slots[: offer(inlet, totals.ids, totals.scores, totals.size[0], count)]:
        pool.because[slot] = totals.origins[totals.entry[pool.items[slot]]]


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
    best = best_score(pool, scores)
    for slot in range(pool.query[0].size):
        inputs[slot].best_score = best
