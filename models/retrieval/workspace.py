"""A workspace: all that one thread writes to while it makes lists. It only reads the model.

It binds the stages of `making.py` to its own scratch. A list is made in four steps: `begin` a query, `fill_pool` from
the channels, `choose` the best, and `write` them out. `make_lists` takes a batch of users through the first three.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np

from freshrecall.models.blend.scorer import Blend, Ranker
from freshrecall.models.blend.user import USER
from freshrecall.models.channel_names import FALLBACK
from freshrecall.models.channels.base import Channel
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.trending.channel import Trending
from freshrecall.models.filter_language import Condition, parse_filter
from freshrecall.models.filters.index import FilterIndex
from freshrecall.models.kinds import HISTORY_KINDS
from freshrecall.models.nn.network import activations
from freshrecall.models.pool.candidates import POOL_ROOM, POOL_SIZE, new_inlet, new_pool
from freshrecall.models.pool.eligibility import bar, new_eligibility
from freshrecall.models.pool.visitor import ASKED, begin_query, begin_query_with, new_visitor
from freshrecall.models.records import CandidateList, Request
from freshrecall.models.retrieval.adjustments import (
    hold_back_pushed,
    lean_to_content,
    lean_to_trending,
    new_dislikes,
    thin_disliked,
)
from freshrecall.models.retrieval.json_lists import JsonWriter
from freshrecall.models.retrieval.listing import (
    MAX_ENTRIES,
    SCORE_PLACES,
    choose,
    new_listing,
)
from freshrecall.models.retrieval.making import (
    BEGIN,
    CHANNELS,
    CHOOSE,
    DESCRIBE,
    DESCRIBE_USER,
    FILTER,
    HOLD_BACK_PUSHED,
    LEAN_TO_TRENDING,
    PARTS,
    SCORE_FIRST,
    SCORE_RETURNING,
    THIN_DISLIKED,
    TOP_UP,
    Maker,
    fill_pool,
    finish_list,
    is_known,
    make_lists,
)
from freshrecall.models.retrieval.plan import Plan, Plans
from freshrecall.models.retrieval.relations import relate
from freshrecall.models.retrieval.rules import Filtering
from freshrecall.models.retrieval.sources import SourceNames
from freshrecall.models.retrieval.top_up import TopUp
from freshrecall.models.settings import Profile
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.facets import facet_name
from freshrecall.models.store.features import context_rows
from freshrecall.models.store.shared import SEEN_KEPT, Store
from freshrecall.state.jit.kernel import pinned
from freshrecall.state.jit.steps import Bound, Stages, Step
from freshrecall.state.tables.arrays import Array, zeros

_is_known, _fill_pool, _finish_list = pinned(is_known), pinned(fill_pool), pinned(finish_list)


class Workspace:
    def __init__(
        self, store: Store, catalogue: Catalogue, index: FilterIndex, channels: Sequence[Channel], blend: Blend
    ) -> None:
        self._store, self._channels, self._blend = store, channels, blend
        self.pool, self._eligibility, self.listing = new_pool(), new_eligibility(store), new_listing(store)
        self.inputs = zeros((POOL_ROOM, blend.columns.width))  # to the blend, by slot
        self.scores = zeros((len(channels) + 1, POOL_ROOM))  # a row for each channel, then the blend's
        self.counts = zeros(len(channels), np.int64)  # what each channel was asked for
        self._blend_scores, self._sizes = self.scores[-1], zeros(MAX_ENTRIES, np.int64)
        self._filtering = Filtering(store, catalogue, index, self._eligibility, self.pool)
        self._profile: Profile | None = None
        self._visitor, self._asked = new_visitor(self.pool), zeros(1, ASKED)
        self._size, self._seeds = self.pool.query["size"], self.pool.query["depth"]

        names, inlet = [channel.name for channel in channels], new_inlet(store, self.pool, self._eligibility)
        self._source_names, self._json = SourceNames(names), JsonWriter(store.items.text, names)
        self.searches: list[Search] = []
        for n, channel in enumerate(channels):
            inputs, floors = blend.columns.view(self.inputs, channel.name), {i.name: i.floor for i in channel.inputs}
            self.searches.append(Search(channel.name, inlet._replace(channel=n), inputs, floors, self.scores[n]))
            self.searches[n].scratch = channel.new_scratch()
        self._stages = self._bind(fallback := names.index(FALLBACK))
        self._maker = Maker(
            stages=self._stages.table,
            pool=self.pool,
            eligibility_rules=self._eligibility.rules,
            draft=self.listing.draft,
            quotas=self.listing.quotas,
            counts=self.counts,
            first_shares=blend.first.shares,
            returning_shares=blend.returning.shares,
            user_features=store.user_tokens.spans["size"],
            fallback=fallback,
        )

    def _bind(self, fallback: int) -> Stages:
        blend, tables, pool, eligibility = self._blend, self._store.tables, self.pool, self._eligibility
        trending, scores = self._channels[fallback], self._blend_scores
        assert isinstance(trending, Trending)
        layers = activations(blend.first.served.net, POOL_SIZE)
        own: dict[int, Step] = {
            BEGIN: Bound(begin_query, pool, eligibility, tables, self._asked),
            FILTER: self._filtering.apply_in_batch,
            DESCRIBE_USER: blend.user.describing(pool, blend.columns.view(self.inputs, USER)),
            SCORE_FIRST: blend.first.scoring(pool, self.inputs, layers, scores),
            SCORE_RETURNING: blend.returning.scoring(pool, self.inputs, layers, scores),
            LEAN_TO_TRENDING: Bound(lean_to_trending, pool, blend.first.progress, self.scores[fallback], scores),
            HOLD_BACK_PUSHED: Bound(hold_back_pushed, tables, eligibility, pool, self.scores),
            THIN_DISLIKED: Bound(thin_disliked, new_dislikes(), tables, self.listing, pool, scores),
            CHOOSE: Bound(choose, self.listing, pool, self.scores),
            TOP_UP: TopUp(trending, fallback, self.listing, eligibility),
        }
        theirs = (channel.steps(search) for channel, search in zip(self._channels, self.searches, strict=True))
        return Stages([*([own[stage]] for stage in range(CHANNELS)), *chain.from_iterable(theirs)])

    @property
    def ranker(self) -> Ranker:
        """That of the current query."""
        return self._blend.returning if self._seeds.item() else self._blend.first

    def set_profile(self, profile: Profile) -> None:
        if profile is not self._profile:
            self._profile, rules, draft = profile, self._eligibility.rules[0], self.listing.draft[0]
            waits = [-1 if wait is None else wait for wait in map(profile.repeat_seconds, HISTORY_KINDS)]
            rules["repeat_seconds"], rules["any_repeats"] = waits, max(waits) >= 0
            rules["catalogued_only"] = profile.catalogued_only
            self._filtering.standing = [parse_filter(profile.filter)] if profile.filter else []
            rules["rest_after"], rules["rest_seconds"] = profile.rest_after or 0, profile.rest_for
            draft["max_per_category"] = profile.max_per_category or 0
            draft["category"] = facet_name(profile.category_feature)

    def make_lists(self, plans: Plans, users: Sequence[str], rows: Array, now: int) -> Array:
        """Writes a list for each user into the entries, and gives their lengths. It needs the GIL only to filter."""
        self._asked[0], self._filtering.batch, sizes = (now, False), users, self._sizes[: len(rows)]
        recipes, filtered = (plans.known.recipe, plans.unknown.recipe), bool(self._filtering.standing)
        self._stages.within(make_lists, self._maker, *recipes, rows, filtered, sizes)
        return sizes

    def begin(self, user: int, now: int, only_seen: bool = False) -> bool:
        """Starts a query for a row of the user table. Tells whether anything is known about the user."""
        self._asked[0] = now, only_seen
        self._stages.run(BEGIN, user)
        return _is_known(self._maker)

    def begin_request(self, request: Request, user: int, now: int, own_filter: Sequence[Condition] = ()) -> bool:
        """`user` is the row of the request's."""
        store = self._store
        if request.items or request.history:
            known = self._begin_with_items(request, user, now)
        else:
            known = self.begin(user, now, request.only_seen)
        if request.context:
            self.pool.context[:] = context_rows([request.context], store.settings.filter_only)[0]
            known |= bool(self.pool.context[0])
        if request.exclude:
            bar(self._eligibility, store.items.rows(request.exclude))
        self._filtering.apply(request.user, own_filter)
        return known

    def fill_pool(self, plan: Plan) -> None:
        self._stages.within(_fill_pool, self._maker, plan.recipe)

    def run(self, channel: int, part: int) -> None:
        """One of a channel's stages, for the current query."""
        self._stages.run(CHANNELS + PARTS * channel + part)

    def relate(self, plan: Plan) -> None:
        """For the items related to one."""
        size = self._size.item()
        if plan.relation and size and self._seeds.item():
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
        for n in plan.recipe.order.tolist():
            self.run(n, DESCRIBE)
            scores = self.scores[n, : len(slots)].astype(np.float64).round(SCORE_PLACES).tolist()
            found[self._channels[n].name] = [None if slot is None else scores[slot] for slot in listed]
        return found

    def choose(self, plan: Plan) -> int:
        """Writes the list into the entries, and returns its length."""
        return self._stages.within(_finish_list, self._maker, plan.recipe, 0)

    def write_json(self, users: Sequence[str], sizes: Array, k: int, seq: int, ts: int) -> list[bytes]:
        return self._json.write(users, self.listing.entries, sizes, k, seq, ts)

    def write(
        self, users: Sequence[str | None], request: str | None, sizes: list[int], k: int, ts: int
    ) -> list[CandidateList]:
        """Turns the entries of these users' lists from rows into ids."""
        entries, names, seq = self.listing.entries, self._store.item_names, self._store.seq
        items, because, sources, scores = (column[: len(sizes) * k].reshape(-1, k) for column in entries)
        named = names[np.concatenate([items, because])]
        columns = named[: len(sizes)], scores, self._source_names.of(sources), named[len(sizes) :]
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
        begin_query_with(
            self.pool, self._eligibility, store.tables, self._visitor, items, ordered, user, now, request.only_seen
        )
        bar(self._eligibility, basket)
        if request.relation:
            self._keep_newest(len(set(seeds.tolist())))
        return _is_known(self._maker)

    def _keep_newest(self, count: int) -> None:
        """Leaves the rest of the history to the eligibility rule alone."""
        query, history = self.pool.query[0], self.pool.history
        history[:count] = history[query["length"] - count : query["length"]]
        query["length"], query["depth"] = count, min(query["depth"], count)
        query["newest"] *= bool(count)
