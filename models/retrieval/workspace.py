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
from freshrecall.models.channels.trending.channel import Trending
from freshrecall.models.filter_language import Condition, parse_filter
from freshrecall.models.filters.index import FilterIndex
from freshrecall.models.kinds import HISTORY_KINDS
from freshrecall.models.nn.network import activations
from freshrecall.models.pool.candidates import POOL_ROOM, POOL_SIZE, most_offered, new_inlet, new_pool
from freshrecall.models.pool.eligibility import all_eligible, bar, new_eligibility
from freshrecall.models.pool.visitor import begin_query, begin_query_with, new_visitor
from freshrecall.models.records import CandidateList, Request
from freshrecall.models.retrieval.adjustments import (
    MIN_DISLIKES,
    hold_back_pushed,
    lean_to_content,
    lean_to_trending,
    new_dislikes,
    thin_disliked,
)
from freshrecall.models.retrieval.listing import SCORE_PLACES, append_fillers, choose, keep_fillers, new_listing
from freshrecall.models.retrieval.plan import Plan, allot
from freshrecall.models.retrieval.relations import relate
from freshrecall.models.retrieval.rules import Filtering, Subject
from freshrecall.models.retrieval.sources import SourceNames
from freshrecall.models.settings import Profile
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.facets import facet_name
from freshrecall.models.store.features import context_rows
from freshrecall.models.store.shared import SEEN_KEPT, Store
from freshrecall.state.tables.arrays import zeros

_TRIED_FOR_CATEGORIES = 8192  # a limit per category may leave a list short for good, so the search for more is bounded


