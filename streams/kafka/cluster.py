"""What we ask of a Kafka cluster besides records: its topics, their offsets, and a group's progress."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import client_config, consumer_config
from freshrecall.streams.kafka.new_topics import new_topic
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import Topics

T = TypeVar("T")

RETRY_SECONDS = 0.1
CREATE_SECONDS = 30  # for the cluster to make a topic, and again for the topic to appear
CREATE_POLL_SECONDS = 0.02
DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
REMEDIES = {  # for connection errors that waiting will not cure
    KafkaError._AUTHENTICATION: "Check kafka.username, kafka.password and kafka.sasl_mechanism",
    KafkaError._SSL: "Check kafka.tls and kafka.ca_file",
}


class Topic(NamedTuple):
    id: str  # changes if the topic is deleted and made again
    partitions: int


class GroupOffsets(NamedTuple):
    """A partition's first and next offsets, and how far a group has come in it."""

    topic: str
    partition: int
    low: int
    high: int
    committed: int | None

    @property
    def lag(self) -> int:
        return max(0, self.high - max(self.low, self.committed or 0))


def retry_while_away(call: Callable[[], T]) -> T:
    """Repeats the call until the cluster answers. Only a denial of access is raised."""
    while True:
        try:
            return call()
        except KafkaException as error:
            if error.args[0].code() in DENIED:
                raise FreshrecallError(f"Kafka denies access: {error.args[0].str()}. Grant it to this user") from None
            time.sleep(RETRY_SECONDS)


class Cluster:
    """Call `connect` first. The other calls raise KafkaException while the cluster is away."""

    def __init__(self, settings: KafkaSettings, timeout: float = 5.0) -> None:
        self.settings = settings
        self.timeout = timeout
        self._last_error: KafkaError | None = None
        self._broker_count = 0
        self._readers: dict[str, Consumer] = {}  # by group: consumers that read its commits and never join it
        self._embedded = False
        config = client_config(settings)
        config["error_cb"] = self._on_error
        try:
            self._admin = AdminClient(config)
        except KafkaException as error:
            raise FreshrecallError(f"The Kafka settings cannot be used: {error.args[0].str()}") from None

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error

    def connection_error(self) -> str | None:
        """Why the last connection failed."""
        self._admin.poll(0)
        return None if self._last_error is None else self._last_error.str()

    def connect(self, timeout: float = 10.0) -> None:
        deadline = time.monotonic() + timeout
        while True:
            try:
                metadata = self._admin.list_topics(timeout=1)
                break
            except KafkaException:
                self._admin.poll(0)
            error = self._last_error
            remedy = error and REMEDIES.get(error.code())
            if remedy or time.monotonic() > deadline:
                raise FreshrecallError(
                    f"Cannot connect to Kafka at {self.settings.brokers}: {error.str() if error else 'no answer'}. "
                    + (remedy or "Check --brokers, and that the broker is running")
                )
        self._broker_count = len(metadata.brokers)
        # librdkafka's in-memory broker has no controller and no topic ids, and makes any topic that is asked for.
        self._embedded = (metadata.cluster_id or "").startswith("mockCluster")
        self._id = metadata.cluster_id

    def describe(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        if self._embedded:
            listed = {name: self._admin.list_topics(name, self.timeout).topics[name] for name in names}
            return {name: Topic(f"{self._id}.{name}", len(topic.partitions)) for name, topic in listed.items()}
        self._admin.poll(0)  # connection errors queue up until they are polled
        found = {}
        answers = self._admin.describe_topics(TopicCollection(list(names)), request_timeout=self.timeout)
        for name, answer in answers.items():
            try:
                topic = answer.result()
                found[name] = Topic(str(topic.topic_id), len(topic.partitions))
            except KafkaException as error:
                if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise FreshrecallError(f"Kafka denies access to the topic {name}. Grant it to this user") from None
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
        return found

    def create_missing(self, topics: Topics) -> dict[str, Topic]:
        """Returns once every topic exists. Those that did already are left as they are."""
        names = topics.names()
        found = self.describe(names)
        if missing := [
            new_topic(name, topics, self.settings, self._broker_count) for name in names if name not in found
        ]:
            answers = self._admin.create_topics(
                missing, request_timeout=2 * CREATE_SECONDS, operation_timeout=CREATE_SECONDS
            )
            for name, answer in answers.items():
                error = answer.exception()
                if isinstance(error, KafkaException) and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise FreshrecallError(f"Cannot create the topic {name}: {error.args[0].str()}")
        deadline = time.monotonic() + CREATE_SECONDS
        while absent := set(names) - set(found):
            if time.monotonic() > deadline:
                raise FreshrecallError(
                    f"The topic {min(absent)} was created, but has not appeared after {CREATE_SECONDS} s"
                )
            time.sleep(CREATE_POLL_SECONDS)
            found = self.describe(names)
        return found

    def uncompacted(self, names: Iterable[str]) -> list[str]:
        """Those of the topics that are known not to be compacted."""
        if self._embedded:
            return []
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        return [
            resource.name
            for resource, answer in self._admin.describe_configs(resources, request_timeout=self.timeout).items()
            if not answer.exception() and "compact" not in answer.result()["cleanup.policy"].value
        ]

    def offsets(self, partitions: Iterable[tuple[str, int]], *, earliest: bool = False) -> list[int]:
        """Each partition's next offset, or its first."""
        spec = OffsetSpec.earliest() if earliest else OffsetSpec.latest()  # type: ignore[no-untyped-call]
        asked = [TopicPartition(*partition) for partition in partitions]
        answers = self._admin.list_offsets(dict.fromkeys(asked, spec), request_timeout=self.timeout) if asked else {}
        return [answers[partition].result().offset for partition in asked]

    def commits(self, partitions: Iterable[tuple[str, int]], group: str) -> list[TopicPartition]:
        """What the group has committed for each partition; the offset is negative if nothing."""
        asked = [TopicPartition(*partition) for partition in partitions]
        if not asked:
            return []
        # The admin client has this call too, but librdkafka aborts the process if the coordinator goes away during it.
        if group not in self._readers:
            self._readers[group] = Consumer(consumer_config(self.settings, group))
        self._readers[group].poll(0)
        commits = self._readers[group].committed(asked, self.timeout)
        for commit in commits:
            if commit.error:
                raise KafkaException(commit.error)
        by_partition = {(commit.topic, commit.partition): commit for commit in commits}
        return [by_partition[one.topic, one.partition] for one in asked]

    def members(self, group: str) -> int:
        """How many consumers are in the group."""
        answer = self._admin.describe_consumer_groups([group], request_timeout=self.timeout)[group]
        try:
            return len(answer.result().members)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return 0
            raise

    def group_offsets(self, names: Iterable[str], group: str) -> list[GroupOffsets]:
        """Where the group stands in each partition of those of the topics that exist."""
        partitions = [(name, n) for name, topic in self.describe(names).items() for n in range(topic.partitions)]
        commits = [commit.offset if commit.offset >= 0 else None for commit in self.commits(partitions, group)]
        columns = zip(
            partitions, self.offsets(partitions, earliest=True), self.offsets(partitions), commits, strict=True
        )
        return [GroupOffsets(*partition, low, high, committed) for partition, low, high, committed in columns]
