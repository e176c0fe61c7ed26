"""Popularity, counted with decay at several half-lives, and mixed by how well each predicts the next click.

    p(item) = sum over half-lives h of mix[h] * count[item, h] / count[all items, h]

The mix is learned by online expectation-maximisation. Some half-lives are in time and some in events, so neither
the site's pace nor missing timestamps call for tuning.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.base import Channel, Input
from freshrecall.models.channels.config import Proposals, ProposerConfig
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.nn.top_k import top_k
from freshrecall.models.pool.candidates import Inlet, Pool, most_offered, offer_from_python
from freshrecall.models.pool.eligibility import all_eligible
from freshrecall.models.store.shared import DAY_MS, HOUR_MS
from freshrecall.models.training.examples import Examples
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES, Lanes, exp2, load, maximum, prefetch, reduce_sum, store, where_positive
from freshrecall.state.tables.arrays import Array, record, zeros

_MINUTE_MS = HOUR_MS // 60
_HALF_LIVES_MS = (15 * _MINUTE_MS, 3 * HOUR_MS, DAY_MS, 7 * DAY_MS, 90 * DAY_MS)
_HALF_LIVES_EVENTS = (8, 64, 512, 8192, 1 << 20)
_HALF_LIVES = len(_HALF_LIVES_MS) + len(_HALF_LIVES_EVENTS)
_TRAFFIC = _HALF_LIVES_MS.index(3 * HOUR_MS)  # the count that tells the blend how busy the site is
_ALL = 0  # the row that sums all items
_HOT = 512  # items kept ready for proposing
_MAX_HOT = _HOT + _HOT // 2  # that gather before the least popular are dropped
_NEGLIGIBLE = 1e-12
_PRIOR_EVENTS = 20  # the even mix that a new model starts with weighs as this many
_MEAN_RATE = 1e-3  # of the running mean of the clicked items' probability
_PREFETCH_AHEAD = 8

# One cache line. Kernels also load it as 16 float32 lanes, of which those past the counts are masked.
_ROW = record(counts=("f4", _HALF_LIVES), ms="i8", step="i8", first_ms="i8")  # the last click's time and step
assert _ROW.itemsize == 4 * LANES


class TrendingConfig(ProposerConfig, frozen=True, kw_only=True):
    proposals: Proposals = 26
    mix_rate: Annotated[float, Meta(gt=0, le=0.1, description="How far one click moves the mix of half-lives")] = 5e-4
    min_mix: Annotated[float, Meta(gt=0, le=0.1, description="The least weight of a half-life, so it can return")] = (
        2e-3
    )
    max_head_weight: Annotated[
        float, Meta(ge=1, le=10, description="A click on a popular item moves the mix up to this many times as far")
    ] = 4.0


class Popularity(NamedTuple):
    rows: Array  # by item
    lanes: Array  # the same memory, as float32
    mix: Array
    meta: Array
    per_ms: Array  # by lane: halvings in a millisecond
    per_step: Array  # and in an event
    mask: Array  # 1 in the lanes that hold a count
    config: Array


class HotItems(NamedTuple):
    items: Array
    flags: Array  # by item
    scores: Array  # the learning thread's scratch, from here on
    picks: Array


class _TrendingScratch:
    def __init__(self, room: int) -> None:
        self.hot_scores, self.hot_scored_at = zeros(_MAX_HOT + LANES), (-1, 0)
        self.items, self.scores, self.counts = zeros(room, np.int32), zeros(room), zeros(LANES)


@inlined
def _counts_at(model: Popularity, item: int, ms: int, step: int) -> Lanes:
    row = model.rows[item]
    halvings = load(model.per_ms, 0) * (row.ms - ms) + load(model.per_step, 0) * (row.step - step)
    return where_positive(load(model.mask, 0), load(model.lanes, item * LANES)) * exp2(halvings)


@inlined
def _set_counts(model: Popularity, item: int, counts: Lanes, ms: int, step: int) -> None:
    row = model.rows[item]
    first_ms = row.first_ms if row.step else ms
    store(model.lanes, item * LANES, where_positive(counts - _NEGLIGIBLE, counts))
    row.ms, row.step, row.first_ms = ms, step, first_ms


@inlined
def _count_weights(model: Popularity) -> Lanes:
    """What one count at each half-life adds to an item's probability."""
    return load(model.mix, 0) / (where_positive(load(model.mask, 0), load(model.lanes, _ALL)) + 1)


