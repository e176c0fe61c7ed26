"""The one wrapper around confluent-kafka's producer."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import Config, producer_config
from freshrecall.streams.kafka.settings import KafkaSettings

QUEUE_KBYTES = 64 << 10  # of a producer that has a timeout
BACKGROUND_POLL_SECONDS = 0.2
BY_KEY = -1  # as a partition: the partitioner chooses
NO_LIMITS = {"message.timeout.ms": 0, "queue.buffering.max.messages": 0, "queue.buffering.max.kbytes": 2**31 - 1}


class DeliveryError(FreshrecallError):
    """Kafka refused a message, or did not take it in time. The text is for a worker; other callers use `error`."""

    def __init__(self, error: KafkaError, topic: str | None) -> None:
        super().__init__(
            f"Kafka refuses messages for the topic {topic}: {error.str()}. Check that it exists, that this user may "
            "write to it, and its max.message.bytes; then start the worker again. Nothing was lost"
        )
        self.error = error


class Acks:
    """Counts a group of messages, and the broker's reports on them. One thread may send while another polls."""

    def __init__(self, on_failure: Callable[[DeliveryError], None] | None = None) -> None:
        self.sent = self.acknowledged = self.failed = 0
        self.failure: DeliveryError | None = None  # the first
        self.on_reported: Callable[[], object] | None = None  # called once every message sent has a report
        self._on_failure = on_failure

    @property
    def delivered(self) -> bool:
        return self.acknowledged == self.sent

    @property
    def reported(self) -> bool:
        return self.acknowledged + self.failed == self.sent

    def report(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self.acknowledged += 1
        else:
            self.fail(error, message.topic())
            self.failed += 1
        if self.on_reported and self.reported:
            self.on_reported()

    def fail(self, error: KafkaError, topic: str | None) -> DeliveryError:
        """Gives the group's first failure."""
        self.failure = self.failure or DeliveryError(error, topic)
        if self._on_failure:
            self._on_failure(self.failure)
        return self.failure


class Producer:
    """Delivers messages in order, acknowledged by all replicas.

    With no `timeout` it never gives up on a message and its queue has no limit, so callers bound it by `len`.
    With one, a message fails after that many seconds and the queue can fill, so callers use `send_many`.
    """

    def __init__(
        self, settings: KafkaSettings, linger_ms: float = 0, timeout: float | None = None, options: Config | None = None
    ) -> None:
        limits = NO_LIMITS
        if timeout is not None:
            limits = {"message.timeout.ms": int(timeout * 1000), "queue.buffering.max.kbytes": QUEUE_KBYTES}
        config = producer_config(settings, limits | {"linger.ms": linger_ms} | (options or {}))
        self._client = confluent_kafka.Producer(config)
        self._failure: DeliveryError | None = None
        self._closed = False
        self._ungrouped = self.new_acks()

    def new_acks(self) -> Acks:
        """For a group whose failure is the whole producer's: `poll` and `flush` raise it from then on."""
        return Acks(self._fail)

    def send(
        self,
        topic: str,
        value: bytes | None,
        key: str | bytes | None = None,
        acks: Acks | None = None,
        partition: int = BY_KEY,
        **more: Any,
    ) -> None:
        acks = acks or self._ungrouped
        acks.sent += 1
        try:
            self._client.produce(topic, value, key, partition, acks.report, **more)
        except KafkaException as error:
            raise acks.fail(error.args[0], topic) from None

    def send_many(self, topic: str, keys: Sequence[str], values: Sequence[bytes], acks: Acks) -> int:
        """Queues messages until the queue is full, if it has a limit, and gives how many.

        Raises as soon as one of the group has failed, so that later messages do not overtake a lost one.
        """
        produce, report, queued = self._client.produce, acks.report, 0
        try:
            for key in keys:
                if acks.failure:
                    raise acks.failure
                # Keyword arguments would cost a seventh of the rate.
                produce(topic, values[queued], key, BY_KEY, report)
                queued += 1
        except BufferError:
            pass
        except KafkaException as error:
            raise acks.fail(error.args[0], topic) from None
        finally:
            acks.sent += queued
        return queued

    def poll(self, timeout: float = 0) -> None:
        """Takes the broker's reports."""
        self._client.poll(timeout)
        if self._failure:
            raise self._failure

    def flush(self, timeout: float) -> bool:
        """False if some messages still have no report after `timeout` seconds."""
        self._client.flush(timeout)
        self.poll()
        return not len(self)

    def poll_in_background(self, name: str) -> None:
        """Takes reports in a thread of this name, until the producer is closed and its queue is empty."""

        def poll() -> None:
            while not self._closed or len(self):
                with contextlib.suppress(KafkaException):  # a fatal error also fails each message, and so its group
                    self._client.poll(BACKGROUND_POLL_SECONDS)

        threading.Thread(target=poll, name=name, daemon=True).start()

    def close(self) -> None:
        self._closed = True

    def __len__(self) -> int:
        return len(self._client)

    def _fail(self, failure: DeliveryError) -> None:
        self._failure = self._failure or failure
