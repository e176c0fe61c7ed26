"""The engine: a state machine whose state depends on the order of its records and on nothing else.

It does not depend on how records are cut into calls, on the wall clock, or on the questions asked in between.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import compress, groupby
from struct import pack_into
from typing import cast

import numpy as np
from msgspec import structs

from freshrecall.models.ann.changes import VectorChanges
from freshrecall.models.blend.scorer import Blend
from freshrecall.models.blend.training import BlendTrainer
from freshrecall.models.channels.registry import make_channels, with_versions
from freshrecall.models.channels.vector import VectorChannel
from freshrecall.models.item_changes import ItemChanges
from freshrecall.models.kinds import DISLIKE, HISTORY_KINDS, IMPRESSION
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.records import (
    CandidateList,
    Change,
    Events,
    Features,
    Forget,
    ItemRecord,
    Merge,
    Patch,
    Request,
    RequestError,
    UserRecord,
)
from freshrecall.models.request_runs import runs_of
from freshrecall.models.retrieval.retriever import Retriever
from freshrecall.models.retrieval.rules import EditMark, outdating, request_filter
from freshrecall.models.settings import ModelSettings, Profile
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.eviction import Eviction, Referrer
from freshrecall.models.store.features import context_rows
from freshrecall.models.store.guests import Guests
from freshrecall.models.store.idle import IdleUsers
from freshrecall.models.store.retries import RetryWindow
from freshrecall.models.store.shared import TICK, Store
from freshrecall.models.store.titles import Matches, search_step, title_of
from freshrecall.models.store.visits import KINDS
from freshrecall.models.store.withdrawals import withdrawn
from freshrecall.models.training.examples import Examples, example_buffer
from freshrecall.models.training.kinds import Kinds
from freshrecall.models.training.observe import event_run, observe
from freshrecall.models.training.sampling import sampler
from freshrecall.models.views import EngineStats, HistoryEntry, ItemView
from freshrecall.models.warm_up import warm_up
from freshrecall.state.jit.threads import threads
from freshrecall.state.tables.arrays import Array, Arrays
from freshrecall.state.tables.history import unpack
from freshrecall.state.tables.inventory import Inventory, LiveArrays, digest_of, owner_of
from freshrecall.state.tables.ragged import read_row

_SETTINGS, _PROFILE, _REQUEST = ModelSettings(), Profile(), Request()
_FORGOTTEN_KEPT = 65_536
_WORTH_THREADS = 64  # examples. Fewer are learned before another thread has woken


class Engine:
    """Learns from records and answers with candidates.

    Any number of threads may ask questions at once, but none while records are applied. `saved` is what `arrays`
    gave, perhaps under other settings: a channel that is newly on starts empty. Wherever `now` is None it is the newest
    event's time.
    """

    def __init__(self, settings: ModelSettings = _SETTINGS, saved: Arrays | None = None) -> None:
        self.settings = with_versions(settings)
        self.store = store = Store(self.settings, Inventory(saved))
        self._clock, self._catalogue, self._retries = store.clock, Catalogue(store), RetryWindow(store)
        self._guests = Guests(store)
        self.sampler, self.channels = sampler(store), make_channels(store)
        channels = list(self.channels.values())
        self.blend = Blend(store, channels)
        self.blend_trainer = BlendTrainer(store, self.blend, list(self.channels))
        self.idle = IdleUsers(store)
        referrers: list[Referrer] = [*channels, self.blend_trainer, self.sampler]
        self._eviction = Eviction(store, referrers, self._catalogue, self.idle, self._guests)
        store.inventory.finish()

        self.kinds, self._run = Kinds(settings.kind_weights), event_run()
        self._examples = example_buffer(any(channel.needs_negatives for channel in channels))
        self.also_forgotten: dict[str, list[str]] = {}  # by the id of a recent `forget`, those merged with it
        self._item_changes = ItemChanges(store, self._catalogue, channels)
        self._retriever = Retriever(store, self._catalogue, self.idle, channels, self.blend)
        self._vectors = {channel.name: channel for channel in channels if isinstance(channel, VectorChannel)}
        slowest_first = sorted(channels, key=lambda channel: channel.name not in self._vectors)
        self._learners = [*(channel.learn for channel in slowest_first), self.blend.user.learn]

    # Records

    def learn(self, events: Events) -> int:
        """Returns how many were not retries."""
        start = learned = 0
        while start < len(events):
            room = TICK - self.seq % TICK
            part = events[start : start + room] if start or len(events) > room else events
            learned += len(fresh := self._retries.without_retries(part))
            self._learn_run(self.kinds.without_ignored(fresh))
            self._advance(len(part))
            start += len(part)
        return learned

    def change(self, records: Sequence[Change]) -> None:
        for are_items, run in groupby(records, lambda record: isinstance(record, ItemRecord)):
            if are_items:
                self._change_items(cast(list[ItemRecord], list(run)))
            else:
                for record in run:
                    self._change_user(cast(UserRecord | Merge | Forget, record))

    def _change_items(self, records: list[ItemRecord]) -> None:
        start = 0
        while part := records[start : start + TICK - self.seq % TICK]:
            self._item_changes.apply(part)
            self._advance(len(part))
            start += len(part)

    def _change_user(self, record: UserRecord | Merge | Forget) -> None:
        if isinstance(record, UserRecord):
            self.idle.rows([record.user])
            self._catalogue.apply_user(record)
        elif isinstance(record, Merge):
            self._merge(record)
        else:
            self._forget(record.user)
        self._advance(1)

    def _merge(self, merge: Merge) -> None:
        """Where both have a feature, the user's stays."""
        if merge.guest != merge.user:
            (guest, user), described = self.idle.find([merge.guest, merge.user]).tolist(), self._catalogue.users
            own = described.get(user).features
            gained: Patch = {name: value for name, value in described.get(guest).features.items() if name not in own}
            user = self._catalogue.apply_user(UserRecord(merge.user, patch=gained or None))
            self._guests.merge(merge.guest, merge.user, guest, user)
            if guest:
                self._eviction.drop_users(np.array([guest]))

    def _forget(self, user: str) -> None:
        names = self._guests.same_person(user)
        if len(self.also_forgotten) > _FORGOTTEN_KEPT:  # nobody is taking them
            self.also_forgotten.clear()
        if names[1:]:
            self.also_forgotten[user] = names[1:]
        if (rows := self.idle.find(names)).any():
            self._eviction.drop_users(rows[rows > 0])
        self.store.records.erase()

    def _learn_run(self, events: Events) -> None:
        """Takes events within one tick. The run is cut before each visit that the blend samples."""
        store, run, size = self.store, self._run, len(events)
        run.returning[0] = len(self.idle) > 0
        run.users[:size], run.items[:size] = self.idle.rows(events.users, observed=True), store.add_items(events.items)
        self.kinds.weigh(events, run.weights, run.levels)
        pack_into(f"{size}q", run.ms.data, 0, *events.ts)
        run.contexts[:size] = context_rows(events.contexts, self.settings.filter_only) if any(events.contexts) else 0
        at, visit, hurried = 0, self.blend_trainer.visit, events.hurried
        while True:
            at, written = observe(store.tables, self.sampler, run, self._examples, visit, at, size, hurried)
            if written:
                self._teach(self._examples.first(written))
            if at == size:
                return
            self.blend_trainer.learn_visit()
            self._retriever.sample_visit(self.blend_trainer, int(run.users[at]), int(run.ms[at]), hurried)

    def _teach(self, examples: Examples) -> None:
        """Each learner writes only its own arrays, so their order and their threads change nothing."""
        jobs = [partial(learn, examples) for learn in self._learners]
        threads.run(jobs, alone=len(examples.rows) < _WORTH_THREADS)

    def _advance(self, records: int) -> None:
        self.store.advance(records)
        if self.seq % TICK == 0:
            self._eviction.enforce()
            self._retries.evict()
            for channel in self.channels.values():
                channel.tick()

    # Questions

    def lists(self, users: Sequence[str], profile: Profile = _PROFILE, now: int | None = None) -> list[CandidateList]:
        """A list for each user."""
        return self._retriever.for_users(users, profile, self._now(now))

    def json_lists(
        self, users: Sequence[str], profile: Profile, now: int, seq: int, alone: bool = False
    ) -> list[bytes]:
        """The same lists as JSON, with this `seq`. If `alone`, no other thread helps."""
        return self._retriever.json_for_users(users, profile, now, seq, alone)

    def answer(
        self, requests: Sequence[Request], profile: Profile = _PROFILE, now: int | None = None, *, counted: bool = True
    ) -> list[CandidateList]:
        """Lists that are not `counted` leave `stats` as they are."""
        runs, lists = list(runs_of(requests)) if counted and requests[1:] else [[one] for one in requests], []
        for run in runs[1:]:  # so that none is answered if one is refused
            self.check(run[0], profile)
        for run in runs:
            at = self._now(now if run[0].ts is None else run[0].ts)
            if run[1:]:
                lists += self._retriever.answer_run(run, profile, at)
            else:
                lists.append(self._retriever.answer(run[0], profile, at, counted))
        return lists

    def check(self, request: Request, profile: Profile = _PROFILE) -> None:
        """Raises the `RequestError` that `answer` would."""
        self._retriever.planner.plans(request, profile)
        request_filter(request.filter, self._catalogue.edits)

    def similar(
        self,
        item: str,
        request: Request = _REQUEST,
        profile: Profile = _PROFILE,
        now: int | None = None,
        *,
        counted: bool = True,
    ) -> CandidateList:
        """Items related to this one. Unless channels are named, trending only fills what the others leave."""
        now = self._now(now if request.ts is None else request.ts)
        request = structs.replace(request, user=None, items=[item], history=None)
        return self._retriever.similar(request, profile, now, counted)

    def withdrawn(self, now: int) -> set[str]:
        """The items that are hidden, deleted or expired."""
        return withdrawn(self.store, now)

    def outdating(self, profile: Profile, since: EditMark | None, now: int) -> tuple[dict[str, int], EditMark]:
        """Items that may no longer pass the profile's filter, each with the `seq` below which a list of it is outdated.

        With the mark that an earlier call gave, it looks only at items that were edited since.
        """
        edits, index = self._catalogue.edits, self._retriever.filter_index
        return outdating(self.store, edits, index, profile.filter or {}, since, now), EditMark(edits, edits.count)

    def item(self, item: str, now: int | None = None) -> ItemView | None:
        if not (row := self.store.items.find(item)):
            return None
        names = ("catalogued", "hidden", "deleted", "expires", "clicks", "repeats")
        catalogued, hidden, deleted, expires, *counts = (self.store.tables.items[row][name].item() for name in names)
        offered = not (hidden or deleted or 0 < expires <= self._now(now))
        features, whole = self._catalogue.items.get(row)
        return ItemView(
            item, title_of(features), features, whole, catalogued, offered, hidden, deleted, expires or None, *counts
        )

    def find_items(self, text: str, start: int, limit: int) -> Matches:
        """One step of a search by title or id. The first starts at 0, and records may be applied between steps."""
        return search_step(self.store, self._catalogue.items, text, start, limit)

    def features(self, items: Sequence[str], names: Sequence[str]) -> list[Features]:
        """Each item's values of the features so named."""
        described = (self._catalogue.items.get(row).features for row in self.store.items.rows(items).tolist())
        return [{name: features[name] for name in names if name in features} for features in described]

    def item_ids(self) -> list[str]:
        return self.store.items.names(self.store.items.held())

    def knows_user(self, user: str) -> bool:
        return bool(self.store.users.find(user) or self.idle.among([user]))

    def known_users(self, users: Sequence[str]) -> list[str]:
        rows = self.store.users.rows(users)
        idle = set(self.idle.among(list(compress(users, (rows == 0).tolist()))))
        return [user for user, row in zip(users, rows.tolist(), strict=True) if row or user in idle]

    def knows_item(self, item: str) -> bool:
        return self.store.items.find(item) > 0

    def user_ids(self) -> list[str]:
        return self.store.users.names(self.store.users.held()) + self.idle.names()

    def clicks(self, items: Sequence[str]) -> list[int]:
        """How many positive events each item has had."""
        counts: list[int] = self.store.tables.items["clicks"][self.store.items.rows(items)].tolist()
        return counts

    def history(self, user: str, limit: int = 100) -> list[HistoryEntry]:
        """The user's newest entries, newest first. Times are whole seconds.

        An item has one for its strongest positive kind, one for dislikes, and one for impressions.
        """
        with self.idle.visiting_one(user) as row:
            histories = [unpack(read_row(rows, row)[::-1][:limit]) for rows in self.store.histories]
        entries = list[HistoryEntry]()
        for kind, (items, levels, seconds) in zip((None, DISLIKE, IMPRESSION), histories, strict=True):
            kinds = [kind or HISTORY_KINDS[level % KINDS] for level in levels.tolist()]
            entries += map(HistoryEntry, self.store.item_names[items], kinds, (1000 * seconds).tolist())
        return sorted(entries, key=lambda entry: -entry.ts)[:limit]

    def _now(self, now: int | None) -> int:
        return int(self._clock["ms"]) if now is None else now

    # Vectors

    @property
    def vector_channels(self) -> dict[str, int]:
        """The dimensions of each channel that has item vectors. Their metric is the inner product."""
        return dict.fromkeys(self._vectors, WIDTH)

    def changed_vectors(self, channel: str, limit: int, now: int | None = None) -> VectorChanges:
        """Takes up to `limit` changes. Withdrawn and evicted items count as removed."""
        return self._vector_channel(channel).changes.take(limit, self._now(now))

    def mark_vectors_changed(self, channel: str, items: Sequence[str] | None = None) -> None:
        self._vector_channel(channel).changes.mark_changed(None if items is None else list(items))

    def query_vector(self, channel: str, request: Request, now: int | None = None) -> Array:
        now = self._now(now if request.ts is None else request.ts)
        return self._retriever.query_vector(self._vector_channel(channel), request, now)

    def item_vectors(self, channel: str, items: Sequence[str]) -> tuple[list[str], Array]:
        """Those of the items that have a vector, and their vectors."""
        index, rows = self._vector_channel(channel).index, self.store.items.rows(items)
        rows = rows[index.places["slot"][rows] > 0]
        return self.store.item_names[rows].tolist(), index.vectors[rows]

    def search(self, channel: str, vector: Array, k: int, exact: bool = False) -> tuple[list[str], Array]:
        """The best items and their inner products with the vector, found as for a list from that channel alone."""
        query = np.array(vector, np.float32)
        if query.shape != (WIDTH,) or not np.isfinite(query).all():
            raise RequestError(f"a query vector must be {WIDTH} finite numbers")
        rows, scores = self._retriever.nearest(self._vector_channel(channel), query, k, self._now(None), exact)
        return self.store.item_names[rows].tolist(), scores

    def _vector_channel(self, name: str) -> VectorChannel:
        if name not in self._vectors:
            raise RequestError(f"the channel {name!r} is off or has no vectors; these have: {', '.join(self._vectors)}")
        return self._vectors[name]

    # State

    @property
    def seq(self) -> int:
        """How many records have been applied."""
        return self.store.seq

    def arrays(self) -> LiveArrays:
        """The whole state: views of live memory, and the records on disk."""
        arrays = self.store.inventory.views()
        arrays.records = self.store.records.saved()
        return arrays

    def digest(self) -> str:
        return digest_of(self.arrays())

    def stats(self) -> EngineStats:
        store, memory = self.store, Counter[str]()
        for name, array in self.arrays().items():
            memory[owner_of(name)] += array.nbytes
        return EngineStats(
            seq=self.seq,
            events=int(self._clock["events"]),
            retries=int(self._clock["retries"]),
            users=len(store.users) + len(self.idle),
            idle_users=len(self.idle),
            idle_bytes=store.records.nbytes,
            items=len(store.items),
            features=len(store.features),
            clock=self._now(None),
            evicted_users=store.users.evicted + self.idle.expired,
            evicted_items=store.items.evicted,
            lists=self._retriever.usage.lists,
            fallback_lists=self._retriever.usage.fallback_lists,
            coverage=self._retriever.usage.coverage(self._now(None)),
            memory=dict(memory),
            kinds=dict(self.kinds.met.most_common()),
        )

    def take_trials(self) -> list[dict[str, float]]:
        """For each visit sampled since the last call: Recall@20 before it was learned, by channel and "blend"."""
        return self.blend_trainer.take_trials()

    def warm_up(self) -> None:
        """Compiles or loads every kernel, so that no later use causes a pause."""
        warm_up(Engine, self.settings)
