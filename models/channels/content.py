"""Items whose features, or supplied vectors, resemble those of the user's recent items. It needs no clicks.

An item's vector is a random projection of its tokens, weighted by inverse document frequency, plus a projection of
each supplied vector. The last dimension marks items with no clicks, which gives them a small lead. A projection blurs
rare tokens, such as a word that only a film and its sequel share. So the items that hold them are proposed directly,
and the blend is also told the exact overlap.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.ann.index import Index
from freshrecall.models.ann.scan import Scan
from freshrecall.models.ann.updates import IndexWriter, remove_vector, set_vector
from freshrecall.models.channels.base import Input
from freshrecall.models.channels.config import Fraction, Proposals, Weight
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.channels.vector import (
    PREFETCH_AHEAD,
    RefreshPerTick,
    VectorChannel,
    VectorConfig,
    offer_nearest,
)
from freshrecall.models.nn.embeddings import WIDTH, add_random_signs, prefetch_vector
from freshrecall.models.nn.linalg import add_scaled, dot, set_scaled
from freshrecall.models.pool.candidates import NEW_ITEM, Inlet, Pool, offer
from freshrecall.models.store.features import MAX_TOKENS, ParsedFeatures, facet_name
from freshrecall.models.store.shared import CONTEXT, prefetch_tokens
from freshrecall.models.training.examples import Examples
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.jit.simd import LANES, prefetch
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import Ragged, row_of, set_row

_UNCLICKED = WIDTH - 1  # the dimension that marks an item with no clicks
_POSTINGS = 8  # items listed for a rare token
_PROJECTION_STREAM = 31
_PRIOR_ITEMS, _PRIOR_HOLDERS = 8, 4  # smooth the inverse document frequency in a small catalogue
_QUERY_OFFSET, _OVERLAP_OFFSET = 2, 4  # a seed weighs 1 / (its position + this)
_TASTE = record(newest="f4", recent="f4")  # a token's weight in the newest seeds, and in all of them


class ContentConfig(VectorConfig, frozen=True, kw_only=True):
    proposals: Proposals = 8
    refresh_per_tick: RefreshPerTick = 16
    seeds: Annotated[int, Meta(ge=1, le=CONTEXT, description="Recent items that describe the user's taste")] = 12
    newest_decay: Annotated[Fraction, Meta(description="In the newest overlap, a seed's weight over the next's")] = 0.3
    new_item_lead: Annotated[Fraction, Meta(description="Added to the cosine of an item with no clicks")] = 0.1
    supplied_weight: Annotated[Weight, Meta(description="A supplied vector's weight, against all other features")] = 3.0
    unique_weight: Annotated[Fraction, Meta(description="The weight of a token that no other item has")] = 0.5
    rare_holders: Annotated[int, Meta(ge=1, le=1000, description="A token is rare if at most this many have it")] = 16
    rare_seeds: Annotated[int, Meta(ge=0, le=CONTEXT, description="Recent items whose rare tokens are looked up")] = 3


class Tokens(NamedTuple):
    of_items: Ragged  # the store's
    holders: Array  # the store's
    postings: Array  # by feature: its newest items, while it is rare
    config: Array


class _ContentScratch(NamedTuple):
    taste: Array  # by feature; all zero between queries
    items: Array  # that share a rare token with a seed
    scores: Array


@lru_cache(maxsize=16)
def _projection(name: str, size: int) -> Array:
    """Orthonormal rows or columns, so a vector that fits keeps its inner products exactly."""
    random = np.random.RandomState(facet_name(name)).standard_normal((max(size, _UNCLICKED), min(size, _UNCLICKED)))
    for column in range(random.shape[1]):  # Gram-Schmidt without BLAS, whose sums depend on its thread count
        vector, earlier = random[:, column], random[:, :column]
        vector -= (earlier * (earlier * vector[:, None]).sum(0)).sum(1)
        vector /= np.sqrt((vector * vector).sum())
    return random if size >= _UNCLICKED else random.T


@inlined
def _normalise(vector: Array) -> bool:
    """Clears the mark and gives the rest unit length. False if the rest is zero."""
    vector[_UNCLICKED] = 0
    square = dot(vector, vector)
    set_scaled(vector, vector, 1 / np.sqrt(square + 1e-12))
    return square > 0


@inlined
def _idf(tokens: Tokens, items: int, feature: int) -> float:
    return np.log(f32(1 + (items + _PRIOR_ITEMS) / (tokens.holders[feature] + _PRIOR_HOLDERS)))  # type: ignore[no-any-return]


@inlined
def _post(postings: Array, item: int) -> None:
    for held in postings:
        if held == item:
            return
    for at in range(_POSTINGS - 1, 0, -1):
        postings[at] = postings[at - 1]
    postings[0] = item


@inlined
def _project_tokens(tokens: Tokens, items: int, item: int, vector: Array) -> None:
    """Also lists the item under each of its rare tokens."""
    config = tokens.config[0]
    vector[:] = 0
    for token in row_of(tokens.of_items, item):
        holders = tokens.holders[token.feature]
        weight = token.weight * _idf(tokens, items, token.feature) * (1.0 if holders > 1 else config.unique_weight)
        add_random_signs(vector, token.feature, _PROJECTION_STREAM, weight)
        if holders <= config.rare_holders:
            _post(tokens.postings[token.feature], item)
    _normalise(vector)


@pinned
@kernel
def _refresh(
    tokens: Tokens, supplied: Ragged, clicked: Array, writer: IndexWriter, vector: Array, items: Array
) -> None:
    for item in items:
        _project_tokens(tokens, writer.ivf.meta[0].members, item, vector)
        projected = row_of(supplied, item)
        add_scaled(vector[: len(projected)], projected, tokens.config[0].supplied_weight)
        if _normalise(vector):
            vector[_UNCLICKED] = not clicked[item]
            set_vector(writer, item, vector)
        else:
            remove_vector(writer, item)


@pinned
@kernel
def _mark_clicked(clicked: Array, writer: IndexWriter, vector: Array, rows: Array) -> None:
    for row in rows:
        if not clicked[row.item]:
            clicked[row.item] = True
            if writer.ivf.places[row.item].slot:
                set_scaled(vector, writer.ivf.vectors[row.item], 1.0)
                vector[_UNCLICKED] = 0
                set_vector(writer, row.item, vector)


@kernel
def _embed_query(config: Array, vectors: Array, pool: Pool, out: Array) -> None:
    out[:] = 0
    for back in range(min(pool.query[0].depth, config[0].seeds)):
        add_scaled(out, vectors[pool.seeds[back]], 1 / (back + _QUERY_OFFSET))
    if _normalise(out):
        out[_UNCLICKED] = config[0].new_item_lead


_embed_query_from_python = pinned(_embed_query)


@inlined
def _offer_rare_matches(tokens: Tokens, scratch: _ContentScratch, inlet: Inlet, count: int) -> int:
    config, pool, size = tokens.config[0], inlet.pool, 0
    for back in range(min(pool.query[0].depth, config.rare_seeds)):
        for token in row_of(tokens.of_items, pool.seeds[back]):
            holders = tokens.holders[token.feature]
            if 1 < holders <= config.rare_holders:
                for item in tokens.postings[token.feature]:
                    scratch.items[size], scratch.scores[size] = item, 1 / (holders * (back + 1))
                    size += item > 0
    return offer(inlet, scratch.items, scratch.scores, size, count)


@kernel
def _explain(vectors: Array, pool: Pool, seeds: Array, slots: Array) -> None:
    """Marks the new items among these candidates, and gives the likest seed as the reason where there is none."""
    for slot in slots:
        prefetch_vector(vectors, pool.items[slot])
    for slot in slots:
        vector, best = vectors[pool.items[slot]], 0.0
        if vector[_UNCLICKED]:
            pool.sources[slot] |= 1 << NEW_ITEM
        if not pool.because[slot]:
            for seed in seeds:
                cosine = dot(vectors[seed], vector)
                if cosine > best:
                    pool.because[slot], best = seed, cosine


@pinned
@kernel
def _propose(
    tokens: Tokens,
    index: Index,
    scratch: _ContentScratch,
    scan: Scan,
    vector: Array,
    inlet: Inlet,
    budget: int,
    count: int,
) -> None:
    pool = inlet.pool
    seeds = pool.seeds[: min(pool.query[0].depth, tokens.config[0].seeds)]
    _embed_query(tokens.config, index.vectors, pool, vector)
    _explain(index.vectors, pool, seeds, inlet.slots[: _offer_rare_matches(tokens, scratch, inlet, count)])
    _explain(index.vectors, pool, seeds, inlet.slots[: offer_nearest(index, scan, vector, inlet, budget, count)])


@inlined
def _prefetch_items(of_items: Ragged, items: Array) -> None:
    for item in items:
        prefetch(of_items.spans, item)
    for item in items:
        prefetch_tokens(of_items, item)


@inlined
def _set_taste(tokens: Tokens, items: int, seeds: Array, taste: Array) -> None:
    for back, seed in enumerate(seeds):
        newest = tokens.config[0].newest_decay ** back
        for token in row_of(tokens.of_items, seed):
            weight = _idf(tokens, items, token.feature) ** 2 * token.weight
            taste[token.feature].newest += weight * newest
            taste[token.feature].recent += weight / (back + _OVERLAP_OFFSET)


@inlined
def _clear_taste(tokens: Tokens, seeds: Array, taste: Array) -> None:
    for seed in seeds:
        for token in row_of(tokens.of_items, seed):
            taste[token.feature].newest = taste[token.feature].recent = 0


@inlined
def _overlaps(tokens: Array, taste: Array) -> tuple[float, float]:
    newest = recent = f32(0)
    for token in tokens:
        liking = taste[np.uint32(token.feature)]
        newest, recent = newest + liking.newest * token.weight, recent + liking.recent * token.weight
    return newest, recent


@pinned
@kernel
def _describe(
    tokens: Tokens, meta: Array, vectors: Array, taste: Array, vector: Array, pool: Pool, inputs: Array, scores: Array
) -> None:
    size, of_items = pool.query[0].size, tokens.of_items
    if not meta[0].members:  # no item has features, so nothing need be read
        for slot in range(size):
            scores[slot] = inputs[slot].cosine = inputs[slot].newest_overlap = inputs[slot].recent_overlap = 0
        return
    seeds = pool.seeds[: min(pool.query[0].depth, tokens.config[0].seeds)]
    _prefetch_items(of_items, seeds)
    _prefetch_items(of_items, pool.items[:size])
    _set_taste(tokens, meta[0].members, seeds, taste)
    for slot in range(size):
        item, ahead, row = pool.items[slot], pool.items[min(slot + PREFETCH_AHEAD, size - 1)], inputs[slot]
        prefetch_vector(vectors, ahead)
        scores[slot] = row.cosine = dot(vectors[item], vector)
        row.newest_overlap, row.recent_overlap = _overlaps(row_of(of_items, item), taste)
    _clear_taste(tokens, seeds, taste)


class Content(VectorChannel):
    config: ContentConfig
    inputs = (Input("cosine", prior=0.1), Input("newest_overlap", floor=0.2), Input("recent_overlap", floor=0.2))

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        postings = setup.feature_array("postings", np.int32, _POSTINGS)
        self._tokens = Tokens(self.store.item_tokens, self.store.holders, postings, self.config.as_record())
        self._supplied = setup.item_ragged("supplied", np.float32, self.store.items.capacity * WIDTH)  # projected
        self._clicked = setup.item_array("clicked", np.bool_)
        self._item_vector = zeros(WIDTH)  # the learning thread's scratch

    def learn(self, examples: Examples) -> None:
        _mark_clicked(self._clicked, self.writer, self._item_vector, examples.rows)

    def refresh(self, items: Array) -> None:
        _refresh(self._tokens, self._supplied, self._clicked, self.writer, self._item_vector, items)

    def new_model_scratch(self) -> _ContentScratch:
        room = self.config.rare_seeds * MAX_TOKENS * _POSTINGS + LANES
        return _ContentScratch(zeros(self.store.features.capacity, _TASTE), zeros(room, np.int32), zeros(room))

    def scan_budget(self, count: int) -> int:
        """Features combine freely, so these vectors cluster poorly: beyond a few, each needs a deeper scan."""
        return count * max(7 * count - 40, 16)

    def embed_query(self, search: Search) -> None:
        _embed_query_from_python(self._tokens.config, self.index.vectors, search.pool, search.scratch.vector)

    def propose(self, search: Search, count: int) -> None:
        vector, scan, scratch = search.scratch
        _propose(self._tokens, self.index, scratch, scan, vector, search.inlet, self.scan_budget(count), count)

    def describe(self, search: Search) -> None:
        (vector, _, scratch), index = search.scratch, self.index
        _describe(
            self._tokens, index.meta, index.vectors, scratch.taste, vector, search.pool, search.inputs, search.scores
        )

    def turned_on(self) -> None:
        used = self.store.items.used()
        self._clicked[:used] = self.store.tables.items["clicks"][:used] > 0
        super().turned_on()

    def item_changed(self, item: int, features: ParsedFeatures) -> None:
        if features.vectors or self._supplied.spans[item]["size"]:
            projected = np.zeros(WIDTH if features.vectors else 0, np.float32)
            for name, vector in features.vectors.items():
                projected[:_UNCLICKED] += np.einsum("i,ij->j", vector, _projection(name, len(vector)))
            set_row(self._supplied, item, projected)
        super().item_changed(item, features)

    def drop_items(self, dropped: Array) -> None:
        super().drop_items(dropped)
        postings = self._tokens.postings[: self.store.features.used()]
        postings[dropped[postings]] = 0
