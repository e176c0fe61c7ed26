"""Polls the cluster from a thread: the journal's end, the group's lag, and topics that come and go."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque

from confluent_kafka import KafkaException

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.journal.entries import Offsets, source_name
from freshrecall.streams.kafka.cluster import Cluster, GroupOffsets, Topic
from freshrecall.streams.kafka.topics import Topics, group_id
from freshrecall.streams.worker.status import Lag

log = logging.getLogger(__name__)

JOURNAL_SECONDS = 0.1  # between readings of the journal's end
LAG_SECONDS = 1.0  # between measurements of the lag
AWAY_SECONDS = 5.0  # without an answer, after which the broker counts as away
MISSING_SECONDS = 30.0  # time for whoever deleted a topic to make it again


class Watch:
    def __init__(self, cluster: Cluster, topics: Topics, found: dict[str, Topic]) -> None:
        self.found = found
        self.caught_up = 0.0  # all that was in the journal at this monotonic time has been applied
        self.measured = 0.0  # the monotonic time at which the last measurement of the lag began
        self.journal_end = 0
        self._cluster, self._topics = cluster, topics
        self._ends: deque[tuple[float, int]] = deque()  # (time, the journal's end then), until the replica is there
        self._group_offsets: list[GroupOffsets] = []
        self._heard = time.monotonic()
        self._missing_since: dict[str, float] = {}
        self._failure: BaseException | None = None
        self._measure_now = threading.Event()
        threading.Thread(target=self._run, name="watch", daemon=True).start()

    @property
    def broker_up(self) -> bool:
        return time.monotonic() - self._heard < AWAY_SECONDS

    def advance(self, position: int) -> float:
        """Takes the replica's position, and gives the seconds by which it is known to trail the journal."""
        if self._failure:
            raise self._failure
        while self._ends and self._ends[0][1] <= position:
            self.caught_up = self._ends.popleft()[0]
        return time.monotonic() - self._ends[0][0] if self._ends else 0.0

    def measure_now(self) -> None:
        self._measure_now.set()

    def lag(self, position: int, applied: Offsets) -> Lag:
        lag = Lag(journal=max(0, self.journal_end - position))
        for offsets in self._group_offsets:
            learned = applied.get(source_name(self.found[offsets.topic].id, offsets.partition), 0)
            unlearned = max(0, offsets.high - max(offsets.low, learned))
            lag.intake += unlearned
            lag.total += max(unlearned, offsets.lag)
        return lag

    def _run(self) -> None:
        away = False
        while True:
            asked = time.monotonic()
            try:
                if self._measure_now.is_set() or away or asked - self.measured > LAG_SECONDS:
                    self._measure_now.clear()
                    self._check_topics()
                    inputs = [self._topics.events, self._topics.catalog]
                    self._group_offsets = self._cluster.group_offsets(inputs, group_id(self._cluster.settings))
                    self.measured = asked
                (self.journal_end,) = self._cluster.offsets([(self._topics.journal, 0)])
                self._ends.append((asked, self.journal_end))
                self._heard = time.monotonic()
                if away:
                    log.info("Kafka is back")
                away = False
            except KafkaException as error:
                if not away and not self.broker_up:
                    log.error("Kafka is away (%s); waiting for it", self._cluster.connection_error() or error)
                    away = True
                time.sleep(JOURNAL_SECONDS)
            except Exception as error:
                self._failure = error
                return
            self._measure_now.wait(JOURNAL_SECONDS)

    def _check_topics(self) -> None:
        topics, now = self._topics, time.monotonic()
        found = self._cluster.describe(topics.names())
        for name, before in self.found.items():
            if name not in found:
                if name not in self._missing_since:
                    log.error("the topic %s is gone; waiting %d s for it to be made again", name, MISSING_SECONDS)
                if now - self._missing_since.setdefault(name, now) > MISSING_SECONDS:
                    raise FreshrecallError(f"The topic {name} was deleted. Start the worker again, which creates it")
                continue
            self._missing_since.pop(name, None)
            if found[name].id == before.id:
                continue
            if name == topics.journal:
                raise FreshrecallError(
                    f"The topic {name} was deleted and made again. Start the worker again: it keeps what it has learned"
                )
            log.warning("the topic %s was deleted and made again; what it held is gone", name)
        self.found = self.found | found
