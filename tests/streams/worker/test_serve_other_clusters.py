"""Clusters that are not one healthy broker of the latest Kafka."""

import signal

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewTopic

from freshrecall.streams.kafka.cluster import Cluster as Client
from freshrecall.streams.kafka.settings import KafkaSettings
from tests.support.clicks import clicks
from tests.support.cluster import Cluster
from tests.support.old_broker import without_topic_ids
from tests.support.topics import admin, remake
from tests.support.workers import START_SECONDS, Deployment, wait_for


@pytest.fixture(autouse=True)
def one_channel(monkeypatch):
    monkeypatch.setenv("FRESHRECALL_CHANNELS", "itemcf")


@pytest.mark.slow
def test_without_topic_ids_topics_are_told_apart_and_nothing_is_learned_twice_once_they_have_ids(deployment):
    with without_topic_ids(deployment.brokers) as old:
        worker = deployment.serve("--brokers", old)
        deployment.send([{"item": f"i{n}", "features": {"a": n}} for n in range(200)], "catalog")
        worker.wait(seq=200, lag=0)
        deployment.send(clicks(1200), partition=0)
        worker.wait(events=1200, lag=0)
        assert worker.stop() == 0
        remake(deployment, "events", 6)
        remake(deployment, "journal", 1)
        deployment.send(clicks(100, first=1200), partition=0)
        worker.start().wait(events=1300, lag=0)
        assert worker.stop() == 0
    worker.arguments += ["--brokers", deployment.brokers]
    deployment.send(clicks(100, first=1300))
    worker.start().wait(events=1400, seq=1600, lag=0)


def test_a_session_timeout_that_the_broker_refuses_stops_the_worker_with_the_remedy(deployment):
    assert "group.min.session.timeout.ms" in deployment.worker("--set", "kafka.session_timeout=2").start().refusal()


@pytest.mark.slow
@pytest.mark.usefixtures("java")
def test_a_first_start_with_a_broker_down_makes_whole_topics_and_reports_weak_ones(tmp_path):
    with Cluster(tmp_path) as cluster, Deployment(cluster.address, tmp_path) as deployment:
        weak = NewTopic(deployment.topic("events"), 3, 3, config={"unclean.leader.election.enable": "true"})
        lonely = NewTopic(deployment.topic("replies"), 1, replica_assignment=[[2]])
        client = admin(deployment)
        for answer in client.create_topics([weak, lonely]).values():
            answer.result()
        cluster.wait_whole()
        cluster.brokers[2].stop(signal.SIGTERM)
        worker = deployment.serve()
        deployment.send(clicks(500))
        status = worker.wait(START_SECONDS, events=500, lag=0)

        reader = Client(KafkaSettings(brokers=cluster.address))
        reader.connect()
        journal = deployment.topic("journal")
        assert reader.describe([journal])[journal].replicas == 3
        config = reader.configs([journal])[journal]
        assert (config["min.insync.replicas"], config["unclean.leader.election.enable"]) == ("2", "false")
        of_events = " ".join(text for text in status["weaknesses"] if weak.topic in text)
        assert "min.insync.replicas=2" in of_events
        assert "unclean.leader.election.enable=false" in of_events
        assert any(lonely.topic in text and "1 of 3 replicas" in text for text in status["weaknesses"])
        assert not any(journal in text for text in status["weaknesses"])

        wait_for(lambda: cluster.layout().topics[lonely.topic].partitions[0].leader < 0, "a partition with no leader")
        with pytest.raises(KafkaException):
            reader.offsets([(lonely.topic, 0)])
