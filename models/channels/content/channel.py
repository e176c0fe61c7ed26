"""Items whose features, or supplied vectors, resemble those of the user's recent items. It needs no clicks.

The index and Milvus hold a short code of each item: a random projection of its tokens and of its supplied vectors. The
last dimension marks items with no clicks, which gives them a small lead. A code only finds candidates.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np
from msgspec import Meta

from freshrecall.models.ann.updates import IndexWriter, remove_vector, set_vector
from freshrecall.models.channels.base import ChannelSteps, Input
from freshrecall.models.channels.config import Fraction, Proposals, Weight
from freshrecall.models.channels.content.search import (
    UNCLICKED,
    ContentModel,
    ContentScratch,
    describe_alike,
    new_content_scratch,
    normalise_code,
    propose_alike,
    set_query,
)
from freshrecall.models.channels.content.supplied import SIGNS, Supplied, fold_supplied, set_supplied
from freshrecall.models.channels.content.tokens import POSTINGS, Tokens, drop_postings, post_item, project_tokens
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.channels.vector import RefreshPerTick, VectorChannel, VectorConfig
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.linalg import set_scaled
from freshrecall.models.records import MAX_VECTOR
from freshrecall.models.store.features import ChangedItems, ParsedFeatures
from freshrecall.models.store.shared import RECENT
from freshrecall.models.training.examples import Examples
from freshrecall.state.jit.kernel import kernel, long_kernel, pinned
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import read_row, row_of

_HOLDERS_NOW = np.empty(0, np.int32)


class ContentConfig(VectorConfig, frozen=True, kw_only=True):
    proposals: Proposals = 8
    refresh_per_tick: RefreshPerTick = 16
    seeds: Annotated[int, Meta(ge=1, le=RECENT, description="Recent items that describe the user's taste")] = 12
    newest_decay: Annotated[Fraction, Meta(description="In the newest overlap, a seed's weight over the next's")] = 0.3
    new_item_lead: Annotated[
        float, Meta(gt=0, le=1, description="Added to the cosine of the short code of an item with no clicks")
    ] = 0.1
    new_item_match: Annotated[
        float, Meta(ge=0, lt=1, description="A new item gets a place if it is this much as alike as the best match")
    ] = 0.5
    supplied_weight: Annotated[Weight, Meta(description="A supplied vector's weight, against all other features")] = 3.0
    unique_weight: Annotated[Fraction, Meta(description="The weight of a token that no other item has")] = 0.5


@pinned
@long_kernel
def _refresh(model: ContentModel, writer: IndexWriter, vector: Array, items: Array, holders: Array, post: bool) -> None:
    """`holders` is that of `ChangedItems`, or `_HOLDERS_NOW`."""
    start = 0
    for item in items:
        if post:
            post_item(model.tokens, item)
        vector[:] = 0
        project_tokens(model.tokens, item, holders[start:], vector)
        start += len(row_of(model.tokens.of_items, item))
        normalise_code(vector)
        fold_supplied(model.supplied, item, model.tokens.config[0].supplied_weight, vector)
        if normalise_code(vector):
            vector[UNCLICKED] = not model.clicked[item]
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
                vector[UNCLICKED] = 0
                set_vector(writer, row.item, vector)


class Content(VectorChannel):
    config: ContentConfig
    inputs = (
        Input("supplied", prior=2.0),  # the cosine of supplied vectors
        Input("newest_overlap", floor=0.2, prior=0.1),
        Input("recent_overlap", floor=0.2, prior=0.1),
    )

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        store = self.store
        tokens = Tokens(
            of_items=store.item_tokens,
            holders=store.holders,
            postings=store.features.ragged(setup.stored_name("postings"), np.int32, store.features.capacity * POSTINGS),
            stand_ins=setup.feature_array("stand_ins", np.bool_),
            index_meta=self.index.meta,
            config=self.config.as_record(),
        )
        codes = setup.item_ragged("supplied", np.int8, store.items.capacity * MAX_VECTOR)
        supplied = Supplied(codes, setup.item_array("supplied_scales"), SIGNS)
        self._model = ContentModel(tokens, supplied, setup.item_array("clicked", np.bool_))
        self._item_vector = zeros(WIDTH)  # the learning thread's scratch

    def learn(self, examples: Examples) -> None:
        _mark_clicked(self._model.clicked, self.writer, self._item_vector, examples.rows)

    def refresh(self, items: Array) -> None:
        _refresh(self._model, self.writer, self._item_vector, items, _HOLDERS_NOW, False)

    def features_changed(self, items: Array) -> None:
        _refresh(self._model, self.writer, self._item_vector, items, _HOLDERS_NOW, True)

    def new_model_scratch(self) -> ContentScratch:
        return new_content_scratch(self.store, self.config.newest_decay)

    def scan_budgets(self, counts: Array) -> Array:
        """Features combine freely, so these vectors cluster poorly: beyond a few, each needs a deeper scan."""
        return counts * np.maximum(7 * counts - 40, 16)  # type: ignore[no-any-return]

    def embedding(self, search: Search) -> Bound:
        vector, _, scratch = search.scratch
        return Bound(set_query, self._model, self.index.vectors, scratch, search.pool, vector)

    def steps(self, search: Search) -> ChannelSteps:
        vector, scan, scratch = search.scratch
        propose = Bound(propose_alike, self._model, self.index, scratch, scan, vector, search.inlet, self.budgets)
        describe = Bound(describe_alike, self._model, scratch, search.inlet, search.inputs, search.scores)
        return ChannelSteps([propose], [describe], [self.embedding(search)])

    def turned_on(self) -> None:
        used = self.store.items.used()
        self._model.clicked[:used] = self.store.tables.items["clicks"][:used] > 0
        super().turned_on()

    def items_changed(self, changed: ChangedItems) -> None:
        (items, features, holders), tokens, supplied, done = changed, self._model.tokens, self._model.supplied, 0
        for n, had_vector in enumerate(supplied.scales.take(items).tolist()):
            if features[n].vectors or had_vector:
                set_supplied(supplied, items[n], features[n].vectors)
                stand_ins = self._stand_ins(items[n], features[n])
                if not tokens.stand_ins[stand_ins].all():  # the items before must not see the new ones
                    _refresh(self._model, self.writer, self._item_vector, items[done:n], holders, True)
                    holders, done = holders[sum(len(one.tokens) for one in features[done:n]) :], n
                    tokens.stand_ins[stand_ins] = True
        _refresh(self._model, self.writer, self._item_vector, items[done:], holders, True)

    def _stand_ins(self, item: int, features: ParsedFeatures) -> Array:
        """The rows of those that the item holds."""
        rows: Array = read_row(self.store.item_tokens, item)["feature"]
        return rows[[at for at, token in enumerate(features.tokens) if token in features.stand_ins]]

    def drop_items(self, dropped: Array) -> None:
        super().drop_items(dropped)
        drop_postings(self._model.tokens.postings, self.store.features.used(), dropped)
