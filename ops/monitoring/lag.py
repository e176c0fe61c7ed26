"""Measures the workers' lag from Kafka alone, so it works when every worker is down."""

from __future__ import annotations

import time
from functools import cached_property

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from msgspec import Struct

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.cluster import Cluster, GroupOffsets
from freshrecall.streams.kafka.input_topics import InputTopics
from freshrecall.streams.kafka.topics import group_id, topic_names

READ_SECONDS = 10.0  # for reading the first unfinished record of every partition
ONE_BATCH_EACH = {
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_uncommitted",  # records behind an open transaction are waiting too
    "max.partition.fetch.bytes": 1024,
    "fetch.wait.max.ms": 10,
}


class PartitionLag(Struct):
    topic: str
    partition: int
    committed: int | None
    end: int
    records: int
    seconds: float  # the age of the first record that is not done
    expired: int  # records that retention deleted before they were done
    held: int  # records that an open transaction holds back


class LagReport(Struct):
    """The records that are not yet learned or lack their list, and the age of the oldest by its Kafka timestamp."""

    ts: int
    group: str
    records: int
    seconds: float
    expired: int
    partitions: list[PartitionLag]


class LagProbe:
    """The cluster must be connected. One thread may measure at a time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._settings = cluster, cluster.settings
        self._inputs = InputTopics(cluster, topic_names(cluster.settings))

    @cached_property
    def _consumer(self) -> Consumer:
        """It is kept, since each new one would connect and log in again."""
        return Consumer(consumer_config(self._settings, options=ONE_BATCH_EACH))

    def measure(self) -> LagReport:
        settings, topics = self._settings, topic_names(self._settings)
        try:
            inputs = self._inputs.find()
            offsets = self._cluster.group_offsets(inputs, group_id(settings))
            now = time.time()  # before the reading below, which must not count as lag
            written = self._first_times([p for p in offsets if p.lag])
        except KafkaException as error:
            raise FreshrecallError(f"Kafka at {settings.brokers} did not tell the lag: {error.args[0].str()}") from None
        if not any(p.topic == topics.events for p in offsets):
            raise FreshrecallError(f"There is no topic {topics.events}. Check --prefix, or start a worker to create it")
        partitions = [
            PartitionLag(
                topic=p.topic,
                partition=p.partition,
                committed=p.committed,
                end=p.high,
                records=p.lag,
                seconds=round(max(0.0, now - written.get((p.topic, p.partition), now)), 3),
                expired=0 if p.committed is None else max(0, p.low - p.committed),
                held=max(0, p.high - p.stable),
            )
            for p in sorted(offsets, key=lambda p: (topics.is_catalog(p.topic), p.topic, p.partition))
        ]
        return LagReport(
            ts=int(now * 1000),
            group=group_id(settings),
            records=sum(partition.records for partition in partitions),
            seconds=max(partition.seconds for partition in partitions),
            expired=sum(partition.expired for partition in partitions),
            partitions=partitions,
        )

    def _first_times(self, behind: list[GroupOffsets]) -> dict[tuple[str | None, int | None], float]:
        """When each partition's first unfinished record was written. Leaves out those that hold only markers."""
        times: dict[tuple[str | None, int | None], float] = {}
        if not behind:
            return times
        consumer = self._consumer
        consumer.assign([TopicPartition(p.topic, p.partition, p.high - p.lag) for p in behind])
        waiting: set[tuple[str | None, int | None]] = {(p.topic, p.partition) for p in behind}
        deadline = time.monotonic() + READ_SECONDS
        try:
            while waiting:
                message = consumer.poll(max(0.0, deadline - time.monotonic()))
                if message is None:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                error, key = message.error(), (message.topic(), message.partition())
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if key in waiting:
                    waiting.remove(key)
                    consumer.incremental_unassign([TopicPartition(str(key[0]), key[1] or 0)])
                    if not error and message.timestamp()[1] > 0:
                        times[key] = message.timestamp()[1] / 1000
        finally:
            consumer.unassign()
        return times
