"""What the blend cannot learn from clicks, and what is therefore applied to its probabilities afterwards."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.linalg import TINY, softmax
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.pool.eligibility import Eligibility, is_pooled, slot_of
from freshrecall.models.retrieval.listing import Listing
from freshrecall.models.store.shared import Tables
from freshrecall.models.training.trust import is_pushed
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.history import MUTED, item_of, level_of
from freshrecall.state.tables.ragged import row_of

_MIN_DISLIKES = 2  # in a category, before it is thinned
_NEWEST = 64  # dislikes, and likewise positives, that count
_MAX_CATEGORIES = 128
_THINNING_POWER = 3

_HELD_BACK = 1e-3  # of its probability is left to a pushed item

_HALF_TRUST_TRAINING = 300  # steps of the ranker for first visits
_HALF_TRUST_CLICKS, _HALF_TRUST_STEPS = 20, 5000  # of the item, and of the whole site
_MIN_SHARE = 1e-6
_MIN_TRUST = 1e-4  # so that the blend still orders items that are equally alike
_SHARPNESS = 20.0  # a logit for each unit of similarity


class Dislikes(NamedTuple):
    """One thread's scratch. Arrays are by category."""

    categories: Array  # facet values
    disliked: Array
    liked: Array


def new_dislikes() -> Dislikes:
    return Dislikes(zeros(_MAX_CATEGORIES, np.uint64), zeros(_MAX_CATEGORIES), zeros(_MAX_CATEGORIES))


@inlined
def _find(categories: Array, value: np.uint64) -> int:
    for at in range(len(categories)):
        if categories[at] == value:
            return at
    return len(categories)


@inlined
def _count_opinions(dislikes: Dislikes, listing: Listing, disliked: Array, history: Array) -> int:
    """Returns how many categories have a dislike."""
    name, count = listing.draft[0].category, 0
    for entry in disliked[max(len(disliked) - _NEWEST, 0) :]:
        for facet in row_of(listing.facets, item_of(entry)):
            at = _find(dislikes.categories[:count], facet.value) if facet.name == name else _MAX_CATEGORIES
            if at == count < _MAX_CATEGORIES:
                dislikes.categories[at], dislikes.disliked[at], dislikes.liked[at] = facet.value, 0, 0
                count += 1
            if at < count:
                dislikes.disliked[at] += 1
    for entry in history[max(len(history) - _NEWEST, 0) :]:
        for facet in row_of(listing.facets, item_of(entry)):
            at = _find(dislikes.categories[:count], facet.value) if facet.name == name else count
            if at < count:
                dislikes.liked[at] += level_of(entry) != MUTED
    return count


@kernel
def thin_disliked(dislikes: Dislikes, tables: Tables, listing: Listing, pool: Pool, scores: Array) -> None:
    """Scales a candidate by `((liked + 1) / (liked + disliked)) ** 3`, for the worst of its categories."""
    query, name, mass = pool.query[0], listing.draft[0].category, f32(TINY)
    if tables.disliked.spans[query.user].size < _MIN_DISLIKES:
        return
    count = _count_opinions(dislikes, listing, row_of(tables.disliked, query.user), pool.history[: query.length])
    for slot in range(query.size):
        left = f32(1)
        for facet in row_of(listing.facets, pool.items[slot]):
            at = _find(dislikes.categories[:count], facet.value) if facet.name == name else count
            if at < count:
                left = min(left, (dislikes.liked[at] + f32(1)) / (dislikes.liked[at] + dislikes.disliked[at]))
        scores[slot] *= left**_THINNING_POWER
        mass += scores[slot]
    for slot in range(query.size):
        scores[slot] /= mass


@inlined
def _is_pushed_in_pool(tables: Tables, eligibility: Eligibility, item: int) -> bool:
    return item > 0 and is_pooled(slot_of(eligibility, item)) and is_pushed(tables.clock[0], tables.items[item])


@kernel
def hold_back_pushed(tables: Tables, eligibility: Eligibility, pool: Pool, scores: Array, row: int) -> None:
    """A pushed item can have nearly all of the probability. So it is held back against what the others have."""
    if not tables.suspects[0]:
        return
    total, pushed = f32(TINY), f32(0)
    for slot in range(pool.query[0].size):
        total += scores[row, slot]
    for item in tables.suspects:
        pushed += scores[row, slot_of(eligibility, item)] if _is_pushed_in_pool(tables, eligibility, item) else 0
    for item in tables.suspects:
        if _is_pushed_in_pool(tables, eligibility, item):
            scores[row, slot_of(eligibility, item)] *= _HELD_BACK * max(1 - pushed / total, 0)


@kernel
def lean_to_trending(pool: Pool, training: Array, shares: Array, scores: Array) -> None:
    """For a first visit: the fewer of them its ranker has trained on, the more plain popularity decides."""
    steps, size = training[0].steps, pool.query[0].size
    trust = f32(steps / (steps + _HALF_TRUST_TRAINING))
    for slot in range(size):
        scores[slot] = trust * np.log(scores[slot] + f32(TINY)) + (1 - trust) * np.log(shares[slot] + f32(_MIN_SHARE))
    softmax(scores, size)


@pinned
@kernel
def lean_to_content(pool: Pool, tables: Tables, similarities: Array, scores: Array) -> None:
    """For the items similar to one seed: the fewer clicks there are to go by, the more its content decides."""
    clicks, steps, size = tables.items[pool.seeds[0]].clicks, tables.clock[0].steps, pool.query[0].size
    trust, alike = clicks / (clicks + _HALF_TRUST_CLICKS) * steps / (steps + _HALF_TRUST_STEPS), False
    for slot in range(size):
        alike |= similarities[slot] > 0
    if alike:
        for slot in range(size):
            scores[slot] = (
                max(trust, _MIN_TRUST) * np.log(scores[slot] + TINY) + (1 - trust) * _SHARPNESS * similarities[slot]
            )
        softmax(scores, size)
