"""A deployment's topics, for tests that run no worker."""

from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names


def with_topics(deployment, partitions=1):
    """Creates them as a worker would, and gives the settings."""
    settings = KafkaSettings(brokers=deployment.brokers, prefix=deployment.prefix, partitions=partitions)
    cluster = Cluster(settings, timeout=60)
    cluster.connect(60)
    cluster.create_missing(topic_names(settings))
    return settings
