"""The private parts of Faust and aiokafka that the driver relies on. A failure here means that they have changed."""

import asyncio
import inspect
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiokafka.client
import pytest
from aiokafka.protocol.metadata import MetadataRequest
from confluent_kafka.admin import AdminClient

from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import requests_group_id
from freshrecall.streams.requests import faust_driver
from freshrecall.streams.requests.app import add_agent, make_app
from tests.support.broker import free_port
from tests.support.topics import with_topics


@asynccontextmanager
async def running_agent(deployment, kafka, responder):
    """Gives the function that commits."""
    app = make_app(kafka, deployment.folder, "127.0.0.1", free_port())
    commit = add_agent(app, deployment.topic("requests"), responder)
    starting = asyncio.create_task(app.start())
    try:
        async with asyncio.timeout(60):
            yield commit
    finally:
        await app.stop()
        starting.cancel()


def test_faust_reads_through_our_consumer_and_commits_the_offsets_that_it_is_given(deployment):
    kafka, producer = with_topics(deployment, partitions=1), deployment.producer(transactional_id=deployment.prefix)
    producer.init_transactions(60)
    producer.begin_transaction()
    deployment.send([b"aborted"], "requests", producer=producer)
    producer.abort_transaction(60)
    deployment.send([b"plain"], "requests")

    async def first_request():
        received = asyncio.Queue()
        responder = SimpleNamespace(put=received.put, done={})
        async with running_agent(deployment, kafka, responder) as commit:
            request = await received.get()
            responder.done = {0: request.offset + 1, 7: 1}  # partition 7 is not this member's
            await commit()
        return request.value

    assert asyncio.run(first_request()) == b"plain"
    assert deployment.group_lag(requests_group_id(kafka), "requests") == 0


@pytest.mark.parametrize("patched", [True, False], ids=["the patch works", "the patch is still needed"])
def test_aiokafka_has_the_broker_make_a_missing_topic_only_without_the_patch(deployment, monkeypatch, patched):
    if not patched:
        monkeypatch.setattr(aiokafka.client, "MetadataRequest", MetadataRequest)

    async def ask_about(topic):
        client = aiokafka.AIOKafkaClient(bootstrap_servers=deployment.brokers)
        await client.bootstrap()
        await client.set_topics([topic])
        await client.close()

    asyncio.run(ask_about(deployment.topic("requests")))
    with_topics(SimpleNamespace(brokers=deployment.brokers, prefix=f"{deployment.prefix}-later"))  # made after it
    listed = AdminClient({"bootstrap.servers": deployment.brokers}).list_topics(timeout=60).topics
    assert (deployment.topic("requests") in listed) != patched


def test_fausts_check_of_idle_partitions_is_still_the_one_that_is_turned_off():
    assert "verify_event_path" in inspect.getsource(faust_driver.driver.Consumer.verify_all_partitions_active)
    assert "verify_event_path" in vars(faust_driver.Consumer)


def test_certificates_are_checked_as_librdkafka_checks_them_on_any_python(monkeypatch):
    def strict_context(**_):
        context = ssl.create_default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
        return context

    monkeypatch.setattr(faust_driver, "create_ssl_context", strict_context)
    context = faust_driver.tls_context(KafkaSettings(tls=True))
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
