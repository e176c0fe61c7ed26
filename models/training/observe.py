"""The first pass over events: it updates the shared tables and writes the examples that channels learn from.

An example holds all that a channel may know of the shared state as of its event. So channels can learn a whole run
one after another, and still not depend on where runs begin and end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.draws import below, uniform
from freshrecall.models.records import NO_TIME
from freshrecall.models.store.shared import OFFERED, SEEN_KEPT, SHOWN_KEPT, TICK, Tables
from freshrecall.models.training.sampling import Sampler, count, easy_negative, hard_negative, keep_chance, share
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import TOP_LEVEL, item_of, level_of, position, remember, seconds_of
from freshrecall.state.tables.ragged import resize, row_of

IMPRESSION, DISLIKE = 0.0, -1.0  # in place of a weight
CONTEXT = 24  # recent items that describe a user
NEGATIVES = 4
MOST_TARGETS = 64
VISIT_SECONDS = 3600  # items further apart than this count as from different visits, and are linked by half

_DAY_MS = 86_400_000
_TRUSTED_ACTIVITY = 512  # events in about a day; past this, a user's weight falls with the square
_LEAST_TRUST = 0.02

EXAMPLE = record(
    user="i4",
    item="i4",
    weight="f4",
    share="f4",  # the item's share of events
    step="i8",
    ms="i8",  # the clock
    late_ms="f4",  # how far the event is behind the clock
    length="i4",  # of the user's history
    depth="i4",  # of the context
    rival="i4",  # a uniform or hard negative
    rival_share="f4",
    negative_share="f4",  # of the first of `negatives`
    catalogue="i4",  # how many items there are
    kept="?",  # by the subsampling of hot items
    repeat="?",
)
LESSON = record(due="i8", user="i4", targets="i4", ms="i8")


class Inbox(NamedTuple):
    users: Array
    items: Array
    weights: Array
    ms: Array


class Examples(NamedTuple):
    size: Array
    rows: Array
    context: Array  # the user's earlier items, newest first
    ages: Array  # of those, in seconds
    negatives: Array  # drawn only if a channel asks for them


class Visit(NamedTuple):
    """The sampled visit that the blend learns from next. Its new items gather here as they arrive."""

    lesson: Array
    targets: Array


def inbox() -> Inbox:
    return Inbox(zeros(TICK, np.int32), zeros(TICK, np.int32), zeros(TICK), zeros(TICK, np.int64))


def examples(with_negatives: bool) -> Examples:
    negatives = zeros((TICK, NEGATIVES if with_negatives else 0), np.int32)
    context = zeros((TICK, CONTEXT), np.int32)
    return Examples(zeros(1, np.int64), zeros(TICK, EXAMPLE), context, zeros((TICK, CONTEXT)), negatives)


@inlined
def _level(weight: float) -> int:
    """A weight in quarter octaves, as a history holds it."""
    return 32 if weight == 1 else min(max(round(4 * np.log2(weight)) + 32, 0), TOP_LEVEL)


@inlined
def _trust(tables: Tables, user: int, ms: int) -> float:
    """Counts the user's event, and tells how much it should weigh. A bot's clicks add up to 1,024 ordinary ones."""
    row = tables.users[user]
    row.activity = row.activity * np.exp2(f32(max(min(row.ms - ms, 0) / _DAY_MS, -30))) + 1
    row.ms = max(row.ms, ms)
    return min(1.0, float(_TRUSTED_ACTIVITY / row.activity) ** 2)


@kernel
def _write_example(
    tables: Tables, sampler: Sampler, out: Examples, user: int, item: int, weight: float, ms: int, repeat: bool
) -> None:
    clock, n = tables.clock[0], out.size[0]
    out.size[0] += 1
    clock.steps += 1
    row, entries = out.rows[n], row_of(tables.seen, user)
    row.user, row.item, row.weight, row.step, row.repeat = user, item, weight, clock.steps, repeat
    row.ms, row.late_ms, row.catalogue = clock.ms, clock.ms - ms, clock.top_item
    row.length, row.depth = len(entries) - 1, min(len(entries) - 1, CONTEXT)
    for back in range(row.depth):
        entry = entries[len(entries) - 2 - back]
        out.context[n, back], out.ages[n, back] = item_of(entry), max(ms // 1000 - seconds_of(entry), 0)
    row.share = count(sampler, tables, item)
    row.kept = uniform(clock.steps, sampler.seed) < keep_chance(row.share, sampler.subsample)
    draw = clock.steps * (NEGATIVES + 1)
    rival = hard_negative(sampler, tables, user, item, draw) or 1 + below(clock.top_item, draw, sampler.seed + 7)
    row.rival = rival if tables.status[rival] else 0
    row.rival_share = share(sampler, tables, row.rival)
    for k in range(out.negatives.shape[1]):
        negative = hard_negative(sampler, tables, user, item, draw + 1 + k) or easy_negative(sampler, draw + 1 + k)
        out.negatives[n, k] = negative if position(entries[max(len(entries) - 256, 0) :], negative) < 0 else 0
    if out.negatives.shape[1]:
        row.negative_share = share(sampler, tables, out.negatives[n, 0])


@inlined
def _note_refusal(tables: Tables, user: int, item: int, weight: float, seconds: int) -> None:
    history, keep = (tables.shown, SHOWN_KEPT) if weight == IMPRESSION else (tables.disliked, SEEN_KEPT)
    entries = row_of(history, user)
    at = position(entries, item)
    times = min(level_of(entries[at]) + 1, TOP_LEVEL) if at >= 0 else 1
    remember(history, user, at, item, times, max(seconds, seconds_of(entries[at]) if at >= 0 else 0), keep)


@inlined
def _clear_impressions(tables: Tables, user: int, item: int) -> None:
    entries = row_of(tables.shown, user)
    at = position(entries, item)
    if at >= 0:
        for later in range(at + 1, len(entries)):
            entries[later - 1] = entries[later]
        resize(tables.shown, user, len(entries) - 1, 0)


@inlined
def _prefetch(tables: Tables, sampler: Sampler, inbox: Inbox, at: int, stop: int) -> None:
    far, near = min(at + 8, stop - 1), inbox.users[min(at + 4, stop - 1)]
    prefetch(tables.users, inbox.users[far])
    prefetch(tables.seen.spans, inbox.users[far])
    prefetch(tables.shown.spans, inbox.users[far])
    prefetch(tables.items, inbox.items[far])
    prefetch(sampler.estimates, inbox.items[far])
    span = tables.seen.spans[near]
    for back in range(0, min(span.size + 8, 32), 8):
        prefetch(tables.seen.cells, span.start + span.size - back)


@kernel
def observe(tables: Tables, sampler: Sampler, inbox: Inbox, out: Examples, visit: Visit, start: int, stop: int) -> int:
    """Applies events until `stop`, or until one opens a visit that is due as a lesson. Returns where it stopped."""
    clock, lesson = tables.clock[0], visit.lesson[0]
    out.size[0] = 0
    for n in range(start, stop):
        _prefetch(tables, sampler, inbox, n, stop)
        user, item, weight = inbox.users[n], inbox.items[n], float(inbox.weights[n])
        ms = clock.ms + 1 if inbox.ms[n] == NO_TIME else inbox.ms[n]
        entries = row_of(tables.seen, user)
        at = position(entries, item) if weight > 0 else -1
        if weight > 0 and at < 0 and len(entries):
            if user == lesson.user and ms == lesson.ms:
                if lesson.targets < MOST_TARGETS:
                    visit.targets[lesson.targets] = item
                    lesson.targets += 1
            elif clock.steps >= lesson.due and tables.users[user].activity < _TRUSTED_ACTIVITY:
                inbox.ms[n] = ms  # the lesson is opened for this time, and the event then joins it
                return n
        clock.events += 1
        clock.ms, clock.top_item = max(clock.ms, ms), max(clock.top_item, item)
        row = tables.items[item]
        if not row.used:
            tables.status[item] = OFFERED
        row.used = tables.users[user].used = clock.seq // TICK + 1
        if weight <= 0:
            _note_refusal(tables, user, item, weight, ms // 1000)
            continue
        row.clicks += 1
        level, seconds, worth = _level(weight), ms // 1000, weight
        if at >= 0:
            # A repeat counts for what a stronger kind adds, or after a day's pause.
            before = level_of(entries[at])
            if seconds - seconds_of(entries[at]) < _DAY_MS // 1000:
                worth = weight - np.exp2((before - 32) / 4) if level > before else 0.0
                level = max(level, before)
            seconds = max(seconds, seconds_of(entries[at]))
        remember(tables.seen, user, at, item, level, seconds, SEEN_KEPT)
        _clear_impressions(tables, user, item)
        trust = _trust(tables, user, ms)
        if worth > 0 and trust >= _LEAST_TRUST:
            _write_example(tables, sampler, out, user, item, worth * trust, ms, at >= 0)
    return stop
