"""What a worker can tell of the whole deployment. It asks Kafka and its peers only while someone is looking."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from confluent_kafka import KafkaException

from freshrecall.ops.config.settings import Settings
from freshrecall.ops.monitoring.lag import LagProbe, LagReport
from freshrecall.ops.monitoring.shared_reading import SharedReading
from freshrecall.ops.monitoring.workers import ask_peers
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.dead_letters import DeadLetterTopic
from freshrecall.streams.kafka.refused import RECENT_LETTERS, DeadLetter
from freshrecall.streams.kafka.topics import topic_names

T = TypeVar("T")

LAG_SECONDS, SLOW_SECONDS = 0.5, 2.0  # for which a reading serves: of the lag, and of dead letters and peers


class StoredLetters(NamedTuple):
    newest: list[DeadLetter]
    total: int


class DeploymentView:
    """Its Kafka client is apart from the worker's, so it answers while the worker is still loading its model."""

    def __init__(self, settings: Settings) -> None:
        self.lag = SharedReading(partial(self._ask_kafka, self._measure), LAG_SECONDS)
        self.dead_letters = SharedReading(partial(self._ask_kafka, self._read_letters), SLOW_SECONDS)
        self.peers = SharedReading(partial(ask_peers, settings.worker.peers, settings.http.token), SLOW_SECONDS)
        self._kafka = settings.kafka
        self._extents: list[range] = []  # of the dead letters topic, when `_letters` was read
        self._letters = StoredLetters([], 0)

    @cached_property
    def _cluster(self) -> Cluster:
        return Cluster(self._kafka)

    @cached_property
    def _probe(self) -> LagProbe:
        return LagProbe(self._cluster)

    async def _ask_kafka(self, read: Callable[[], T]) -> T:
        cluster = self._cluster
        if not cluster.brokers:
            await asyncio.to_thread(cluster.connect, 0)  # one try, since the caller will ask again
        try:
            return await asyncio.to_thread(read)
        except KafkaException as error:
            raise FreshrecallError(f"Kafka does not answer: {error.args[0].str()}") from None

    def _measure(self) -> LagReport:
        return self._probe.measure()

    def _read_letters(self) -> StoredLetters:
        topic = DeadLetterTopic(self._cluster, topic_names(self._kafka))
        if (extents := topic.extents()) != self._extents:
            self._letters = StoredLetters(topic.newest(extents, RECENT_LETTERS), sum(map(len, extents)))
            self._extents = extents
        return self._letters
