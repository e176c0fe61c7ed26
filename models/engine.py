"""The engine: a state machine whose state depends on the order of its records and on nothing else.

It does not depend on how records are cut into calls, on the wall clock, or on the questions asked in between.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Literal

import numpy as np
from msgspec import Struct, structs

from freshrecall.models.blend.scorer import Blend
from freshrecall.models.blend.training import Lessons
from freshrecall.models.channels.base import Channel, Place, Wiring, channel_class
from freshrecall.models.channels.vector import VectorChanges, VectorChannel
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.pool.candidates import gate, pool
from freshrecall.models.records import (
    MAX_ID_BYTES,
    CandidateList,
    Change,
    Events,
    ItemRecord,
    Request,
    RequestError,
    UserRecord,
)
from freshrecall.models.retrieval.workspace import ALONE, Retrieval
from freshrecall.models.settings import CHANNEL_NAMES, DEFAULT_WEIGHTS, ModelSettings, Profile
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.eviction import Eviction
from freshrecall.models.store.shared import TICK, World
from freshrecall.models.training import observe
from freshrecall.models.training.sampling import sampler
from freshrecall.state.jit.kernel import bind
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, Arrays
from freshrecall.state.tables.history import unpack
from freshrecall.state.tables.ids import IdTable

_SETTINGS, _PROFILE, _REQUEST = ModelSettings(), Profile(), Request()


class HistoryEntry(Struct):
    item: str
    kind: Literal["positive", "dislike", "impression"]
    ts: int


class EngineStats(Struct):
    seq: int
    events: int
    retries: int
    users: int
    items: int
    features: int
    clock: int
    evicted_users: int
    evicted_items: int
    lists: int
    fallback_lists: int
    coverage: float
    memory: dict[str, int]


class Engine:
    """Learns from records and answers with candidates. Not thread-safe.

    `saved` is what `arrays` gave, perhaps under other settings: a channel that is newly on starts empty.
    Wherever `now` is None it is the newest event's time.
    """

    def __init__(self, settings: ModelSettings = _SETTINGS, saved: Mapping[str, Array] | None = None) -> None:
        self.settings = settings
        self._arrays = Arrays(saved)
        self.world = world = World(settings, self._arrays)
        self._clock, self._seq = world.clock, world.tables.clock["seq"]
        self._weights = DEFAULT_WEIGHTS | {kind.lower(): weight for kind, weight in settings.weights.items()}
        self._weights |= {"impression": observe.IMPRESSION, "dislike": observe.DISLIKE}
        window = settings.retry_window
        self._retries = IdTable(self._arrays, "retries", window + window // 8 + 2 * TICK, TICK, MAX_ID_BYTES)
        self._retry_ticks = self._retries.column("retries.ticks", np.int64)

        names = ["trending", *(name for name in CHANNEL_NAMES if name in settings.channels and name != "trending")]
        if saved is not None:
            before = {name.decode() for name in self._arrays.saved("channels").tolist()}
            self._arrays.restart("channels", *before.symmetric_difference(names))
        self._arrays.adopt("channels", np.array(sorted(names), "S64"))
        classes = [channel_class(name) for name in names]
        columns = np.cumsum([0, *(len(kind.inputs) for kind in classes)]).tolist()
        candidates, door = pool(len(names) + 1, -(-columns[-1] // LANES) * LANES), gate(world)
        self._inbox, self._examples = observe.inbox(), observe.examples(any(kind.needs_negatives for kind in classes))
        self.channels: dict[str, Channel] = {
            kind.name: kind(Wiring(world, self._examples, candidates, door, Place(n, columns[n])))
            for n, kind in enumerate(classes)
        }
        channels = list(self.channels.values())
        self._vectors = {channel.name: channel for channel in channels if isinstance(channel, VectorChannel)}
        for channel in self._vectors.values():
            channel.catch_up()
        blend, self.sampler = Blend(world, candidates, channels), sampler(world)
        self.lessons = Lessons(world, candidates, blend, list(names))
        self._catalogue = Catalogue(world, channels)
        self._eviction = Eviction(world, self._catalogue, self.sampler, [*channels, self.lessons])
        self._retrieval = Retrieval(world, candidates, door, channels, blend, self._catalogue)
        self._observe = bind(
            observe.observe, world.tables, self.sampler, self._inbox, self._examples, self.lessons.visit
        )
        self._arrays.finish()

    # Records

    def learn(self, events: Events) -> int:
        """Returns how many were learned. The rest were retries."""
        start = learned = 0
        while start < len(events):
            room = TICK - self.seq % TICK
            part = events[start : start + room] if start or len(events) > room else events
            learned += self._learn_run(self._without_retries(part) if any(part.ids) else part)
            self._advance(len(part))
            start += len(part)
        return learned

    def change(self, records: Sequence[Change]) -> None:
        for record in records:
            if isinstance(record, ItemRecord):
                self._catalogue.apply_item(record)
            elif isinstance(record, UserRecord):
                self._catalogue.apply_user(record, self._tick)
            elif user := self.world.users.find(record.user):
                self._eviction.drop_users(np.array([user]))
            self._advance(1)

    @property
    def _tick(self) -> int:
        return self.seq // TICK + 1

    def _without_retries(self, events: Events) -> Events:
        rows, created = self._retries.add(events.ids)
        self._retry_ticks[rows[created]] = self._tick
        fresh = rows == 0
        fresh[created] = True
        if fresh.all():
            return events
        self._clock["retries"] += len(fresh) - np.count_nonzero(fresh)
        return Events(*(list(compress(column, fresh)) for column in structs.astuple(events)))

    def _learn_run(self, events: Events) -> int:
        """Events within one tick. The run is cut before each visit that the blend samples."""
        inbox, size, weight = self._inbox, len(events), self._weights.get
        inbox.users[:size], inbox.items[:size] = (
            self.world.users.add(events.users)[0],
            self.world.add_items(events.items),
        )
        inbox.weights[:size], inbox.ms[:size] = [weight(kind, 1.0) for kind in events.kinds], events.ts
        at = 0
        while True:
            at = self._observe(at, size)
            for channel in self.channels.values():
                channel.learn()
            if at == size:
                return size
            self.lessons.close()
            self._retrieval.pool_for_lesson(int(inbox.users[at]), int(inbox.ms[at]))
            self.lessons.open()

    def _advance(self, records: int) -> None:
        self._seq[0] += records
        if self.seq % TICK == 0:
            self._eviction.enforce()
            if len(self._retries) > self._retries.cap:
                self._retries.release(self._retries.stalest(self._retry_ticks))
                self._retries.compact()
            for channel in self.channels.values():
                channel.tick()

    # Questions

    def lists(self, users: Sequence[str], profile: Profile = _PROFILE, now: int | None = None) -> list[CandidateList]:
        """A list for each user."""
        return self._retrieval.for_users(users, profile, self._now(now))

    def answer(
        self, requests: Sequence[Request], profile: Profile = _PROFILE, now: int | None = None
    ) -> list[CandidateList]:
        for request in requests[1:]:  # so that none is answered if one is refused
            self.check(request, profile)
        return [self._retrieval.answer(one, profile, self._now(now if one.ts is None else one.ts)) for one in requests]

    def check(self, request: Request, profile: Profile = _PROFILE) -> None:
        """Raises the `RequestError` that `answer` would."""
        self._retrieval.plans(request, profile)

    def similar(
        self, item: str, request: Request = _REQUEST, profile: Profile = _PROFILE, now: int | None = None
    ) -> CandidateList:
        """Items related to this one. Unless channels are named, trending only fills what the others leave."""
        related = [name for name in self.channels if name != "trending"]
        channels = request.channels or list(profile.channels) or related
        return self.answer([structs.replace(request, user=None, items=[item], channels=channels)], profile, now)[0]

    def withdrawn(self, now: int) -> set[str]:
        """The items that are hidden, deleted or expired."""
        offered = self._catalogue.offered(now)
        return set(filter(None, self.world.item_names[: len(offered)][~offered].tolist()))

    def knows_user(self, user: str) -> bool:
        return self.world.users.find(user) > 0

    def knows_item(self, item: str) -> bool:
        return self.world.items.find(item) > 0

    def user_ids(self) -> list[str]:
        return self.world.users.names(self.world.users.held())

    def clicks(self, items: Sequence[str]) -> list[int]:
        """How many positive events each item has had."""
        counts: list[int] = self.world.tables.items["clicks"][self.world.items.rows(items)].tolist()
        return counts

    def history(self, user: str, limit: int = 100) -> list[HistoryEntry]:
        """The user's newest entries, one per item and kind, newest first. Times are whole seconds."""
        row, entries = self.world.users.find(user), []
        for kind, rows in zip(("positive", "dislike", "impression"), self.world.histories, strict=True):
            start, size, _ = rows.spans[row].item()
            items, seconds = unpack(rows.cells[start : start + size][::-1][:limit])
            names = self.world.item_names[items]
            entries += [HistoryEntry(name, kind, 1000 * ts) for name, ts in zip(names, seconds.tolist(), strict=True)]  # type: ignore[arg-type]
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
        return self._vector_channel(channel).take_changes(limit, self._catalogue.offered(self._now(now)))

    def mark_vectors_changed(self, channel: str, items: Sequence[str] | None = None) -> None:
        self._vector_channel(channel).mark_changed(None if items is None else list(items))

    def query_vector(self, channel: str, request: Request, now: int | None = None) -> Array:
        vectors = self._vector_channel(channel)
        self._retrieval.begin(request, self._now(now if request.ts is None else request.ts))
        vectors.embed_query()
        return vectors.vector.copy()

    def search(self, channel: str, vector: Array, k: int, exact: bool = False) -> tuple[list[str], Array]:
        """The best items and their inner products with the vector, found as for a list from that channel alone."""
        query = np.array(vector, np.float32)
        if query.shape != (WIDTH,) or not np.isfinite(query).all():
            raise RequestError(f"a query vector must be {WIDTH} finite numbers")
        rows, scores = self._vector_channel(channel).nearest(
            query, ALONE * k, self._catalogue.offered(self._now(None)), exact
        )
        return self.world.item_names[rows[:k]].tolist(), scores[:k]

    def _vector_channel(self, name: str) -> VectorChannel:
        if name not in self._vectors:
            raise RequestError(f"the channel {name!r} is off or has no vectors; these have: {', '.join(self._vectors)}")
        return self._vectors[name]

    # State

    @property
    def seq(self) -> int:
        """How many records have been applied."""
        return int(self._seq[0])

    def arrays(self) -> dict[str, Array]:
        """The whole state, as views of live memory."""
        return self._arrays.views()

    def digest(self) -> str:
        return self._arrays.digest()

    def stats(self) -> EngineStats:
        world, memory = self.world, Counter[str]()
        for name, array in self.arrays().items():
            memory[name.partition(".")[0]] += array.nbytes
        return EngineStats(
            seq=self.seq,
            events=int(self._clock["events"]),
            retries=int(self._clock["retries"]),
            users=len(world.users),
            items=len(world.items),
            features=len(world.features),
            clock=self._now(None),
            evicted_users=world.users.evicted,
            evicted_items=world.items.evicted,
            lists=int(self._retrieval.served["lists"]),
            fallback_lists=int(self._retrieval.served["fallbacks"]),
            coverage=self._retrieval.coverage(self._catalogue.offered(self._now(None))),
            memory=dict(memory),
        )

    def take_trials(self) -> list[dict[str, float]]:
        """For each visit sampled since the last call: Recall@20 before it was learned, by channel and "blend"."""
        return self.lessons.take_trials()

    def warm_up(self) -> None:
        """Loads the kernels that run only now and then, so that their first use causes no pause."""
        small = dict.fromkeys(("max_users", "max_items", "max_features", "retry_window"), 16)
        trial, ids = Engine(structs.replace(self.settings, **small)), [str(n) for n in range(TICK - 32)]
        trial.change([ItemRecord(name, {"a": name, "b": [0.5] * 8}) for name in ids[:32]])
        trial.answer([Request(items=["1"], filter={"a": 2})])
        trial.learn(Events(ids, ids, ids, [0] * len(ids), ids))
        trial.world.users.compact(always=True)
        for channel in trial.vector_channels:
            trial.search(channel, np.ones(WIDTH), 1)
