"""Sends each user with new events one list, from the newest state, and knows when a block's lists are safe.

A list is settled once the broker has it and the journal has been read past the end that it had at that moment.
Until then another worker may have written a newer list for the user first, or one of its items may have been
withdrawn too early for the sweep to see the list. Either way it is sent again, so the last one on the topic is right.
"""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice

import msgspec

from freshrecall.models.filter_language import parse_filter, tests_in
from freshrecall.models.records import Events, Forget, ItemRecord, Merge
from freshrecall.models.settings import Profile
from freshrecall.state.jit.threads import threads
from freshrecall.streams.clock import now_ms
from freshrecall.streams.journal.engine_lock import Slicer, many_readers
from freshrecall.streams.journal.entries import Block
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.kafka.producer import Acks, Producer
from freshrecall.streams.worker.status import Latency

MAX_UNSETTLED_USERS = 20_000
_CROWDED_THREADS = 2  # with so few cores, one is left to the readers
_SCORES = b',"scores":'  # follows the items. No id holds it, as their quotes are escaped


class _Listed(msgspec.Struct):
    items: list[str]


_listed = msgspec.json.Decoder(_Listed).decode


@dataclass
class OwedLists:
    """Users who are owed a list because of one block."""

    position: int  # the journal offset of the block that waits for these lists
    users: list[str]
    arrived: float | None = None  # epoch seconds, if events caused it
    repair: bool = False  # the lists replace ones that were outdated in flight


@dataclass(eq=False)
class Delivery:
    """Lists that were sent together, and what has happened since that could outdate them."""

    parts: list[OwedLists]
    acks: Acks
    sent: list[tuple[str, bytes]] = field(default_factory=list)  # each list's user, and its JSON up to the scores
    queued: float = 0.0  # the monotonic time at which the producer had them all
    acknowledged: float = 0.0  # the monotonic time at which the broker had them all
    overtaken: set[str] = field(default_factory=set)  # users with later events in another worker's blocks
    withdrawn: list[set[str]] = field(default_factory=list)  # items, by block


