"""The engine's thread: applies the journal, sends the lists that are owed, and tells the intake what to commit."""

from __future__ import annotations

import time
from collections.abc import Mapping

from msgspec import structs

from freshrecall.models.records import Events
from freshrecall.models.settings import Profile
from freshrecall.streams.clock import now_ms
from freshrecall.streams.intake.link import IntakeLink
from freshrecall.streams.journal.follower import Follower
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.kafka.producer import Producer
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import Topics
from freshrecall.streams.worker.emitter import Emitter
from freshrecall.streams.worker.settings import WorkerSettings
from freshrecall.streams.worker.status import WorkerStatus
from freshrecall.streams.worker.sweep_process import Share
from freshrecall.streams.worker.sweeper import Sweeper
from freshrecall.streams.worker.watch import Watch

UPKEEP_SECONDS = 0.02  # between exchanges with the intake, the watch and the sweeper
ACK_SECONDS = 0.002  # between looks for the broker's acknowledgements
# A block says whether its writer has a backlog. That holds until the writer's next block, or at most this long.
BACKLOG_SECONDS = 0.5
LIST_SHARE = 0.03  # in a backlog, the seconds that lists get for each second of learning
MAX_LIST_BUDGET_SECONDS = 0.05
CURRENT_SECONDS = 2.0  # a worker this close to the journal's end has caught up
MANY_OWED = 10_000  # lists: about a second of work
RECENT_USERS = 12


class Pipeline:
    def __init__(
        self,
        kafka: KafkaSettings,
        settings: WorkerSettings,
        topics: Topics,
        profiles: Mapping[str, Profile],
        replica: Replica,
        follower: Follower,
        watch: Watch,
        intake: IntakeLink,
    ) -> None:
        """`profiles` is keyed by topic."""
        self.replica, self.watch, self.intake = replica, watch, intake
        self.emitter = Emitter(replica, Producer(kafka, linger_ms=1), profiles)
        self.admitted = False  # its settings agree with the journal's, so it may take partitions
        self.stopping = False
        self.trailing = 0.0  # seconds by which it is known to be behind the journal
        self.stepped_at = time.monotonic()
        self.replaced = 0  # users whose list the sweep found outdated
        self.recent_users: list[str] = []
        self._follower, self._topics, self._list_topics = follower, topics, list(profiles)
        self._max_owed = settings.max_owed_lists
        self._backlog_until = self._upkeep_at = 0.0
        self._backlog_writer = ""
        self._list_budget = 0.0  # the seconds that lists may take now, during a backlog
        self.sweeper = Sweeper(kafka, self._withdrawn, lambda: self.emitter.withdrawals, self._share)
        replica.heartbeat = intake.heartbeat
        follower.seek(replica.position)

    @property
    def busy(self) -> bool:
        """Whether some intake has a backlog."""
        return time.monotonic() < self._backlog_until

    @property
    def loaded(self) -> bool:
        """Whether learning or lists have a backlog, so that other work should give way."""
        return self.busy or len(self.emitter.owed) > MANY_OWED

    @property
    def current(self) -> bool:
        return time.monotonic() - self.watch.caught_up < CURRENT_SECONDS

    @property
    def _too_many_owed(self) -> bool:
        return len(self.emitter.owed) > self._max_owed

    def step(self) -> None:
        """Sends a slice of lists, applies the next entries, and takes the broker's acknowledgements."""
        emitter = self.emitter
        lists_first = self._too_many_owed or self.stopping or not self.busy
        if emitter.can_send and (lists_first or self._list_budget > 0):
            started = time.monotonic()
            emitter.send()
            self._list_budget = 0.0 if lists_first else self._list_budget - (time.monotonic() - started)
        wait = ACK_SECONDS if emitter.awaiting_broker else UPKEEP_SECONDS
        self._learn(0 if lists_first and emitter.can_send else wait)
        emitter.collect()
        self.stepped_at = time.monotonic()
        if self.stepped_at - self._upkeep_at > UPKEEP_SECONDS:
            self._upkeep_at = self.stepped_at
            self._upkeep()

    def _learn(self, timeout: float) -> None:
        if not (entries := self._follower.read(timeout)):
            return
        started = time.monotonic()
        for position, block, follows in self.replica.apply(entries):
            self.emitter.note(position, block, mine=self.intake.claim(block, position, follows))
            if block.backlog:
                self._backlog_writer, self._backlog_until = block.writer, time.monotonic() + BACKLOG_SECONDS
            elif block.writer == self._backlog_writer:
                self._backlog_until = 0.0
            if block.records and isinstance(last := block.records[-1], Events):
                self.recent_users = list(dict.fromkeys(last.users[-RECENT_USERS:] + self.recent_users))[:RECENT_USERS]
        if self.busy:
            self._list_budget = min(
                MAX_LIST_BUDGET_SECONDS, self._list_budget + LIST_SHARE * (time.monotonic() - started)
            )

    def _upkeep(self) -> None:
        self.trailing = self.watch.advance(self.replica.position)
        while self.sweeper.found:
            users = self.sweeper.found.popleft()
            self.emitter.owe(set(users), self.replica.position)
            self.replaced += len(users)
        settled = self.emitter.settle(self.watch.caught_up)
        ready = self.admitted and self.current
        self.intake.exchange(
            self.replica.offsets, settled, ready=ready, full=self._too_many_owed, stopping=self.stopping
        )

    def _withdrawn(self) -> set[str]:
        with self.replica.lock:
            return self.replica.engine.withdrawn(now_ms())

    def _share(self) -> Share:
        """The partitions of the candidates topics are shared out as those of the events topic are."""
        found, events = self.watch.found, self._topics.events
        mine = {partition for topic, partition in self.intake.owned if topic == events}
        return {
            topic: [n for n in range(found[topic].partitions) if n % found[events].partitions in mine]
            for topic in self._list_topics
        }

    def describe(self, status: WorkerStatus) -> None:
        """Fills in its part of `status`, from any thread."""
        emitter, intake = self.emitter, self.intake
        status.broker_up = self.watch.broker_up
        for topic, partition in intake.owned:
            status.partitions.setdefault(topic, []).append(partition)
        status.lag = self.watch.lag(self.replica.position, self.replica.offsets)
        status.lag.lists = len(emitter.owed)
        status.lag.seconds = max(0.0, time.time() - oldest) if (oldest := emitter.oldest) else 0.0
        status.records, status.rebalances = intake.records, intake.rebalances
        status.lists, status.replaced_lists = emitter.delivered, self.replaced
        status.latency = structs.replace(emitter.latency, counts=list(emitter.latency.counts))
