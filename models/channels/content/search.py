"""Finds the items most like a query's seeds: a shortlist from the postings and the index, which is scored exactly.

    similarity = (cosine of tokens + w ** 2 * cosine of supplied vectors) / both lengths

where w is `supplied_weight`, and a part that is missing adds nothing to a length.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.ann.index import Index, is_large
from freshrecall.models.ann.scan import Scan
from freshrecall.models.channels.content.supplied import (
    FOLDED,
    Supplied,
    SuppliedQuery,
    nearest_seed,
    new_supplied_query,
    set_supplied_query,
    supplied_cosine,
)
from freshrecall.models.channels.content.tokens import (
    Taste,
    Tokens,
    match_postings,
    new_taste,
    overlaps,
    seed_of_best_token,
    set_taste,
    token_cosine,
)
from freshrecall.models.channels.vector import find_nearest
from freshrecall.models.nn.linalg import add_scaled, dot, set_scaled
from freshrecall.models.pool.accumulator import Accumulator, accumulator, clear, enter
from freshrecall.models.pool.candidates import NEW_ITEM, Inlet, Pool, best_eligible, offer
from freshrecall.models.store.shared import RECENT, Store, prefetch_tokens
from freshrecall.models.training.recency import even_out
from freshrecall.state.jit.kernel import f32, inlined, kernel
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.tables.arrays import Array, record, zeros

UNCLICKED = FOLDED  # the dimension that marks an item with no clicks
_SHORTLIST, _THOROUGH_SHORTLIST = 1, 4  # from each source, for each item wanted
_MAX_SHORTLIST = 4096  # which a thorough search takes for supplied vectors, since their short codes are rough
_READ_PER_SHORTLISTED, _MAX_POSTINGS_READ = 24, 16_384
_MOST_MATCHES = 40_000  # `best_eligible` may give a few times what it is asked for
_ONLY_UNCLICKED = 2.0  # a lead that puts all such items first
_SEED_OFFSET = 4  # a seed weighs 1 / (its position + this)


class ContentModel(NamedTuple):
    tokens: Tokens
    supplied: Supplied
    clicked: Array  # by item


class ContentScratch(NamedTuple):
    taste: Taste
    supplied: SuppliedQuery
    matches: Accumulator  # from the postings, and then the shortlist
    items: Array  # of the shortlist, to be offered
    scores: Array
    weights: Array  # of seeds by position: the newest, and all. Then the same for this query


def new_content_scratch(store: Store, newest_decay: float) -> ContentScratch:
    matches, back = accumulator(store.items.capacity, _MOST_MATCHES, record(liking="f4")), np.arange(RECENT)
    weights = np.array([newest_decay**back, 1 / (back + _SEED_OFFSET)] * 2, np.float32)
    lists = zeros(len(matches.ids), np.int32), zeros(len(matches.ids))
    return ContentScratch(new_taste(store.features.capacity), new_supplied_query(), matches, *lists, weights)


@inlined
def normalise_code(vector: Array) -> bool:
    """Clears the mark and gives the rest unit length. False if the rest is zero."""
    vector[UNCLICKED] = 0
    square = dot(vector, vector)
    set_scaled(vector, vector, 1 / np.sqrt(square + 1e-12))
    return square > 0


@inlined
def _prefetch_items(tokens: Tokens, items: Array) -> None:
    for item in items:
        prefetch(tokens.of_items.spans, item)
    for item in items:
        prefetch_tokens(tokens.of_items, item)


@kernel
def set_query(model: ContentModel, vectors: Array, scratch: ContentScratch, pool: Pool, out: Array) -> None:
    """Reads the seeds, and writes their short code to `out`."""
    config, weights = model.tokens.config[0], scratch.weights
    seeds = pool.seeds[: min(pool.query[0].depth, config.seeds)]
    _prefetch_items(model.tokens, seeds)
    even_out(weights[0], pool.query[0].ties, len(seeds), weights[2])
    even_out(weights[1], pool.query[0].ties, len(seeds), weights[3])
    out[:] = 0
    for back, seed in enumerate(seeds):
        add_scaled(out, vectors[seed], weights[3, back])
    if normalise_code(out):
        out[UNCLICKED] = config.new_item_lead
    set_taste(model.tokens, scratch.taste, seeds, weights[2], weights[3])
    set_supplied_query(model.supplied, scratch.supplied, seeds, weights[3])


@kernel
def _similarity(model: ContentModel, scratch: ContentScratch, item: int) -> float:
    cosine, has_tokens = token_cosine(model.tokens, scratch.taste, item)
    if not scratch.supplied.width[0]:
        return cosine
    weight = f32(model.tokens.config[0].supplied_weight ** 2)
    cosine += weight * supplied_cosine(model.supplied, scratch.supplied.vector, item)
    squares = ((scratch.taste.totals[0].norm > 0) + weight) * (has_tokens + weight * (model.supplied.scales[item] > 0))
    return f32(cosine / np.sqrt(squares)) if squares else f32(0)


@kernel
def _shortlist(model: ContentModel, scratch: ContentScratch, items: Array) -> None:
    """Adds the items that it lacks, each with its similarity."""
    matches, size = scratch.matches, scratch.matches.size[0]
    for item in items:
        _, size = enter(matches, size, item, 0)
    _prefetch_items(model.tokens, matches.ids[matches.size[0] : size])
    for at in range(matches.size[0], size):
        matches.scores[at] = _similarity(model, scratch, matches.ids[at])
    matches.size[0] = size


@inlined
def _gather(model: ContentModel, scratch: ContentScratch, only_new: bool) -> int:
    """Copies out those of the shortlist that are at all alike, or its new items that match. Returns how many."""
    matches, count, least = scratch.matches, 0, f32(0)
    for at in range(1, matches.size[0] if only_new else 0):
        least = max(least, matches.scores[at] * f32(model.tokens.config[0].new_item_match))
    for at in range(1, matches.size[0]):
        scratch.items[count], scratch.scores[count] = matches.ids[at], matches.scores[at]
        count += matches.scores[at] > least and not (only_new and model.clicked[matches.ids[at]])
    return count


@kernel
def _offer_shortlist(model: ContentModel, scratch: ContentScratch, inlet: Inlet, only_new: bool, count: int) -> None:
    """Also gives the likest seed as the reason, where there is none."""
    pool = inlet.pool
    seeds = pool.seeds[: min(pool.query[0].depth, model.tokens.config[0].seeds)]
    for slot in inlet.slots[: offer(inlet, scratch.items, scratch.scores, _gather(model, scratch, only_new), count)]:
        item = pool.items[slot]
        pool.sources[slot] |= 1 << NEW_ITEM if only_new else 0
        if not pool.because[slot] and scratch.supplied.width[0]:
            pool.because[slot] = nearest_seed(model.supplied, seeds, item)
        if not pool.because[slot]:
            pool.because[slot] = seed_of_best_token(model.tokens, scratch.taste, item)


@kernel
def propose_alike(
    model: ContentModel,
    index: Index,
    scratch: ContentScratch,
    scan: Scan,
    vector: Array,
    inlet: Inlet,
    budgets: Array,
    count: int,
) -> None:
    """`budgets` are, by count, the vectors that a thorough search scans."""
    query, matches = inlet.pool.query[0], scratch.matches
    if not index.meta[0].members:
        return
    set_query(model, index.vectors, scratch, inlet.pool, vector)
    if not (count and query.depth):
        return
    wanted = min(count * (_THOROUGH_SHORTLIST if query.thorough else _SHORTLIST), _MAX_SHORTLIST)
    match_postings(model.tokens, scratch.taste, matches, min(wanted * _READ_PER_SHORTLISTED, _MAX_POSTINGS_READ))
    kept = best_eligible(inlet, matches.ids, matches.scores, matches.size[0], wanted)
    clear(matches)
    _shortlist(model, scratch, inlet.items[:kept])
    if scratch.supplied.width[0]:
        wanted = _MAX_SHORTLIST if query.thorough else min(wanted * _THOROUGH_SHORTLIST, _MAX_SHORTLIST)
    # Among many items, the postings hold too few of each token's.
    if query.thorough or scratch.supplied.width[0] or kept < count or is_large(index):
        budget = max(budgets[count] * query.thorough, wanted * _READ_PER_SHORTLISTED)
        _shortlist(model, scratch, inlet.items[: find_nearest(index, scan, vector, inlet, budget, wanted, True)])
    _offer_shortlist(model, scratch, inlet, False, count)
    if _gather(model, scratch, True) < query.new_places:
        vector[UNCLICKED], wanted = _ONLY_UNCLICKED, query.new_places * _THOROUGH_SHORTLIST
        kept = find_nearest(index, scan, vector, inlet, wanted * _READ_PER_SHORTLISTED, wanted, False)
        _shortlist(model, scratch, inlet.items[:kept])
    _offer_shortlist(model, scratch, inlet, True, query.new_places)


@kernel
def describe_alike(model: ContentModel, scratch: ContentScratch, inlet: Inlet, inputs: Array, scores: Array) -> None:
    """Unless the search is thorough, the channel's own score is 0 for what it did not propose."""
    pool, tokens = inlet.pool, model.tokens
    size, thorough = pool.query[0].size, pool.query[0].thorough
    if not (tokens.index_meta[0].members and pool.query[0].depth):  # nothing need be read
        for slot in range(size):
            scores[slot] = inputs[slot].supplied = inputs[slot].newest_overlap = inputs[slot].recent_overlap = 0
        return
    _prefetch_items(tokens, pool.items[:size])
    for slot in range(size):
        item, row = pool.items[slot], inputs[slot]
        row.newest_overlap, row.recent_overlap = overlaps(tokens, scratch.taste, item)
        row.supplied = (
            supplied_cosine(model.supplied, scratch.supplied.vector, item) if scratch.supplied.width[0] else 0
        )
        if thorough:
            scores[slot] = _similarity(model, scratch, item)
        else:
            scores[slot] = scratch.matches.scores[scratch.matches.entry[item]] * (
                pool.sources[slot] >> inlet.channel & 1
            )
