"""Refused records. Each keeps its key and value, and its headers say why and where it came from."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import Consumer, Message, TopicPartition

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import MAX_MESSAGE_BYTES, consumer_config
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.producer import Acks, Outbox
from freshrecall.streams.kafka.refused import LOST, DeadLetter, Refused
from freshrecall.streams.kafka.scan import scan
from freshrecall.streams.kafka.topics import Topics

RESEND_BATCH = 10_000
KEPT_BYTES = MAX_MESSAGE_BYTES // 2 - 8192  # of a key, and of a value


def send_dead_letter(outbox: Outbox, topic: str, refused: Refused, acks: Acks | None = None) -> DeadLetter:
    names = ("cause", "detail", "topic", "partition", "offset", "arrived")
    headers = {name: str(getattr(refused, name))[:1000].encode(errors="backslashreplace") for name in names}
    key, value = (part and part[:KEPT_BYTES] for part in (refused.key, refused.value))
    outbox.send(topic, value, key, acks, headers=headers)
    return refused.summary(time.time())


class Stored(NamedTuple):
    refused: Refused
    time: float  # when it was refused, in epoch seconds
    partition: int  # on the dead letters topic
    offset: int
    resent: bool


class DeadLetters:
    """Reads the topic. For each cause, a consumer group's offsets remember how far records were sent again."""

    def __init__(self, cluster: Cluster, topics: Topics) -> None:
        self._cluster, self._topics = cluster, topics
        found = cluster.describe([topics.dead_letters])
        if not found:
            raise FreshrecallError(f"There is no topic {topics.dead_letters}. Check --prefix, or start a worker first")
        self._places = [(topics.dead_letters, n) for n in range(found[topics.dead_letters].partitions)]

    def _group(self, cause: str) -> str:
        return f"{self._cluster.settings.prefix}-resent-{cause}"

    def read(self, cause: str | None = None) -> Iterator[Stored]:
        """Oldest first, and each original once."""
        seen = set()
        resent: dict[str, list[int]] = {}
        starts = dict(enumerate(self._cluster.offsets(self._places, earliest=True)))
        for message in scan(self._cluster, self._topics.dead_letters, starts):
            refused = _refused(message)
            if refused is None or cause not in (None, refused.cause):
                continue
            # A crash between a dead letter and its journal block makes the next worker write it again.
            if (original := (refused.topic, refused.partition, refused.offset, refused.arrived)) in seen:
                continue
            seen.add(original)
            if refused.cause not in resent:
                commits = self._cluster.commits(self._places, self._group(refused.cause))
                resent[refused.cause] = [commit.offset for commit in commits]
            partition, offset = message.partition() or 0, message.offset() or 0
            done = offset < resent[refused.cause][partition]
            yield Stored(refused, message.timestamp()[1] / 1000, partition, offset, done)

    def resend(self, cause: str | None = None) -> int:
        """Sends each record that was not sent again before to the topic that it came from. Gives how many."""
        outbox, count = Outbox(self._cluster.settings, linger_ms=5), 0
        reached: dict[str, dict[int, int]] = {}
        inputs = self._topics.events, self._topics.catalog, self._topics.requests
        for letter in self.read(cause):
            refused = letter.refused
            if not letter.resent and refused.cause != LOST and refused.topic in inputs:
                outbox.send(refused.topic, refused.value, refused.key, timestamp=max(0, refused.arrived))
                reached.setdefault(refused.cause, {})[letter.partition] = letter.offset + 1
                count += 1
                if count % RESEND_BATCH == 0:
                    self._remember(outbox, reached)
        self._remember(outbox, reached)
        return count

    def _remember(self, outbox: Outbox, reached: dict[str, dict[int, int]]) -> None:
        if not outbox.flush(60):
            raise FreshrecallError("Kafka did not take the records within 60 s. Check the broker, and run this again")
        while reached:
            cause, offsets = reached.popitem()
            commits = [TopicPartition(self._topics.dead_letters, *place) for place in offsets.items()]
            with closing(Consumer(consumer_config(self._cluster.settings, self._group(cause)))) as consumer:
                consumer.commit(offsets=commits, asynchronous=False)


def _refused(message: Message) -> Refused | None:
    """None for a message that no worker wrote."""
    headers = dict(message.headers() or ()).items()
    text = {name: value.decode(errors="replace") for name, value in headers if isinstance(value, bytes)}
    try:
        place = text["topic"], int(text["partition"]), int(text["offset"])
        return Refused(text["cause"], text["detail"], *place, message.key(), message.value(), int(text["arrived"]))
    except (KeyError, ValueError):
        return None
