"""Decayed popularity at several half-lives, mixed by how well each predicts the next click.

    p(item) = sum over h of mix[h] * heat[item, h] / heat[all, h]

The mix is learned by online expectation-maximisation. Some half-lives count time and some count events, so neither
the site's pace nor missing timestamps call for tuning. This channel always runs, since it fills short lists.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from freshrecall.models.channels.base import Channel, Input, Place, Wiring
from freshrecall.models.nn.top_k import rank, top
from freshrecall.models.pool.candidates import Gate, Pool, eligible, offer
from freshrecall.models.retrieval.listing import Listing, append, fits
from freshrecall.models.training.observe import Examples
from freshrecall.state.jit.kernel import bind, f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, Lanes, exp2, larger, load, prefetch, store, total, where_positive
from freshrecall.state.tables.arrays import Array, record, zeros

_HOUR = 3_600_000
HALF_LIVES_MS = (_HOUR // 4, 3 * _HOUR, 24 * _HOUR, 7 * 24 * _HOUR, 90 * 24 * _HOUR)
HALF_LIVES_EVENTS = (8, 64, 512, 8192, 1 << 20)
_HEATS = len(HALF_LIVES_MS) + len(HALF_LIVES_EVENTS)
_MS, _STEP, _BORN = 5, 6, 7  # an item's row is one cache line: ten heats, then these three as int64
_PER_MS, _PER_STEP, _USED = 0, LANES, 2 * LANES  # in `rates`
_HOT = 512  # items kept ready for proposing; up to half as many again gather before the coldest go
_HABIT = record(share="f4", age="f4", weight="f4")


class Trend(NamedTuple):
    heat: Array  # row 0 is the sum over all items
    stamps: Array  # the same memory
    rates: Array
    mix: Array
    hot: Array
    is_hot: Array
    meta: Array
    habits: Array  # by user: how popular and how old their items were when clicked, as means of logarithms
    items: Array  # scratch from here on
    scores: Array
    picks: Array
    hot_scores: Array
    scored_at: Array


@inlined
def _heat(trend: Trend, item: int, ms: int, step: int) -> Lanes:
    stamps, rates = trend.stamps[item], trend.rates
    halvings = load(rates, _PER_MS) * (stamps[_MS] - ms) + load(rates, _PER_STEP) * (stamps[_STEP] - step)
    return where_positive(load(rates, _USED), load(trend.heat, item * LANES)) * exp2(halvings)


@inlined
def _worth(trend: Trend) -> Lanes:
    """What a unit of each heat adds to an item's probability."""
    return load(trend.mix, 0) / (where_positive(load(trend.rates, _USED), load(trend.heat, 0)) + 1)


@inlined
def _set_heat(trend: Trend, item: int, heat: Lanes, ms: int, step: int) -> None:
    born = trend.stamps[item, _BORN] if trend.stamps[item, _STEP] else ms
    store(trend.heat, item * LANES, where_positive(heat - 1e-12, heat))
    trend.stamps[item, _MS], trend.stamps[item, _STEP], trend.stamps[item, _BORN] = ms, step, born


@kernel
def _score(trend: Trend, items: Array, size: int, scores: Array) -> None:
    worth, ms, step = _worth(trend), trend.stamps[0, _MS], trend.stamps[0, _STEP]
    for at in range(size):
        scores[at] = total(worth * _heat(trend, items[at], ms, step))