@kernel
def _score(model: Popularity, items: Array, size: int, scores: Array) -> None:
    weights, newest = _count_weights(model), model.rows[_ALL]
    for at in range(size):
        scores[at] = reduce_sum(weights * _counts_at(model, items[at], newest.ms, newest.step))


_score_from_python = pinned(_score)


@inlined
def _update_mix(model: Popularity, counts: Lanes, step: int) -> None:
    """One step of expectation-maximisation, for a click on an item with these counts."""
    config, meta, mix = model.config[0], model.meta[0], load(model.mix, 0)
    parts = counts * _count_weights(model)
    probability = reduce_sum(parts)
    meta.mean_probability += (probability - meta.mean_probability) * max(1 / step, _MEAN_RATE)
    if probability > _NEGLIGIBLE:
        # Clicks on popular items weigh a little more, since only the head of the ranking is ever shown.
        weight = min(np.sqrt(np.sqrt(probability / meta.mean_probability)), config.max_head_weight)
        mix += (parts / probability - mix) * (weight * max(1 / (step + _PRIOR_EVENTS), config.mix_rate))
        store(model.mix, 0, maximum(mix, load(model.mask, 0) * config.min_mix))


@inlined
def _note_hot(model: Popularity, hot: HotItems, item: int) -> None:
    """Every clicked item joins the hot ones. When there are too many, the least popular leave."""
    meta = model.meta[0]
    if not hot.flags[item]:
        hot.flags[item], hot.items[meta.hot] = True, item
        meta.hot += 1
    if meta.hot == _MAX_HOT:
        _score(model, hot.items, _MAX_HOT, hot.scores)
        for other in hot.items[:_MAX_HOT]:
            hot.flags[other] = False
        meta.hot = top_k(hot.scores, _MAX_HOT, _HOT, _HOT, hot.picks)
        for at in range(meta.hot):
            hot.items[at] = hot.items[hot.picks[at]]
            hot.flags[hot.items[at]] = True
        hot.items[meta.hot :] = 0


@pinned
@kernel
def _learn(model: Popularity, hot: HotItems, rows: Array) -> None:
    for n, row in enumerate(rows):
        prefetch(model.rows, rows[min(n + _PREFETCH_AHEAD, len(rows) - 1)].item)
        counts, of_all = _counts_at(model, row.item, row.ms, row.step), _counts_at(model, _ALL, row.ms, row.step)
        _update_mix(model, counts, row.step)
        # A late event adds only what would be left of it by now.
        gain = load(model.mask, 0) * row.weight * exp2(load(model.per_ms, 0) * -row.late_ms)
        _set_counts(model, row.item, counts + gain, row.ms, row.step)
        _set_counts(model, _ALL, of_all + gain, row.ms, row.step)
        _note_hot(model, hot, row.item)


@pinned
@kernel
def _describe(model: Popularity, pool: Pool, buffer: Array, inputs: Array, scores: Array) -> None:
    query, weights, newest = pool.query[0], _count_weights(model), model.rows[_ALL]
    ms, step, traffic = newest.ms, newest.step, newest.counts[_TRAFFIC]
    user_idle_ms = 1000.0 * query.idle + _MINUTE_MS
    for slot in range(query.size):
        prefetch(model.rows, pool.items[min(slot + _PREFETCH_AHEAD, query.size - 1)])
        item, row = model.rows[pool.items[slot]], inputs[slot]
        counts = _counts_at(model, pool.items[slot], ms, step)
        store(buffer, 0, counts)
        for k in range(_HALF_LIVES):
            row.count[k] = buffer[k]
        age, idle = (ms - item.first_ms, ms - item.ms) if item.step else (0, 0)
        scores[slot] = row.share = reduce_sum(weights * counts)
        row.item_age, row.item_idle, row.traffic = age, idle, traffic
        row.item_age_over_user_idle = (age + _MINUTE_MS) / user_idle_ms


