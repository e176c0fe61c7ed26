"""The engine's thread: applies the journal, sends the lists that are owed, and tells the intake what to commit."""

from __future__ import annotations

import time
from functools import partial
from operator import itemgetter
from pathlib import Path

from msgspec import structs

from freshrecall.models.records import Events
from freshrecall.streams.intake.link import IntakeLink
from freshrecall.streams.journal.follower import Follower
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.journal.topic import send_entry
from freshrecall.streams.kafka.producer import Producer
from freshrecall.streams.worker.agreement import Agreement
from freshrecall.streams.worker.context import WorkerContext
from freshrecall.streams.worker.emitter import Emitter
from freshrecall.streams.worker.status import Lag, WorkerStatus
from freshrecall.streams.worker.sweep_process import Share
from freshrecall.streams.worker.sweeper import Sweeper
from freshrecall.streams.worker.trail import Trail
from freshrecall.streams.worker.waiting import StallAlarm, Wait
from freshrecall.streams.worker.watch import Watch

UPKEEP_SECONDS = 0.02  # between exchanges with the intake, the watch and the sweeper
ACK_SECONDS = 0.002  # between looks for the broker's acknowledgements
# A block says whether its writer has a backlog. That holds until the writer's next block, or at most this long.
BACKLOG_SECONDS = 0.5
LIST_SHARE = 0.03  # in a backlog, the seconds that lists get for each second of learning
MAX_LIST_BUDGET_SECONDS = 0.05
CURRENT_SECONDS = 2.0  # a worker this close to the journal's end has caught up
BEHIND_SECONDS = 0.5  # of waiting, after which requests must leave time for learning and lists
MANY_OWED = 10_000  # lists: about a second of work
RECENT_USERS = 12


