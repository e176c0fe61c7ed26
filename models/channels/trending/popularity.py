"""Popularity, counted with decay at several half-lives, and mixed by how well each predicts the next click.

    p(item) = sum over half-lives h of mix[h] * count[item, h] / (count[all items, h] + shrink[h])

The mix is learned by online expectation-maximisation. Some half-lives are in time and some in events, so neither
the site's pace nor missing timestamps call for tuning. Times are those of the site's clock (`training/timeline.py`).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.store.shared import DAY_MS, HOUR_MS
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, Lanes, exp2, load, maximum, reduce_sum, store, where_positive
from freshrecall.state.tables.arrays import Array, record, zeros

MINUTE_MS = HOUR_MS // 60
HALF_LIVES_MS = (15 * MINUTE_MS, 3 * HOUR_MS, DAY_MS, 7 * DAY_MS, 90 * DAY_MS)
HALF_LIVES_EVENTS = (8, 64, 512, 8192, 1 << 20)
HALF_LIVES = len(HALF_LIVES_MS) + len(HALF_LIVES_EVENTS)
ALL = 0  # the row that sums all items
_CHANCE_CLICKS = 2
_NEGLIGIBLE = 1e-12
_PRIOR_EVENTS = 20  # the even mix that a new model starts with weighs as this many
_MEAN_RATE = 1e-3  # of the running mean of the clicked items' probability
_BACKFILL_HALF_LIFE_MS = 7 * DAY_MS  # at most: a young site has nothing else to tell its longest counts apart by

# One cache line. Kernels also load it as 16 float32 lanes, of which those past the counts are masked.
_ROW = record(counts=("f4", HALF_LIVES), ms="i8", step="i8", first_ms="i8")  # the last click's time and step
assert _ROW.itemsize == 4 * LANES
_MASK, _PER_MS, _PER_STEP, _SHRINK = (LANES * n for n in range(4))  # where each row of `constants` begins


class Popularity(NamedTuple):
    rows: Array  # by item
    lanes: Array  # the same memory, as float32
    mix: Array
    meta: Array
    constants: Array  # by lane: 1 if it holds a count; halvings in a millisecond, and in an event; the shrink
    config: Array


def popularity(setup: ChannelSetup, prefix: str) -> Popularity:
    constants, in_time = zeros((4, LANES)), len(HALF_LIVES_MS)
    mask, per_ms, per_step, shrink = constants
    mask[:HALF_LIVES], shrink[:in_time], shrink[in_time:] = 1, setup.config.shrink, 1
    per_ms[:in_time], per_step[in_time:HALF_LIVES] = 1 / np.array(HALF_LIVES_MS), 1 / np.array(HALF_LIVES_EVENTS)
    rows, mix = setup.item_array(f"{prefix}rows", _ROW), setup.array(f"{prefix}mix", mask / HALF_LIVES)
    meta = setup.array(f"{prefix}meta", zeros(1, record(hot="i8", mean_probability="f8", clicks="i8")))
    return Popularity(rows, rows.view(np.float32), mix, meta, constants, setup.config.as_record())


@inlined
def counts_at(model: Popularity, item: int, ms: int, step: int) -> Lanes:
    row = model.rows[item]
    halvings = load(model.constants, _PER_MS) * (row.ms - ms) + load(model.constants, _PER_STEP) * (row.step - step)
    return where_positive(load(model.constants, _MASK), load(model.lanes, item * LANES)) * exp2(halvings)


@inlined
def count_weights(model: Popularity, ms: int, step: int) -> Lanes:
    """What one count at each half-life adds to an item's probability."""
    return load(model.mix, 0) / (counts_at(model, ALL, ms, step) + load(model.constants, _SHRINK))


@inlined
def share_from(model: Popularity, item: int, weights: Lanes, counts: Lanes) -> float:
    """The item's probability. It is discounted while the item has had only a click or two in all."""
    clicks = model.rows[item].counts[HALF_LIVES - 1]
    return reduce_sum(weights * counts) * clicks / (clicks + f32(_CHANCE_CLICKS))  # type: ignore[no-any-return]


@kernel
def score_items(model: Popularity, items: Array, size: int, scores: Array, step: int) -> None:
    ms = model.rows[ALL].ms
    weights = count_weights(model, ms, step)
    for at in range(size):
        scores[at] = share_from(model, items[at], weights, counts_at(model, items[at], ms, step))


@inlined
def _update_mix(model: Popularity, item: int, ms: int, step: int) -> None:
    """One step of expectation-maximisation, for a click on the item."""
    config, meta, mix = model.config[0], model.meta[0], load(model.mix, 0)
    parts = counts_at(model, item, ms, step) * count_weights(model, ms, step)
    probability = reduce_sum(parts)
    meta.clicks += 1
    meta.mean_probability += (probability - meta.mean_probability) * max(1 / meta.clicks, _MEAN_RATE)
    if probability > _NEGLIGIBLE:
        # Clicks on popular items weigh a little more, since only the head of the ranking is ever shown.
        weight = min(np.sqrt(np.sqrt(probability / meta.mean_probability)), config.max_head_weight)
        mix += (parts / probability - mix) * (weight * max(1 / (meta.clicks + _PRIOR_EVENTS), config.mix_rate))
        store(model.mix, 0, maximum(mix, load(model.constants, _MASK) * config.min_mix))


@inlined
def _add(model: Popularity, item: int, gain: Lanes, ms: int, step: int) -> None:
    """Adds what is left of a gain from that time, as of the item's last click."""
    row = model.rows[item]
    first_ms, last_ms = (min(row.first_ms, ms), max(row.ms, ms)) if row.step else (ms, ms)
    row.ms = row.ms if row.step else ms
    counts = counts_at(model, item, last_ms, step) + gain * exp2(load(model.constants, _PER_MS) * (ms - last_ms))
    store(model.lanes, item * LANES, where_positive(counts - _NEGLIGIBLE, counts))
    row.ms, row.step, row.first_ms = last_ms, step, first_ms


@kernel
def count_click(model: Popularity, example: Any) -> None:
    newest, ms = model.rows[ALL], example.site_ms - int(example.late_ms)
    gain, step = load(model.constants, _MASK) * example.weight, max(example.live_step, 1)
    if example.backfilled:
        gain = where_positive(load(model.constants, _PER_MS), gain) * np.exp2(-example.late_ms / _BACKFILL_HALF_LIFE_MS)
    elif newest.step:
        _update_mix(model, example.item, max(newest.ms, ms), step)
    _add(model, example.item, gain, ms, step)
    _add(model, ALL, gain, ms, step)
