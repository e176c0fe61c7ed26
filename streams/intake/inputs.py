"""The intake's membership of the consumer group: where each partition starts, fetching, and commits."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from itertools import groupby

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.intake.merge import BLOCK_RECORDS, PartitionBuffer
from freshrecall.streams.journal.entries import Offsets
from freshrecall.streams.journal.sources import is_by_id, source_name, successor
from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.cluster import DENIED, Cluster, retry_while_away
from freshrecall.streams.kafka.input_topics import InputTopics
from freshrecall.streams.kafka.refused import LOST, Refused
from freshrecall.streams.kafka.topics import Topics, group_id

log = logging.getLogger(__name__)

HELD_RECORDS, HELD_BYTES = 60_000, 16 << 20  # a partition this far ahead of the others is paused
RESUME_FILL = 0.5  # of those limits, below which it is fetched again
NEAR_END_RECORDS = 100  # a partition this close to its end holds back no other
# librdkafka waits 500 ms after a failed fetch, so no record of a remade topic can come sooner than this after a check.
TOPIC_CHECK_SECONDS = 0.2
UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)
CANNOT_JOIN = {  # with the remedies
    KafkaError.INVALID_SESSION_TIMEOUT: (
        "Set kafka.session_timeout between the broker's group.min.session.timeout.ms (6 s, unless it was changed) "
        "and its group.max.session.timeout.ms"
    ),
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "Another program uses this group. Stop it, or use another --prefix",
    KafkaError.GROUP_MAX_SIZE_REACHED: "Raise the broker's group.max.size",
}
REMADE = "an input topic was made, deleted or made again"


class StartOver(Exception):
    """The positions in memory can no longer be trusted. A new intake works them out again."""


class Inputs:
    def __init__(self, cluster: Cluster, topics: Topics, applied: Callable[[], Offsets]) -> None:
        self.owned: dict[tuple[str, int], PartitionBuffer] = {}
        self.buffers: list[PartitionBuffer] = []  # those ever owned, the catalogue's first
        self.notices: list[Refused] = []  # of records that left retention unread; they go to dead letters
        self.rebalances = 0
        self.fetched_at = 0.0
        self._cluster, self._topics, self._applied = cluster, topics, applied
        self._finder = InputTopics(cluster, topics)
        self._ids = retry_while_away(self._topic_ids)
        self._remade = False
        threading.Thread(target=self._watch_topics, name="topics", daemon=True).start()
        self._by_partition: dict[tuple[str | None, int | None], PartitionBuffer] = {}
        self._high: dict[PartitionBuffer, int] = {}  # the end when it was assigned
        self._drained: dict[PartitionBuffer, int] = {}  # the end when it last had nothing more to give
        self._done: dict[PartitionBuffer, int] = {}  # lists are delivered up to here
        self._committed: dict[PartitionBuffer, int] = {}
        timeout_ms = int(cluster.settings.session_timeout * 1000)
        options = {
            "partition.assignment.strategy": "roundrobin",  # spreads each topic, not just their sum
            "session.timeout.ms": timeout_ms,
            "heartbeat.interval.ms": min(500, timeout_ms // 3),
            "max.poll.interval.ms": max(60_000, timeout_ms),
            "topic.metadata.refresh.interval.ms": 3000,  # finds added partitions
            "enable.partition.eof": True,
            "enable.auto.offset.store": False,
            # The broker gathers for a few ms. Answering for each record that arrives would cost it half a core.
            "fetch.wait.max.ms": 7,
            "fetch.min.bytes": 16_384,
            "queued.min.messages": 50_000,
            "on_commit": self._on_commit,
        }
        self._consumer = Consumer(consumer_config(cluster.settings, group_id(cluster.settings), options))
        names = sorted({topics.catalog, topics.events, *self._ids})
        self._consumer.subscribe(names, on_assign=self._on_assign, on_revoke=self._on_revoke)

    def _topic_ids(self) -> dict[str, str]:
        return {name: topic.id for name, topic in self._finder.find().items()}

    def compacted_catalogs(self) -> set[str]:
        configs = retry_while_away(lambda: self._cluster.configs(filter(self._topics.is_catalog, self._ids)))
        return {name for name, config in configs.items() if "compact" in config.get("cleanup.policy", "")}

    def _watch_topics(self) -> None:
        """Has a thread of its own, so that fetching goes on while the broker that is asked does not answer."""
        while not self._remade:
            time.sleep(TOPIC_CHECK_SECONDS)
            with contextlib.suppress(KafkaException, FreshrecallError):  # the worker's watch reports these
                self._remade = self._topic_ids() != self._ids

    def _on_assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        if retry_while_away(self._topic_ids) != self._ids:
            raise StartOver(REMADE)
        cluster, keys = self._cluster, [(partition.topic, partition.partition) for partition in assigned]
        commits = retry_while_away(lambda: cluster.commits(keys, group_id(cluster.settings)))
        applied = self._applied()  # read before the partitions' ends, so that it cannot be past them
        lows = retry_while_away(lambda: cluster.offsets(keys, earliest=True))
        highs = retry_while_away(lambda: cluster.offsets(keys))
        for key, commit, low, high in zip(keys, commits, lows, highs, strict=True):
            buffer = self.owned[key] = self._by_partition.get(key) or self._new_buffer(commit, applied, high)
            self._choose_start(buffer, commit, applied.get(buffer.source), low, high)
            self._high[buffer], buffer.waited, buffer.paused = high, 0.0, False
            self._drained.pop(buffer, None)
        consumer.assign([TopicPartition(*key, buffer.next) for key, buffer in self.owned.items()])
        consumer.resume(assigned)
        self.rebalances += 1

    def _new_buffer(self, commit: TopicPartition, applied: Offsets, high: int) -> PartitionBuffer:
        topic, partition, own_events = commit.topic, commit.partition, commit.topic == self._topics.events
        source = source_name(topic, self._ids[topic], partition, {*applied, commit.metadata}, own_events)
        # Deleting a topic deletes its commits. Without an id, only that tells it from a topic that lost records.
        if applied.get(source, 0) > high and commit.offset < 0 and not is_by_id(source, topic, self._ids[topic]):
            log.warning("%s was made again, so partition %d is read from its start", topic, partition)
            source = successor(source)
        buffer = PartitionBuffer(topic, partition, source, self._topics.is_catalog(topic))
        self._by_partition[topic, partition] = buffer
        self.buffers = sorted([*self.buffers, buffer], key=lambda buffer: not buffer.is_catalog)
        return buffer

    def _choose_start(
        self, buffer: PartitionBuffer, commit: TopicPartition, reached: int | None, low: int, high: int
    ) -> None:
        """Starts at the commit, since lists are owed from there. The engine drops what it has learned already.

        `reached` is the offset that the engine will apply next, if it has met this source. Our commits name their
        source in the metadata, so one without metadata was made by a person.
        """
        buffer.journaled = applied = reached or 0
        if applied > high:
            raise FreshrecallError(
                f"Partition {buffer.partition} of {buffer.topic} ends at offset {high}, but {applied} were learned: "
                "the broker lost records, and new ones would be taken for repeats. Delete the topic and make it again"
            )
        start, moved_by_hand = max(commit.offset, 0), commit.offset >= 0 and not commit.metadata
        if commit.metadata and commit.metadata != buffer.source:
            start = 0  # committed for an earlier topic of this name
        elif not moved_by_hand:
            start = min(start, applied)  # a journal that was lost held records that were committed
        start = min(max(start, low), high)
        if start > buffer.next:
            if reached is not None and start > max(applied, buffer.after):
                self._report_gap(buffer, max(applied, buffer.after), start, moved_by_hand and start > low)
            buffer.restart(start, after=min(start, applied))
            self._done.pop(buffer, None)
        self._committed.pop(buffer, None)

    def _report_gap(self, buffer: PartitionBuffer, start: int, end: int, on_purpose: bool) -> None:
        what = f"offsets {start} to {end - 1} of {buffer.topic} partition {buffer.partition}"
        if on_purpose:
            log.warning("skipping %s, because the group's offset was moved past them", what)
            return
        detail = f"{what} left retention before they were read. Send them again if you can, and raise the retention"
        log.error("%s", detail)
        self.notices.append(Refused(LOST, detail, buffer.topic, buffer.partition, start, None, None, 0))

    def _on_revoke(self, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        # Held records still go to the journal, so that each buffer stays free of gaps if it comes back.
        self.commit()
        for buffer in self.owned.values():
            buffer.behind = False
        self.owned = {}

    def fetch(self, timeout: float, limit: int = 2 * BLOCK_RECORDS) -> None:
        """Waits for a message, and adds it and up to `limit` more to their buffers. Also serves rebalances."""
        started = self.fetched_at = time.monotonic()
        first = self._consumer.poll(timeout)
        messages = [] if first is None else [first, *self._consumer.consume(limit, 0)]
        if self._remade:
            raise StartOver(REMADE)
        for buffer in self.owned.values():
            buffer.waited += time.monotonic() - started
        errors = [(message, error) for message in messages if (error := message.error()) is not None]
        records = [message for message in messages if message.error() is None] if errors else messages
        for topic, of_topic in groupby(records, Message.topic):
            for partition, of_partition in groupby(of_topic, Message.partition):
                buffer = self._by_partition[topic, partition]
                buffer.add(list(of_partition))
                self._drained.pop(buffer, None)
        for message, error in errors:
            self._on_error(self._by_partition.get((message.topic(), message.partition())), error, message.offset() or 0)
        for buffer in self.owned.values():
            self._throttle(buffer)

    def _on_error(self, buffer: PartitionBuffer | None, error: KafkaError, offset: int) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            # The end may be past the last record, since markers and aborted records have offsets too.
            if buffer and offset >= buffer.next:
                buffer.next = offset
                self._drained[buffer] = self._end(buffer)
        elif error.code() in DENIED or error.code() in UNREADABLE:
            where = "the input topics"
            if buffer:
                where = f"{buffer.topic} partition {buffer.partition} from offset {buffer.next}"
            remedy = "Grant it to this user" if error.code() in DENIED else "Move the group's offset past the damage"
            raise FreshrecallError(f"Cannot read {where}: {error.str()}. {remedy}")
        elif remedy := CANNOT_JOIN.get(error.code(), ""):
            raise FreshrecallError(f"Cannot join the group {group_id(self._cluster.settings)}: {error.str()}. {remedy}")
        elif error.code() == KafkaError._AUTO_OFFSET_RESET or error.fatal():
            raise StartOver(error.str())
        else:
            log.warning("%s", error.str())

    def _end(self, buffer: PartitionBuffer) -> int:
        """As of the last fetch."""
        return self._consumer.get_watermark_offsets(TopicPartition(buffer.topic, buffer.partition), cached=True)[1]

    def _throttle(self, buffer: PartitionBuffer) -> None:
        """Notes whether the broker has more, and pauses a partition whose buffer is full."""
        position = TopicPartition(buffer.topic, buffer.partition, buffer.next)
        end = self._end(buffer)
        # An open transaction keeps a drained partition short of its end.
        drained = self._drained.get(buffer) == end
        buffer.behind = not drained and buffer.next < max(self._high[buffer], end - NEAR_END_RECORDS)
        fill = max(len(buffer.held) / HELD_RECORDS, buffer.size / HELD_BYTES)
        if buffer.paused:
            buffer.waited = 0.0
            if fill < RESUME_FILL:
                self._consumer.resume([position])
                self._consumer.seek(position)
                buffer.paused = False
        elif fill > 1:
            self._consumer.pause([position])
            buffer.paused = True

    def finish(self, buffer: PartitionBuffer, offset: int) -> None:
        """Notes that lists are delivered up to `offset`, for the next `commit`."""
        if offset >= buffer.start:  # an older block must not take back another worker's commit
            self._done[buffer] = offset

    def commit(self) -> None:
        due = [buffer for buffer in self.owned.values() if self._done.get(buffer) != self._committed.get(buffer)]
        if due:
            offsets = [
                TopicPartition(buffer.topic, buffer.partition, self._done[buffer], buffer.source) for buffer in due
            ]
            self._consumer.commit(offsets=offsets, asynchronous=True)
            self._committed.update({buffer: self._done[buffer] for buffer in due})

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        if error or any(partition.error for partition in partitions):
            self._committed.clear()

    def close(self) -> None:
        """Commits, and leaves the group."""
        self.commit()
        self._consumer.close()
