"""The intake's membership of the consumer group: where each partition starts, fetching, and commits."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from itertools import groupby

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.intake.merge import BLOCK_RECORDS, Lane
from freshrecall.streams.journal.entries import Offsets, source_name
from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.cluster import DENIED, Cluster, patiently
from freshrecall.streams.kafka.refused import LOST, Refused
from freshrecall.streams.kafka.topics import Topics, group_id

log = logging.getLogger(__name__)

HELD_RECORDS, HELD_BYTES = 60_000, 16 << 20  # a partition this far ahead of the others is paused
NEAR = 100  # records; a partition this close to its end holds back no other
# librdkafka waits 500 ms after a failed fetch, so no record of a remade topic can come sooner than this after a check.
TOPIC_CHECK_SECONDS = 0.25
UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)


class StartOver(Exception):
    """The positions in memory can no longer be trusted. A new intake works them out again."""


class Inputs:
    def __init__(self, cluster: Cluster, topics: Topics, applied: Callable[[], Offsets]) -> None:
        self.owned: dict[tuple[str, int], Lane] = {}
        self.lanes: list[Lane] = []  # those ever owned, the catalogue's first
        self.notices: list[Refused] = []
        self.rebalances = 0
        self.fetched_at = 0.0
        self._cluster, self._topics, self._applied = cluster, topics, applied
        self._names = [topics.catalog, topics.events]
        self._ids = self._topic_ids()
        self._checked = time.monotonic()
        self._by_place: dict[tuple[str | None, int | None], Lane] = {}
        self._high: dict[Lane, int] = {}  # the end when it was assigned
        self._drained: dict[Lane, int] = {}  # the end when it last had nothing more to give
        self._done: dict[Lane, int] = {}  # lists are delivered up to here
        self._committed: dict[Lane, int] = {}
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
        self._consumer = Consumer(consumer_config(cluster.settings, group_id(cluster.settings)) | options)
        self._consumer.subscribe(self._names, on_assign=self._on_assign, on_revoke=self._on_revoke)

    def _topic_ids(self) -> dict[str, str]:
        return {name: topic.id for name, topic in patiently(lambda: self._cluster.describe(self._names)).items()}

    def _check_topics(self) -> None:
        asked = time.monotonic()
        if self._topic_ids() != self._ids:
            raise StartOver("an input topic was deleted or made again")
        self._checked = asked

    def _on_assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        self._check_topics()
        cluster, places = self._cluster, [(partition.topic, partition.partition) for partition in assigned]
        commits = patiently(lambda: cluster.commits(places, group_id(cluster.settings)))
        applied = self._applied()  # before the ends, which it must not exceed
        lows = patiently(lambda: cluster.offsets(places, earliest=True))
        highs = patiently(lambda: cluster.offsets(places))
        for place, commit, low, high in zip(places, commits, lows, highs, strict=True):
            lane = self.owned[place] = self._by_place.get(place) or self._new_lane(*place)
            self._position(lane, commit, applied.get(lane.source), low, high)
            self._high[lane], lane.waited, lane.paused = high, 0.0, False
            self._drained.pop(lane, None)
        consumer.assign([TopicPartition(*place, lane.next) for place, lane in self.owned.items()])
        consumer.resume(assigned)
        self.rebalances += 1

    def _new_lane(self, topic: str, partition: int) -> Lane:
        lane = Lane(topic, partition, source_name(self._ids[topic], partition), topic == self._topics.catalog)
        self._by_place[topic, partition] = lane
        self.lanes = sorted([*self.lanes, lane], key=lambda lane: not lane.is_catalog)
        return lane

    def _position(self, lane: Lane, commit: TopicPartition, reached: int | None, low: int, high: int) -> None:
        """Starts at the commit, since lists are owed from there. The engine drops what it has learned already."""
        lane.known = applied = reached or 0
        if applied > high:
            raise FreshrecallError(
                f"Partition {lane.partition} of {lane.topic} ends at offset {high}, but {applied} were learned: the "
                "broker lost records, and new ones would be taken for repeats. Delete the topic and make it again"
            )
        start, moved_by_hand = max(commit.offset, 0), commit.offset >= 0 and not commit.metadata
        if commit.metadata and commit.metadata != lane.source:
            start = 0  # committed for an earlier topic of this name
        elif not moved_by_hand:
            start = min(start, applied)  # a journal that was lost held records that were committed
        start = min(max(start, low), high)
        if start > lane.next:
            if reached is not None and start > max(applied, lane.after):
                self._report_gap(lane, max(applied, lane.after), start, moved_by_hand and start > low)
            lane.restart(start, after=min(start, applied))
            self._done.pop(lane, None)
        self._committed.pop(lane, None)

    def _report_gap(self, lane: Lane, start: int, end: int, on_purpose: bool) -> None:
        what = f"offsets {start} to {end - 1} of {lane.topic} partition {lane.partition}"
        if on_purpose:
            log.warning("skipping %s, because the group's offset was moved past them", what)
            return
        detail = f"{what} left retention before they were read. Send them again if you can, and raise the retention"
        log.error("%s", detail)
        self.notices.append(Refused(LOST, detail, lane.topic, lane.partition, start, None, None, 0))

    def _on_revoke(self, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        # Held records still go to the journal, so that each lane stays free of gaps if it comes back.
        self.commit()
        for lane in self.owned.values():
            lane.behind = False
        self.owned = {}

    def fetch(self, timeout: float, limit: int = 2 * BLOCK_RECORDS) -> None:
        """Waits for a message, and adds it and up to `limit` more to their lanes. Also serves rebalances."""
        started = self.fetched_at = time.monotonic()
        first = self._consumer.poll(timeout)
        messages = [] if first is None else [first, *self._consumer.consume(limit, 0)]
        if messages and time.monotonic() - self._checked > TOPIC_CHECK_SECONDS:
            self._check_topics()
        for lane in self.owned.values():
            lane.waited += time.monotonic() - started
        signals = [(message, error) for message in messages if (error := message.error()) is not None]
        records = [message for message in messages if message.error() is None] if signals else messages
        for topic, of_topic in groupby(records, Message.topic):
            for partition, of_partition in groupby(of_topic, Message.partition):
                lane = self._by_place[topic, partition]
                lane.add(list(of_partition))
                self._drained.pop(lane, None)
        for message, error in signals:
            self._heed(self._by_place.get((message.topic(), message.partition())), error, message.offset() or 0)
        for lane in self.owned.values():
            self._pace(lane)

    def _heed(self, lane: Lane | None, error: KafkaError, offset: int) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            if lane and offset >= lane.next:  # it may be past the last record: markers and aborted records have offsets
                lane.next = offset
                self._drained[lane] = self._end(lane)
        elif error.code() in DENIED or error.code() in UNREADABLE:
            where = f"{lane.topic} partition {lane.partition} from offset {lane.next}" if lane else "the input topics"
            remedy = "Grant it to this user" if error.code() in DENIED else "Move the group's offset past the damage"
            raise FreshrecallError(f"Cannot read {where}: {error.str()}. {remedy}")
        elif error.code() == KafkaError._AUTO_OFFSET_RESET or error.fatal():
            raise StartOver(error.str())
        else:
            log.warning("%s", error.str())

    def _end(self, lane: Lane) -> int:
        """As of the last fetch."""
        return self._consumer.get_watermark_offsets(TopicPartition(lane.topic, lane.partition), cached=True)[1]

    def _pace(self, lane: Lane) -> None:
        place = TopicPartition(lane.topic, lane.partition, lane.next)
        end = self._end(lane)
        # An open transaction keeps a drained partition short of its end.
        lane.behind = self._drained.get(lane) != end and lane.next < max(self._high[lane], end - NEAR)
        fill = max(len(lane.held) / HELD_RECORDS, lane.size / HELD_BYTES)
        if lane.paused:
            lane.waited = 0.0
            if fill < 0.5:
                self._consumer.resume([place])
                self._consumer.seek(place)
                lane.paused = False
        elif fill > 1:
            self._consumer.pause([place])
            lane.paused = True

    def finish(self, lane: Lane, offset: int) -> None:
        if offset >= lane.start:  # an older block must not take back another worker's commit
            self._done[lane] = offset

    def commit(self) -> None:
        due = [lane for lane in self.owned.values() if self._done.get(lane) != self._committed.get(lane)]
        if due:
            offsets = [TopicPartition(lane.topic, lane.partition, self._done[lane], lane.source) for lane in due]
            self._consumer.commit(offsets=offsets, asynchronous=True)
            self._committed.update({lane: self._done[lane] for lane in due})

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        if error or any(partition.error for partition in partitions):
            self._committed.clear()

    def close(self) -> None:
        """Commits, and leaves the group."""
        self.commit()
        self._consumer.close()
