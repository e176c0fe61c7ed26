"""Makes lists. Each call borrows a workspace, so any number of threads may call at once while nothing is learned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import TypeVar

from freshrecall.models.blend.scorer import Blend
from freshrecall.models.blend.shares import new_share_scratch, update_shares
from freshrecall.models.blend.training import BlendTrainer
from freshrecall.models.channel_names import FALLBACK, REPEAT
from freshrecall.models.channels.base import Channel
from freshrecall.models.channels.vector import VectorChannel
from freshrecall.models.filters.index import FilterIndex
from freshrecall.models.records import CandidateList, Request
from freshrecall.models.retrieval.listing import MAX_ENTRIES
from freshrecall.models.retrieval.making import EMBED
from freshrecall.models.retrieval.plan import ALONE, Planner, Plans
from freshrecall.models.retrieval.rules import request_filter
from freshrecall.models.retrieval.usage import ListUsage
from freshrecall.models.retrieval.workspace import Workspace
from freshrecall.models.settings import Profile
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.idle import IdleUsers
from freshrecall.models.store.shared import VISITORS, Store
from freshrecall.state.jit.threads import threads
from freshrecall.state.tables.arrays import Array

T = TypeVar("T")

_PLAIN_REQUEST, _PLAIN_PROFILE = Request(), Profile()
_MIN_BATCH, _BATCHES_PER_THREAD = 8, 4


class Retriever:
    def __init__(
        self, store: Store, catalogue: Catalogue, idle: IdleUsers, channels: Sequence[Channel], blend: Blend
    ) -> None:
        self._users = idle
        self._store, self._catalogue, self._channels, self._blend = store, catalogue, channels, blend
        self.planner, self.filter_index = Planner(channels), FilterIndex(store, catalogue.edits)
        names = [channel.name for channel in channels]
        self.usage = ListUsage(store, 1 << names.index(FALLBACK))
        self._training_profile = Profile(repeat_after=0 if REPEAT in names else None)
        self._training_plans = self.planner.plans(_PLAIN_REQUEST, self._training_profile)
        self._share_scratch = new_share_scratch()
        # There are as many as have ever been in use at once. One whose call failed is not put back.
        self._spaces: list[Workspace] = []

    def for_users(self, users: Sequence[str], profile: Profile, now: int, k: int | None = None) -> list[CandidateList]:
        plans = self.planner.plans(Request(k=k), profile)

        def write(space: Workspace, some: Sequence[str], sizes: Array) -> list[CandidateList]:
            return space.write(some, None, sizes.tolist(), plans.known.k, now)

        return self._in_batches(users, plans, profile, now, write)

    def json_for_users(self, users: Sequence[str], profile: Profile, now: int, seq: int, alone: bool) -> list[bytes]:
        def write(space: Workspace, some: Sequence[str], sizes: Array) -> list[bytes]:
            return space.write_json(some, sizes, profile.k, seq, now)

        return self._in_batches(users, self.planner.plans(_PLAIN_REQUEST, profile), profile, now, write, alone)

    def answer_run(self, run: Sequence[Request], profile: Profile, now: int) -> list[CandidateList]:
        """For one of `runs_of`."""
        lists = self.for_users([request.user or "" for request in run], profile, now, run[0].k)
        for request, answer in zip(run, lists, strict=True):
            answer.request = request.id
        return lists

    def _in_batches(
        self,
        users: Sequence[str],
        plans: Plans,
        profile: Profile,
        now: int,
        write: Callable[[Workspace, Sequence[str], Array], list[T]],
        alone: bool = False,
    ) -> list[T]:
        """Batches are small enough for the threads to end together."""
        k, made = plans.known.k, list[list[T]]()

        def make(some: Sequence[str], rows: Array) -> list[T]:
            space = self._borrow(profile)
            sizes = space.make_lists(plans, some, rows, now)
            self.usage.count(space.listing.entries, len(sizes), k)
            lists = write(space, some, sizes)
            self._spaces.append(space)
            return lists

        for start in range(0, len(users), VISITORS):
            part = users[start : start + VISITORS]
            size = len(part) if alone else max(len(part) // (_BATCHES_PER_THREAD * threads.count), _MIN_BATCH)
            size = min(size, MAX_ENTRIES // k)
            with self._users.visiting(part) as rows:
                batches = (slice(first, first + size) for first in range(0, len(part), size))
                made += threads.run([partial(make, part[batch], rows[batch]) for batch in batches], alone)
        return list(chain.from_iterable(made))

    def answer(self, request: Request, profile: Profile, now: int, counted: bool) -> CandidateList:
        return self._answer(self.planner.plans(request, profile), request, profile, now, counted)

    def similar(self, request: Request, profile: Profile, now: int, counted: bool) -> CandidateList:
        """The request's basket is the one item."""
        return self._answer(self.planner.plans(request, profile, similar=True), request, profile, now, counted)

    def sample_visit(self, trainer: BlendTrainer, user: int, now: int, hurried: bool) -> None:
        """Gives the trainer the pool that a list for this user would come from, and moves the pool's shares."""
        (known, unknown), space = self._training_plans, self._borrow(self._training_profile)
        plan = known if space.begin(user, now) else unknown
        space.fill_pool(plan)
        trainer.sample_visit(space.pool, space.inputs, space.scores, hurried)
        if plan is known:
            update_shares(space.ranker.shares, space.counts, space.pool, space.scores, self._share_scratch)
        self._spaces.append(space)

    def query_vector(self, channel: VectorChannel, request: Request, now: int) -> Array:
        space, number = self._borrow(_PLAIN_PROFILE), self._channels.index(channel)
        with self._users.visiting_one(request.user) as user:
            space.begin_request(request, user, now)
            space.run(number, EMBED)
        vector: Array = space.searches[number].scratch.vector.copy()
        self._spaces.append(space)
        return vector

    def nearest(self, channel: VectorChannel, vector: Array, k: int, now: int, exact: bool) -> tuple[Array, Array]:
        """The best items' rows and scores, found as for a list from that channel alone."""
        space = self._borrow(_PLAIN_PROFILE)
        search = space.searches[self._channels.index(channel)]
        rows, scores = channel.nearest(search, vector, ALONE * k, self._store.offered(now), exact)
        self._spaces.append(space)
        return rows[:k], scores[:k]

    def _answer(self, plans: Plans, request: Request, profile: Profile, now: int, counted: bool) -> CandidateList:
        own, space = request_filter(request.filter, self._catalogue.edits), self._borrow(profile)
        with self._users.visiting_one(request.user) as user:
            plan = plans.known if space.begin_request(request, user, now, own) else plans.unknown
            space.fill_pool(plan)
            space.relate(plan)
            size = space.choose(plan)
            if counted:
                self.usage.count(space.listing.entries, 1, plan.k)
            (answer,) = space.write([request.user], request.id, [size], plan.k, now)
            if request.explain:
                answer.explain = space.explain(plan, size)
        self._spaces.append(space)
        return answer

    def _borrow(self, profile: Profile) -> Workspace:
        try:
            space = self._spaces.pop()
        except IndexError:
            space = Workspace(self._store, self._catalogue, self.filter_index, self._channels, self._blend)
        space.set_profile(profile)
        return space
