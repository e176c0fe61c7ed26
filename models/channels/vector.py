"""Channels whose score is the inner product of a query vector and an item vector. Their vectors go to Milvus."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.ann.changes import ChangeFeed
from freshrecall.models.ann.index import Index, is_large
from freshrecall.models.ann.scan import Scan, new_scan, scan_index
from freshrecall.models.ann.updates import index_writer, remove_vectors
from freshrecall.models.ann.upkeep import keep_up
from freshrecall.models.channels.base import Channel, ChannelSteps, Input
from freshrecall.models.channels.config import Proposals, ProposerConfig
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.nn.embeddings import WIDTH, prefetch_vector
from freshrecall.models.nn.linalg import dot
from freshrecall.models.pool.candidates import POOL_SIZE, Inlet, Pool, best_eligible, best_score, pool_best
from freshrecall.models.pool.eligibility import Eligibility
from freshrecall.models.store.features import ChangedItems
from freshrecall.models.store.shared import TICK
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.jit.steps import Bound, Step
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.bitmaps import has_bit, list_bits

_PREFETCH_AHEAD = 6  # candidates
_PASSING_PER_PROPOSAL = 4  # under a filter, a scan must find this many that pass for each one proposed
_SCAN_MARGIN = 2  # and is this many times as deep as would find them on average
_SCANNED_PER_SCORED = 6  # vectors can be scanned in the time that it takes to fetch one and score it
_DEEPENING = 8  # a scan that found too few is repeated this many times as deep
_MIN_SCAN_PER_PROPOSAL, _MAX_SCAN_PER_PROPOSAL = 16, 110
_BLENDED_SCAN_PER_PROPOSAL = 40

RefreshPerTick = Annotated[
    int, Meta(ge=1, le=TICK, description="Item vectors recomputed every 1,024 records, as features drift under them")
]


class VectorConfig(ProposerConfig, frozen=True, kw_only=True):
    proposals: Proposals = 32
    refresh_per_tick: RefreshPerTick = 64


class VectorScratch(NamedTuple):
    vector: Array  # the query's
    scan: Scan
    model: Any  # what the subclass's `new_model_scratch` gave


@inlined
def _score_passing(index: Index, scan: Scan, vector: Array, eligibility: Eligibility) -> int:
    """Scores all that pass a narrow filter, which a scan would have to go far to find."""
    listed, size = list_bits(eligibility.passes_filter, eligibility.rules[0].rows, scan.items), 0
    for at in range(listed):
        prefetch_vector(index.vectors, scan.items[min(at + 2 * _PREFETCH_AHEAD, listed - 1)])
        prefetch(index.places, scan.items[min(at + 2 * _PREFETCH_AHEAD, listed - 1)])
        scan.items[size] = item = scan.items[at]
        scan.scores[size] = dot(index.vectors[item], vector)
        size += index.places[item].slot > 0
    return size


@inlined
def _keep_passing(scan: Scan, size: int, eligibility: Eligibility) -> int:
    kept = 0
    for at in range(size):
        scan.items[kept], scan.scores[kept] = scan.items[at], scan.scores[at]
        kept += has_bit(eligibility.passes_filter, scan.items[at])
    return kept


@kernel
def find_nearest(index: Index, scan: Scan, vector: Array, inlet: Inlet, budget: int, count: int, sure: bool) -> int:
    """`best_eligible` for the vector, scanning deeper while too few are eligible.

    With `sure`, a large index also scans deeper while better ones may be left.
    """
    members, rules, enough = index.meta[0].members, inlet.eligibility.rules[0], _PASSING_PER_PROPOSAL * count
    if not (count and members and dot(vector, vector) > 0):
        return 0
    wanted = (count + inlet.pool.query[0].depth) * sure  # the seeds tend to score best, and are seldom eligible
    if rules.filtered:
        budget = max(budget, _SCAN_MARGIN * enough * members // max(rules.passing, 1))
        wanted = max(wanted, wanted * members // max(rules.passing, 1))
    while True:
        if rules.filtered and rules.passing * _SCANNED_PER_SCORED <= budget:
            size = _score_passing(index, scan, vector, inlet.eligibility)
            return best_eligible(inlet, scan.items, scan.scores, size, count)
        scanned, kept = scan_index(index, scan, vector, budget, wanted), 0
        size = _keep_passing(scan, scanned, inlet.eligibility) if rules.filtered else scanned
        if scanned == members or size >= enough:
            kept = best_eligible(inlet, scan.items, scan.scores, size, count)
        if scanned == members or kept >= count:
            return kept
        budget *= _DEEPENING


@inlined
def _rescore(index: Index, vector: Array, inlet: Inlet, kept: int) -> None:
    """Among many items the best lie closer together than codes can tell."""
    for item in inlet.items[:kept]:
        prefetch_vector(index.vectors, item)
    for at in range(kept):
        inlet.scores[at] = dot(index.vectors[inlet.items[at]], vector)


@kernel
def _offer_nearest(index: Index, scan: Scan, vector: Array, inlet: Inlet, budgets: Array, count: int) -> None:
    """`budgets` are for a thorough search. In a blend, other channels make up for what a quicker one misses."""
    budget = budgets[count] if inlet.pool.query[0].thorough else min(budgets[count], count * _BLENDED_SCAN_PER_PROPOSAL)
    kept = find_nearest(index, scan, vector, inlet, budget, count, True)
    if is_large(index):
        _rescore(index, vector, inlet, kept)
    pool_best(inlet, kept, count)


_scan_index = pinned(scan_index)


@kernel
def describe_products(vectors: Array, vector: Array, pool: Pool, inputs: Array, scores: Array) -> None:
    size = pool.query[0].size
    for slot in range(size):
        prefetch_vector(vectors, pool.items[min(slot + _PREFETCH_AHEAD, size - 1)])
        scores[slot] = dot(vectors[np.uint32(pool.items[slot])], vector)
    best = best_score(pool, scores)
    for slot in range(size):
        inputs[slot].score, inputs[slot].behind_best = scores[slot], scores[slot] - best


class VectorChannel(Channel):
    """Keeps the index, searches it and describes candidates. A subclass says what the vectors are."""

    inputs: ClassVar[tuple[Input, ...]] = (Input("score", prior=0.2), Input("behind_best"))
    config: VectorConfig

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        self.writer = index_writer(self.store, setup.stored_name("index"))
        self.index = self.writer.ivf
        self.changes = ChangeFeed(self.store, self.writer)
        self.budgets = self.scan_budgets(np.arange(POOL_SIZE + 1))

    @abstractmethod
    def refresh(self, items: Array) -> None:
        """Recomputes these items' vectors, and sets them in the index. `items` is of int32."""

    @abstractmethod
    def embedding(self, search: Search) -> Step:
        """The step that writes the query's vector to `search.scratch.vector`."""

    def features_changed(self, items: Array) -> None:
        self.refresh(items)

    def new_model_scratch(self) -> Any:
        """What `embedding` needs."""
        return None

    def scan_budgets(self, counts: Array) -> Array:
        """How many vectors a thorough search scans for each number of best ones."""
        return counts * np.minimum(2 * counts + _MIN_SCAN_PER_PROPOSAL, _MAX_SCAN_PER_PROPOSAL)  # type: ignore[no-any-return]

    def new_scratch(self) -> VectorScratch:
        return VectorScratch(zeros(WIDTH), new_scan(self.index, self.writer.groups), self.new_model_scratch())

    def steps(self, search: Search) -> ChannelSteps:
        (vector, scan, _), embed = search.scratch, self.embedding(search)
        offer = Bound(_offer_nearest, self.index, scan, vector, search.inlet, self.budgets)
        describe = Bound(self.describing(), self.index.vectors, vector, search.pool, search.inputs, search.scores)
        return ChannelSteps([embed, offer], [describe], [embed])

    def describing(self) -> Callable[[Array, Array, Pool, Array, Array], None]:
        """The kernel that fills `inputs`."""
        return describe_products

    def nearest(self, search: Search, vector: Array, k: int, offered: Array, exact: bool) -> tuple[Array, Array]:
        """The rows and scores of the best items among those flagged in `offered`."""
        if exact:
            rows = np.flatnonzero(self.index.places["slot"][: len(offered)])
        else:
            scan, (budget,) = search.scratch.scan, self.scan_budgets(np.array([max(k, self.proposals)]))
            rows = scan.items[: _scan_index(self.index, scan, vector, budget, k)]
        rows = rows[offered[rows]]
        scores = self.index.vectors[rows] @ vector
        best = np.argsort(-scores, kind="stable")[:k]
        return rows[best], scores[best]

    def turned_on(self) -> None:
        """Gives vectors to the items that were catalogued before."""
        catalogued = np.flatnonzero(self.store.item_tokens.spans["size"][: self.store.items.used()])
        self.features_changed(catalogued.astype(np.int32))

    def items_changed(self, changed: ChangedItems) -> None:
        self.features_changed(changed.items)

    def tick(self) -> None:
        keep_up(self.writer, self.refresh, self.config.refresh_per_tick)

    def drop_items(self, dropped: Array) -> None:
        rows = np.flatnonzero(dropped)
        self.changes.note_evicted(rows)
        remove_vectors(self.writer, rows)
        self.changes.note_released(rows)