@kernel
def _learn(trend: Trend, examples: Examples) -> None:
    meta, used = trend.meta[0], load(trend.rates, _USED)
    for n in range(examples.size[0]):
        ahead = examples.rows[min(n + 4, examples.size[0] - 1)]
        prefetch(trend.heat, ahead.item * LANES)
        prefetch(trend.habits, ahead.user)
        row = examples.rows[n]
        heat, all_heat = _heat(trend, row.item, row.ms, row.step), _heat(trend, 0, row.ms, row.step)
        parts, mix = heat * _worth(trend), load(trend.mix, 0)
        chance = total(parts)
        meta.chance += (chance - meta.chance) * max(1 / row.step, 1e-3)
        if chance > 1e-12:
            # Clicks on popular items weigh a little more, as only the head of the ranking is ever shown.
            weight = min(np.sqrt(np.sqrt(chance / meta.chance)), 4.0)
            mix += (parts / chance - mix) * (weight * max(1 / (row.step + 20), 5e-4))
            store(trend.mix, 0, larger(mix, used * 2e-3))
        gain = used * row.weight * exp2(load(trend.rates, _PER_MS) * -row.late_ms)
        _set_heat(trend, row.item, heat + gain, row.ms, row.step)
        _set_heat(trend, 0, all_heat + gain, row.ms, row.step)
        habit = trend.habits[row.user]
        habit.weight = 0.9 * habit.weight + 1
        habit.share += (np.log2(f32(chance + 1e-5)) - habit.share) / habit.weight
        habit.age += (np.log2(f32(row.ms - trend.stamps[row.item, _BORN] + _HOUR)) - habit.age) / habit.weight
        if not trend.is_hot[row.item]:
            trend.is_hot[row.item], trend.hot[meta.hot] = True, row.item
            meta.hot += 1
        if meta.hot == _HOT + _HOT // 2:
            _score(trend, trend.hot, meta.hot, trend.scores)
            for item in trend.hot[: meta.hot]:
                trend.is_hot[item] = False
            size, meta.hot = meta.hot, top(trend.scores, meta.hot, _HOT, _HOT, trend.picks)
            for at in range(meta.hot):
                trend.hot[at] = trend.hot[trend.picks[at]]
                trend.is_hot[trend.hot[at]] = True
            trend.hot[meta.hot : size] = 0


@kernel
def _scan(trend: Trend, query: Array, gate: Gate, clock: Array) -> int:
    """Scores every eligible item into the scratch arrays."""
    size = 0
    for item in range(1, clock[0].top_item + 1):
        if not query[0].filtered or gate.allowed[item]:
            trend.items[size] = item
            size += eligible(gate, query, item)
    _score(trend, trend.items, size, trend.scores)
    return size


@kernel
def _propose(trend: Trend, pool: Pool, gate: Gate, place: Place, clock: Array, count: int) -> None:
    if count and trend.scored_at[0] != trend.stamps[0, _STEP]:
        _score(trend, trend.hot, trend.meta[0].hot, trend.hot_scores)
        trend.scored_at[0] = trend.stamps[0, _STEP]
    if offer(pool, gate, place.channel, trend.hot, trend.hot_scores, trend.meta[0].hot, count) < count:
        offer(pool, gate, place.channel, trend.items, trend.scores, _scan(trend, pool.query, gate, clock), count)


@kernel
def _describe(trend: Trend, pool: Pool, place: Place) -> None:
    query, worth, ms, step = pool.query[0], _worth(trend), trend.stamps[0, _MS], trend.stamps[0, _STEP]
    habit = trend.habits[query.user]
    habit_share, habit_age = (habit.share, habit.age) if habit.weight else (-10.0, 30.0)
    size, width = query.size, pool.inputs.shape[1]
    for slot in range(size):
        prefetch(trend.heat, pool.items[min(slot + 8, size - 1)] * LANES)
        stamps, inputs = trend.stamps[pool.items[slot]], pool.inputs[slot, place.column :]
        heat = _heat(trend, pool.items[slot], ms, step)
        store(pool.inputs, slot * width + place.column, heat)
        age, idle = (ms - stamps[_BORN], ms - stamps[_MS]) if stamps[_STEP] else (0, 0)
        pool.scores[place.channel, slot] = inputs[_HEATS] = total(worth * heat)
        inputs[_HEATS + 1], inputs[_HEATS + 2] = age, idle
        inputs[_HEATS + 3] = (age + 6e4) / (1e3 * query.idle + 6e4)
        inputs[_HEATS + 4], inputs[_HEATS + 5] = habit_share, habit_age
        inputs[_HEATS + 6], inputs[_HEATS + 7] = query.idle, query.length
        inputs[_HEATS + 8] = trend.heat[0, 1]


