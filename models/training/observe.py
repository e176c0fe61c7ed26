"""The first pass over events: it updates the store, writes the examples, and samples visits for the blend."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from freshrecall.models.records import NO_TIME
from freshrecall.models.store.features import CONTEXT_TOKENS
from freshrecall.models.store.opinions import enter_dislike, enter_impression, mark_seen, outweighs_dislike, retract
from freshrecall.models.store.shared import DAY_MS, OFFERED, RECENT, TICK, Tables
from freshrecall.models.store.visits import KINDS, enter_positive, weight_of, with_kind_of
from freshrecall.models.training.examples import Examples, write_example
from freshrecall.models.training.kinds import DISLIKE, IMPRESSION, RETRACT
from freshrecall.models.training.sampling import Sampler
from freshrecall.models.training.timeline import advance_time, is_backfilled, note_pause
from freshrecall.models.training.trust import MIN_TRUST, TRUSTED_ACTIVITY, count_activity, count_streak, is_pushed
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.jit.simd import CACHE_LINE, prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import (
    MUTED,
    level_of,
    position,
    remove,
    seconds_of,
)
from freshrecall.state.tables.ragged import row_of, settle

MAX_TARGETS = 256

_STARTS_PER_BASKET = 2
_PREFETCH_AHEAD = 8  # events
_ENTRIES_PER_LINE = CACHE_LINE // 8

VISIT = record(
    due=("i8", 2),  # the step from which the next visit is sampled: of a returning user, and a first one
    user="i4",
    targets="i4",
    new_targets="i4",  # those that the user had not had
    starts="i8",  # visits that were sampled at their start, since one was in a basket
    ms="i8",
)


class EventRun(NamedTuple):
    """Scratch: the events being learned, with their ids as rows."""

    users: Array
    items: Array
    weights: Array
    levels: Array  # with which they enter a history
    ms: Array
    contexts: Array
    returning: Array  # one flag: some of the users may have come from disk


class SampledVisit(NamedTuple):
    """The visit that the blend learns from next: one user's events with one timestamp."""

    meta: Array
    targets: Array  # its items, gathered as they arrive


def event_run() -> EventRun:
    columns = (zeros(TICK, dtype) for dtype in (np.int32, np.int32, np.float32, np.int32, np.int64))
    return EventRun(*columns, contexts=zeros((TICK, CONTEXT_TOKENS), np.uint16), returning=zeros(1, np.bool_))  # type: ignore[misc]


@inlined
def _worth_learning(entry: int, weight: float, level: int, seconds: int) -> tuple[float, int]:
    """For a repeat of this entry: the weight to learn it with, and the entry's new level.

    Within a day it counts for what a stronger kind adds. One from before the entry is not learned.
    """
    if seconds - seconds_of(entry) >= DAY_MS // 1000:
        return weight, level
    if seconds < seconds_of(entry) or level // KINDS <= level_of(entry) // KINDS:
        return 0.0, with_kind_of(level_of(entry), level)
    return weight - weight_of(entry), level


@inlined
def _observe_other(tables: Tables, run: EventRun, n: int, seconds: int) -> None:
    user, item, meaning = run.users[n], run.items[n], run.weights[n]
    if meaning == IMPRESSION:
        enter_impression(tables, user, item, seconds, 1)
    elif meaning == DISLIKE:
        enter_dislike(tables, user, item, seconds, 1)
    elif meaning == RETRACT:
        retract(tables, user, item, seconds)
    else:
        mark_seen(tables, user, item, seconds)


@inlined
def _note_context(tables: Tables, run: EventRun, n: int, ms: int) -> None:
    if run.contexts[n, 0] and ms >= tables.users[run.users[n]].ms:
        for k in range(CONTEXT_TOKENS):
            tables.contexts[run.users[n], k] = run.contexts[n, k]