class Pipeline:
    def __init__(
        self, context: WorkerContext, replica: Replica, follower: Follower, watch: Watch, intake: IntakeLink
    ) -> None:
        kafka, settings, topics = context.settings.kafka, context.settings.worker, context.topics
        producer, folder = Producer(kafka, linger_ms=1), Path(settings.data_dir)
        self.replica, self.watch, self.intake = replica, watch, intake
        self.emitter = Emitter(replica, producer, context.profiles)
        send = partial(send_entry, producer, topics.journal)
        self.agreement = Agreement(context.name, replica, send, settings.compare_seconds)
        self.heal_from: set[str] | None = None  # the workers that agree, when this one should heal
        self.trail = Trail(folder)
        self.admitted = False  # its settings agree with the journal's, so it may take partitions
        self.stopping = False
        self.trailing = 0.0  # seconds by which it is known to be behind the journal
        self.behind = False  # records have waited, so requests should give way
        self.stepped_at = time.monotonic()
        self.replaced = 0  # users whose list the sweep found outdated
        self.recent_users: list[str] = []
        self._follower, self._topics, self._list_topics = follower, topics, list(context.profiles)
        self._max_owed = settings.max_owed_lists
        self._backlog_until = self._upkeep_at = 0.0
        self._backlog_writer = ""
        self._list_budget = 0.0  # the seconds that lists may take now, during a backlog
        self.sweeper = Sweeper(kafka, folder, replica, context.profiles, lambda: self.emitter.withdrawals, self._share)
        self._alarm = StallAlarm()
        # As of the last upkeep: the offsets learned, and how many of those records lack their lists. The replica's own
        # offsets would not do for counting, as they pass a block before the engine has learned it.
        self._learned = dict(replica.offsets), 0
        replica.heartbeat, replica.on_check = intake.heartbeat, self.agreement.note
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
    def leads(self) -> bool:
        """One worker does, for the work that a deployment needs only once."""
        return (self._topics.events, 0) in self.intake.owned

    @property
    def finished(self) -> bool:
        """After `stopping`: nothing is owed, and the replica has passed all that this worker appended."""
        return self.intake.finished and not self.agreement.unseen

    @property
    def _too_many_owed(self) -> bool:
        return len(self.emitter.owed) > self._max_owed

    def adopt(self, fresh: Replica) -> None:
        """Goes on from another state. The intake must have been started again, since blocks may be passed unseen."""
        self.replica.adopt(fresh)
        self._follower.seek(fresh.position)
        self.emitter.outdate()
        self.agreement.begin_again()
        self.heal_from, self.watch.caught_up = None, 0.0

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
        self.trail.note(entries[0].position, entries[-1].position)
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
        self._learned = dict(self.replica.offsets), self.emitter.unsettled_records
        self.behind = self.busy or max(self.trailing, self._lists_age()) > BEHIND_SECONDS
        self.agreement.active = self.admitted and not self.stopping
        self.heal_from = self.agreement.step()
        ready = self.admitted and self.current
        self.intake.exchange(
            self.replica.offsets, settled, ready=ready, full=self._too_many_owed, stopping=self.stopping
        )

    def _share(self) -> Share:
        """The partitions of the candidates topics are shared out as those of the events topic are."""
        found, events = self.watch.found, self._topics.events
        mine = {partition for topic, partition in self.intake.owned if topic == events}
        return {
            topic: [n for n in range(found[topic].partitions) if n % found[events].partitions in mine]
            for topic in self._list_topics
        }

    def _lists_age(self) -> float:
        return max(0.0, time.time() - oldest) if (oldest := self.emitter.oldest) else 0.0

    def _oldest_wait(self) -> Wait | None:
        """The age of the oldest record that waits, with the stage that holds it up."""
        replica, watch = self.replica, self.watch
        position = replica.position
        learning = Wait(watch.trailing(position), "learning", f"journal offset {position}", replica.engine.seq)
        lists = Wait(self._lists_age(), "lists", "the candidates topics", self.emitter.delivered)
        oldest = max(learning, lists, *watch.inputs.waits(replica.offsets, self.intake.owned), key=itemgetter(0))
        if oldest.seconds <= 0:
            return None
        if not watch.broker_up:
            return oldest._replace(stage="kafka")
        if self.emitter.broker_wait > CURRENT_SECONDS:  # an engine that is merely slow must not hide this
            return lists._replace(seconds=oldest.seconds)
        if learning.seconds > CURRENT_SECONDS:  # what the other stages wait for
            return learning._replace(seconds=oldest.seconds)
        if oldest.stage == "commit" and lists.seconds > CURRENT_SECONDS:  # under traffic some list is always in flight
            return lists._replace(seconds=oldest.seconds)
        # In a backlog, a partition whose records are newer stands still while the others move.
        return oldest._replace(progress=position) if self.busy else oldest

    def describe(self, status: WorkerStatus) -> None:
        """Fills in its part of `status`, from any thread."""
        emitter, intake = self.emitter, self.intake
        status.broker_up = self.watch.broker_up
        for topic, partition in intake.owned:
            status.partitions.setdefault(topic, []).append(partition)
        status.lag = Lag(journal=max(0, self.watch.journal_end - self.replica.position), lists=len(emitter.owed))
        status.lag.measured = status.broker_up and self.watch.inputs.measured > 0
        trailing = self.watch.trailing(self.replica.position) > CURRENT_SECONDS
        self.watch.inputs.count(status.lag, *self._learned, intake.owned, trailing)
        if oldest := self._oldest_wait():
            status.lag.seconds, status.lag.stage = oldest.seconds, oldest.stage
        status.lag.stalled = self._alarm.stalled(oldest)
        status.journal_offset, status.rewinds = self.replica.position, len(self.replica.corrections.rewinds)
        status.sweep, status.replicas = structs.replace(self.sweeper.status), structs.replace(self.agreement.status)
        status.records, status.rebalances = intake.records, intake.rebalances
        status.lists, status.replaced_lists = emitter.delivered, self.replaced
        status.latency = structs.replace(emitter.latency, counts=list(emitter.latency.counts))