class Trending(Channel):
    config: TrendingConfig
    inputs = (
        Input(
            "count",
            floor=0.05,
            parts=(
                *(f"{ms // _MINUTE_MS}_minutes" for ms in _HALF_LIVES_MS),
                *(f"{events}_events" for events in _HALF_LIVES_EVENTS),
            ),
        ),
        Input("share", floor=1e-5, prior=0.5),
        Input("item_age", floor=_MINUTE_MS),  # since its first click, in milliseconds
        Input("item_idle", floor=1000),  # since its last
        Input("item_age_over_user_idle", floor=1e-3),  # below 1 if the item came since the user was last here
        Input("traffic", floor=1),
    )

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        per_ms, per_step, mask = zeros(LANES), zeros(LANES), zeros(LANES)
        per_ms[: len(_HALF_LIVES_MS)] = 1 / np.array(_HALF_LIVES_MS)
        per_step[len(_HALF_LIVES_MS) : _HALF_LIVES] = 1 / np.array(_HALF_LIVES_EVENTS)
        mask[:_HALF_LIVES] = 1
        rows, mix = setup.item_array("rows", _ROW), setup.array("mix", mask / _HALF_LIVES)
        meta = setup.array("meta", zeros(1, record(hot="i8", mean_probability="f8")))
        self.model = Popularity(rows, rows.view(np.float32), mix, meta, per_ms, per_step, mask, self.config.as_record())
        self._hot = HotItems(
            items=setup.array("hot", zeros(2 * _HOT, np.int32)),
            flags=setup.item_array("is_hot", np.bool_),
            scores=zeros(_MAX_HOT + LANES),
            picks=zeros(_MAX_HOT, np.int32),
        )
        self._hot_count, self._steps = meta["hot"], rows["step"]

    def learn(self, examples: Examples) -> None:
        _learn(self.model, self._hot, examples.rows)

    def new_scratch(self) -> _TrendingScratch:
        return _TrendingScratch(most_offered(self.store))

    def propose(self, search: Search, count: int) -> None:
        """Offers hot items, and turns to the whole catalogue only if too few of them are eligible."""
        if count and self._offer_hot(search.inlet, search.scratch, count) < count:
            items, scores = search.scratch.items, search.scratch.scores
            size = all_eligible(search.inlet.eligibility, self.store.clock["top_item"], items)
            self.score(items, size, scores)
            offer_from_python(search.inlet, items, scores, size, count)

    def describe(self, search: Search) -> None:
        _describe(self.model, search.pool, search.scratch.counts, search.inputs, search.scores)

    def score(self, items: Array, size: int, scores: Array) -> None:
        """Writes the probabilities of the first `size` items."""
        _score_from_python(self.model, items, size, scores)

    def drop_items(self, dropped: Array) -> None:
        hot = self._hot.items
        kept = hot[(hot > 0) & ~dropped[hot]]
        hot[:] = 0
        hot[: len(kept)], self._hot_count[0] = kept, len(kept)

    def _offer_hot(self, inlet: Inlet, scratch: _TrendingScratch, count: int) -> int:
        # The scores hold until the next click, or until an eviction shortens the list.
        now = _, size = self._steps.item(_ALL), self._hot_count.item()
        if scratch.hot_scored_at != now:
            self.score(self._hot.items, size, scratch.hot_scores)
            scratch.hot_scored_at = now
        return offer_from_python(inlet, self._hot.items, scratch.hot_scores, size, count)
