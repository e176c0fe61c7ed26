"""Which positives the factorisation models train on, and the negatives for all embedding models."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.draws import below, uniform
from freshrecall.models.store.features import facet_name
from freshrecall.models.store.shared import Tables, World
from freshrecall.models.training.frequency import ESTIMATE, probability, sight
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.tables.arrays import Array, record
from freshrecall.state.tables.history import item_of
from freshrecall.state.tables.ragged import Ragged, row_of

POWER = 0.75
ESTIMATOR_RATE = 0.1
_RING = 1 << 17
_GROUPS, _GROUP_SIZE = 4093, 16


class Sampler(NamedTuple):
    estimates: Array
    ring: Array  # recent items, each entered with odds p ** (POWER - 1), so that a draw follows p ** POWER
    groups: Array  # recent items by a hash of their hard-negative feature
    totals: Array
    facets: Ragged
    group_feature: int
    hard_share: float
    subsample: float
    seed: int


def sampler(world: World) -> Sampler:
    settings, arrays = world.settings, world.arrays
    return Sampler(
        estimates=world.items.column("frequency", ESTIMATE),
        ring=arrays.add("sampler.ring", _RING, np.int32),
        groups=arrays.add("sampler.groups", (_GROUPS, _GROUP_SIZE), np.int32),
        totals=arrays.add("sampler.totals", 1, record(entered="i8")),
        facets=world.facets,
        group_feature=facet_name(settings.hard_negative_feature),
        hard_share=settings.hard_negatives,
        subsample=settings.subsample,
        seed=settings.seed << 8,
    )


def drop_items(sampler: Sampler, dropped: Array) -> None:
    for items in (sampler.ring, sampler.groups):
        items[dropped[items]] = 0


@inlined
def share(sampler: Sampler, tables: Tables, item: int) -> float:
    """The item's estimated share of positive events."""
    clock = tables.clock[0]
    return probability(sampler.estimates, item, clock.steps, ESTIMATOR_RATE, 1 / min(clock.top_item, clock.steps))


@kernel
def keep_chance(share: float, subsample: float) -> float:
    """word2vec's subsampling of frequent words."""
    return min(1.0, (np.sqrt(share / subsample) + 1) * subsample / share) if subsample else 1.0


@inlined
def _group(sampler: Sampler, item: int) -> int:
    for facet in row_of(sampler.facets, item):
        if facet.name == sampler.group_feature:
            return int(np.int64(facet.value % np.uint64(_GROUPS)))
    return -1


@kernel
def count(sampler: Sampler, tables: Tables, item: int) -> float:
    """Counts a positive event at the clock's step, and returns the item's share."""
    step, totals = tables.clock[0].steps, sampler.totals[0]
    sight(sampler.estimates, item, step, ESTIMATOR_RATE)
    frequency = share(sampler, tables, item)
    copies = 1 / np.sqrt(np.sqrt(frequency * tables.clock[0].top_item))
    for _ in range(int(min(copies, 8.0) + uniform(step, sampler.seed + 1))):
        sampler.ring[totals.entered % _RING] = item
        totals.entered += 1
    group = _group(sampler, item) if sampler.hard_share and step % 4 == 0 else -1
    if group >= 0:
        sampler.groups[group, below(_GROUP_SIZE, step, sampler.seed + 2)] = item
    return frequency


@kernel
def easy_negative(sampler: Sampler, draw: int) -> int:
    """An item drawn in proportion to frequency ** 0.75, or 0."""
    return int(sampler.ring[below(min(sampler.totals[0].entered, _RING), draw, sampler.seed + 3)])


@kernel
def hard_negative(sampler: Sampler, tables: Tables, user: int, item: int, draw: int) -> int:
    """For the set share of draws: a dislike, an ignored impression or an item of the same group. Otherwise 0."""
    if uniform(draw, sampler.seed + 4) >= sampler.hard_share:
        return 0
    source = below(3, draw, sampler.seed + 5)
    entries = row_of(tables.disliked if source == 0 and tables.disliked.spans[user].size else tables.shown, user)
    if source < 2 and len(entries):
        return item_of(entries[below(len(entries), draw, sampler.seed + 6)])
    group = _group(sampler, item)
    return int(sampler.groups[group, below(_GROUP_SIZE, draw, sampler.seed + 6)]) if group >= 0 else 0
