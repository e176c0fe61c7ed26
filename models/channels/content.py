"""Items whose features, or supplied vectors, resemble those of the user's recent items. It needs no clicks.

An item's vector is a random projection of its tokens, weighted by inverse document frequency, plus a projection of
each supplied vector. The last dimension marks items with no clicks, which gives them a small lead. A projection blurs
rare tokens, such as a word that only a film and its sequel share. So their holders are proposed directly, and the blend
also gets the exact overlap.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from freshrecall.models.ann import index as ivf
from freshrecall.models.channels.base import Input, Place, Wiring
from freshrecall.models.channels.vector import VectorChannel, search
from freshrecall.models.nn.embeddings import WIDTH, add_random_signs, prefetch_vector
from freshrecall.models.nn.network import add_scaled, dot, set_scaled
from freshrecall.models.pool.candidates import NEW_ITEM, Gate, Pool, offer
from freshrecall.models.store.features import MOST_TOKENS, Described, facet_name
from freshrecall.models.training.observe import Examples
from freshrecall.state.jit.kernel import bind, f32, inlined, kernel
from freshrecall.state.jit.simd import LANES, prefetch
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, row_of, set_row

_NEW = WIDTH - 1
_LEAD = 0.1  # of an item with no clicks, in cosine
_SEEDS = 12
_RARE, _POSTINGS, _RARE_SEEDS = 16, 8, 3  # the most holders of a rare token; how many it lists; seeds looked up


class Content(NamedTuple):
    tokens: Ragged
    supplied: Ragged
    holders: Array  # by feature
    postings: Array  # by feature: its newest holders, while it is rare
    clicked: Array
    work: Array  # scratch from here on
    profile: Array  # by feature: its weight in the newest seeds, and in all
    items: Array
    scores: Array


@lru_cache(maxsize=16)
def _projection(name: str, size: int) -> Array:
    """Orthonormal rows or columns, so a vector that fits keeps its inner products exactly."""
    random = np.random.RandomState(facet_name(name)).standard_normal((max(size, _NEW), min(size, _NEW)))
    for column in range(random.shape[1]):  # Gram-Schmidt without BLAS, whose sums depend on its thread count
        vector, earlier = random[:, column], random[:, :column]
        vector -= (earlier * (earlier * vector[:, None]).sum(0)).sum(1)
        vector /= np.sqrt((vector * vector).sum())
    return random if size >= _NEW else random.T


@inlined
def _to_unit(vector: Array) -> float:
    vector[_NEW] = 0
    square = dot(vector, vector)
    set_scaled(vector, vector, 1 / np.sqrt(square + 1e-12))
    return square


@inlined
def _rarity(content: Content, index: ivf.Index, feature: int) -> float:
    return np.log(f32(1 + (index.meta[0].members + 8) / (content.holders[feature] + 4)))  # type: ignore[no-any-return]


@inlined
def _post(postings: Array, item: int) -> None:
    for held in postings:
        if held == item:
            return
    for at in range(_POSTINGS - 1, 0, -1):
        postings[at] = postings[at - 1]
    postings[0] = item


@kernel
def _refresh(content: Content, index: ivf.Index, items: Array, count: int) -> None:
    vector = content.work
    for n in range(count):
        item = items[n]
        vector[:] = 0
        for token in row_of(content.tokens, item):
            holders = content.holders[token.feature]
            # A token that no other item has matches nothing yet, and mostly adds noise.
            weight = token.weight * _rarity(content, index, token.feature) * (1.0 if holders > 1 else 0.5)
            add_random_signs(vector, token.feature, 31, weight)
            if holders <= _RARE:
                _post(content.postings[token.feature], item)
        _to_unit(vector)
        supplied = row_of(content.supplied, item)
        add_scaled(vector[: len(supplied)], supplied, 3.0)
        if _to_unit(vector):
            vector[_NEW] = not content.clicked[item]
            ivf.update(index, item, vector)
        else:
            ivf.remove(index, items[n : n + 1])


@kernel
def _learn(content: Content, index: ivf.Index, examples: Examples) -> None:
    for row in examples.rows[: examples.size[0]]:
        if not content.clicked[row.item]:
            content.clicked[row.item] = True
            if index.places[row.item].slot:
                set_scaled(content.work, index.vectors[row.item], 1.0)
                content.work[_NEW] = 0
                ivf.update(index, row.item, content.work)


@kernel
def _embed_query(vectors: Array, pool: Pool, out: Array) -> None:
    out[:] = 0
    for back in range(min(pool.query[0].depth, _SEEDS)):
        add_scaled(out, vectors[pool.seeds[back]], 1 / (back + 2))
    if _to_unit(out):
        out[_NEW] = _LEAD


@kernel
def _explain(vectors: Array, pool: Pool, slots: Array) -> None:
    for slot in slots:
        item, best = vectors[pool.items[slot]], 0.0
        if item[_NEW]:
            pool.sources[slot] |= 1 << NEW_ITEM
        for seed in pool.seeds[: 0 if pool.because[slot] else min(pool.query[0].depth, _SEEDS)]:
            likeness = dot(vectors[seed], item)
            if likeness > best:
                pool.because[slot], best = seed, likeness


@kernel
def _propose(
    content: Content, index: ivf.Index, vector: Array, pool: Pool, gate: Gate, place: Place, budget: int, count: int
) -> None:
    _embed_query(index.vectors, pool, vector)
    size = 0
    for back in range(min(pool.query[0].depth, _RARE_SEEDS)):
        for token in row_of(content.tokens, pool.seeds[back]):
            holders = content.holders[token.feature]
            for item in content.postings[token.feature, : _POSTINGS if 1 < holders <= _RARE else 0]:
                content.items[size], content.scores[size] = item, 1 / (holders * (back + 1))
                size += item > 0
    _explain(
        index.vectors, pool, gate.picks[: offer(pool, gate, place.channel, content.items, content.scores, size, count)]
    )
    _explain(index.vectors, pool, gate.picks[: search(index, vector, pool, gate, place, budget, count)])


@kernel
def _describe(content: Content, index: ivf.Index, vector: Array, pool: Pool, place: Place) -> None:
    size, profile, tokens = pool.query[0].size, content.profile, content.tokens
    seeds, scores = pool.seeds[: min(pool.query[0].depth, _SEEDS)], pool.scores[place.channel]
    if not index.meta[0].members:
        scores[:size] = pool.inputs[:size, place.column : place.column + 3] = 0
        return
    for item in pool.items[:size]:
        prefetch(tokens.spans, item)
    for back, seed in enumerate(seeds):
        for token in row_of(tokens, seed):
            weight = _rarity(content, index, token.feature) ** 2 * token.weight
            profile[token.feature, 0] += weight * 0.3**back
            profile[token.feature, 1] += weight / (back + 4)
    for slot in range(size):
        ahead = pool.items[min(slot + 6, size - 1)]
        prefetch(tokens.cells, tokens.spans[ahead].start)
        prefetch(tokens.cells, tokens.spans[ahead].start + 8)
        prefetch_vector(index.vectors, ahead)
        newest = recent = f32(0)
        for token in row_of(tokens, pool.items[slot]):
            newest += profile[np.uint32(token.feature), 0] * token.weight
            recent += profile[np.uint32(token.feature), 1] * token.weight
        inputs = pool.inputs[slot, place.column :]
        scores[slot] = inputs[0] = dot(index.vectors[pool.items[slot]], vector)
        inputs[1], inputs[2] = newest, recent
    for seed in seeds:
        for token in row_of(tokens, seed):
            profile[token.feature] = 0


class ContentChannel(VectorChannel):
    name = "content"
    inputs = (Input("cosine", prior=0.1), Input("newest_overlap", floor=0.2), Input("recent_overlap", floor=0.2))
    proposals = 8
    sweep = 16

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        world, examples, pool, gate, place = wiring
        room = _RARE_SEEDS * MOST_TOKENS * _POSTINGS + LANES
        self._content = content = Content(
            tokens=world.item_tokens,
            supplied=world.items.ragged("content.supplied", np.float32, world.items.capacity * WIDTH),
            holders=world.holders,
            postings=world.features.column("content.postings", np.int32, _POSTINGS),
            clicked=world.items.column("content.clicked", np.bool_),
            work=zeros(WIDTH),
            profile=zeros((world.features.capacity, 2)),
            items=zeros(room, np.int32),
            scores=zeros(room),
        )
        if self.is_new:
            content.clicked[: world.items.used()] = world.tables.items["clicks"][: world.items.used()] > 0
        self.learn = bind(_learn, content, self.index, examples)
        self.refresh = bind(_refresh, content, self.index, self.stale)
        self.embed_query = bind(_embed_query, self.index.vectors, pool, self.vector)
        self._propose = bind(_propose, content, self.index, self.vector, pool, gate, place)
        self.describe = bind(_describe, content, self.index, self.vector, pool, place)

    def budget(self, count: int) -> int:
        """Features combine freely, so these vectors cluster poorly."""
        return count * max(7 * count - 40, 16)

    def proposing(self, count: int) -> list[Callable[[], object]]:
        return [partial(self._propose, self.budget(count), count)]

    def catalogued(self, item: int, described: Described) -> None:
        if described.vectors or self._content.supplied.spans[item]["size"]:
            supplied = np.zeros(WIDTH * bool(described.vectors), np.float32)
            for name, vector in described.vectors.items():
                supplied[:_NEW] += np.einsum("i,ij->j", vector, _projection(name, len(vector)))
            set_row(self._content.supplied, item, supplied)
        super().catalogued(item, described)

    def drop_items(self, dropped: Array) -> None:
        super().drop_items(dropped)
        postings = self._content.postings[: self.world.features.used()]
        postings[dropped[postings]] = 0
