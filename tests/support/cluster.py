"""Three Apache Kafka nodes on loopback, with Kafka's own timeouts."""

import contextlib
import signal

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.broker import Broker, free_port, new_cluster_id
from tests.support.workers import wait_for

NODES = 3
FENCE_SECONDS = 9  # broker.session.timeout.ms: after this long, a silent broker's partitions get other leaders


class Cluster:
    """Each node is a broker and a controller. Starts as a context manager."""

    def __init__(self, folder, config=None):
        ports, voters = ([free_port() for _ in range(NODES)] for _ in range(2))
        shared = {
            "controller.quorum.voters": ",".join(f"{node}@127.0.0.1:{port}" for node, port in enumerate(voters)),
            "offsets.topic.num.partitions": NODES,
            "offsets.topic.replication.factor": None,
            "transaction.state.log.replication.factor": None,
            "transaction.state.log.min.isr": None,
            "group.initial.rebalance.delay.ms": None,
            "broker.session.timeout.ms": None,
            "broker.heartbeat.interval.ms": None,
        } | (config or {})
        cluster_id, self.brokers = new_cluster_id(), []
        for node, (port, voter) in enumerate(zip(ports, voters, strict=True)):
            own = {"node.id": node, "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{voter}"}
            self.brokers.append(Broker(folder / f"kafka-{node}", port, config=shared | own, cluster_id=cluster_id))
        self.address = ",".join(broker.address for broker in self.brokers)

    def layout(self):
        """The cluster's metadata, or None while it does not answer."""
        with contextlib.suppress(KafkaException):
            return AdminClient({"bootstrap.servers": self.address, "log_level": 0}).list_topics(timeout=3)
        return None

    def leader(self, topic):
        return self.brokers[wait_for(self.layout).topics[topic].partitions[0].leader]

    def wait_whole(self):
        """Until every broker has every record, so that another may fail."""

        def whole():
            for broker in self.brokers:
                if broker.process.poll() is not None:  # one that is back before its old session has ended gives up
                    broker.launch()
            if (layout := self.layout()) is None or len(layout.brokers) < NODES:
                return False
            partitions = (partition for topic in layout.topics.values() for partition in topic.partitions.values())
            return all(len(partition.isrs) == len(partition.replicas) for partition in partitions)

        wait_for(whole, "every broker to be in sync", 240, every=0.5)

    def roll(self):
        for broker in self.brokers:
            self.wait_whole()
            broker.stop(signal.SIGTERM)
            broker.start()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for broker in self.brokers:
                stack.callback(broker.launch().stop)
            self.wait_whole()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
