"""Polls the cluster from two threads: the journal's end, and the group's lag and topics that come and go.

They are apart so that an input partition with no leader does not hold up the commits of the others.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from confluent_kafka import KafkaException

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.cluster import Cluster, Topic
from freshrecall.streams.kafka.input_topics import InputTopics
from freshrecall.streams.kafka.topics import Topics, group_id
from freshrecall.streams.kafka.weaknesses import absent_inputs
from freshrecall.streams.worker.waiting import InputLag

log = logging.getLogger(__name__)

JOURNAL_SECONDS = 0.1  # between readings of the journal's end
LAG_SECONDS = 1.0  # between measurements of the lag
AWAY_SECONDS = 5.0  # without an answer, after which the broker counts as away
MISSING_SECONDS = 30.0  # time for whoever deleted a topic to make it again


class Watch:
    def __init__(self, cluster: Cluster, topics: Topics, found: dict[str, Topic]) -> None:
        self.found = found  # the deployment's own topics
        self.input_topics: dict[str, Topic] = {}  # those that exist, its own and others'
        self.absent: list[str] = []  # a sentence for each of others' topics that does not exist
        self.inputs = InputLag(topics)
        self.caught_up = 0.0  # all that was in the journal at this monotonic time has been applied
        self.journal_end = 0
        self._cluster, self._topics, self._finder = cluster, topics, InputTopics(cluster, topics)
        self._ends: deque[tuple[float, int]] = deque()  # (time, the journal's end then), until the replica is there
        self._missing_since: dict[str, float] = {}
        self._failure: BaseException | None = None
        self._measure_now = threading.Event()
        self._heard = dict.fromkeys(("journal watch", "lag watch"), time.monotonic())
        self._away, self._noting = False, threading.Lock()
        polls = (self._read_end, JOURNAL_SECONDS, threading.Event()), (self._measure, LAG_SECONDS, self._measure_now)
        for name, poll in zip(self._heard, polls, strict=True):
            threading.Thread(target=self._repeat, args=(name, *poll), name=name, daemon=True).start()

    @property
    def broker_up(self) -> bool:
        """False too if only a partition that is needed has no leader."""
        return time.monotonic() - min(self._heard.values()) < AWAY_SECONDS

    def advance(self, position: int) -> float:
        """Takes the replica's position, and gives the seconds by which it is known to trail the journal."""
        if self._failure:
            raise self._failure
        while self._ends and self._ends[0][1] <= position:
            self.caught_up = self._ends.popleft()[0]
        return time.monotonic() - self._ends[0][0] if self._ends else 0.0

    def trailing(self, position: int) -> float:
        """The same seconds, for any thread."""
        return next((time.monotonic() - seen for seen, end in tuple(self._ends) if end > position), 0.0)

    def measure_now(self) -> None:
        self._measure_now.set()

    def _repeat(self, name: str, poll: Callable[[], None], seconds: float, sooner: threading.Event) -> None:
        while True:
            sooner.clear()
            try:
                poll()
            except KafkaException as error:
                self._note_outage(error)
                time.sleep(JOURNAL_SECONDS)
                continue
            except Exception as error:
                self._failure = error
                return
            self._heard[name] = time.monotonic()
            self._note_outage(None)
            sooner.wait(seconds)

    def _note_outage(self, error: KafkaException | None) -> None:
        with self._noting:
            if error and not self._away and not self.broker_up:
                causes = filter(None, [error.args[0].str(), self._cluster.connection_error()])
                log.error("Kafka is away (%s); waiting for it", "; ".join(causes))
                self._away = True
            elif self._away and self.broker_up:
                log.info("Kafka is back")
                self._away = False

    def _read_end(self) -> None:
        asked = time.monotonic()
        (self.journal_end,) = self._cluster.offsets([(self._topics.journal, 0)])
        self._ends.append((asked, self.journal_end))

    def _measure(self) -> None:
        asked, topics = time.monotonic(), self._topics
        found = self._finder.find(also=topics.names())
        self._check_topics({name: found[name] for name in topics.names() if name in found})
        not_read = set(topics.names()) - {topics.events, topics.catalog}
        inputs = self.input_topics = {name: topic for name, topic in found.items() if name not in not_read}
        before, self.absent = self.absent, absent_inputs(topics, inputs)
        for sentence in sorted(set(self.absent) - set(before)):
            log.warning("%s", sentence)
        self.inputs.note(asked, inputs, self._cluster.group_offsets(inputs, group_id(self._cluster.settings)))

    def _check_topics(self, found: dict[str, Topic]) -> None:
        """Takes those of the deployment's own that exist."""
        topics, now = self._topics, time.monotonic()
        for name, before in self.found.items():
            if name not in found:
                if name not in self._missing_since:
                    log.error("the topic %s is gone; waiting %d s for it to be made again", name, MISSING_SECONDS)
                if now - self._missing_since.setdefault(name, now) > MISSING_SECONDS:
                    raise FreshrecallError(f"The topic {name} was deleted. Start the worker again, which creates it")
                continue
            was_missing = self._missing_since.pop(name, None) is not None
            # While brokers gain topic ids, some give one and some do not.
            if not (was_missing if name in (before.id, found[name].id) else found[name].id != before.id):
                continue
            if name == topics.journal:
                raise FreshrecallError(
                    f"The topic {name} was deleted and made again. Start the worker again: it keeps what it has learned"
                )
            log.warning("the topic %s was deleted and made again; what it held is gone", name)
        self.found = self.found | found
