"""librdkafka's in-memory broker, which the demo starts through its C interface."""

from freshrecall.ops.demo.broker import embedded_broker
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.settings import KafkaSettings


def test_the_embedded_broker_starts_with_its_topics_and_is_recognised():
    with embedded_broker({"one": 1, "many": 7}) as address:
        cluster = Cluster(KafkaSettings(brokers=address), timeout=60)
        cluster.connect(60)
        found = cluster.describe(["one", "many"])
    assert {name: topic.partitions for name, topic in found.items()} == {"one": 1, "many": 7}
    assert found["one"].id != found["many"].id
