"""Reads the journal."""

from __future__ import annotations

import logging

from confluent_kafka import Consumer, KafkaError, TopicPartition
from xxhash import xxh3_64_intdigest

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.journal.entries import Read, Unreadable, decode
from freshrecall.streams.kafka.clients import consumer_config
from freshrecall.streams.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)

READ_BYTES = 400_000  # about one full block, or many small ones
PREFETCH_KBYTES = 16_384
DAMAGED = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION)


class Follower:
    def __init__(self, settings: KafkaSettings, topic: str, *, skim: bool = False) -> None:
        """With `skim`, blocks and parts are not decoded, and their entry is None."""
        self._topic, self._skim = topic, skim
        options = {"isolation.level": "read_uncommitted", "queued.max.messages.kbytes": PREFETCH_KBYTES}
        self._consumer = Consumer(consumer_config(settings, options=options))

    def seek(self, position: int) -> None:
        self._position = position
        self._consumer.assign([TopicPartition(self._topic, 0, position)])

    def read(self, timeout: float) -> list[Read]:
        """The next entries, with no offset left out. It waits only for the first."""
        reads: list[Read] = []
        size = 0
        while size < READ_BYTES and (message := self._consumer.poll(0 if reads else timeout)) is not None:
            error, offset = message.error(), message.offset() or 0
            if error is None and offset >= self._position:
                missing = Unreadable("the journal no longer has it. Was the topic compacted?")
                reads += [Read(position, missing) for position in range(self._position, offset)]
                value = message.value() or b""
                entry = None if self._skim and not message.key() else decode(value)
                reads.append(Read(offset, entry, xxh3_64_intdigest(value)))
                self._position, size = offset + 1, size + len(value)
            elif error is None or error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise FreshrecallError(
                    f"The journal {self._topic} no longer has offset {self._position}: it left retention, or the topic "
                    "was cut short or deleted. Start this worker again, with --peer URL if other workers are running"
                )
            elif error.code() in DAMAGED:
                reads.append(Read(self._position, Unreadable(f"it is damaged ({error.str()})")))
                self.seek(self._position + 1)
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise FreshrecallError(f"Cannot read the journal {self._topic}: {error.str()}. Grant it to this user")
            else:
                log.warning("%s", error.str())
        return reads

    def close(self) -> None:
        self._consumer.close()