@inlined
def _observe_positive(
    tables: Tables, sampler: Sampler, run: EventRun, n: int, at: int, ms: int, out: Examples, written: int
) -> bool:
    """`at` is the item's position in the user's history. Tells whether it wrote example `written`."""
    user, item, weight, who = run.users[n], run.items[n], float(run.weights[n]), tables.users[run.users[n]]
    tables.items[item].clicks += 1
    level, trust = int(run.levels[n]), count_activity(who, ms)
    if not outweighs_dislike(tables, user, item, level, ms // 1000):
        weight, level = 0.0, MUTED
    elif at >= 0:
        weight, level = _worth_learning(row_of(tables.seen, user)[at], weight, level, ms // 1000)
    if weight > 0 and trust >= MIN_TRUST:
        trust *= count_streak(tables, item, tables.seen.spans[user].size)
    note_pause(tables.clock[0], ms - who.ms)
    _note_context(tables, run, n, ms)
    place, again = enter_positive(tables.seen, tables.repeats, who, user, at, item, level, ms)
    tables.items[item].repeats += again and who.activity < TRUSTED_ACTIVITY
    remove(tables.shown, user, item)
    if weight <= 0 or trust < MIN_TRUST:
        return False
    write_example(tables, sampler, out, written, user, place, ms)
    out.rows[written].weight, out.rows[written].repeat = weight * trust, at >= 0
    context = run.contexts[n] if run.contexts[n, 0] else tables.contexts[user]
    for k in range(CONTEXT_TOKENS):
        out.context[written, k] = context[k]
    return True


@inlined
def _count_event(tables: Tables, user: int, item: int, ms: int) -> None:
    clock, row = tables.clock[0], tables.items[item]
    clock.events, clock.top_item = clock.events + 1, max(clock.top_item, item)
    advance_time(clock, ms)
    if not row.last_tick:
        tables.status[item] = OFFERED
    row.last_tick = tables.users[user].last_tick = clock.tick


@inlined
def _add_target(visit: SampledVisit, item: int, new: bool) -> None:
    sampled = visit.meta[0]
    for target in visit.targets[: sampled.targets]:
        if target == item:
            return
    if sampled.targets < MAX_TARGETS:
        visit.targets[sampled.targets] = item
        sampled.targets, sampled.new_targets = sampled.targets + 1, sampled.new_targets + new


@inlined
def _may_be_sampled(tables: Tables, sampled: Any, user: int, item: int, ms: int) -> bool:
    """A live visit may be at its start, as requests come. Now and then a basket may be half way, as a cart's come."""
    who = tables.users[user]
    begins = ms > who.ms or not tables.seen.spans[user].size
    in_basket = ms == who.ms and tables.seen.spans[user].size > who.visits and sampled.starts >= _STARTS_PER_BASKET
    trusted = who.activity < TRUSTED_ACTIVITY and not is_pushed(tables.clock[0], tables.items[item])
    return bool((begins or in_basket) and trusted and not is_backfilled(tables.clock[0], ms))


@inlined
def _settle_histories(tables: Tables, user: int) -> None:
    settle(tables.seen, user)
    settle(tables.repeats, user)
    settle(tables.disliked, user)
    settle(tables.shown, user)


@inlined
def _prefetch(tables: Tables, sampler: Sampler, run: EventRun, at: int, stop: int) -> None:
    """Loads the rows of a later event, and the history of a sooner one, whose rows have arrived by now."""
    later, sooner = min(at + _PREFETCH_AHEAD, stop - 1), min(at + _PREFETCH_AHEAD // 2, stop - 1)
    user = run.users[later]
    prefetch(tables.users, user)
    prefetch(tables.seen.spans, user)
    prefetch(tables.shown.spans, user)
    prefetch(tables.disliked.spans, user)
    prefetch(tables.contexts, user * CONTEXT_TOKENS)
    prefetch(tables.items, run.items[later])
    prefetch(sampler.estimates, run.items[later])
    span = tables.seen.spans[run.users[sooner]]
    for back in range(0, min(span.size, RECENT) + _ENTRIES_PER_LINE, _ENTRIES_PER_LINE):
        prefetch(tables.seen.cells, span.start + span.size - back)


@pinned
@kernel
def observe(
    tables: Tables,
    sampler: Sampler,
    run: EventRun,
    out: Examples,
    visit: SampledVisit,
    start: int,
    stop: int,
    hurried: bool,
) -> tuple[int, int]:
    """Applies events until `stop`, or until one is due to be sampled.

    Returns where it stopped, and how many examples it wrote.
    """
    clock, sampled, written = tables.clock[0], visit.meta[0], 0
    for n in range(start, stop):
        _prefetch(tables, sampler, run, n, stop)
        user, item = run.users[n], run.items[n]
        if run.returning[0]:
            _settle_histories(tables, user)
        ms = clock.ms + 1 if run.ms[n] == NO_TIME else run.ms[n]
        if run.weights[n] <= 0:
            _count_event(tables, user, item, ms)
            _observe_other(tables, run, n, ms // 1000)
            continue
        at = position(row_of(tables.seen, user), item)
        if user == sampled.user and ms == sampled.ms:
            _add_target(visit, item, at < 0)
        elif clock.steps >= sampled.due[int(not tables.seen.spans[user].size)] and _may_be_sampled(
            tables, sampled, user, item, ms
        ):
            run.ms[n] = ms  # the caller samples the visit at this time, and the event then joins it
            _note_context(tables, run, n, ms)
            return n, written
        _count_event(tables, user, item, ms)
        if _observe_positive(tables, sampler, run, n, at, ms, out, written):
            out.rows[written].hurried = hurried
            written += 1
    return stop, written
