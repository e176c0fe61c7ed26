"""Which positives the factorisation models train on, and the negatives for all embedding models."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.draws import below, uniform
from freshrecall.models.store.facets import facet_name
from freshrecall.models.store.shared import Store, Tables
from freshrecall.models.training.frequency import ESTIMATE, ESTIMATOR_RATE, probability, record_sighting
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.tables.arrays import Array, record
from freshrecall.state.tables.history import item_of
from freshrecall.state.tables.ragged import Ragged, row_of

NEGATIVE_POWER = 0.75  # an easy negative is drawn in proportion to its frequency to this power
_RING = 1 << 17
_MAX_COPIES = 8.0  # of a rare item, entered into the ring for one event
_GROUPS, _GROUP_SIZE = 4093, 16
_GROUP_EVERY = 4  # one event in this many enters its item into a group

# The random streams, which are added to `Sampler.stream`.
_SUBSAMPLE, _COPIES, _GROUP_PLACE, _EASY, _IS_HARD, _HARD_SOURCE, _HARD, _UNIFORM = range(8)
BASKET_STREAM, HISTORY_STREAM = 8, 9
_STREAMS_PER_SEED = 256
_DISLIKE, _IMPRESSION, _SAME_GROUP, _SOURCES = range(4)  # of a hard negative


class Sampler(NamedTuple):
    estimates: Array
    ring: Array  # recent items, each entered p ** (NEGATIVE_POWER - 1) times, so that a draw follows the power
    groups: Array  # recent items, by a hash of their hard-negative feature
    totals: Array
    facets: Ragged
    group_feature: int
    hard_share: float
    subsample: float
    stream: int

    def drop_items(self, dropped: Array) -> None:
        for items in (self.ring, self.groups):
            items[dropped[items]] = 0

    def drop_users(self, dropped: Array) -> None:
        """It refers to no users."""


def sampler(store: Store) -> Sampler:
    settings, inventory = store.settings, store.inventory
    return Sampler(
        estimates=store.items.column("frequency", ESTIMATE),
        ring=inventory.add("sampler.ring", _RING, np.int32),
        groups=inventory.add("sampler.groups", (_GROUPS, _GROUP_SIZE), np.int32),
        totals=inventory.add("sampler.totals", 1, record(entered="i8")),
        facets=store.facets,
        group_feature=facet_name(settings.hard_negative_feature),
        hard_share=settings.hard_negatives,
        subsample=settings.subsample,
        stream=settings.seed * _STREAMS_PER_SEED,
    )


@inlined
def share_of(sampler: Sampler, tables: Tables, item: int) -> float:
    """The item's estimated share of today's positive events."""
    clock = tables.clock[0]
    return probability(sampler.estimates, item, clock.live_steps, ESTIMATOR_RATE, 1 / min(clock.top_item, clock.steps))


@kernel
def keep_probability(share: float, subsample: float) -> float:
    """word2vec's subsampling of frequent words."""
    return min(1.0, (np.sqrt(share / subsample) + 1) * subsample / share) if subsample else 1.0


@inlined
def survives_subsampling(sampler: Sampler, share: float, step: int) -> bool:
    return uniform(step, sampler.stream + _SUBSAMPLE) < keep_probability(share, sampler.subsample)


@inlined
def _group(sampler: Sampler, item: int) -> int:
    """-1 for an item without the feature."""
    for facet in row_of(sampler.facets, item):
        if facet.name == sampler.group_feature:
            return int(np.int64(facet.value % np.uint64(_GROUPS)))
    return -1


@kernel
def count_positive(sampler: Sampler, tables: Tables, item: int) -> float:
    """Counts a live, positive event at the clock's step, and returns the item's share."""
    step, totals = tables.clock[0].steps, sampler.totals[0]
    record_sighting(sampler.estimates, item, tables.clock[0].live_steps, ESTIMATOR_RATE)
    share = share_of(sampler, tables, item)
    copies = 1 / np.sqrt(np.sqrt(share * tables.clock[0].top_item))  # ** (NEGATIVE_POWER - 1), but faster
    for _ in range(int(min(copies, _MAX_COPIES) + uniform(step, sampler.stream + _COPIES))):
        sampler.ring[totals.entered % _RING] = item
        totals.entered += 1
    group = _group(sampler, item) if sampler.hard_share and step % _GROUP_EVERY == 0 else -1
    if group >= 0:
        sampler.groups[group, below(_GROUP_SIZE, step, sampler.stream + _GROUP_PLACE)] = item
    return share


@inlined
def uniform_negative(sampler: Sampler, tables: Tables, draw: int) -> int:
    """Any row of the item table, which may be a free one."""
    return 1 + below(tables.clock[0].top_item, draw, sampler.stream + _UNIFORM)


@kernel
def easy_negative(sampler: Sampler, draw: int) -> int:
    """An item drawn in proportion to frequency ** NEGATIVE_POWER, or 0."""
    return int(sampler.ring[below(min(sampler.totals[0].entered, _RING), draw, sampler.stream + _EASY)])


@kernel
def hard_negative(sampler: Sampler, tables: Tables, user: int, item: int, draw: int) -> int:
    """For the set share of draws: a dislike, an ignored impression or an item of the same group. Otherwise 0.

    If the source that is drawn has nothing, the next one serves.
    """
    if uniform(draw, sampler.stream + _IS_HARD) >= sampler.hard_share:
        return 0
    source = below(_SOURCES, draw, sampler.stream + _HARD_SOURCE)
    entries = row_of(tables.disliked if source == _DISLIKE and tables.disliked.spans[user].size else tables.shown, user)
    if source != _SAME_GROUP and len(entries):
        return item_of(entries[below(len(entries), draw, sampler.stream + _HARD)])
    group = _group(sampler, item)
    return int(sampler.groups[group, below(_GROUP_SIZE, draw, sampler.stream + _HARD)]) if group >= 0 else 0
