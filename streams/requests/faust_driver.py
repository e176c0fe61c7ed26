"""Faust's aiokafka driver, with a consumer of our making for the requests topic.

Faust has no setting for reading only committed transactions, no call that commits given offsets, and stops the app
when a commit or its first connection fails. So this makes the aiokafka consumer itself, from public arguments, and
hands it to Faust's driver. That takes two private names of Faust's and one patch of aiokafka, each marked below.
"""

from __future__ import annotations

import asyncio
import logging
import ssl
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import aiokafka.client
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.helpers import create_ssl_context
from faust.transport.drivers import aiokafka as driver

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import OAUTH, sasl_mechanism, security_protocol, uses_tls
from freshrecall.streams.kafka.oauth import extensions, token_source
from freshrecall.streams.kafka.properties import HOST_NAME_CHECK
from freshrecall.streams.kafka.settings import KafkaSettings, OAuthSettings

log = logging.getLogger(__name__)

RECONNECT_SECONDS = 1.0
HEARTBEAT_SECONDS = 1.0
REBALANCE_SECONDS = 20.0
METADATA_SECONDS = 5.0  # how soon added partitions are found
FETCH_WAIT_SECONDS = 1.5
FETCH_RECORDS = 256

# Patch: aiokafka has no setting for this, and would have the broker remake a deleted topic with the broker's defaults.
# Subscribing by pattern avoids that too, but then fetches the metadata of every topic in the cluster.
aiokafka.client.MetadataRequest = partial(aiokafka.client.MetadataRequest, allow_auto_topic_creation=False)


class _LogRelay(logging.Handler):
    """Passes on aiokafka's errors as warnings, since it tries again, less those about brokers that are away."""

    def emit(self, record: logging.LogRecord) -> None:
        away = ConnectionError | KafkaConnectionError | TimeoutError
        if not any(isinstance(value, away) for value in record.args or ()):
            ConsumerThread.logger.warning("on the requests topic: %s", record.getMessage())


def relay_aiokafka_errors() -> None:
    """Below errors it logs each rebalance. An outage is the watch's to report."""
    logger = logging.getLogger("aiokafka")
    logger.setLevel(logging.ERROR)
    logger.handlers, logger.propagate = [_LogRelay()], False


class ConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    logger = logging.getLogger("faust.driver")  # under this module's name, Faust's chatter would be logged as ours

    async def on_start(self) -> None:
        self.time_started = time.monotonic()
        while True:
            self.client = _new_client(self.transport.settings, self.app.conf)
            self._consumer = self.client  # Private: where Faust's driver looks for its client.
            try:
                await self.client.start()
                return
            except KafkaConnectionError:  # the worker's watch reports a broker that is away
                await self.client.stop()
                await asyncio.sleep(RECONNECT_SECONDS)

    async def getmany(self, active_partitions: Any, timeout: float) -> dict[TopicPartition, list[ConsumerRecord]]:
        """Faust spends more on a message than a list takes. So a message's value is a whole fetch of its partition."""
        fetched = await super().getmany(active_partitions, timeout)
        return {place: [replace(records[-1], key=None, value=records)] for place, records in fetched.items() if records}

    async def commit_owned(self, offsets: Mapping[TopicPartition, int]) -> bool:
        """Runs in this thread. A failure is only logged, as the next commit makes up for it."""
        owned = {partition: offsets[partition] for partition in self.client.assignment() if partition in offsets}
        try:
            if owned:
                await self.client.commit(owned)
        except KafkaError as error:
            log.info("a commit of requests failed: %s", error)
            return False
        return True


class Consumer(driver.Consumer):  # type: ignore[misc]
    logger = ConsumerThread.logger

    def _new_consumer_thread(self) -> ConsumerThread:  # Private: the abstract method that each driver fills in.
        self.thread = ConsumerThread(self, loop=self.loop, beacon=self.beacon)
        return self.thread

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust's check would log an error whenever the topic is idle, since it does not see our commits."""

    async def commit_topic(self, topic: str, offsets: Mapping[int, int]) -> bool:
        """Commits the offsets, by partition, of those partitions that are still this member's."""
        by_partition = {TopicPartition(topic, number): offset for number, offset in offsets.items()}
        return bool(await self.thread.call_thread(self.thread.commit_owned, by_partition))


class Transport(driver.Transport):  # type: ignore[misc]
    Consumer = Consumer

    def __init__(self, app: Any, settings: KafkaSettings) -> None:
        super().__init__(app.conf.broker, app)
        self.settings = settings


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: OAuthSettings) -> None:
        self._settings = settings

    async def token(self) -> str:
        try:
            return (await asyncio.to_thread(token_source(self._settings).token)).value
        except FreshrecallError as error:
            raise KafkaConnectionError(str(error)) from None  # aiokafka tries again after these

    def extensions(self) -> dict[str, str]:
        return extensions(self._settings)


def tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    context: ssl.SSLContext = create_ssl_context(
        cafile=settings.ca_file, certfile=settings.cert_file, keyfile=settings.key_file, password=settings.key_password
    )
    # Python 3.13 turns this on, and then refuses authorities that librdkafka and Java accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = settings.properties.get(HOST_NAME_CHECK) != "none"
    return context


def _new_client(settings: KafkaSettings, conf: Any) -> AIOKafkaConsumer:
    """`conf` is the Faust app's."""
    return AIOKafkaConsumer(
        bootstrap_servers=driver.server_list(conf.broker, Transport.default_port),
        client_id=settings.properties.get("client.id", conf.broker_client_id),
        client_rack=settings.properties.get("client.rack"),
        group_id=conf.id,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        session_timeout_ms=_ms(settings.session_timeout),
        heartbeat_interval_ms=_ms(min(HEARTBEAT_SECONDS, settings.session_timeout / 3)),
        rebalance_timeout_ms=_ms(max(REBALANCE_SECONDS, settings.session_timeout)),
        request_timeout_ms=_ms(conf.broker_request_timeout),
        max_poll_interval_ms=_ms(conf.broker_max_poll_interval),
        metadata_max_age_ms=_ms(METADATA_SECONDS),
        max_poll_records=FETCH_RECORDS,
        fetch_max_wait_ms=_ms(FETCH_WAIT_SECONDS),
        security_protocol=security_protocol(settings),
        ssl_context=tls_context(settings) if uses_tls(settings) else None,
        sasl_mechanism=sasl_mechanism(settings) or settings.sasl_mechanism,
        sasl_oauth_token_provider=_Tokens(settings.oauth) if sasl_mechanism(settings) == OAUTH else None,
        sasl_plain_username=settings.username,
        sasl_plain_password=settings.password,
    )


def _ms(seconds: float) -> int:
    return int(seconds * 1000)
