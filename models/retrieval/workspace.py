"""Answers a query: channels propose, all describe, the blend scores, and the best are written as a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from freshrecall.models.blend.scorer import Blend
from freshrecall.models.channels.base import Channel
from freshrecall.models.channels.trending import Trending
from freshrecall.models.channels.vector import VectorChannel
from freshrecall.models.pool import candidates as pools
from freshrecall.models.pool.candidates import NEW_ITEM, Gate, Pool
from freshrecall.models.records import MAX_K, CandidateList, Request, RequestError
from freshrecall.models.retrieval.listing import ROOM, choose, listing, note_served
from freshrecall.models.settings import CHANNEL_NAMES, Profile
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.features import facet_name
from freshrecall.models.store.shared import World
from freshrecall.state.jit.kernel import bind
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, record, zeros

_COVERAGE_LISTS = 100_000  # coverage counts the items of about this many recent lists
ALONE = 2  # proposals for each place when one channel makes the list, as no other makes up for what its index misses
_NARROW = 32  # a filter is narrow if at most one item in this many passes
_PLANS_KEPT = 4096
_PROPOSED = 2.2  # at least this many proposals for each place in a list, before duplicates are merged
_EVERYBODY, _LESSON_PROFILE = Request(), Profile()


class Plan(NamedTuple):
    steps: tuple[Callable[[], object], ...]
    by: int  # the row of the pool's scores that orders the list
    quotas: Array
    k: int


class Retrieval:
    def __init__(
        self, world: World, pool: Pool, gate: Gate, channels: Sequence[Channel], blend: Blend, catalogue: Catalogue
    ) -> None:
        self._world, self._pool, self._gate, self._catalogue = world, pool, gate, catalogue
        self._channels, self._blend = channels, blend
        self._names = [channel.name for channel in channels]
        self._listing = listing(world)
        self._query, self._rules = pool.query[0], self._listing.rules[0]
        self._begin, self._choose = bind(pools.begin, pool, gate, world.tables), bind(choose, self._listing, pool)
        self._fill = next(channel for channel in channels if isinstance(channel, Trending)).filler(self._listing)
        self._plans: dict[tuple[object, ...], tuple[Plan, Plan]] = {}
        self._sources = np.empty(1 << len(channels), object)
        for bits in range(len(self._sources)):  # trending, the least telling, comes last
            named = [name for bit, name in enumerate(self._names) if bits >> bit & 1]
            self._sources[bits] = tuple(sorted(named, key=CHANNEL_NAMES.index))
        self._lesson_plan = self._make_plan((), 100, _LESSON_PROFILE)
        self._profile: Profile | None = None
        self._plan: Plan | None = None
        self._featured = world.user_tokens.spans["size"]
        self._last_listed = zeros(world.items.capacity, np.int64)
        served = zeros(1, record(lists="i8", fallbacks="i8"))
        self.served, self._note_served = served[0], bind(note_served, self._listing, self._last_listed, served)

    def pool_for_lesson(self, user: int, now: int) -> None:
        self._set_profile(_LESSON_PROFILE)
        self._begin(user, now)
        for step in self._lesson_plan.steps:
            step()

    def plans(self, request: Request, profile: Profile, narrow: bool = False) -> tuple[Plan, Plan]:
        """How to make the list, and how to make it for somebody unknown."""
        k, wanted = profile.k if request.k is None else request.k, tuple(request.channels or profile.channels)
        key = wanted, k, narrow, profile.new_items, profile.max_per_category, *profile.quotas.items()
        if key not in self._plans:
            if not 1 <= k <= MAX_K:
                raise RequestError(f"k must be from 1 to {MAX_K}, not {k}")
            if len(self._plans) > _PLANS_KEPT:
                self._plans.clear()
            self._plans[key] = self._make_plan(wanted, k, profile, narrow), self._make_plan(("trending",), k, profile)
        return self._plans[key]

    def for_users(self, users: Sequence[str], profile: Profile, now: int) -> list[CandidateList]:
        plan, cold = self.plans(_EVERYBODY, profile)
        self._set_profile(profile)
        self._set_plan(plan)
        lists, k, rows = [], plan.k, self._world.users.rows(users).tolist()
        for first in range(0, len(users), ROOM // k):
            sizes = [
                self._run(plan if self._begin(user, now) or self._featured[user] else cold, n * k)
                for n, user in enumerate(rows[first : first + ROOM // k])
            ]
            lists += self._write(users[first : first + len(sizes)], None, sizes, k, now)
        return lists

    def answer(self, request: Request, profile: Profile, now: int) -> CandidateList:
        self._set_profile(profile)
        known, used = self.begin(request, now), self._world.items.used()
        narrow = bool(request.filter) and int(np.count_nonzero(self._gate.allowed[:used])) * _NARROW <= used
        plan, cold = self.plans(request, profile, narrow)
        self._set_plan(plan)
        size = self._run(plan if known else cold, 0)
        return self._write([request.user], request.id, [size], plan.k, now)[0]

    def begin(self, request: Request, now: int) -> bool:
        """Starts the request's query. Tells whether anything is known about who asks."""
        world = self._world
        user = world.users.find(request.user) if request.user else 0
        seeds = self._begin(user, now)
        if request.items or request.exclude:
            basket, excluded = world.items.rows(request.items or ()), world.items.rows(request.exclude or ())
            seeds = pools.amend(self._pool, self._gate, basket[basket > 0], excluded)
        if request.filter:
            self._catalogue.matching(request.filter, self._gate.allowed)
            self._query["filtered"] = True
        return bool(seeds or self._featured[user])

    def coverage(self, offered: Array) -> float:
        recent = self._last_listed[: len(offered)] > max(self.served["lists"] - _COVERAGE_LISTS, 0)
        return int(np.count_nonzero(recent & offered)) / max(int(np.count_nonzero(offered)), 1)

    def _set_plan(self, plan: Plan) -> None:
        if plan is not self._plan:
            self._plan, self._rules["k"], self._listing.quotas[:] = plan, plan.k, plan.quotas

    def _run(self, plan: Plan, start: int) -> int:
        for step in plan.steps:
            step()
        size: int = self._choose(plan.by, start)
        return size if size == plan.k else self._fill()

    def _write(
        self, users: Sequence[str | None], request: str | None, sizes: list[int], k: int, ts: int
    ) -> list[CandidateList]:
        self._note_served(len(sizes))
        entries = self._listing.entries[:, : len(sizes) * k].reshape(3, -1, k)
        items, because = self._world.item_names.take(entries[:2]).tolist()
        scores = self._listing.values[: len(sizes) * k].reshape(-1, k).tolist()
        columns = items, scores, self._sources.take(entries[2]).tolist(), because
        seq, lists = int(self._world.clock["seq"]), []
        for user, size, a, b, c, d in zip(users, sizes, *columns, strict=True):
            if size < k:
                a, b, c, d = a[:size], b[:size], c[:size], d[:size]
            lists.append(
                CandidateList(user=user, request=request, seq=seq, ts=ts, items=a, scores=b, sources=c, because=d)
            )
        return lists

    def _set_profile(self, profile: Profile) -> None:
        if profile is not self._profile:
            self._profile, query, rules = profile, self._query, self._rules
            query["repeat_seconds"] = -1 if profile.repeat_after is None else profile.repeat_after
            query["rest_after"], query["rest_seconds"] = profile.rest_after or 0, profile.rest_for
            rules["most_per_category"] = profile.max_per_category or 0
            rules["category"] = facet_name(profile.category_feature)

    def _proposing(self, channel: Channel, count: int, narrow: bool) -> list[Callable[[], object]]:
        if narrow and isinstance(channel, VectorChannel):
            return [*channel.proposing(0), partial(self._offer_matches, channel, count)]
        return channel.proposing(count)

    def _offer_matches(self, channel: VectorChannel, count: int) -> None:
        """Scores all that pass a narrow filter, which an index would have to scan far to find."""
        rows = np.flatnonzero(self._gate.allowed[: self._world.items.used()]).astype(np.int32)
        rows = rows[channel.index.places["slot"][rows] > 0]
        scores = np.zeros(len(rows) + LANES, np.float32)
        scores[: len(rows)] = channel.index.vectors[rows] @ channel.vector
        if channel.vector.any():
            pools.offer(self._pool, self._gate, self._channels.index(channel), rows, scores, len(rows), count)

    def _make_plan(self, wanted: tuple[str, ...], k: int, profile: Profile, narrow: bool = False) -> Plan:
        for name in (*wanted, *profile.quotas):
            if name not in self._names:
                raise RequestError(
                    f"the channel {name!r} is not on; these are: {', '.join(self._names)}. "
                    "Turn channels on with --channels or model.channels"
                )
        asked = [channel for channel in self._channels if channel.name in wanted]
        quotas = np.zeros(NEW_ITEM + 1, np.int64)
        if len(asked) == 1 and asked[0].proposals:
            count = min(4 * k, pools.POOL) if profile.max_per_category else max(ALONE * k, asked[0].proposals)
            return Plan(
                (*self._proposing(asked[0], count, narrow), asked[0].describe),
                self._channels.index(asked[0]),
                quotas,
                k,
            )
        proposers = [channel for channel in asked if channel.proposals] or self._channels
        scale = max(1, _PROPOSED * k / sum(channel.proposals for channel in proposers))
        steps: list[Callable[[], object]] = []
        for bit, channel in enumerate(self._channels):
            quotas[bit] = min(profile.quotas.get(channel.name, 0), k)  # type: ignore[call-overload]
            count = max(round(channel.proposals * scale), int(quotas[bit])) if channel in proposers else 0
            steps += self._proposing(channel, count, narrow)
        if len(asked) == 1:
            return Plan((*steps, asked[0].describe), self._channels.index(asked[0]), quotas, k)
        quotas[NEW_ITEM] = int(k * profile.new_items)
        steps += [channel.describe for channel in self._channels]
        return Plan((*steps, self._blend.score), len(self._channels), quotas, k)
