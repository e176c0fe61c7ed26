"""A workspace: all that one thread writes to while it makes lists. It only reads the model.

A list is made in four steps: `begin` a query, `fill_pool` from the channels, `choose` the best, and `write` them out.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from freshrecall.models.blend.scorer import Blend
from freshrecall.models.blend.user import USER
from freshrecall.models.channel_names import FALLBACK
from freshrecall.models.channels.base import Channel
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.trending import Trending
from freshrecall.models.nn.network import activations
from freshrecall.models.pool.candidates import (
    POOL_ROOM,
    POOL_SIZE,
    add_seeds,
    begin_query,
    most_offered,
    new_inlet,
    new_pool,
)
from freshrecall.models.pool.eligibility import all_eligible, bar, new_eligibility
from freshrecall.models.pool.filters import Filters
from freshrecall.models.records import CandidateList, Request
from freshrecall.models.retrieval.listing import append_fillers, choose, keep_fillers, new_listing
from freshrecall.models.retrieval.plan import Plan
from freshrecall.models.retrieval.sources import SourceNames
from freshrecall.models.settings import Profile
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.features import facet_name
from freshrecall.models.store.shared import Store
from freshrecall.state.tables.arrays import zeros


class Workspace:
    def __init__(self, store: Store, catalogue: Catalogue, channels: Sequence[Channel], blend: Blend) -> None:
        self._store, self._channels, self._blend = store, channels, blend
        self.pool, self._eligibility, self.listing = new_pool(), new_eligibility(store), new_listing(store)
        self.inputs = zeros((POOL_ROOM, blend.columns.width))  # to the blend, by slot
        self.scores = zeros((len(channels) + 1, POOL_ROOM))  # a row for each channel, then the blend's
        self._blend_scores, self._user_inputs = self.scores[-1], blend.columns.view(self.inputs, USER)
        self._layers = activations(blend.served.net, POOL_SIZE)
        self._filters = Filters(store, catalogue)
        self._fillers, self._filler_scores = zeros(most_offered(store), np.int32), zeros(most_offered(store))
        self._profile: Profile | None = None
        self._user_features = store.user_tokens.spans["size"]

        names, inlet = [channel.name for channel in channels], new_inlet(store, self.pool, self._eligibility)
        self._source_names, self._fallback = SourceNames(names), names.index(FALLBACK)
        self.searches: list[Search] = []
        for n, channel in enumerate(channels):
            inputs, floors = (
                blend.columns.view(self.inputs, channel.name),
                {one.name: one.floor for one in channel.inputs},
            )
            self.searches.append(Search(channel.name, inlet._replace(channel=n), inputs, floors, self.scores[n]))
            self.searches[n].scratch = channel.new_scratch()
        self._propose = [partial(one.propose, search) for one, search in zip(channels, self.searches, strict=True)]
        self._describe = [partial(one.describe, search) for one, search in zip(channels, self.searches, strict=True)]

    def set_profile(self, profile: Profile) -> None:
        if profile is not self._profile:
            self._profile, rules, draft = profile, self._eligibility.rules[0], self.listing.draft[0]
            rules["repeat_seconds"] = -1 if profile.repeat_after is None else profile.repeat_after
            rules["rest_after"], rules["rest_seconds"] = profile.rest_after or 0, profile.rest_for
            draft["max_per_category"] = profile.max_per_category or 0
            draft["category"] = facet_name(profile.category_feature)

    def begin(self, user: int, now: int) -> bool:
        """Starts a query for a row of the user table. Tells whether anything is known about the user."""
        return bool(
            begin_query(self.pool, self._eligibility, self._store.tables, user, now) or self._user_features[user]
        )

    def begin_request(self, request: Request, now: int) -> bool:
        store = self._store
        known = self.begin(store.users.find(request.user) if request.user else 0, now)
        if request.exclude:
            bar(self._eligibility, store.items.rows(request.exclude))
        if request.items:
            basket = store.items.rows(request.items)
            bar(self._eligibility, basket)
            known |= add_seeds(self.pool, basket[basket > 0]) > 0
        if request.filter:
            self._filters.apply(request.filter, self._eligibility)
        return known

    def fill_pool(self, plan: Plan) -> None:
        """The channels propose, and then describe. The blend scores, unless one channel is asked alone."""
        for n, count in plan.proposals:
            self._propose[n](count)
        if plan.alone is not None:
            self._describe[plan.alone]()
            return
        for describe in self._describe:
            describe()
        self._blend.user.describe(self.pool, self._user_inputs)
        self._blend.score(self.pool, self.inputs, self._layers, self._blend_scores)

    def choose(self, plan: Plan, start: int) -> int:
        """Writes the list into the entries from `start`, and returns its length."""
        scores = self._blend_scores if plan.alone is None else self.searches[plan.alone].scores
        size = choose(self.listing, self.pool, scores, plan.quotas, plan.k, start)
        return size if size == plan.k else self._top_up(size, plan.k)

    def write(
        self, users: Sequence[str | None], request: str | None, sizes: list[int], k: int, ts: int
    ) -> list[CandidateList]:
        """Turns the entries of these users' lists from rows into ids."""
        entries, names, seq = self.listing.entries, self._store.item_names, self._store.seq
        items, because, sources, scores = (column[: len(sizes) * k].reshape(-1, k) for column in entries)
        columns = names.take(items), scores, self._source_names.of(sources), names.take(because)
        lists = [
            CandidateList(user=user, request=request, seq=seq, ts=ts, items=ids, scores=values, sources=by, because=why)
            for user, ids, values, by, why in zip(users, *map(np.ndarray.tolist, columns), strict=True)
        ]
        for one, size in zip(lists, sizes, strict=True):
            if size < k:
                del one.items[size:], one.scores[size:], one.sources[size:], one.because[size:]
        return lists

    def _top_up(self, size: int, k: int) -> int:
        """Fills a short list with the most popular items of the whole catalogue, while eligible ones remain."""
        fallback, items, scores = self._channels[self._fallback], self._fillers, self._filler_scores
        assert isinstance(fallback, Trending)
        while size < k:
            count = all_eligible(self._eligibility, self._store.clock["top_item"], items)
            if not (count := keep_fillers(self.listing, self._eligibility, items, count)):
                break
            fallback.score(items, count, scores)
            size = append_fillers(self.listing, self._eligibility, items, scores, count, 1 << self._fallback)
        return size
