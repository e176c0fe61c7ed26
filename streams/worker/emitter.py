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

from freshrecall.models.records import CandidateList, Events, Forget, ItemRecord
from freshrecall.models.settings import Profile
from freshrecall.streams.clock import now_ms
from freshrecall.streams.journal.engine_lock import Slicer
from freshrecall.streams.journal.entries import Block
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.kafka.producer import Acks, Outbox
from freshrecall.streams.worker.status import Latency

MAX_UNSETTLED = 20_000  # users


@dataclass
class Debt:
    position: int  # the journal offset of the block that waits for these lists
    users: list[str]
    arrived: float | None = None  # epoch seconds, if events caused it
    repair: bool = False


@dataclass(eq=False)
class Delivery:
    debts: list[Debt]
    acks: Acks
    lists: list[CandidateList] = field(default_factory=list)
    acknowledged: float = 0.0  # monotonic
    overtaken: set[str] = field(default_factory=set)  # users who since had events that another worker answers for
    withdrawn: list[set[str]] = field(default_factory=list)


class Emitter:
    """For the engine's thread."""

    def __init__(self, replica: Replica, outbox: Outbox, profiles: Mapping[str, Profile]) -> None:
        """`profiles` is keyed by topic."""
        self.owed: set[str] = set()
        self.delivered = 0
        self.withdrawals = 0  # blocks that hid or deleted an item
        self.latency = Latency()
        self.oldest: float | None = None  # when the oldest record without its list arrived
        self._replica, self._outbox, self._profiles = replica, outbox, profiles
        self._slicer = Slicer(replica.lock, replica.reads)
        self._encode = msgspec.json.Encoder().encode
        self._debts: deque[Debt] = deque()  # in the journal's order
        self._repairs: deque[Debt] = deque()  # these go first
        self._unacknowledged: deque[Delivery] = deque()
        self._unsettled: deque[Delivery] = deque()
        self._watched: dict[str, Delivery] = {}
        self._in_flight = 0

    def note(self, position: int, block: Block, mine: bool) -> None:
        """Takes a block that was just applied. Repeats count too: their lists may never have been delivered."""
        users: set[str] = set()
        withdrawn = set()
        for record in block.records:
            if isinstance(record, Events):
                if mine or self._watched:
                    users.update(record.users)
            elif isinstance(record, Forget):
                users.add(record.user)
            elif isinstance(record, ItemRecord):
                expired = record.expires and record.expires <= now_ms()
                if record.hidden or record.deleted or expired:
                    withdrawn.add(record.item)
        if withdrawn:
            self.withdrawals += 1
            for delivery in chain(self._unacknowledged, self._unsettled):
                delivery.withdrawn.append(withdrawn)
        if mine:
            self.owe(users, position, block.arrived / 1000)
        else:
            for user in self._watched.keys() & users:
                self._watched[user].overtaken.add(user)

    def owe(self, users: set[str], position: int, arrived: float | None = None) -> None:
        """A user who is waiting already keeps their place, and that one list serves for both."""
        if new := users - self.owed:
            self.owed |= new
            self._debts.append(Debt(position, list(new), arrived))

    @property
    def can_send(self) -> bool:
        return bool(self._debts or self._repairs) and self._in_flight < MAX_UNSETTLED

    @property
    def awaiting_broker(self) -> bool:
        return bool(self._unacknowledged)

    def send(self) -> None:
        """Sends one slice of the lists that are owed, oldest first."""
        room = self._slicer.size()
        delivery = Delivery([], self._outbox.new_acks())
        while room and (queue := self._repairs or self._debts):
            debt = queue[0]
            delivery.debts.append(Debt(debt.position, debt.users[-room:], debt.arrived, debt.repair))
            del debt.users[-room:]
            room -= len(delivery.debts[-1].users)
            if not debt.users:
                queue.popleft()
        users = [user for debt in delivery.debts for user in debt.users]
        self._in_flight += len(users)
        self.owed.difference_update(users)
        self._watched.update(dict.fromkeys(users, delivery))
        self._unacknowledged.append(delivery)

        with self._slicer.holding(len(users)):
            engine, now = self._replica.engine, now_ms()
            known = list(filter(engine.knows_user, users))
            made = {topic: engine.lists(known, profile, now) for topic, profile in self._profiles.items()}
        forgotten = set(users).difference(known)
        for topic, lists in made.items():
            delivery.lists += lists
            for candidates in lists:
                self._outbox.send(topic, self._encode(candidates), candidates.user, delivery.acks)
            for user in forgotten:
                self._outbox.send(topic, None, user, delivery.acks)

    def collect(self) -> None:
        """Takes the broker's acknowledgements."""
        self._outbox.poll()
        while self._unacknowledged and self._unacknowledged[0].acks.delivered:
            delivery = self._unacknowledged.popleft()
            delivery.acknowledged = time.monotonic()
            self._unsettled.append(delivery)
            for debt in delivery.debts:
                self.delivered += len(debt.users) * len(self._profiles)
                if debt.arrived is not None:
                    seconds = max(0.0, time.time() - debt.arrived)
                    self.latency.counts[bisect_left(self.latency.bounds, seconds)] += len(debt.users)
                    self.latency.sum += seconds * len(debt.users)

    def settle(self, caught_up: float) -> int:
        """Takes the latest moment whose journal has all been applied. Gives the offset of the first unsettled block."""
        while self._unsettled and self._unsettled[0].acknowledged < caught_up:
            self._release(self._unsettled.popleft())
        waiting = [*chain.from_iterable(delivery.debts for delivery in self._unacknowledged), *self._repairs]
        waiting += islice(self._debts, 1)
        self.oldest = next((debt.arrived for debt in waiting if debt.arrived is not None), None)
        debts: Iterable[Debt] = chain(waiting, *(delivery.debts for delivery in self._unsettled))
        return min((debt.position for debt in debts), default=self._replica.position)

    def _release(self, delivery: Delivery) -> None:
        stale = delivery.overtaken
        if delivery.withdrawn:
            items = set().union(*delivery.withdrawn)
            stale |= {sent.user for sent in delivery.lists if sent.user and not items.isdisjoint(sent.items)}
        for debt in delivery.debts:
            self._in_flight -= len(debt.users)
            again = []
            for user in debt.users:
                if self._watched.get(user) is delivery:  # otherwise a later list has replaced this one
                    del self._watched[user]
                    if user in stale:
                        again.append(user)
            if again:
                # A block waits for one repair only, or a user who never stops clicking would stop the commits.
                position = self._replica.position if debt.repair else debt.position
                self._repairs.append(Debt(position, again, repair=True))
