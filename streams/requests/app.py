"""The Faust app that hosts a worker: its life cycle, its HTTP server, and the agent on the requests topic."""

from __future__ import annotations

import asyncio
import logging
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faust
from aiohttp import web

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import requests_group_id
from freshrecall.streams.requests import faust_driver
from freshrecall.streams.requests.responder import RequestMessage, Responder
from freshrecall.streams.worker.worker import Worker

log = logging.getLogger(__name__)

COMMIT_SECONDS = 0.5
DRAIN_SECONDS = 1.0  # on stopping, for answering the requests in hand
POLL_SECONDS = 0.02
REQUEST_SECONDS = 30.0  # for an answer from the broker
WAITING_FETCHES = 16
RETRY_SECONDS = 2.0
STOP_SECONDS = 3.0  # for Faust; the worker stops meanwhile


def make_app(kafka: KafkaSettings, data_dir: Path, host: str, port: int) -> Any:
    app = faust.App(
        requests_group_id(kafka),
        broker=[f"kafka://{address.strip().rpartition('://')[2]}" for address in kafka.brokers.split(",")],
        broker_session_timeout=kafka.session_timeout,
        broker_request_timeout=max(REQUEST_SECONDS, kafka.session_timeout),
        datadir=data_dir / "faust",
        stream_buffer_maxsize=WAITING_FETCHES,
        stream_wait_empty=False,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,  # started by hand, so that the probes answer before the agent joins its group
        web_bind=host,
        web_port=port,
        web_in_thread=False,
        loop=asyncio.get_running_loop(),
    )
    app.boot_strategy.enable_kafka_producer = False  # replies go out with the dead letters, by confluent-kafka
    app.transport = faust_driver.Transport(app, kafka)
    return app


def add_agent(app: Any, topic: str, responder: Responder) -> Callable[[], Any]:
    """Adds the agent and a timer that commits its answered requests. Gives the timer's function, which tells
    whether it succeeded.

    Faust's own acknowledgements are off, as they stall on the gaps in offsets that transactions leave.
    """
    committed: dict[int, int] = {}

    async def answer_requests(stream: Any) -> None:
        async for event in stream.events():
            for one in event.message.value:  # see `faust_driver`
                await responder.put(RequestMessage(one.partition, one.offset, one.key, one.value, one.timestamp or 0))

    async def commit() -> bool:
        due = {partition: offset for partition, offset in responder.done.items() if committed.get(partition) != offset}
        if succeeded := not due or await app.consumer.commit_topic(topic, due):
            committed.update(due)
        return succeeded

    app.agent(app.topic(topic, key_serializer="raw", value_serializer="raw", allow_empty=True, acks=False))(
        answer_requests
    )
    app.timer(COMMIT_SECONDS)(commit)
    return commit


async def host(worker: Worker, address: tuple[str, int], add_routes: Callable[[web.Application], None]) -> None:
    """Runs until SIGTERM or SIGINT, or raises what stopped the worker."""
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.stop)
    faust_driver.relay_aiokafka_errors()
    new_app = partial(make_app, worker.kafka, Path(worker.settings.worker.data_dir), *address)
    app = new_app()
    add_routes(app.web.web_app)
    try:
        await app.web.start_server()  # without Faust's own pages
    except OSError as error:
        raise FreshrecallError(
            f"Cannot listen on {address[0]}:{address[1]}: {error.strerror}. Use another --http"
        ) from None
    log.info("listening on http://%s:%d/", *address)
    worker.start()
    try:
        await _until(lambda: worker.stopping or worker.admitted)
        while not worker.stopping:
            await _run_agent(app, worker)
            app = new_app()  # Faust cannot start an app twice; the first one's HTTP server stays
    finally:
        worker.stop()
        await _until(lambda: worker.finished)
    if worker.failure:
        raise worker.failure


async def _run_agent(app: Any, worker: Worker) -> None:
    """Returns when the worker stops, or the agent has to start again."""
    topic, responder = worker.topics.requests, Responder(worker)
    topic_id, commit = worker.topic_id(topic), add_agent(app, topic, responder)
    answering, starting = asyncio.create_task(responder.run()), asyncio.create_task(app.start())

    def crash() -> BaseException | None:
        failed = (task.exception() for task in (answering, starting) if task.done() and not task.cancelled())
        return app.crash_reason or next(filter(None, failed), None)

    await _until(lambda: worker.stopping or crash() is not None or worker.topic_id(topic) != topic_id)
    if isinstance(error := crash(), FreshrecallError):
        worker.fail(error)
    elif error:
        log.error("the agent on %s failed, and starts again: %r", topic, error)
    try:
        async with asyncio.timeout(STOP_SECONDS):
            if worker.stopping and not error:
                app.flow_control.suspend()
                deadline = time.monotonic() + DRAIN_SECONDS
                await _until(lambda: responder.idle or time.monotonic() > deadline)
                await commit()
            elif not error:
                answering.cancel()
                await _take_back(responder, commit)
            await app.stop()
    except TimeoutError:
        if not worker.stopping:  # it may still hold partitions, whose requests nobody would answer
            worker.fail(FreshrecallError(f"The agent on {topic} failed and would not stop. Start the worker again"))
    answering.cancel()
    starting.cancel()
    pause = time.monotonic() + RETRY_SECONDS
    await _until(lambda: worker.stopping or time.monotonic() > pause)


async def _take_back(responder: Responder, commit: Callable[[], Any]) -> None:
    """The topic was made again. The old one's offsets may have been committed to it, which would pass over requests."""
    responder.done = dict.fromkeys(responder.done, 0)
    deadline = time.monotonic() + DRAIN_SECONDS
    while not await commit() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(POLL_SECONDS)