class Emitter:
    """Only the engine's thread may call its methods."""

    def __init__(self, replica: Replica, producer: Producer, profiles: Mapping[str, Profile]) -> None:
        """`profiles` is keyed by topic."""
        self.owed: set[str] = set()
        self.delivered = 0
        self.withdrawals = 0  # blocks that may have withdrawn an item
        self.latency = Latency()
        self.oldest: float | None = None  # when the oldest record without its list arrived
        self.broker_wait = 0.0  # seconds for which the broker had kept a delivery waiting, at the last look
        self.unsettled_records = 0  # in this worker's blocks whose lists are not all settled
        self._replica, self._producer, self._profiles = replica, producer, profiles
        tests = [test for profile in profiles.values() for test in tests_in(parse_filter(profile.filter or {}))]
        self._filtered = {test.name.partition(".")[0] for test in tests}
        self._filters_read_users = any(test.is_personal for test in tests)
        # Only this thread changes the engine, so its lists need not keep readers out.
        self._slicer = Slicer(replica.applying, deque())
        self._queue: deque[OwedLists] = deque()  # in the journal's order
        self._repairs: deque[OwedLists] = deque()  # these go first
        self._unacknowledged: deque[Delivery] = deque()
        self._unsettled: deque[Delivery] = deque()
        self._watched: dict[str, Delivery] = {}  # by user, the last delivery, until it is settled
        self._blocks: deque[tuple[int, int]] = deque()  # the position and records of each block that is not settled
        self._in_flight = 0  # users in deliveries that are not settled

    def note(self, position: int, block: Block, mine: bool) -> None:
        """Takes a block that was just applied. Repeats count too: their lists may never have been delivered."""
        users: set[str] = set()
        withdrawn = set()
        for record in block.records:
            if isinstance(record, Events):
                if mine or self._watched:
                    users.update(record.users)
            elif isinstance(record, ItemRecord):
                if self._may_withdraw(record):
                    withdrawn.add(record.item)
            elif isinstance(record, Merge):
                users.update((record.guest, record.user))
            elif isinstance(record, Forget):
                users.update((record.user, *self._replica.engine.also_forgotten.pop(record.user, ())))
            elif self._filters_read_users:
                users.add(record.user)
        if withdrawn:
            self.withdrawals += 1
            for delivery in chain(self._unacknowledged, self._unsettled):
                delivery.withdrawn.append(withdrawn)
        if mine:
            self.owe(users, position, block.arrived / 1000)
            self._blocks.append((position, block.record_count))
            self.unsettled_records += block.record_count
        else:
            for user in self._watched.keys() & users:
                self._watched[user].overtaken.add(user)

    def _may_withdraw(self, record: ItemRecord) -> bool:
        """From every list, or by a profile's filter from some."""
        if record.hidden or record.deleted or (record.expires and record.expires <= now_ms()):
            return True
        if record.features is not None:
            return bool(self._filtered)
        return any(name.partition(".")[0] in self._filtered for name in record.patch or ())

    def outdate(self) -> None:
        """After the replica has taken another state, and passed blocks that were never noted here."""
        self.withdrawals += 1
        for user, delivery in self._watched.items():
            delivery.overtaken.add(user)

    def owe(self, users: set[str], position: int, arrived: float | None = None) -> None:
        """A user who is waiting already keeps their place, and that one list serves for both."""
        if new := users - self.owed:
            self.owed |= new
            self._queue.append(OwedLists(position, list(new), arrived))

    @property
    def can_send(self) -> bool:
        return bool(self._queue or self._repairs) and self._in_flight < MAX_UNSETTLED_USERS

    @property
    def awaiting_broker(self) -> bool:
        return bool(self._unacknowledged)

    def send(self) -> None:
        """Sends one slice of the lists that are owed, oldest first."""
        room = self._slicer.size()
        delivery = Delivery([], self._producer.new_acks())
        while room and (queue := self._repairs or self._queue):
            part = queue[0]
            delivery.parts.append(OwedLists(part.position, part.users[-room:], part.arrived, part.repair))
            del part.users[-room:]
            room -= len(delivery.parts[-1].users)
            if not part.users:
                queue.popleft()
        users = [user for part in delivery.parts for user in part.users]
        self._in_flight += len(users)
        self.owed.difference_update(users)
        self._watched.update(dict.fromkeys(users, delivery))
        self._unacknowledged.append(delivery)

        with self._slicer.holding(len(users)):
            engine, now = self._replica.engine, now_ms()
            known = engine.known_users(users)
            seq = engine.seq + self._replica.seq_shift
            alone = threads.count <= _CROWDED_THREADS and many_readers(self._replica.reads)
            made = {
                topic: engine.json_lists(known, profile, now, seq, alone) for topic, profile in self._profiles.items()
            }
        forgotten = set(users).difference(known)
        for topic, lists in made.items():
            delivery.sent += zip(known, (one[: one.index(_SCORES)] for one in lists), strict=True)
            self._producer.send_many(topic, known, lists, delivery.acks)
            for user in forgotten:
                self._producer.send(topic, None, user, delivery.acks)
        delivery.queued = time.monotonic()

    def collect(self) -> None:
        """Takes the broker's acknowledgements."""
        self._producer.poll()
        while self._unacknowledged and self._unacknowledged[0].acks.delivered:
            delivery = self._unacknowledged.popleft()
            delivery.acknowledged = time.monotonic()
            self._unsettled.append(delivery)
            for part in delivery.parts:
                self.delivered += len(part.users) * len(self._profiles)
                if part.arrived is not None:
                    seconds = max(0.0, time.time() - part.arrived)
                    self.latency.counts[bisect_left(self.latency.bounds, seconds)] += len(part.users)
                    self.latency.sum += seconds * len(part.users)
        self.broker_wait = time.monotonic() - self._unacknowledged[0].queued if self._unacknowledged else 0.0

    def settle(self, caught_up: float) -> int:
        """Gives the offset of the first block whose lists are not all settled.

        Everything that was in the journal at the monotonic time `caught_up` has been applied.
        """
        while self._unsettled and self._unsettled[0].acknowledged < caught_up:
            self._release(self._unsettled.popleft())
        waiting = [*chain.from_iterable(delivery.parts for delivery in self._unacknowledged), *self._repairs]
        waiting += islice(self._queue, 1)
        self.oldest = next((part.arrived for part in waiting if part.arrived is not None), None)
        unsettled: Iterable[OwedLists] = chain(waiting, *(delivery.parts for delivery in self._unsettled))
        first = min((part.position for part in unsettled), default=self._replica.position)
        while self._blocks and self._blocks[0][0] < first:
            self.unsettled_records -= self._blocks.popleft()[1]
        return first

    def _release(self, delivery: Delivery) -> None:
        """Stops watching its users, and queues a repair for those whose lists are outdated."""
        stale = delivery.overtaken
        if delivery.withdrawn:
            items = set().union(*delivery.withdrawn)
            stale |= {user for user, sent in delivery.sent if not items.isdisjoint(_listed(sent + b"}").items)}
        for part in delivery.parts:
            self._in_flight -= len(part.users)
            again = []
            for user in part.users:
                if self._watched.get(user) is delivery:  # otherwise a later list has replaced this one
                    del self._watched[user]
                    if user in stale:
                        again.append(user)
            if again:
                # A block waits for one repair only, or a user who never stops clicking would stop the commits.
                position = self._replica.position if part.repair else part.position
                self._repairs.append(OwedLists(position, again, repair=True))
