"""Exact matches on tokens, weighted by inverse document frequency, and an inverted index that finds them.

A token lists its newest `POSTINGS` items. An item that has lost the token may stay listed, and then scores nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.embeddings import add_random_signs
from freshrecall.models.nn.top_k import argsort_descending, top_k
from freshrecall.models.pool.accumulator import Accumulator, clear, enter
from freshrecall.models.store.features import MAX_TOKENS
from freshrecall.models.store.shared import RECENT
from freshrecall.state.jit.kernel import f32, inlined, kernel, long_kernel
from freshrecall.state.jit.simd import LANES, prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import Ragged, resize, row_of

POSTINGS = 256
_PROJECTION_STREAM = 31
_PRIOR_ITEMS, _PRIOR_HOLDERS = 8, 4  # smooth the inverse document frequency in a small catalogue
_TOKENS_LOOKED_UP = 64  # at most, for one query
_LIKING = record(
    newest="f4",  # the token's weight in the newest seeds, times its squared idf
    recent="f4",  # and in all of them
    seed="i4",  # the newest that has it
)


class Tokens(NamedTuple):
    of_items: Ragged  # the store's
    holders: Array  # the store's
    postings: Ragged  # by feature
    stand_ins: Array  # by feature: it only stands for a supplied vector, which is compared itself
    index_meta: Array  # counts the items that have content
    config: Array


class Taste(NamedTuple):
    """One thread's scratch: the tokens of a query's seeds."""

    likings: Array  # by feature; zero for all but `features`
    features: Array
    totals: Array
    worth: Array  # of looking each of `features` up
    picks: Array
    order: Array


def new_taste(features: int) -> Taste:
    room = RECENT * MAX_TOKENS + LANES
    rows = (zeros(room, np.int32) for _ in range(3))
    totals = zeros(1, record(size="i8", norm="f4"))
    return Taste(zeros(features, _LIKING), next(rows), totals, zeros(room), next(rows), next(rows))


@inlined
def _idf_at(tokens: Tokens, feature: int, holders: int) -> float:
    idf = np.log(f32(1 + (tokens.index_meta[0].members + _PRIOR_ITEMS) / (holders + _PRIOR_HOLDERS)))
    return f32(0) if tokens.stand_ins[feature] else idf if holders > 1 else idf * f32(tokens.config[0].unique_weight)


@inlined
def _idf(tokens: Tokens, feature: int) -> float:
    return _idf_at(tokens, feature, tokens.holders[feature])


@kernel
def post_item(tokens: Tokens, item: int) -> None:
    for token in row_of(tokens.of_items, item):
        items, listed = row_of(tokens.postings, token.feature), tokens.stand_ins[token.feature]
        for other in items:
            listed |= other == np.int32(item)
        if not listed:
            size = len(items)
            if size < POSTINGS:
                resize(tokens.postings, token.feature, size + 1, min(size, POSTINGS - size - 1))
            else:
                for at in range(POSTINGS - 1):
                    items[at] = items[at + 1]
            row_of(tokens.postings, token.feature)[min(size, POSTINGS - 1)] = item


@long_kernel
def drop_postings(postings: Ragged, features: int, dropped: Array) -> None:
    for feature in range(features):
        items, size = row_of(postings, feature), 0
        for item in items:
            items[size] = item
            size += not dropped[item]
        resize(postings, feature, size, 0)


@inlined
def project_tokens(tokens: Tokens, item: int, holders: Array, vector: Array) -> None:
    """Adds a random projection of them. `holders` has a count for each, or is empty for those of now."""
    for at, token in enumerate(row_of(tokens.of_items, item)):
        idf = _idf_at(tokens, token.feature, holders[at] if len(holders) else tokens.holders[token.feature])
        add_random_signs(vector, token.feature, _PROJECTION_STREAM, token.weight * idf)


@kernel
def set_taste(tokens: Tokens, taste: Taste, seeds: Array, newest_weights: Array, recent_weights: Array) -> None:
    totals, square = taste.totals[0], f32(0)
    for feature in taste.features[: totals.size]:
        taste.likings[feature] = taste.likings[0]
    totals.size = 0
    for back, seed in enumerate(seeds):
        for token in row_of(tokens.of_items, seed):
            liking = taste.likings[token.feature]
            if not liking.seed:
                taste.features[totals.size], liking.seed = token.feature, seed
                totals.size += 1
            liking.newest += token.weight * newest_weights[back]
            liking.recent += token.weight * recent_weights[back]
    for feature in taste.features[: totals.size]:
        liking, idf = taste.likings[feature], _idf(tokens, feature)
        square += (liking.recent * idf) ** 2
        liking.newest, liking.recent = liking.newest * idf * idf, liking.recent * idf * idf
    totals.norm = np.sqrt(square)


@inlined
def _choose_tokens(tokens: Tokens, taste: Taste) -> int:
    """Orders the tokens that give the most for each item listed, as `picks[order]`. Returns how many."""
    size = taste.totals[0].size
    for n, feature in enumerate(taste.features[:size]):
        prefetch(tokens.postings.spans, feature)
        holders = tokens.holders[feature]
        taste.worth[n] = taste.likings[feature].recent / np.sqrt(f32(holders)) if holders > 1 else 0
    count = top_k(taste.worth, size, _TOKENS_LOOKED_UP, _TOKENS_LOOKED_UP, taste.picks)
    for n in range(count):
        taste.worth[n] = taste.worth[taste.picks[n]]
    argsort_descending(taste.worth, count, taste.order)
    return count


@kernel
def match_postings(tokens: Tokens, taste: Taste, matches: Accumulator, budget: int) -> None:
    """Sums the taste for the items listed under its best tokens, reading at most `budget` entries."""
    clear(matches)
    size = 1
    for n in taste.order[: _choose_tokens(tokens, taste)]:
        feature = taste.features[taste.picks[n]]
        items, liking = row_of(tokens.postings, feature), taste.likings[feature].recent
        for item in items[max(len(items) - budget, 0) :]:
            at, size = enter(matches, size, item, 0)
            matches.sums[at].liking += liking
        budget -= len(items)
        if budget <= 0:
            break
    matches.size[0] = size
    for at in range(size):
        matches.scores[at] = matches.sums[at].liking


@inlined
def overlaps(tokens: Tokens, taste: Taste, item: int) -> tuple[float, float]:
    """With the newest seeds, and with all."""
    newest = recent = f32(0)
    for token in row_of(tokens.of_items, item):
        liking = taste.likings[np.uint32(token.feature)]
        newest, recent = newest + liking.newest * token.weight, recent + liking.recent * token.weight
    return newest, recent


@inlined
def token_cosine(tokens: Tokens, taste: Taste, item: int) -> tuple[float, bool]:
    """Also tells whether the item has any token that counts."""
    product = square = f32(0)
    for token in row_of(tokens.of_items, item):
        product += taste.likings[np.uint32(token.feature)].recent * token.weight
        square += (token.weight * _idf(tokens, token.feature)) ** 2
    return product / (taste.totals[0].norm * np.sqrt(square)) if product > 0 else f32(0), bool(square > 0)


@inlined
def seed_of_best_token(tokens: Tokens, taste: Taste, item: int) -> int:
    """0 if the item shares none."""
    seed, best = 0, f32(0)
    for token in row_of(tokens.of_items, item):
        liking = taste.likings[np.uint32(token.feature)]
        if liking.recent * token.weight > best:
            seed, best = liking.seed, liking.recent * token.weight
    return seed
