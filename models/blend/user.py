"""What the blend is told about the user. It is the same for every candidate, and belongs to no channel."""

from __future__ import annotations

import numpy as np

from freshrecall.models.channels.base import Input
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.shared import HOUR_MS, Store
from freshrecall.models.training.examples import Examples
from freshrecall.models.training.recency import within_session
from freshrecall.state.jit.kernel import f32, kernel, pinned
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, record

USER = "user"  # the owner of these inputs
USER_INPUTS = (
    Input("habit_share"),  # how popular the user's items were when clicked, as a mean of log2
    Input("habit_age"),  # and how old, in milliseconds
    Input("idle", floor=1),  # seconds since their last event
    Input("history_length", floor=1),
    Input("visit_size", floor=1),  # distinct items for each visit
    Input("session_length", floor=1),  # recent items from the last hour
)

_HABIT = record(share="f4", age="f4", weight="f4")
_FIRST_CLICK = record(ms="i8", clicked="?")
_DECAY = 0.9  # of a click's weight in the means, at each later click
_MIN_SHARE, _MIN_AGE_MS = 1e-5, HOUR_MS  # added before the logarithms
_USUAL_SHARE, _USUAL_AGE = -10.0, 30.0  # for a user with no clicks: one event in a thousand, and about 12 days
_PREFETCH_AHEAD = 4


@pinned
@kernel
def _learn(habits: Array, first_clicks: Array, rows: Array) -> None:
    for n, row in enumerate(rows):
        ahead = rows[min(n + _PREFETCH_AHEAD, len(rows) - 1)]
        prefetch(habits, ahead.user)
        prefetch(first_clicks, ahead.item)
        habit, first, ms = habits[row.user], first_clicks[row.item], row.ms - int(row.late_ms) * row.backfilled
        first.ms, first.clicked = min(first.ms, ms) if first.clicked else ms, True
        if row.backfilled:
            continue
        habit.weight = _DECAY * habit.weight + 1
        habit.share += (np.log2(f32(row.share + _MIN_SHARE)) - habit.share) / habit.weight
        habit.age += (np.log2(f32(row.ms - first.ms + _MIN_AGE_MS)) - habit.age) / habit.weight


@kernel
def _describe(habits: Array, queries: Array, ages: Array, inputs: Array) -> None:
    query = queries[0]
    habit = habits[query.user]
    share, age = (habit.share, habit.age) if habit.weight else (f32(_USUAL_SHARE), f32(_USUAL_AGE))
    session_length = within_session(ages, query.depth, 0.0)
    for slot in range(query.size):
        row = inputs[slot]
        row.habit_share, row.habit_age, row.idle, row.history_length = share, age, query.idle, query.length
        row.visit_size, row.session_length = query.length / max(query.visits, 1), session_length


class UserInputs:
    def __init__(self, store: Store) -> None:
        self._habits = store.users.column("habits.users", _HABIT)
        self._first_clicks = store.items.column("habits.first_clicks", _FIRST_CLICK)

    def learn(self, examples: Examples) -> None:
        _learn(self._habits, self._first_clicks, examples.rows)

    def describing(self, pool: Pool, inputs: Array) -> Bound:
        return Bound(_describe, self._habits, pool.query, pool.ages, inputs)
