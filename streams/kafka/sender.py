"""Sends checked records to their topics, and knows how many Kafka has acknowledged."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.producer import Acks, DeliveryError, Producer
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names
from freshrecall.streams.wire.checked import Record
from freshrecall.streams.wire.encoder import messages

LINGER_MS = 20
QUEUE_WAIT_SECONDS = 0.005  # between tries, while the producer's queue is full
FLUSH_SECONDS = 0.2  # a flush is made of waits this short, so that Ctrl-C is heard


class Sender:
    """The topics must exist. `timeout` is how many seconds a record may wait for a broker that is away."""

    def __init__(self, settings: KafkaSettings, timeout: float = 120.0) -> None:
        self.sent: Counter[str] = Counter()  # by topic
        self._topics = topic_names(settings)
        self._acks = Acks()
        # A call into Python for each acknowledgement would halve the rate, so only failures are reported.
        self._producer = Producer(settings, LINGER_MS, timeout, {"delivery.report.only.error": True})

    def send(self, records: Iterable[Record]) -> None:
        with contextlib.suppress(DeliveryError):
            for role, keys, values in map(messages, records):
                topic = getattr(self._topics, role)
                self.sent[topic] += len(keys)
                while (queued := self._producer.send_many(topic, keys, values, self._acks)) < len(keys):
                    keys, values = keys[queued:], values[queued:]
                    self._producer.poll(QUEUE_WAIT_SECONDS)
            self._producer.poll()
        if self._acks.failure:
            self.flush()  # raises, once it is known how many records arrived

    def flush(self) -> None:
        """Returns once Kafka has every record. Raises if it refused any."""
        while not self._producer.flush(FLUSH_SECONDS):
            pass
        if failure := self._acks.failure:
            raise FreshrecallError(
                f"Kafka did not take every record: {failure.error.str()}. "
                f"It acknowledged {self._acks.sent - self._acks.failed:,}"
            )
