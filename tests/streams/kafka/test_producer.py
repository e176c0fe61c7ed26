"""What each user of the producer is told when Kafka is slow, away or refuses a message."""

import json

import pytest

from freshrecall.models.records import Events
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.clients import MAX_MESSAGE_BYTES
from freshrecall.streams.kafka.producer import Acks, DeliveryError, Producer
from freshrecall.streams.kafka.sender import Sender
from freshrecall.streams.kafka.settings import KafkaSettings
from tests.support.broker import free_port
from tests.support.topics import with_topics
from tests.support.workers import wait_for

OVER_THE_TOPICS_LIMIT = 2 << 20  # the events topic keeps the broker's default of 1 MB
UNCOMPRESSED = {"compression.type": "none"}


@pytest.fixture
def kafka(deployment):
    return with_topics(deployment)


def events(count):
    return Events(["u"] * count, [f"i{n}" for n in range(count)], ["click"] * count, [10**12] * count, [""] * count)


@pytest.mark.parametrize("size", [OVER_THE_TOPICS_LIMIT, MAX_MESSAGE_BYTES + 1], ids=["by the broker", "by the client"])
def test_a_refused_message_is_never_counted_as_delivered_and_stops_the_producer(kafka, deployment, size):
    producer = Producer(kafka, options=UNCOMPRESSED)
    acks = producer.new_acks()

    def deliver():
        producer.send(deployment.topic("events"), bytes(size), acks=acks)
        producer.flush(60)

    with pytest.raises(DeliveryError, match=rf"topic {deployment.topic('events')}: .*max\.message\.bytes"):
        deliver()
    assert not acks.delivered
    with pytest.raises(DeliveryError):
        producer.poll()


def test_a_group_that_fails_sends_no_more_and_other_groups_go_on(kafka, deployment):
    producer, topic = Producer(kafka, timeout=60, options=UNCOMPRESSED), deployment.topic("events")
    producer.poll_in_background("reports")
    failing, other = Acks(), Acks()
    producer.send_many(topic, ["k"], [bytes(OVER_THE_TOPICS_LIMIT)], failing)
    wait_for(lambda: failing.reported, "the refusal")
    with pytest.raises(DeliveryError):
        producer.send_many(topic, ["k"], [b"would overtake"], failing)
    assert producer.send_many(topic, ["k"], [b"another's"], other) == 1
    wait_for(lambda: other.delivered, "the acknowledgement")
    producer.close()
    assert [message.value() for message in deployment.read("events")] == [b"another's"]


def test_a_sender_waits_for_room_in_its_queue_and_keeps_the_order(kafka, deployment, monkeypatch):
    monkeypatch.setattr("freshrecall.streams.kafka.producer.QUEUE_KBYTES", 8)
    sender = Sender(kafka)
    sender.send([events(1000)])
    sender.flush()
    assert sender.sent == {deployment.topic("events"): 1000}
    assert [json.loads(message.value())["item"] for message in deployment.read("events")] == events(1000).items


def test_a_sender_with_no_broker_says_that_nothing_was_acknowledged(monkeypatch):
    monkeypatch.setattr("freshrecall.streams.kafka.producer.QUEUE_KBYTES", 8)
    sender = Sender(KafkaSettings(brokers=f"127.0.0.1:{free_port()}"), timeout=0.1)
    with pytest.raises(FreshrecallError, match=r"did not take every record: .*timed out\. It acknowledged 0$"):
        sender.send([events(1000)])
