"""Reads part of a topic once, outside any consumer group."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.cluster import Cluster, retry_while_away
from freshrecall.streams.kafka.errors import KafkaAway

SILENCE_SECONDS = 30.0  # without a message, after which the reading fails
BATCH_MESSAGES, BATCH_SECONDS = 1000, 0.02


def scan(cluster: Cluster, topic: str, starts: dict[int, int]) -> Iterator[Message]:
    """The messages of each partition in `starts`, from its offset there up to the end that it has now."""
    highs = retry_while_away(lambda: cluster.offsets((topic, partition) for partition in starts))
    ends = {partition: high for partition, high in zip(starts, highs, strict=True) if high > starts[partition]}
    if not ends:
        return
    options = {"auto.offset.reset": "earliest", "enable.partition.eof": True, "fetch.wait.max.ms": 50}
    with closing(Consumer(consumer_config(cluster.settings, options=options))) as consumer:
        consumer.assign([TopicPartition(topic, partition, starts[partition]) for partition in ends])
        heard = time.monotonic()
        while ends:
            for message in consumer.consume(BATCH_MESSAGES, BATCH_SECONDS):
                partition, offset, error = message.partition() or 0, message.offset() or 0, message.error()
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise FreshrecallError(f"Cannot read the topic {topic}: {error.str()}")
                if partition in ends:
                    if not error and offset < ends[partition]:
                        yield message
                    if error or offset + 1 >= ends[partition]:
                        del ends[partition]
                    heard = time.monotonic()
            if time.monotonic() - heard > SILENCE_SECONDS:
                raise KafkaAway(f"Cannot read the topic {topic}: Kafka sent nothing for {SILENCE_SECONDS:.0f} s")
