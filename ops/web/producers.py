"""POST /events: checks records and passes them to Kafka unchanged. The worker then meets them like any others."""

from __future__ import annotations

import asyncio
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, islice
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from aiohttp import web
from confluent_kafka import KafkaError

from freshrecall.models.records import Events, Forget, ItemRecord, Merge, Request, UserRecord
from freshrecall.ops.config.http_settings import Scope
from freshrecall.ops.config.settings import Settings
from freshrecall.ops.web.answers import HttpError, bad_request, json_response
from freshrecall.ops.web.guard import Guard, forbidden
from freshrecall.ops.web.json_arrays import members
from freshrecall.ops.web.limits import Bodies
from freshrecall.ops.web.messages import MAX_RECORDS, Receipt, Rejected
from freshrecall.streams.clock import now_ms
from freshrecall.streams.kafka.producer import Acks, DeliveryError, Producer
from freshrecall.streams.wire.decoder import JSON_ERRORS, Decoder
from freshrecall.streams.wire.encoder import destination
from freshrecall.streams.wire.orders import Orders
from freshrecall.streams.worker.turns import Turns

if TYPE_CHECKING:
    from freshrecall.streams.worker.worker import Worker

RECORDS_AT_ONCE, BYTES_AT_ONCE = 500, 64 << 10  # about a millisecond, after which other requests get their turn
LINE = re.compile(rb"\S[^\n]*")
QUEUE_WAIT_SECONDS = 0.01  # between tries, while the producer's queue is full
# A linger would be most of a small call's time. Without one, a large call would reach the broker in many small batches.
SMALL_CALL_LINGER_MS, LARGE_CALL_LINGER_MS = 0, 1
NOT_AN_EVENT = "a request belongs on POST /candidates or the requests topic"
RECORD_SCOPES: dict[type, Scope] = {
    Events: "events",
    UserRecord: "events",
    ItemRecord: "catalog",
    Merge: "identity",
    Forget: "identity",
}


async def split_records(body: bytes) -> list[bytes]:
    """The JSON values of a body that is an array, one object (on any number of lines) or JSON Lines."""
    body = body.strip()
    if not body:
        raise bad_request("the body is empty; send a JSON object, an array of them, or JSON Lines")
    is_array = body.startswith(b"[")
    parts: list[msgspec.Raw] | list[bytes] | None
    try:
        parts = await members(body, MAX_RECORDS) if is_array else [msgspec.json.decode(body, type=msgspec.Raw)]
    except JSON_ERRORS as error:
        if is_array:
            raise HttpError(400, "not_json", f"the array cannot be read, so none of it was taken: {error}") from None
        parts = [line[0] for line in islice(LINE.finditer(body), MAX_RECORDS + 1)]
    if parts is None or len(parts) > MAX_RECORDS:
        raise HttpError(413, "too_large", f"the body has more records than the limit of {MAX_RECORDS:,}")
    return list(map(bytes, parts))


def _turns_of(values: list[bytes]) -> Iterator[tuple[int, list[bytes]]]:
    """The values in parts that are each checked in one turn, with the position of each part's first."""
    start = 0
    while start < len(values):
        part = values[start : start + RECORDS_AT_ONCE]
        part = part[: bisect_left(list(accumulate(map(len, part))), BYTES_AT_ONCE) + 1]
        yield start, part
        start += len(part)


class _Run(NamedTuple):
    """Consecutive records for one topic."""

    topic: str
    keys: list[str]
    values: list[bytes]


async def _delivered(acks: Acks) -> None:
    """Waits for Kafka's report on each message, and raises the first failure."""
    reported = asyncio.Event()
    acks.on_reported = partial(asyncio.get_running_loop().call_soon_threadsafe, reported.set)
    if not acks.reported:
        await reported.wait()
    if acks.failure:
        raise acks.failure


