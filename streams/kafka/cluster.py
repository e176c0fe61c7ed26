"""What we ask of a Kafka cluster besides records: its topics, their offsets, and a group's progress."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import client_config, consumer_config
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.kafka.new_topics import REPLICAS, UNCLEAN_ELECTION, new_topic
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import Topics

T = TypeVar("T")

RETRY_SECONDS = 0.1
PATIENCE_SECONDS = 30.0  # for which a call is repeated: enough for a cluster to replace a broker that has died
REFRESH_SECONDS = 1.0  # between readings of the cluster's layout, while calls fail
NO_TOPIC_ID = "A" * 22  # what a broker without topic ids gives for every topic
CREATE_SECONDS = 30  # for the cluster to make a topic
CREATE_POLL_SECONDS = 0.02
DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
REMEDIES = {  # for connection errors that waiting will not cure
    KafkaError._AUTHENTICATION: "Check kafka.username, kafka.password and kafka.sasl_mechanism, or [kafka.oauth]",
    KafkaError._SSL: "Check kafka.tls and kafka.ca_file, and for mutual TLS kafka.cert_file",
}


class Topic(NamedTuple):
    id: str  # changes if the topic is deleted and made again. On a broker without topic ids it is the topic's name
    partitions: int
    replicas: int  # of the partition that has fewest


class GroupOffsets(NamedTuple):
    """A partition's first and next offsets, and how far a group has come in it."""

    topic: str
    partition: int
    low: int
    high: int
    stable: int  # an open transaction holds back the records from here on
    committed: int | None

    @property
    def lag(self) -> int:
        return max(0, self.high - max(self.low, self.committed or 0))


