"""Faust's aiokafka driver, mended for the requests topic."""

from __future__ import annotations

import asyncio
import logging
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Any

import aiokafka.client
import faust
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.helpers import create_ssl_context
from faust.transport.drivers import aiokafka as driver

from freshrecall.streams.kafka.clients import uses_tls
from freshrecall.streams.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)

# aiokafka has no setting for this, and would have the broker remake a deleted topic with the broker's defaults.
aiokafka.client.MetadataRequest = partial(aiokafka.client.MetadataRequest, allow_auto_topic_creation=False)


class ConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    logger = logging.getLogger("faust.driver")

    async def on_start(self) -> None:
        while True:
            try:
                await super().on_start()
                return
            except KafkaConnectionError:  # the worker's watch reports a broker that is away
                await self._ensure_consumer().stop()
                await asyncio.sleep(1)

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"  # Faust sets this only if it uses transactions itself
        return consumer

    async def _commit(self, offsets: Mapping[Any, int]) -> bool:
        """Faust stops the app when a commit fails. Here the next commit makes up for it."""
        consumer = self._ensure_consumer()
        owned = {place: offsets[place] for place in consumer.assignment() if place in offsets}
        try:
            if owned:
                await consumer.commit(owned)
        except KafkaError as error:
            log.info("a commit of requests failed: %s", error)
            return False
        return True


class Consumer(driver.Consumer):  # type: ignore[misc]
    logger = logging.getLogger("faust.driver")

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)


def credentials(settings: KafkaSettings) -> Any:
    context: ssl.SSLContext | None = None
    if uses_tls(settings):
        context = create_ssl_context(
            cafile=settings.ca_file,
            certfile=settings.cert_file,
            keyfile=settings.key_file,
            password=settings.key_password,
        )
    if settings.username:
        return faust.SASLCredentials(
            username=settings.username,
            password=settings.password,
            mechanism=settings.sasl_mechanism,
            ssl_context=context,
        )
    return context and faust.SSLCredentials(context)
