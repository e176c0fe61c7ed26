"""The dead letters topic. A refused record keeps its key and value; headers give its cause and origin."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from operator import attrgetter
from typing import NamedTuple

from confluent_kafka import Consumer, Message, TopicPartition

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import MAX_MESSAGE_BYTES, consumer_config
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.producer import Acks, Producer
from freshrecall.streams.kafka.refused import LOST, SKIPPED, DeadLetter, Refused
from freshrecall.streams.kafka.scan import scan
from freshrecall.streams.kafka.topics import Topics

FIRST_TOPIC = "freshrecall.first_topic"  # a header
RESEND_BATCH = 10_000
FLUSH_SECONDS = 60
HEADER_CHARACTERS = 1000  # of each header
KEPT_BYTES = MAX_MESSAGE_BYTES // 2 - 8192  # of a key, and of a value, which leaves room for the headers


def first_topic(message: Message) -> str | None:
    """For a dead letter of another's topic that was sent again on ours, that topic, which says how to read it."""
    name = dict(headers).get(FIRST_TOPIC) if (headers := message.headers()) else None
    return name.decode(errors="replace") if isinstance(name, bytes) else None


def send_dead_letter(producer: Producer, topic: str, refused: Refused, acks: Acks | None = None) -> DeadLetter:
    names = ("cause", "detail", "topic", "partition", "offset", "arrived", *["first_topic"] * bool(refused.first_topic))
    headers = {
        name: str(getattr(refused, name))[:HEADER_CHARACTERS].encode(errors="backslashreplace") for name in names
    }
    key, value = (part and part[:KEPT_BYTES] for part in (refused.key, refused.value))
    producer.send(topic, value, key, acks, headers=headers)
    return refused.summary(time.time())


def set_aside(cluster: Cluster, topics: Topics, records: Mapping[tuple[str, int], list[int]], detail: str) -> int:
    """Copies input records, given as offsets by partition, to dead letters. Gives how many Kafka still had."""
    producer, count = Producer(cluster.settings, linger_ms=5), 0
    for (topic, partition), offsets in records.items():
        wanted, last = set(offsets), max(offsets)
        for message in scan(cluster, topic, {partition: min(offsets)}):
            if (offset := message.offset() or 0) in wanted:
                original = message.key(), message.value(), message.timestamp()[1], first_topic(message)
                send_dead_letter(
                    producer, topics.dead_letters, Refused(SKIPPED, detail, topic, partition, offset, *original)
                )
                count += 1
            if offset >= last:
                break
    _flush(producer)
    return count


def _flush(producer: Producer) -> None:
    if not producer.flush(FLUSH_SECONDS):
        raise FreshrecallError(
            f"Kafka did not take the records within {FLUSH_SECONDS} s. Check the broker, and run this again"
        )


class StoredLetter(NamedTuple):
    refused: Refused
    time: float  # when it was refused, in epoch seconds
    partition: int  # on the dead letters topic
    offset: int
    resent: bool


class DeadLetterTopic:
    """Reads the topic. For each cause, a consumer group's offsets remember how far records were sent again."""

    def __init__(self, cluster: Cluster, topics: Topics) -> None:
        self._cluster, self._topics = cluster, topics
        found = cluster.describe([topics.dead_letters])
        if not found:
            raise FreshrecallError(f"There is no topic {topics.dead_letters}. Check --prefix, or start a worker first")
        self._partitions = [(topics.dead_letters, n) for n in range(found[topics.dead_letters].partitions)]

    def _group(self, cause: str) -> str:
        return f"{self._cluster.settings.prefix}-resent-{cause}"

    def read(self, cause: str | None = None) -> Iterator[StoredLetter]:
        """Oldest first, and each original once."""
        seen = set()
        resent: dict[str, list[int]] = {}
        starts = dict(enumerate(self._cluster.offsets(self._partitions, earliest=True)))
        for message in scan(self._cluster, self._topics.dead_letters, starts):
            refused = _parse(message)
            if refused is None or cause not in (None, refused.cause):
                continue
            # A crash between a dead letter and its journal block makes the next worker write it again.
            if (original := (refused.topic, refused.partition, refused.offset, refused.arrived)) in seen:
                continue
            seen.add(original)
            if refused.cause not in resent:
                commits = self._cluster.commits(self._partitions, self._group(refused.cause))
                resent[refused.cause] = [commit.offset for commit in commits]
            partition, offset = message.partition() or 0, message.offset() or 0
            done = offset < resent[refused.cause][partition]
            yield StoredLetter(refused, message.timestamp()[1] / 1000, partition, offset, done)

    def extents(self) -> list[range]:
        """The offsets that each partition holds."""
        return list(
            map(range, self._cluster.offsets(self._partitions, earliest=True), self._cluster.offsets(self._partitions))
        )

    def newest(self, extents: list[range], count: int) -> list[DeadLetter]:
        """Newest first. It reads no more than `count` messages of a partition."""
        starts = {partition: extent[-count:].start for partition, extent in enumerate(extents)}
        letters = [
            refused.summary(message.timestamp()[1] / 1000)
            for message in scan(self._cluster, self._topics.dead_letters, starts)
            if (refused := _parse(message))
        ]
        return sorted(letters, key=attrgetter("time"))[::-1][:count]

    def resend(self, cause: str | None = None) -> int:
        """Sends each record not yet sent again to its topic, or ours in place of another's. Gives how many."""
        producer, count = Producer(self._cluster.settings, linger_ms=5), 0
        reached: dict[str, dict[int, int]] = {}  # by cause and partition, the offset to commit
        for letter in self.read(cause):
            refused = letter.refused
            if not letter.resent and refused.cause != LOST and (topic := self._way_back(refused.topic)):
                first = refused.first_topic if topic == refused.topic else refused.topic
                headers = {FIRST_TOPIC: first} if first else {}
                producer.send(topic, refused.value, refused.key, timestamp=max(0, refused.arrived), headers=headers)
                reached.setdefault(refused.cause, {})[letter.partition] = letter.offset + 1
                count += 1
                if count % RESEND_BATCH == 0:
                    self._commit_resent(producer, reached)
        self._commit_resent(producer, reached)
        return count

    def _way_back(self, topic: str) -> str | None:
        topics = self._topics
        if topics.belongs_to_others(topic):
            return topics.catalog if topics.is_catalog(topic) else topics.events
        return topic if topic in (topics.events, topics.catalog, topics.requests) else None

    def _commit_resent(self, producer: Producer, reached: dict[str, dict[int, int]]) -> None:
        _flush(producer)
        while reached:
            cause, offsets = reached.popitem()
            commits = [
                TopicPartition(self._topics.dead_letters, partition, offset) for partition, offset in offsets.items()
            ]
            with closing(Consumer(consumer_config(self._cluster.settings, self._group(cause)))) as consumer:
                consumer.commit(offsets=commits, asynchronous=False)


def _parse(message: Message) -> Refused | None:
    """None for a message that no worker wrote."""
    headers = dict(message.headers() or ()).items()
    text = {name: value.decode(errors="replace") for name, value in headers if isinstance(value, bytes)}
    try:
        origin = text["topic"], int(text["partition"]), int(text["offset"])
        arrived, first = int(text["arrived"]), text.get("first_topic")
        return Refused(text["cause"], text["detail"], *origin, message.key(), message.value(), arrived, first)
    except (KeyError, ValueError):
        return None