def retry_while_away(call: Callable[[], T]) -> T:
    """Repeats the call until the cluster answers. Raises KafkaAway if that takes too long."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return call()
        except KafkaException as error:
            if error.args[0].code() in DENIED:
                raise FreshrecallError(f"Kafka denies access: {error.args[0].str()}. Grant it to this user") from None
            if time.monotonic() > deadline:
                raise KafkaAway(
                    f"Kafka has not answered for {PATIENCE_SECONDS:.0f} s: {error.args[0].str()}. Check the brokers"
                ) from None
            time.sleep(RETRY_SECONDS)


class Cluster:
    """Call `connect` first. The other calls raise KafkaException while the cluster is away."""

    def __init__(self, settings: KafkaSettings, timeout: float = 5.0) -> None:
        self.settings = settings
        self.timeout = timeout
        self.brokers = 0  # counting those that are down, if they hold a replica
        self._last_error: KafkaError | None = None
        self._refreshed = 0.0
        self._readers: dict[str, Consumer] = {}  # by group: consumers that read its commits and never join it
        self._embedded = False
        config = client_config(settings, {"error_cb": self._on_error})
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
            # With TLS 1.3 a broker refuses a certificate after the handshake, which passes for a broken connection.
            remedy = error and REMEDIES.get(KafkaError._SSL if "SSL alert" in error.str() else error.code())
            if remedy or time.monotonic() > deadline:
                raise (FreshrecallError if remedy else KafkaAway)(
                    f"Cannot connect to Kafka at {self.settings.brokers}: {error.str() if error else 'no answer'}. "
                    + (remedy or "Check --brokers, and that the broker is running")
                )
        partitions = (partition for topic in metadata.topics.values() for partition in topic.partitions.values())
        self.brokers = len(set(metadata.brokers).union(*(partition.replicas for partition in partitions)))
        # librdkafka's in-memory broker has no controller and no topic ids, and makes any topic that is asked for.
        self._embedded = (metadata.cluster_id or "").startswith("mockCluster")
        self._id = metadata.cluster_id

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """The admin client goes on asking a dead broker until it reads the cluster's layout again."""
        try:
            yield
        except KafkaException:
            if time.monotonic() - self._refreshed > REFRESH_SECONDS:
                with suppress(KafkaException):
                    self._admin.list_topics(timeout=REFRESH_SECONDS)
                self._refreshed = time.monotonic()
            raise

    def all_topics(self) -> list[str]:
        """The names of those that this user may describe."""
        return list(self._admin.list_topics(timeout=self.timeout).topics)

    def describe(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        if self._embedded:
            listed = {name: self._admin.list_topics(name, self.timeout).topics[name] for name in names}
            return {name: Topic(f"{self._id}.{name}", len(topic.partitions), 1) for name, topic in listed.items()}
        self._admin.poll(0)  # connection errors queue up until they are polled
        found = {}
        answers = self._admin.describe_topics(TopicCollection(list(names)), request_timeout=self.timeout)
        for name, answer in answers.items():
            if _code(answer.exception()) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise FreshrecallError(f"Kafka denies access to the topic {name}. Grant it to this user")
            if _code(answer.exception()) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                with self._asking():
                    topic = answer.result()
                topic_id = name if str(topic.topic_id) == NO_TOPIC_ID else str(topic.topic_id)
                replicas = min((len(partition.replicas) for partition in topic.partitions), default=0)
                found[name] = Topic(topic_id, len(topic.partitions), replicas)
        return found

    def create_missing(self, topics: Topics) -> dict[str, Topic]:
        """Returns once every topic exists. Those that did already are left as they are."""
        names, deadline = topics.names(), time.monotonic() + PATIENCE_SECONDS + CREATE_SECONDS
        found = retry_while_away(lambda: self.describe(names))
        missing = [name for name in names if name not in found]
        retry_while_away(lambda: self._create(missing, topics))
        while absent := set(names) - set(found):
            if time.monotonic() > deadline:
                raise KafkaAway(f"The topic {min(absent)} was created, but has not appeared. Check the brokers")
            time.sleep(CREATE_POLL_SECONDS)
            found = retry_while_away(lambda: self.describe(names))
        return found

    def _create(self, names: list[str], topics: Topics) -> None:
        """A broker that is down is not listed, but can be given replicas. So the full number is asked for first."""
        replicas, optional = self.settings.replication or REPLICAS, {UNCLEAN_ELECTION: "false"}
        fewest = self.settings.replication or min(REPLICAS, self.brokers)
        while names:
            wanted = [new_topic(name, topics, self.settings, replicas, optional) for name in names]
            answers = self._admin.create_topics(
                wanted, request_timeout=2 * CREATE_SECONDS, operation_timeout=CREATE_SECONDS
            )
            failures = {name: answer.exception() for name, answer in answers.items()}
            names = [name for name in names if _code(failures[name]) not in (None, KafkaError.TOPIC_ALREADY_EXISTS)]
            if not names:
                return
            code = _code(failures[names[0]])
            if code == KafkaError.INVALID_REPLICATION_FACTOR and replicas > fewest:
                replicas = fewest
            elif code in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG) and optional:
                optional = {}  # hosted clusters keep some settings to themselves
            elif code in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT):
                with self._asking():
                    answers[names[0]].result()
            else:
                short = code == KafkaError.INVALID_REPLICATION_FACTOR
                raise FreshrecallError(
                    f"Cannot create the topic {names[0]}: {failures[names[0]].args[0].str()}"  # type: ignore[union-attr]
                    + short * ". Start every broker, or set kafka.replication"
                )

    def configs(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """The settings of those of the topics whose settings this user may read."""
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        if self._embedded or not resources:
            return {}
        unreadable = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.UNKNOWN_TOPIC_OR_PART)
        with self._asking():
            return {
                resource.name: {key: entry.value for key, entry in answer.result().items() if entry.value is not None}
                for resource, answer in self._admin.describe_configs(resources, request_timeout=self.timeout).items()
                if _code(answer.exception()) not in unreadable
            }

    def offsets(
        self, partitions: Iterable[tuple[str, int]], *, earliest: bool = False, stable: bool = False
    ) -> list[int]:
        """Each partition's next offset, or its first, or the first of an open transaction if it has one."""
        spec = OffsetSpec.earliest() if earliest else OffsetSpec.latest()  # type: ignore[no-untyped-call]
        if not (asked := [TopicPartition(*partition) for partition in partitions]):
            return []
        isolation = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        with self._asking():
            answers = self._admin.list_offsets(
                dict.fromkeys(asked, spec), isolation_level=isolation, request_timeout=self.timeout
            )
            offsets = [answers[partition].result().offset for partition in asked]
            for partition, offset in zip(asked, offsets, strict=True):
                if offset < 0:  # librdkafka gives this, and no error, while the leader is away
                    cause = f"partition {partition.partition} of {partition.topic} has no leader that answers"
                    raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, cause))
        return offsets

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
        if _code(answer.exception()) == KafkaError.GROUP_ID_NOT_FOUND:
            return 0
        with self._asking():
            return len(answer.result().members)

    def group_offsets(self, topics: dict[str, Topic], group: str) -> list[GroupOffsets]:
        """Where the group stands in each partition of the topics."""
        partitions = [(name, n) for name, topic in topics.items() for n in range(topic.partitions)]
        commits = [commit.offset if commit.offset >= 0 else None for commit in self.commits(partitions, group)]
        lows, highs = self.offsets(partitions, earliest=True), self.offsets(partitions)
        stables = self.offsets(partitions, stable=True)  # asked last, so that it is below the end only if it is held
        columns = zip(partitions, lows, highs, stables, commits, strict=True)
        return [GroupOffsets(*partition, low, high, stable, commit) for partition, low, high, stable, commit in columns]


def _code(error: BaseException | None) -> int | None:
    return error.args[0].code() if isinstance(error, KafkaException) else None
