"""The most popular items of the moment. First visits are also counted apart, since people arrive for other items."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.base import Channel, ChannelSteps, Input
from freshrecall.models.channels.config import Proposals, ProposerConfig
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.channels.trending.popularity import (
    ALL,
    HALF_LIVES,
    HALF_LIVES_EVENTS,
    HALF_LIVES_MS,
    MINUTE_MS,
    Popularity,
    count_click,
    count_weights,
    counts_at,
    popularity,
    score_items,
    share_from,
)
from freshrecall.models.nn.top_k import top_k
from freshrecall.models.pool.candidates import Inlet, Pool, most_offered, offer
from freshrecall.models.pool.eligibility import all_eligible
from freshrecall.models.store.shared import DAY_MS, HOUR_MS
from freshrecall.models.training.examples import Examples
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES, broadcast, prefetch, reduce_sum, store
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, zeros

_TRAFFIC = HALF_LIVES_MS.index(3 * HOUR_MS)  # the count that tells the blend how busy the site is
_ENTRY_HALF_LIVES_MS = (3 * HOUR_MS, DAY_MS, 7 * DAY_MS)  # those of first visits that the blend is told
_FIRST_ENTRY_LANE, _ENTRY_LANES = HALF_LIVES_MS.index(_ENTRY_HALF_LIVES_MS[0]), len(_ENTRY_HALF_LIVES_MS)
_HOT = 512  # items kept ready for proposing
_MAX_HOT = _HOT + _HOT // 2  # that gather before the least popular are dropped
_ENOUGH_HOT = _HOT // 4  # if this many are eligible, the rest of the catalogue is not read
_FEW_PASSING = 1024
_PREFETCH_AHEAD = 8

_score_items = pinned(score_items)


class TrendingConfig(ProposerConfig, frozen=True, kw_only=True):
    proposals: Proposals = 26
    shrink: Annotated[
        float, Meta(ge=1, le=1e6, description="Added to the clicks of each stretch of time, so that a few are no trend")
    ] = 20.0
    mix_rate: Annotated[float, Meta(gt=0, le=0.1, description="How far one click moves the mix of half-lives")] = 5e-4
    min_mix: Annotated[float, Meta(gt=0, le=0.1, description="The least weight of a half-life, so it can return")] = (
        2e-3
    )
    max_head_weight: Annotated[
        float, Meta(ge=1, le=10, description="A click on a popular item moves the mix up to this many times as far")
    ] = 4.0


class HotItems(NamedTuple):
    items: Array
    flags: Array  # by item
    scores: Array  # the learning thread's scratch, from here on
    picks: Array


class TrendingScratch(NamedTuple):
    hot_scores: Array
    scored_at: Array  # the events learned, and the number of hot items, when those were scored
    items: Array
    scores: Array
    counts: Array


@inlined
def _note_hot(model: Popularity, hot: HotItems, item: int, step: int) -> None:
    """Every clicked item joins the hot ones. When there are too many, the least popular leave."""
    meta = model.meta[0]
    if not hot.flags[item]:
        hot.flags[item], hot.items[meta.hot] = True, item
        meta.hot += 1
    if meta.hot == _MAX_HOT:
        score_items(model, hot.items, _MAX_HOT, hot.scores, step)
        for other in hot.items[:_MAX_HOT]:
            hot.flags[other] = False
        meta.hot = top_k(hot.scores, _MAX_HOT, _HOT, _HOT, hot.picks)
        for at in range(meta.hot):
            hot.items[at] = hot.items[hot.picks[at]]
            hot.flags[hot.items[at]] = True
        hot.items[meta.hot :] = 0


@pinned
@kernel
def _learn(model: Popularity, entries: Popularity, hot: HotItems, rows: Array) -> None:
    for n, row in enumerate(rows):
        prefetch(model.rows, rows[min(n + _PREFETCH_AHEAD, len(rows) - 1)].item)
        count_click(model, row)
        if not (row.length or row.backfilled):
            count_click(entries, row)
        _note_hot(model, hot, row.item, row.live_step)


@inlined
def _describe_entries(entries: Popularity, pool: Pool, ms: int, step: int, buffer: Array, inputs: Array) -> None:
    query, weights = pool.query[0], count_weights(entries, ms, step)
    for slot in range(query.size):
        counts = broadcast(0) if query.depth else counts_at(entries, pool.items[slot], ms, step)
        store(buffer, 0, counts)
        inputs[slot].entry_share = reduce_sum(weights * counts)
        for k in range(_ENTRY_LANES):
            inputs[slot].entry_count[k] = buffer[_FIRST_ENTRY_LANE + k]


@kernel
def _describe(
    model: Popularity, entries: Popularity, pool: Pool, clock: Array, buffer: Array, inputs: Array, scores: Array
) -> None:
    query, ms, traffic = pool.query[0], model.rows[ALL].ms, model.rows[ALL].counts[_TRAFFIC]
    step = clock[0].live_steps
    weights = count_weights(model, ms, step)
    user_idle_ms = 1000.0 * query.idle + MINUTE_MS
    for slot in range(query.size):
        prefetch(model.rows, pool.items[min(slot + _PREFETCH_AHEAD, query.size - 1)])
        item, row = model.rows[pool.items[slot]], inputs[slot]
        counts = counts_at(model, pool.items[slot], ms, step)
        store(buffer, 0, counts)
        for k in range(HALF_LIVES):
            row.count[k] = buffer[k]
        age, idle = (ms - item.first_ms, ms - item.ms) if item.step else (0, 0)
        scores[slot] = row.share = share_from(model, pool.items[slot], weights, counts)
        row.item_age, row.item_idle, row.traffic = age, idle, traffic
        row.item_age_over_user_idle = (age + MINUTE_MS) / user_idle_ms
    _describe_entries(entries, pool, ms, step, buffer, inputs)


@inlined
def _others_make_up(inlet: Inlet) -> bool:
    """Whether a filter passes too many items to score them all, for a list that other channels fill."""
    rules, query = inlet.eligibility.rules[0], inlet.pool.query[0]
    return bool(rules.filtered and rules.passing > _FEW_PASSING and query.depth > 0 and not query.thorough)


@kernel
def _propose(model: Popularity, hot: Array, clock: Array, scratch: TrendingScratch, inlet: Inlet, count: int) -> None:
    """Offers hot items, and turns to the whole catalogue only if too few of them are eligible."""
    if not count:
        return
    now, size = clock[0], model.meta[0].hot
    # The scores hold until the next event, or until an eviction shortens the list.
    if scratch.scored_at[0] != now.events or scratch.scored_at[1] != size:
        score_items(model, hot, size, scratch.hot_scores, now.live_steps)
        scratch.scored_at[0], scratch.scored_at[1] = now.events, size
    if offer(inlet, hot, scratch.hot_scores, size, count) < min(count, _ENOUGH_HOT) and not _others_make_up(inlet):
        size = all_eligible(inlet.eligibility, now.top_item, len(scratch.items), scratch.items)
        score_items(model, scratch.items, size, scratch.scores, now.live_steps)
        offer(inlet, scratch.items, scratch.scores, size, count)


def _in_minutes(half_lives_ms: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"{ms // MINUTE_MS}_minutes" for ms in half_lives_ms)


class Trending(Channel):
    config: TrendingConfig
    inputs = (
        Input("count", floor=0.05, parts=(*_in_minutes(HALF_LIVES_MS), *(f"{n}_events" for n in HALF_LIVES_EVENTS))),
        Input("share", floor=1e-5, prior=0.5),
        Input("item_age", floor=MINUTE_MS),  # since its first click, in milliseconds
        Input("item_idle", floor=1000),  # since its last
        Input("item_age_over_user_idle", floor=1e-3),  # below 1 if the item came since the user was last here
        Input("traffic", floor=1),
        Input("entry_share", floor=1e-4),  # among first visits. These are 0 for a user with a history
        Input("entry_count", floor=0.5, parts=_in_minutes(_ENTRY_HALF_LIVES_MS)),
    )

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        self.model, self._entries = popularity(setup, ""), popularity(setup, "entry.")
        self._hot = HotItems(
            items=setup.array("hot", zeros(2 * _HOT, np.int32)),
            flags=setup.item_array("is_hot", np.bool_),
            scores=zeros(_MAX_HOT + LANES),
            picks=zeros(_MAX_HOT, np.int32),
        )
        self._hot_count, self._step = self.model.meta["hot"], self.store.tables.clock["live_steps"]

    def learn(self, examples: Examples) -> None:
        _learn(self.model, self._entries, self._hot, examples.rows)

    def new_scratch(self) -> TrendingScratch:
        room = most_offered(self.store)
        return TrendingScratch(
            zeros(_MAX_HOT + LANES), np.full(2, -1), zeros(room, np.int32), zeros(room), zeros(LANES)
        )

    def steps(self, search: Search) -> ChannelSteps:
        model, clock, scratch = self.model, self.store.tables.clock, search.scratch
        describe = Bound(
            _describe, model, self._entries, search.pool, clock, scratch.counts, search.inputs, search.scores
        )
        return ChannelSteps([Bound(_propose, model, self._hot.items, clock, scratch, search.inlet)], [describe])

    def score(self, items: Array, size: int, scores: Array) -> None:
        """Writes the probabilities of the first `size` items."""
        _score_items(self.model, items, size, scores, self._step.item())

    def drop_items(self, dropped: Array) -> None:
        hot = self._hot.items
        kept = hot[(hot > 0) & ~dropped[hot]]
        hot[:] = 0
        hot[: len(kept)], self._hot_count[0] = kept, len(kept)