class ProducerRoutes:
    def __init__(self, worker: Worker, settings: Settings, guard: Guard) -> None:
        self._guard = guard
        self._topics = worker.topics
        self._settings = settings
        fields = settings.formats.fields_of(worker.topics.events, worker.topics)
        self._decoder, self._orders = Decoder(fields), Orders.marked_in(fields)
        self._producers: dict[int, Producer] = {}  # by linger
        self._bodies = Bodies(settings.http.max_body_bytes)
        self._turns = Turns()  # its own, so that a flood of reads keeps no event out

    async def post_events(self, request: web.Request) -> web.Response:
        async with self._bodies.read(request) as body:
            return await self._take(request, await split_records(body))

    async def _take(self, request: web.Request, values: list[bytes]) -> web.Response:
        """All records are checked before any is sent, so that a call that gets 403 has done nothing."""
        acks, rejected, checked = Acks(), list[Rejected](), list[list[_Run]]()
        for start, part in _turns_of(values):
            async with self._turns.take(begun=start > 0):
                checked.append(list(self._route(request, part, start, rejected)))
        linger = LARGE_CALL_LINGER_MS if checked[1:] else SMALL_CALL_LINGER_MS
        try:
            for runs in checked:
                async with self._turns.take(begun=True):
                    await self._send(self._producer(linger), runs, acks)
            await _delivered(acks)
        except DeliveryError as failure:
            if failure.error.fatal() or failure.error.code() == KafkaError._FATAL:
                self.close()  # such a producer never works again; the next request makes a new one
            raise HttpError(
                503,
                "kafka_unavailable",
                f"Kafka did not acknowledge every record ({failure.error.str()}). Some may have arrived: "
                "send all of them again, with an `id` on each event so that it counts once",
            ) from None
        rejected.sort(key=lambda reject: reject.index)
        return json_response(Receipt(acks.sent, rejected), 200 if not rejected else 207 if acks.sent else 422)

    def _route(self, request: web.Request, values: list[bytes], first: int, rejected: list[Rejected]) -> Iterator[_Run]:
        """The good records, with their topics and keys. The others are added to `rejected`."""
        decode = partial(self._orders.decode_whole, self._decoder) if self._orders else self._decoder.decode
        decoded = decode(values, now_ms())
        rejected += [Rejected(first + position, cause, detail) for position, cause, detail in decoded.rejects]
        held = self._guard.scopes_of(request)
        for start, record in zip(decoded.starts, decoded.records, strict=True):
            if (scope := RECORD_SCOPES.get(type(record))) and scope not in held:
                raise forbidden(f"nothing was sent: record {first + start}", [scope])
            if isinstance(record, Events):
                yield _Run(self._topics.events, record.users, values[start : start + len(record)])
            elif isinstance(record, Request):
                rejected.append(Rejected(first + start, "unknown_type", NOT_AN_EVENT))
            else:
                role, key = destination(record)
                yield _Run(getattr(self._topics, role), [key], [values[start]])

    async def _send(self, producer: Producer, runs: list[_Run], acks: Acks) -> None:
        for topic, keys, values in runs:
            while (queued := producer.send_many(topic, keys, values, acks)) < len(keys):
                keys, values = keys[queued:], values[queued:]
                await asyncio.sleep(QUEUE_WAIT_SECONDS)  # the queue drains, or its messages time out

    def connect(self) -> None:
        """Called at start-up: a new idempotent producer takes half a second to get its id."""
        for linger in (SMALL_CALL_LINGER_MS, LARGE_CALL_LINGER_MS):
            self._producer(linger)

    def close(self) -> None:
        while self._producers:
            self._producers.popitem()[1].close()

    def _producer(self, linger: int) -> Producer:
        if linger not in self._producers:
            options = {
                "log_level": 0,  # the worker reports outages, and failures go back to whoever posted
                "batch.size": 500_000,  # under a broker's default limit, whoever made the topics
            }
            self._producers[linger] = Producer(self._settings.kafka, linger, self._settings.http.ack_timeout, options)
            self._producers[linger].poll_in_background("http-producer")
        return self._producers[linger]
