"""A deployment's topics, as tests make and remake them."""

from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names
from tests.support.workers import wait_for


def with_topics(deployment, partitions=1):
    """Creates them as a worker would, and gives the settings."""
    settings = KafkaSettings(brokers=deployment.brokers, prefix=deployment.prefix, partitions=partitions)
    cluster = Cluster(settings, timeout=60)
    cluster.connect(60)
    cluster.create_missing(topic_names(settings))
    return settings


def admin(deployment):
    return AdminClient({"bootstrap.servers": deployment.brokers})


def expire(deployment, role, below=OFFSET_END):
    """Does to the first partition what retention does, at once."""
    client = admin(deployment)
    for answer in client.delete_records([TopicPartition(deployment.topic(role), 0, below)]).values():
        answer.result()


def remake(deployment, role, partitions):
    client, topic = admin(deployment), deployment.topic(role)
    client.delete_topics([topic])[topic].result()
    wait_for(lambda: client.create_topics([NewTopic(topic, partitions)])[topic].exception() is None, f"{topic} to go")
    wait_for(lambda: client.list_topics(topic, 30).topics[topic].partitions)
