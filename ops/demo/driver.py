"""Plays a producer and a ranker at once: sends the traffic, and reads the followed user's lists."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from freshrecall.models.records import CandidateList, Events
from freshrecall.ops.demo.deployment import PARTITIONS, TOPICS, DemoDeployment
from freshrecall.ops.demo.traffic import Traffic
from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.sender import Sender

MAX_LAG = 10_000  # records; the embedded broker drops what lies 5 MiB back in a partition
STATUS_SECONDS, STARTING_STATUS_SECONDS = 0.5, 0.05  # between calls to /status
ROWS = 10  # clicks and candidates on the screen
KEPT_RATES = 40
LISTS_AT_ONCE = 5000
TICK_SECONDS = 0.01


class Driver:
    def __init__(self, deployment: DemoDeployment, traffic: Traffic, on_first_list: Callable[[], None]) -> None:
        self.deployment, self.traffic, self._on_first_list = deployment, traffic, on_first_list
        self.status: dict[str, Any] = {}
        self.clicks: deque[str] = deque(maxlen=ROWS)  # the followed user's, newest first
        self.user: str | None = None
        self.candidates: CandidateList | None = None
        self.fresh: set[str] = set()  # candidates that were not on the screen with the previous list
        self.answered = ""  # the newest click when that list came
        self.lists = 0
        self.events = 0
        self.rates: deque[float] = deque(maxlen=KEPT_RATES)  # events learned a second, at each /status
        self._sent = 0
        self._done = 0  # records known to be dealt with
        self._polled = time.monotonic()
        self._sender = Sender(deployment.kafka)
        options = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 10, "log_level": 0}
        self._consumer = Consumer(consumer_config(deployment.kafka, options=options))
        self._consumer.assign([TopicPartition(TOPICS.candidates, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])

    def send(self, total: int) -> None:
        """Brings the number of records sent up to `total`, unless the worker is far behind."""
        count = min(total, self._done + MAX_LAG) - self._sent
        if count <= 0 or self.traffic.finished:
            return
        records = self.traffic.take(count)
        self._sender.send(records)
        self._sent += count
        if self.user != self.traffic.followed:
            self.user, self.candidates = self.traffic.followed, None
            self.clicks.clear()
        for events in records:
            if isinstance(events, Events):
                self.events += len(events)
                self.clicks.extendleft(i for u, i in zip(events.users, events.items, strict=True) if u == self.user)

    def listen(self) -> None:
        """Reads lists for TICK_SECONDS, and then /status if that is due."""
        key = (self.user or "").encode()
        for message in self._consumer.consume(LISTS_AT_ONCE, TICK_SECONDS):
            if value := not message.error() and message.value():
                self.lists += 1
                if self.lists == 1:
                    self._on_first_list()
                if message.key() == key:
                    before = self.candidates.items[:ROWS] if self.candidates else []
                    self.candidates = msgspec.json.decode(value, type=CandidateList)
                    self.answered = self.clicks[0] if self.clicks else ""
                    self.fresh = set(self.candidates.items) - set(before)
        if time.monotonic() - self._polled > (STATUS_SECONDS if self._sent else STARTING_STATUS_SECONDS):
            self.poll()

    def poll(self) -> None:
        before, since = self.status, self._polled
        self._sender.flush()  # so that the lag counts all that was sent
        self.status, self._polled = self.deployment.status(), time.monotonic()
        if self.status.get("ready"):
            self._done = self._sent - self.status["lag"]
            if self._sent and before.get("ready"):
                self.rates.append((self.status["events"] - before["events"]) / (self._polled - since))

    def close(self) -> None:
        self._consumer.close()
