"""The first pass over events: it updates the store, writes the examples, and samples visits for the blend."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.records import NO_TIME
from freshrecall.models.store.shared import CONTEXT, DAY_MS, OFFERED, SEEN_KEPT, SHOWN_KEPT, TICK, Tables
from freshrecall.models.training.examples import Examples, write_example
from freshrecall.models.training.sampling import Sampler
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.jit.simd import CACHE_LINE, prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import MAX_LEVEL, level_of, position, remember, remove, seconds_of
from freshrecall.state.tables.ragged import Ragged, row_of

IMPRESSION, DISLIKE = 0.0, -1.0  # in place of a weight
MAX_TARGETS = 64

_TRUSTED_ACTIVITY = 512  # events in about a day; past this, a user's weight falls with the square
_MIN_TRUST = 0.02  # below it, an event is no example
_MAX_HALVINGS = 30  # of a user's activity at once, which keeps it clear of subnormal numbers
_LEVELS_PER_DOUBLING, _LEVEL_OF_ONE = 4, 32  # how a history holds a weight
_PREFETCH_AHEAD = 8  # events
_ENTRIES_PER_LINE = CACHE_LINE // 8

VISIT = record(
    due="i8",  # the step from which the next visit is sampled
    user="i4",
    targets="i4",
    ms="i8",
)


class EventRun(NamedTuple):
    """Scratch: the events being learned, with their ids as rows."""

    users: Array
    items: Array
    weights: Array
    ms: Array


class SampledVisit(NamedTuple):
    """The visit that the blend learns from next: one user's events with one timestamp."""

    meta: Array
    targets: Array  # its items that are new to the user, gathered as they arrive


def event_run() -> EventRun:
    return EventRun(zeros(TICK, np.int32), zeros(TICK, np.int32), zeros(TICK), zeros(TICK, np.int64))


@inlined
def _level(weight: float) -> int:
    if weight == 1:
        return _LEVEL_OF_ONE
    return min(max(round(_LEVELS_PER_DOUBLING * np.log2(weight)) + _LEVEL_OF_ONE, 0), MAX_LEVEL)


@inlined
def _count_activity(tables: Tables, user: int, ms: int) -> float:
    """Counts the user's event, and tells how far to trust it. A bot's clicks add up to 1,024 ordinary ones."""
    row = tables.users[user]
    idle_days = max(ms - row.ms, 0) / DAY_MS
    row.activity = row.activity * np.exp2(f32(-min(idle_days, _MAX_HALVINGS))) + 1
    row.ms = max(row.ms, ms)
    return min(1.0, float(_TRUSTED_ACTIVITY / row.activity) ** 2)


@inlined
def _remember_positive(tables: Tables, user: int, at: int, item: int, weight: float, seconds: int) -> float:
    """Makes the item the user's newest. `at` is its place in their history. Returns the weight to learn it with."""
    level = _level(weight)
    if at >= 0:
        entry = row_of(tables.seen, user)[at]
        if seconds - seconds_of(entry) < DAY_MS // 1000:  # a repeat within a day counts for what a stronger kind adds
            counted = np.exp2((level_of(entry) - _LEVEL_OF_ONE) / _LEVELS_PER_DOUBLING)
            weight = weight - counted if level > level_of(entry) else 0.0
            level = max(level, level_of(entry))
        seconds = max(seconds, seconds_of(entry))
    remember(tables.seen, user, at, item, level, seconds, SEEN_KEPT)
    remove(tables.shown, user, item)
    return weight


@inlined
def _remember_negative(history: Ragged, user: int, item: int, seconds: int, keep: int) -> None:
    """In the histories of impressions and dislikes, an entry's level counts them."""
    entries = row_of(history, user)
    at, times = position(entries, item), 1
    if at >= 0:
        times, seconds = min(level_of(entries[at]) + 1, MAX_LEVEL), max(seconds, seconds_of(entries[at]))
    remember(history, user, at, item, times, seconds, keep)


@inlined
def _count_event(tables: Tables, user: int, item: int, ms: int) -> None:
    clock, row = tables.clock[0], tables.items[item]
    clock.events += 1
    clock.ms, clock.top_item = max(clock.ms, ms), max(clock.top_item, item)
    if not row.last_tick:
        tables.status[item] = OFFERED
    row.last_tick = tables.users[user].last_tick = clock.tick


@inlined
def _prefetch(tables: Tables, sampler: Sampler, run: EventRun, at: int, stop: int) -> None:
    """Loads the rows of a later event, and the history of a sooner one, whose rows have arrived by now."""
    later, sooner = min(at + _PREFETCH_AHEAD, stop - 1), min(at + _PREFETCH_AHEAD // 2, stop - 1)
    prefetch(tables.users, run.users[later])
    prefetch(tables.seen.spans, run.users[later])
    prefetch(tables.shown.spans, run.users[later])
    prefetch(tables.items, run.items[later])
    prefetch(sampler.estimates, run.items[later])
    span = tables.seen.spans[run.users[sooner]]
    for back in range(0, min(span.size, CONTEXT) + _ENTRIES_PER_LINE, _ENTRIES_PER_LINE):
        prefetch(tables.seen.cells, span.start + span.size - back)


@pinned
@kernel
def observe(
    tables: Tables, sampler: Sampler, run: EventRun, out: Examples, visit: SampledVisit, start: int, stop: int
) -> tuple[int, int]:
    """Applies events until `stop`, or until one begins a visit that is due to be sampled.

    Returns where it stopped, and how many examples it wrote.
    """
    clock, sampled, written = tables.clock[0], visit.meta[0], 0
    for n in range(start, stop):
        _prefetch(tables, sampler, run, n, stop)
        user, item, weight = run.users[n], run.items[n], float(run.weights[n])
        ms = clock.ms + 1 if run.ms[n] == NO_TIME else run.ms[n]
        seen = row_of(tables.seen, user)
        at = position(seen, item) if weight > 0 else -1
        if weight > 0 and at < 0 and len(seen):  # a returning user, and an item that is new to them
            if user == sampled.user and ms == sampled.ms:
                if sampled.targets < MAX_TARGETS:
                    visit.targets[sampled.targets] = item
                    sampled.targets += 1
            elif clock.steps >= sampled.due and tables.users[user].activity < _TRUSTED_ACTIVITY:
                run.ms[n] = ms  # the caller samples the visit at this time, and the event then joins it
                return n, written
        _count_event(tables, user, item, ms)
        if weight <= 0:
            history, keep = (tables.shown, SHOWN_KEPT) if weight == IMPRESSION else (tables.disliked, SEEN_KEPT)
            _remember_negative(history, user, item, ms // 1000, keep)
            continue
        tables.items[item].clicks += 1
        weight = _remember_positive(tables, user, at, item, weight, ms // 1000)
        trust = _count_activity(tables, user, ms)
        if weight > 0 and trust >= _MIN_TRUST:
            write_example(tables, sampler, out, written, user, item, weight * trust, ms, at >= 0)
            written += 1
    return stop, written
