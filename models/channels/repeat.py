"""The user's own items, for profiles that allow repeats and for "buy again" shelves.

    score = (visits with the item, decaying at each later visit + the share of all visits that had it) * sqrt(rate)

The rate is the share of the item's clicks that came from people who had it before. The channel learns nothing itself:
it reads the store's histories, and the blend learns how much count, recency and rhythm say on this site.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.base import Channel, ChannelSteps, Input
from freshrecall.models.channels.config import Proposals, ProposerConfig, Weight
from freshrecall.models.channels.search import Search
from freshrecall.models.pool.candidates import MAX_HISTORY, Inlet, Pool, offer
from freshrecall.models.store.visits import VISIT_DECAY, weight_of
from freshrecall.models.training.examples import Examples
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, prefetch
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import MUTED, is_tied, item_of, level_of, seconds_of

_PRIOR_CLICKS, _PRIOR_RATE = 10, 0.1  # an item's rate starts as if from these
_MIN_RECENT = 1e-6
_PAUSE_SECONDS = 60  # added to an item's age and to its usual gap, before one is divided by the other

_OWN = record(count="f4", recent="f4", visits_since="f4", gap="f4", rate="f4")


class RepeatConfig(ProposerConfig, frozen=True, kw_only=True):
    proposals: Annotated[
        Proposals, Meta(description="Own items added to the pool of a list of 50, if its profile allows repeats")
    ] = 100
    habit_weight: Annotated[Weight, Meta(description="The weight of the share of visits, against recent ones")] = 2.0


class OwnItems(NamedTuple):
    """One thread's scratch. Arrays are by position in the history, unless noted."""

    positions: Array  # by item. Left over from earlier queries, unless `items` agrees
    items: Array
    scores: Array
    facts: Array


@inlined
def _position(own: OwnItems, length: int, item: int) -> int:
    at = own.positions[np.uint32(item)]
    return at if at < length and own.items[at] == item else -1


@inlined
def _read_history(own: OwnItems, pool: Pool, rows: Array) -> None:
    """As if each item had been had once."""
    visits, recent = 0, f32(1)
    for at in range(pool.query[0].length - 1, -1, -1):
        entry, facts = pool.history[at], own.facts[at]
        prefetch(rows, item_of(entry))
        own.items[at], own.positions[item_of(entry)] = item_of(entry), at
        facts.count, facts.visits_since, facts.gap = 1, visits, 0
        facts.recent = _MIN_RECENT if level_of(entry) == MUTED else recent
        if not is_tied(entry):
            visits, recent = visits + 1, max(recent * f32(VISIT_DECAY), f32(_MIN_RECENT))


@inlined
def _read_repeats(own: OwnItems, pool: Pool) -> None:
    for repeat in pool.repeats[: pool.query[0].repeats]:
        at = _position(own, pool.query[0].length, repeat.item)
        if at >= 0:
            facts = own.facts[at]
            facts.count, facts.recent = repeat.count, facts.recent * repeat.recent
            facts.gap = max(seconds_of(pool.history[at]) - repeat.first_seconds, 0) / (repeat.count - 1)


@kernel
def _propose(rows: Array, habit_weight: float, own: OwnItems, inlet: Inlet, count: int) -> None:
    pool, query = inlet.pool, inlet.pool.query[0]
    if not query.again:
        return
    _read_history(own, pool, rows)
    _read_repeats(own, pool)
    for at in range(query.length):
        facts, row = own.facts[at], rows[own.items[at]]
        facts.rate = (row.repeats + _PRIOR_CLICKS * _PRIOR_RATE) / (row.clicks + _PRIOR_CLICKS)
        own.scores[at] = (facts.recent + habit_weight * facts.count / (query.visits + 1)) * np.sqrt(facts.rate)
    inlet.eligibility.rules[0].seen_too = True  # a blended list has kept them from the other channels
    offer(inlet, own.items, own.scores, query.length, count)


@kernel
def _describe(own: OwnItems, pool: Pool, inputs: Array, scores: Array) -> None:
    query = pool.query[0]
    for slot in range(query.size):
        row, at = inputs[slot], _position(own, query.length, pool.items[slot]) if query.again else -1
        if at < 0:
            scores[slot] = row.seen = row.score = row.count = row.recent = row.share_of_visits = row.visits_since = 0
            row.age = row.due = row.weight = row.rate = row.users_rate = 0
            continue
        facts, age = own.facts[at], max(query.now // 1000 - seconds_of(pool.history[at]), 0)
        scores[slot] = row.score = own.scores[at]
        row.seen, row.count, row.recent, row.share_of_visits = 1, facts.count, facts.recent, facts.count / query.visits
        row.visits_since, row.age, row.weight = facts.visits_since, age, weight_of(pool.history[at])
        row.due = np.log2(f32((age + _PAUSE_SECONDS) / (facts.gap + _PAUSE_SECONDS))) if facts.count > 1 else 0
        row.rate, row.users_rate = facts.rate, query.repeats / (query.length + 1)


class Repeat(Channel):
    config: RepeatConfig
    inputs = (  # each is 0 for an item that the user has not had
        Input("seen"),
        Input("score", floor=0.02, prior=0.5),
        Input("count", floor=1),  # of visits with it
        Input("recent", floor=0.02),
        Input("share_of_visits", floor=0.02),
        Input("visits_since", floor=0.5),
        Input("age", floor=10),  # seconds since they last had it
        Input("due"),  # log2 of that age over their usual gap for it
        Input("weight", floor=1),  # of the last kind
        Input("rate", floor=0.02),
        Input("users_rate", floor=0.02),  # the share of their items that they have had again
    )

    def learn(self, examples: Examples) -> None:
        """The store keeps all that it needs."""

    def new_scratch(self) -> OwnItems:
        room = MAX_HISTORY + LANES
        positions = zeros(self.store.items.capacity, np.int16)
        return OwnItems(positions, zeros(room, np.int32), zeros(room), zeros(room, _OWN))

    def steps(self, search: Search) -> ChannelSteps:
        return ChannelSteps(
            [Bound(_propose, self.store.tables.items, float(self.config.habit_weight), search.scratch, search.inlet)],
            [Bound(_describe, search.scratch, search.pool, search.inputs, search.scores)],
        )
