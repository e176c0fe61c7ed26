"""Which input topics exist, and where a new deployment begins in them."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import closing

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.cluster import Cluster, Topic
from freshrecall.streams.kafka.topics import Topics, group_id, is_pattern

LISTING_SECONDS = 5.0  # between listings of every topic, which are costly on a large cluster


class InputTopics:
    """Its calls raise KafkaException while the cluster is away."""

    def __init__(self, cluster: Cluster, topics: Topics) -> None:
        self._cluster, self._topics = cluster, topics
        self._named = [entry for entry in topics.inputs if not is_pattern(entry)]
        self._matched: list[str] = []
        self._listed_at = -LISTING_SECONDS

    def find(self, also: Iterable[str] = ()) -> dict[str, Topic]:
        """Those that exist. The topics in `also` are looked for in the same request."""
        if len(self._named) < len(self._topics.inputs) and time.monotonic() - self._listed_at > LISTING_SECONDS:
            self._matched = sorted(filter(self._topics.belongs_to_others, self._cluster.all_topics()))
            self._listed_at = time.monotonic()
        return self._cluster.describe(dict.fromkeys([*self._named, *self._matched, *also]))

    def commit_start(self) -> None:
        """Puts a new deployment's group where `kafka.start` says, in every topic of events.

        It is done once, in one commit, so that a crash does not move `latest`, and later partitions are read whole.
        """
        cluster, group = self._cluster, group_id(self._cluster.settings)
        if cluster.settings.start == "earliest":
            return
        events = {name: topic for name, topic in self.find().items() if not self._topics.is_catalog(name)}
        partitions = [(name, number) for name, topic in events.items() for number in range(topic.partitions)]
        if any(commit.offset >= 0 for commit in cluster.commits(partitions, group)):
            return
        starts = cluster.offsets(partitions, stable=True)
        with closing(Consumer(consumer_config(cluster.settings, group))) as consumer:
            if (since := cluster.settings.start_time()) is not None:
                asked = [TopicPartition(*partition, since) for partition in partitions]
                first = {(one.topic, one.partition): one for one in consumer.offsets_for_times(asked, cluster.timeout)}
                starts = [_first_or_end(first[key], end) for key, end in zip(partitions, starts, strict=True)]
            commits = [TopicPartition(*key, start) for key, start in zip(partitions, starts, strict=True)]
            consumer.commit(offsets=commits, asynchronous=False)


def _first_or_end(found: TopicPartition, end: int) -> int:
    if found.error:
        raise KafkaException(found.error)
    return end if found.offset == OFFSET_END else found.offset
