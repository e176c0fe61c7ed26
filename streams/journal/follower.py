"""Reads the journal, and writes the entries that are not blocks."""

from __future__ import annotations

import logging
from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaError, TopicPartition

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.journal.entries import Entry, decode, encode
from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.producer import Producer
from freshrecall.streams.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)

READ_BYTES = 400_000  # about one full block, or many small ones
PREFETCH_KBYTES = 16_384
ENTRIES_IN_FLIGHT = 16
FLUSH_SECONDS = 60


class Follower:
    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        options = {"isolation.level": "read_uncommitted", "queued.max.messages.kbytes": PREFETCH_KBYTES}
        self._consumer = Consumer(consumer_config(settings) | options)

    def seek(self, position: int) -> None:
        self._position = position
        self._consumer.assign([TopicPartition(self._topic, 0, position)])

    def read(self, timeout: float) -> list[tuple[int, Entry | None]]:
        """The next entries with their offsets, waiting only for the first."""
        entries: list[tuple[int, Entry | None]] = []
        size = 0
        while size < READ_BYTES and (message := self._consumer.poll(0 if entries else timeout)) is not None:
            error = message.error()
            if error is None and message.offset() == self._position:
                entries.append((self._position, decode(message.value())))
                self._position += 1
                size += len(message)
            elif error is None or error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise FreshrecallError(
                    f"The journal {self._topic} no longer has offset {self._position}: it left retention, or the topic "
                    "was deleted. Start this worker again, with --peer URL if other workers are running"
                )
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED or error.code() == KafkaError._BAD_MSG:
                raise FreshrecallError(
                    f"Cannot read the journal {self._topic} at offset {self._position}: {error.str()}"
                )
            else:
                log.warning("%s", error.str())
        return entries

    def append(self, entries: Iterable[Entry]) -> None:
        """Returns once Kafka has them all."""
        producer = Producer(self._settings)
        for count, entry in enumerate(entries, 1):
            producer.send(self._topic, encode(entry), partition=0)
            if count % ENTRIES_IN_FLIGHT == 0:
                self._flush(producer)
        self._flush(producer)

    def _flush(self, producer: Producer) -> None:
        if not producer.flush(FLUSH_SECONDS):
            raise FreshrecallError(
                f"Kafka took no entry for the journal {self._topic} in {FLUSH_SECONDS} s. Check the broker"
            )
