"""How much of a log Kafka has acknowledged, kept in Kafka, where a later `send` from any machine finds it.

It is the metadata of an offset that a consumer group commits, so it goes when the topic does.
"""

from __future__ import annotations

import msgspec
from confluent_kafka import Consumer, TopicPartition
from msgspec import Struct

from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.cluster import Cluster, Topic, retry_while_away


class Mark(Struct, frozen=True):
    topic_id: str
    topic_end: int  # the sum of the topic's offsets before any of the log was sent
    salt: str = ""  # in the ids of a log that is sent again on purpose
    count: int = 0  # of the log's first records
    digest: str = ""  # of those records
    tables: str = ""  # the digest of the tables of features that were sent ahead of them
    portable: bool = True  # see `wire.identity`
    finished: bool = False


class Bookmark:
    """Close it after use."""

    def __init__(self, cluster: Cluster, name: str, topic: Topic, log_key: str) -> None:
        self._cluster, self._name, self._topic = cluster, name, topic
        self.group = f"{cluster.settings.prefix}-send-{log_key}"
        self._consumer = Consumer(consumer_config(cluster.settings, self.group))

    def blank(self) -> Mark:
        """For a log that is begun now."""
        ends = retry_while_away(lambda: self._cluster.offsets((self._name, n) for n in range(self._topic.partitions)))
        return Mark(self._topic.id, sum(ends))

    def read(self) -> Mark | None:
        (commit,) = retry_while_away(lambda: self._cluster.commits([(self._name, 0)], self.group))
        mark = msgspec.json.decode(commit.metadata, type=Mark) if commit.metadata else None
        return mark if mark and mark.topic_id == self._topic.id else None

    def write(self, mark: Mark) -> None:
        commit = TopicPartition(self._name, 0, 0, msgspec.json.encode(mark).decode())
        retry_while_away(lambda: self._consumer.commit(offsets=[commit], asynchronous=False))

    def close(self) -> None:
        self._consumer.close()
