"""Answers the requests topic in batches. Each request is answered at least once."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct

from freshrecall.models.records import CandidateList, Request, RequestError
from freshrecall.streams.clock import now_ms
from freshrecall.streams.kafka.dead_letters import send_dead_letter
from freshrecall.streams.kafka.producer import Acks, Producer
from freshrecall.streams.kafka.refused import NewDeadLetters, Refused
from freshrecall.streams.wire.decoder import Decoder
from freshrecall.streams.wire.encoder import error_reply
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import id_text
from freshrecall.streams.worker.turns import in_runs, one_turn
from freshrecall.streams.worker.worker import Worker

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine

log = logging.getLogger(__name__)

BATCH_REQUESTS = 128
MAX_WAITING = 1000  # requests taken and not answered, and replies not acknowledged
GATHER_SECONDS = 0.001  # the wait for more requests, when there are too few for a batch


class RequestMessage(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    arrived: int  # the Kafka timestamp, in ms


class ReturnAddress(Struct):
    """The fields of a bad request that are enough to send it an error."""

    id: object = None
    user: object = None


class Responder:
    def __init__(self, worker: Worker) -> None:
        self.done: dict[int, int] = {}  # by partition, the offset up to which replies are delivered
        self._worker = worker
        self._decoder = Decoder(worker.settings.fields)
        self._producer = Producer(worker.kafka, linger_ms=1)
        self._waiting: deque[RequestMessage] = deque()
        self._arrived = asyncio.Event()
        self._sent: deque[tuple[Acks, list[RequestMessage]]] = deque()

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._sent

    async def put(self, message: RequestMessage) -> None:
        while len(self._waiting) + len(self._producer) > MAX_WAITING:
            await asyncio.sleep(GATHER_SECONDS)
        self._waiting.append(message)
        self._arrived.set()

    async def run(self) -> None:
        while True:
            if self.idle:
                self._arrived.clear()
                await self._arrived.wait()
            await asyncio.sleep(GATHER_SECONDS if len(self._waiting) < BATCH_REQUESTS else 0)
            if batch := [self._waiting.popleft() for _ in range(min(BATCH_REQUESTS, len(self._waiting)))]:
                await self._answer(batch)
            self._producer.poll()
            while self._sent and self._sent[0][0].delivered:
                self.done.update((message.partition, message.offset + 1) for message in self._sent.popleft()[1])

    async def _answer(self, batch: list[RequestMessage]) -> None:
        acks, now = self._producer.new_acks(), now_ms()
        self._sent.append((acks, batch))
        decoded = self._decoder.decode([message.value for message in batch], now, untyped="request")
        records = zip(decoded.starts, decoded.records, strict=True)
        requests = {n: record for n, record in records if isinstance(record, Request)}
        outcomes: dict[int, CandidateList | BadRecord] = {n: BadRecord(why, how) for n, why, how in decoded.rejects}
        waiting = in_runs(requests.values(), self._worker.settings.all_profiles().values())
        answers, turn = list[CandidateList | BadRecord](), partial(one_turn, partial(self._lists, now=now), waiting)
        while waiting:
            answers += chain.from_iterable(await self._worker.read(turn, begun=True))
        outcomes.update(zip(requests, answers, strict=True))
        seq = await self._worker.call(lambda engine: engine.seq)
        for n, message in enumerate(batch):
            outcome = outcomes.get(n) or BadRecord("unknown_type", "only requests belong on the requests topic")
            if isinstance(outcome, CandidateList):
                key = outcome.user or outcome.request
                self._producer.send(self._worker.topics.replies, msgspec.json.encode(outcome), key, acks)
                self._worker.requests += 1
            else:
                self._refuse(message, outcome, acks, seq, now)

    def _lists(self, run: list[Request], engine: Engine, now: int) -> Sequence[CandidateList | BadRecord]:
        try:
            return self._worker.numbered(engine.answer(run, self._worker.settings.profile(run[0].profile), now))
        except Exception as error:  # if it were raised, this request would stop each worker in turn
            if not isinstance(error, RequestError):
                log.exception("a request could not be answered")
            return [BadRecord("bad_request", str(error))] * len(run)

    def _refuse(self, message: RequestMessage, fault: BadRecord, acks: Acks, seq: int, now: int) -> None:
        topics = self._worker.topics
        letter = send_dead_letter(
            self._producer, topics.dead_letters, Refused(fault.cause, fault.detail, topics.requests, *message), acks
        )
        self._worker.note_dead_letters(NewDeadLetters.of([letter]))
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError, BadRecord):
            sender = msgspec.json.decode(message.value or b"", type=ReturnAddress)
            request, user = id_text(sender.id, "id"), None
            with contextlib.suppress(BadRecord):
                user = id_text(sender.user, "user")
            reply = error_reply(user, request, seq, now, fault.cause, fault.detail)
            self._producer.send(topics.replies, msgspec.json.encode(reply), user or request, acks)
