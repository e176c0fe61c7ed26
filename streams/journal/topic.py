"""The journal's topic, for work that has an end: its bounds, a stretch of its entries, and appending."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.journal.entries import Entry, Read, encode, key_of
from freshrecall.streams.journal.follower import Follower
from freshrecall.streams.kafka.cluster import NO_TOPIC_ID, PATIENCE_SECONDS, Cluster, retry_while_away
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.kafka.producer import Producer
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names

READ_SECONDS = 0.1
ENTRIES_IN_FLIGHT = 16
FLUSH_SECONDS = 60


class Journal:
    """Its calls raise KafkaAway if the cluster does not answer for long."""

    def __init__(self, cluster: Cluster, name: str, topic_id: str) -> None:
        self.cluster, self.name, self.id = cluster, name, topic_id

    @staticmethod
    def connect(settings: KafkaSettings) -> Journal:
        """For commands, which must not create it."""
        cluster, name = Cluster(settings), topic_names(settings).journal
        cluster.connect()
        if not (found := retry_while_away(lambda: cluster.describe([name]))):
            raise FreshrecallError(f"There is no topic {name}. Check --prefix")
        return Journal(cluster, name, found[name].id)

    def is_surely(self, journal: str | None) -> bool:
        """Whether a state's header names this very topic."""
        return journal == self.id != self.name

    def may_be(self, journal: str | None) -> bool:
        """The same, counting what was written on a broker without topic ids."""
        return journal in (self.id, self.name, NO_TOPIC_ID)

    def start(self) -> int:
        return retry_while_away(lambda: self.cluster.offsets([(self.name, 0)], earliest=True))[0]

    def end(self) -> int:
        return retry_while_away(lambda: self.cluster.offsets([(self.name, 0)]))[0]

    def read(self, start: int, end: int, *, skim: bool = False) -> Iterator[list[Read]]:
        """The entries from `start` up to `end`, several at a time."""
        if start >= end:
            return
        with closing(Follower(self.cluster.settings, self.name, skim=skim)) as follower:
            follower.seek(start)
            heard = time.monotonic()
            while start < end:
                if reads := follower.read(READ_SECONDS)[: end - start]:
                    yield reads
                    start, heard = start + len(reads), time.monotonic()
                elif time.monotonic() - heard > PATIENCE_SECONDS:
                    raise KafkaAway(f"Kafka has sent nothing of the journal {self.name} for {PATIENCE_SECONDS:.0f} s")

    def each(self, start: int, end: int, *, skim: bool = False) -> Iterator[Read]:
        return chain.from_iterable(self.read(start, end, skim=skim))

    def append(self, entries: Iterable[Entry]) -> None:
        """Returns once Kafka has them all."""
        producer = Producer(self.cluster.settings)
        for count, entry in enumerate(entries, 1):
            send_entry(producer, self.name, entry)
            if count % ENTRIES_IN_FLIGHT == 0:
                self._flush(producer)
        self._flush(producer)

    def _flush(self, producer: Producer) -> None:
        if not producer.flush(FLUSH_SECONDS):
            raise KafkaAway(f"Kafka took no entry for the journal {self.name} in {FLUSH_SECONDS} s. Check the broker")


def send_entry(producer: Producer, topic: str, entry: Entry) -> None:
    producer.send(topic, encode(entry), key_of(entry), partition=0)