@kernel
def _fill(trend: Trend, query: Array, gate: Gate, listing: Listing, place: Place, clock: Array) -> int:
    """Tops up the list from the whole catalogue, while eligible items remain. Returns its length."""
    rules = listing.rules[0]
    while rules.size < rules.k:
        size = 0
        for at in range(_scan(trend, query, gate, clock)):
            if gate.marks[trend.items[at]] < query[0].base and fits(listing, trend.items[at]):
                trend.items[size], trend.scores[size] = trend.items[at], trend.scores[at]
                size += 1
        if not size:
            break
        size = top(trend.scores, size, rules.k, rules.k, trend.picks)
        for at in range(size):
            trend.items[at], trend.scores[at] = trend.items[trend.picks[at]], trend.scores[trend.picks[at]]
        rank(trend.scores, size, trend.picks)
        for at in trend.picks[:size]:
            gate.marks[trend.items[at]] = query[0].base
            append(listing, trend.items[at], 1 << place.channel)
    return int(rules.size)


class Trending(Channel):
    name = "trending"
    proposals = 26
    inputs = (
        *(Input(f"heat_{ms // 60_000}_minutes", floor=0.05) for ms in HALF_LIVES_MS),
        *(Input(f"heat_{events}_events", floor=0.05) for events in HALF_LIVES_EVENTS),
        Input("share", floor=1e-5, prior=0.5),
        Input("item_age", floor=6e4),
        Input("item_idle", floor=1e3),
        Input("item_age_over_user_idle", floor=1e-3),
        Input("habit_share"),
        Input("habit_age"),
        Input("user_idle", floor=1),
        Input("history_length", floor=1),
        Input("traffic", floor=1),
    )

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        world, examples, pool, gate, place = wiring
        rates = np.zeros((3, LANES), np.float32)
        rates[0, : len(HALF_LIVES_MS)] = 1 / np.array(HALF_LIVES_MS)
        rates[1, len(HALF_LIVES_MS) : _HEATS] = 1 / np.array(HALF_LIVES_EVENTS)
        rates[2, :_HEATS] = 1
        stamps, room = world.items.column("trending.heat", np.int64, LANES // 2), world.items.capacity + 2 * _HOT
        self._trend = trend = Trend(
            heat=stamps.view(np.float32),
            stamps=stamps,
            rates=rates,
            mix=world.arrays.adopt("trending.mix", rates[2] / _HEATS),
            hot=world.arrays.add("trending.hot", 2 * _HOT, np.int32),
            is_hot=world.items.column("trending.is_hot", np.bool_),
            meta=world.arrays.add("trending.meta", 1, record(hot="i8", chance="f8")),
            habits=world.users.column("trending.habits", _HABIT),
            items=zeros(room, np.int32),
            scores=zeros(room),
            picks=zeros(room, np.int32),
            hot_scores=zeros(2 * _HOT),
            scored_at=np.full(1, -1),
        )
        self._wiring = wiring
        self.learn = bind(_learn, trend, examples)
        self.propose = bind(_propose, trend, pool, gate, place, world.tables.clock)
        self.describe = bind(_describe, trend, pool, place)

    def filler(self, listing: Listing) -> Callable[[], int]:
        world, _, pool, gate, place = self._wiring
        return bind(_fill, self._trend, pool.query, gate, listing, place, world.tables.clock)

    def drop_items(self, dropped: Array) -> None:
        trend = self._trend
        kept = trend.hot[(trend.hot > 0) & ~dropped[trend.hot]]
        trend.hot[:] = 0
        trend.hot[: len(kept)], trend.meta["hot"], trend.scored_at[0] = kept, len(kept), -1