class Workspace:
    def __init__(
        self, store: Store, catalogue: Catalogue, index: FilterIndex, channels: Sequence[Channel], blend: Blend
    ) -> None:
        self._store, self._channels, self._blend = store, channels, blend
        self.pool, self._eligibility, self.listing = new_pool(), new_eligibility(store), new_listing(store)
        self.inputs = zeros((POOL_ROOM, blend.columns.width))  # to the blend, by slot
        self.scores = zeros((len(channels) + 1, POOL_ROOM))  # a row for each channel, then the blend's
        self._blend_scores, self._user_inputs = self.scores[-1], blend.columns.view(self.inputs, USER)
        self._layers = activations(blend.first.served.net, POOL_SIZE)
        self._filtering = Filtering(store, catalogue, index, self._eligibility)
        self._standing: list[Condition] = []  # the profile's filter, if it has one
        self._fillers, self._filler_scores = zeros(most_offered(store), np.int32), zeros(most_offered(store))
        self._profile: Profile | None = None
        self._user_features, self._disliked = store.user_tokens.spans["size"], store.tables.disliked.spans["size"]
        self._visitor, self._dislikes, self._size = new_visitor(self.pool), new_dislikes(), self.pool.query["size"]
        self._user = self._seeds = 0  # of the current query, as are the next two
        self.ranker, self.counts = blend.first, zeros(len(channels), np.int64)  # what each channel was asked for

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
            waits = [-1 if wait is None else wait for wait in map(profile.repeat_seconds, HISTORY_KINDS)]
            rules["repeat_seconds"], rules["any_repeats"] = waits, max(waits) >= 0
            rules["catalogued_only"] = profile.catalogued_only
            self._standing = [parse_filter(profile.filter)] if profile.filter else []
            rules["rest_after"], rules["rest_seconds"] = profile.rest_after or 0, profile.rest_for
            draft["max_per_category"] = profile.max_per_category or 0
            draft["category"] = facet_name(profile.category_feature)

    def begin(self, user: int, now: int, only_seen: bool = False) -> bool:
        """Starts a query for a row of the user table. Tells whether anything is known about the user."""
        return self._known(user, begin_query(self.pool, self._eligibility, self._store.tables, user, now, only_seen))

    def begin_request(self, request: Request, now: int) -> bool:
        store, user = self._store, self._store.users.find(request.user) if request.user else 0
        if request.items or request.history:
            known = self._begin_with_items(request, user, now)
        else:
            known = self.begin(user, now, request.only_seen)
        if request.context:
            self.pool.context[:] = context_rows([request.context], store.settings.filter_only)[0]
            known |= bool(self.pool.context[0])
        if request.exclude:
            bar(self._eligibility, store.items.rows(request.exclude))
        return known

    def filter(self, name: str | None, now: int, own: Sequence[Condition] = ()) -> None:
        """Holds the query to its profile's filter and its own. `name` is the user's id."""
        if conditions := [*self._standing, *own]:
            self._filtering.apply(conditions, Subject(name, self._user, self.pool.query["newest"].item(), now))

    def fill_pool(self, plan: Plan) -> None:
        """The channels propose, and then describe. The blend scores, unless one channel is asked alone."""
        self.ranker = ranker = self._blend.returning if self._seeds else self._blend.first
        allot(plan.rules, plan.parts, ranker.shares, self.pool.query, self._eligibility.rules, self.counts)
        counts, propose = self.counts.tolist(), self._propose
        for n in plan.order:
            short = n == self._fallback and counts[n] and self._size.item() < plan.k
            propose[n](max(counts[n], plan.k) if short else counts[n])  # which is cheaper than topping up
        if plan.alone is not None:
            self._describe[plan.alone]()
            return
        for describe in self._describe:
            describe()
        self._blend.user.describe(self.pool, self._user_inputs)
        ranker.score(self.pool, self.inputs, self._layers, self._blend_scores)

    def relate(self, plan: Plan) -> None:
        """For the items related to one."""
        size = self._size.item()
        if plan.relation and size and self._seeds:
            own = {channel.name: self.scores[n, :size] for n, channel in enumerate(self._channels)}
            relate(plan.relation, own, self._blend_scores[:size])
        elif plan.lean_to is not None:
            lean_to_content(self.pool, self._store.tables, self.scores[plan.lean_to], self._blend_scores)

    def explain(self, plan: Plan, size: int) -> dict[str, list[float | None]]:
        """Each channel's own score for the entries of the list that was just chosen.

        Fillers have none, and nor have the other channels when one is asked alone.
        """
        self.pool.query["thorough"] = True  # so that every channel scores every candidate
        slots = {item: slot for slot, item in enumerate(self.pool.items[: self._size.item()].tolist())}
        listed = list(map(slots.get, self.listing.entries.items[:size].tolist()))
        found = {channel.name: list[float | None]([None] * size) for channel in self._channels}
        for n in plan.order:
            self._describe[n]()
            scores = self.scores[n, : len(slots)].astype(np.float64).round(SCORE_PLACES).tolist()
            found[self._channels[n].name] = [None if slot is None else scores[slot] for slot in listed]
        return found

    def choose(self, plan: Plan, start: int) -> int:
        """Writes the list into the entries from `start`, and returns its length."""
        scores = self._blend_scores if plan.alone is None else self.searches[plan.alone].scores
        if plan.alone is None and not self._seeds:
            lean_to_trending(self.pool, self.ranker.progress, self.scores[self._fallback], scores)
        if plan.alone in (None, self._fallback) and self._store.tables.suspects[0]:
            hold_back_pushed(self._store.tables, self._eligibility, scores)
        if plan.alone is None and self._disliked[self._user] >= MIN_DISLIKES:
            thin_disliked(self._dislikes, self._store.tables, self.listing, self.pool, scores)
        size = choose(self.listing, self.pool, scores, plan.quotas, plan.k, start)
        return size if size == plan.k or plan.only_seen else self._top_up(size, plan.k)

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

    def _begin_with_items(self, request: Request, user: int, now: int) -> bool:
        """Ids that the store does not know are passed over."""
        store = self._store
        history, basket = store.items.rows(request.history or []), store.items.rows(request.items or [])
        history, seeds = history[history > 0][-SEEN_KEPT:], basket[basket > 0][-SEEN_KEPT:]
        items, ordered = np.concatenate([history, seeds]), len(history) + len(seeds) * request.ordered
        count = begin_query_with(
            self.pool, self._eligibility, store.tables, self._visitor, items, ordered, user, now, request.only_seen
        )
        bar(self._eligibility, basket)
        return self._known(user, self._keep_newest(len(set(seeds.tolist()))) if request.relation else count)

    def _keep_newest(self, count: int) -> int:
        """Leaves the rest of the history to the eligibility rule alone. Gives the number of seeds."""
        query, history = self.pool.query[0], self.pool.history
        history[:count] = history[query["length"] - count : query["length"]]
        query["length"], query["depth"] = count, min(query["depth"], count)
        query["newest"] *= bool(count)
        return int(query["depth"])

    def _known(self, user: int, seeds: int) -> bool:
        self._user, self._seeds = user, seeds
        return bool(seeds or self._user_features[user] or self.pool.context[0])

    def _top_up(self, size: int, k: int) -> int:
        """Fills a short list with the most popular items of the whole catalogue, while eligible ones remain."""
        fallback, items, scores = self._channels[self._fallback], self._fillers, self._filler_scores
        assert isinstance(fallback, Trending)
        most = _TRIED_FOR_CATEGORIES if self.listing.draft[0]["max_per_category"] else len(items)
        while size < k:
            count = all_eligible(self._eligibility, self._store.clock["top_item"], most, items)
            if not (count := keep_fillers(self.listing, self._eligibility, items, count)):
                break
            fallback.score(items, count, scores)
            size = append_fillers(self.listing, self._eligibility, items, scores, count, 1 << self._fallback)
        return size
