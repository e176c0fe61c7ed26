"""POST /events: checks records and passes them to Kafka unchanged. The worker then meets them like any others."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from freshrecall.models.records import Events, ItemRecord, Request
from freshrecall.ops.settings import Settings
from freshrecall.ops.web.answers import Refusal, bad_request, json_response, read_body
from freshrecall.ops.web.messages import MAX_RECORDS, Receipt, Rejected
from freshrecall.streams.clock import now_ms
from freshrecall.streams.kafka import producer_config
from freshrecall.streams.wire import JSON_ERRORS, Decoder

if TYPE_CHECKING:
    from freshrecall.streams.worker import Worker

RECORDS_AT_ONCE = 500  # about a millisecond, after which other requests get their turn
NOT_AN_EVENT = "a request belongs on POST /candidates or the requests topic"


def split_records(body: bytes) -> list[bytes]:
    """The JSON values of a body that is an array, one object (on any number of lines) or JSON Lines."""
    body = body.strip()
    if not body:
        raise bad_request("the body is empty; send a JSON object, an array of them, or JSON Lines")
    is_array = body.startswith(b"[")
    parts: list[msgspec.Raw] | list[bytes]
    try:
        parts = msgspec.json.decode(body if is_array else b"[%b]" % body, type=list[msgspec.Raw])
    except JSON_ERRORS as error:
        if is_array:
            raise Refusal(400, "not_json", f"the array cannot be read, so none of it was taken: {error}") from None
        parts = [line for line in body.split(b"\n") if line.strip()]
    if len(parts) > MAX_RECORDS:
        raise Refusal(413, "too_large", f"the body has {len(parts):,} records; the limit is {MAX_RECORDS:,}")
    return list(map(bytes, parts))


class _Delivery:
    """Counts Kafka's reports for one body. They arrive on the polling thread."""

    def __init__(self) -> None:
        self.sent = 0
        self.error: KafkaError | None = None
        self._reported = 0
        self._closed = False
        self._loop = asyncio.get_running_loop()
        self._done = asyncio.Event()

    def report(self, error: KafkaError | None, _: Message) -> None:
        self.error = self.error or error
        self._reported += 1
        if self._closed and self._reported == self.sent:
            self._loop.call_soon_threadsafe(self._done.set)

    async def wait(self) -> None:
        self._closed = True
        if self._reported < self.sent:
            await self._done.wait()


class ProducerRoutes:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._topics = worker.topics
        self._settings = settings
        self._decoder = Decoder(settings.fields)
        self._producer: Producer | None = None

    async def post_events(self, request: web.Request) -> web.Response:
        values = split_records(await read_body(request, self._settings.http.max_body_bytes))
        delivery, rejected = _Delivery(), list[Rejected]()
        try:
            for start in range(0, len(values), RECORDS_AT_ONCE):
                await self._send(self._route(values[start : start + RECORDS_AT_ONCE], start, rejected), delivery)
                await asyncio.sleep(0)
            await delivery.wait()
            if delivery.error:
                raise KafkaException(delivery.error)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            if error.fatal() or error.code() == KafkaError._FATAL:
                self.close()  # such a producer never works again; the next request makes a new one
            raise Refusal(
                503,
                "kafka_unavailable",
                f"Kafka did not acknowledge every record ({error.str()}). Some may have arrived: "
                "send all of them again, with an `id` on each event so that it counts once",
            ) from None
        rejected.sort(key=lambda reject: reject.index)
        return json_response(Receipt(delivery.sent, rejected), 200 if not rejected else 207 if delivery.sent else 422)

    def close(self) -> None:
        self._producer = None

    def _route(self, values: list[bytes], first: int, rejected: list[Rejected]) -> Iterator[tuple[str, bytes, str]]:
        """The topic, value and key of each good record. The others are added to `rejected`."""
        decoded = self._decoder.decode(values, now_ms())
        rejected += [Rejected(first + position, cause, detail) for position, cause, detail in decoded.rejects]
        for start, record in zip(decoded.starts, decoded.records, strict=True):
            if isinstance(record, Events):
                yield from ((self._topics.events, values[n], user) for n, user in zip(count(start), record.users))
            elif isinstance(record, ItemRecord):
                yield self._topics.catalog, values[start], record.item
            elif isinstance(record, Request):
                rejected.append(Rejected(first + start, "unknown_type", NOT_AN_EVENT))
            else:
                yield self._topics.events, values[start], record.user

    async def _send(self, messages: Iterator[tuple[str, bytes, str]], delivery: _Delivery) -> None:
        producer = self.connect()
        for topic, value, key in messages:
            while True:
                if delivery.error:  # later records must not overtake a lost one
                    raise KafkaException(delivery.error)
                try:
                    producer.produce(topic, value, key, on_delivery=delivery.report)
                    break
                except BufferError:  # the queue drains, or its messages time out
                    await asyncio.sleep(0.01)
            delivery.sent += 1

    def connect(self) -> Producer:
        """Called at start-up too: a new idempotent producer takes half a second to get its id."""
        if self._producer is None:
            limits = {
                "log_level": 0,  # the worker reports outages, and failures go back to whoever posted
                "delivery.timeout.ms": int(self._settings.http.ack_timeout * 1000),
                "queue.buffering.max.kbytes": 65_536,
                "batch.size": 500_000,  # under a broker's default limit, whoever made the topics
            }
            self._producer = Producer(producer_config(self._settings.kafka) | limits)
            threading.Thread(target=self._poll, args=[self._producer], name="http-producer", daemon=True).start()
        return self._producer

    def _poll(self, producer: Producer) -> None:
        while producer is self._producer or len(producer):
            try:
                producer.poll(0.2)
            except KafkaException:  # a fatal error; the failed deliveries report it to their requests
                continue
