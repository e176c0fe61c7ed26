"""A broker of its own, with TLS and SASL, which also goes away."""

import json
import signal

import pytest

from tests.support.broker import PASSWORD, USER, Broker
from tests.support.clicks import clicks
from tests.support.workers import Deployment, wait_for


@pytest.fixture(scope="module")
def broker(java, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("secure-kafka"), secure=True) as broker:
        yield broker


@pytest.fixture
def site(broker, tmp_path):
    with Deployment(broker.address, tmp_path) as site:
        yield site


def secured(site, broker, **changes):
    settings = {"ca_file": broker.ca_file, "username": USER, "password": PASSWORD} | changes
    env = {f"FRESHRECALL_KAFKA_{key.upper()}": str(value) for key, value in settings.items() if value}
    return site.worker(
        "--brokers", broker.secure_address, "--channels", "itemcf", env=env | {"FRESHRECALL_LOG_LEVEL": "debug"}
    ).start()


def ask(site, name):
    site.send([{"id": name, "user": "u1"}], "requests")
    wait_for(lambda: name in {json.loads(m.value())["request"] for m in site.read("replies")}, f"the reply to {name}")


def test_plain_over_tls_reaches_both_clients_and_the_password_is_shown_nowhere(site, broker):
    worker = secured(site, broker)
    worker.wait(240)
    site.send(clicks(500))
    status = worker.wait(events=500, lag=0)
    ask(site, "secured")
    assert worker.stop() == 0
    assert PASSWORD not in worker.log() + json.dumps(status)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [({"password": "not-the-password"}, "kafka.password"), ({"ca_file": None, "tls": True}, "kafka.ca_file")],
)
def test_wrong_credentials_stop_the_worker_with_the_remedy(site, broker, changes, remedy):
    worker = secured(site, broker, **changes)
    assert remedy in worker.refusal()
    assert "not-the-password" not in worker.log()


@pytest.mark.slow
def test_a_worker_on_scram_outlasts_an_absent_broker_and_can_be_stopped_and_started_meanwhile(site, broker):
    worker = secured(site, broker, sasl_mechanism="SCRAM-SHA-512")
    worker.wait(240)
    site.send(clicks(2000))
    ask(site, "before")
    broker.stop(signal.SIGKILL)
    worker.wait(broker_up=False)
    wait_for(lambda: "Kafka is away" in worker.log())
    assert worker.get("/candidates/u1")["user"] == "u1"
    broker.start()
    site.send(clicks(2000, first=2000))
    worker.wait(events=4000, lag=0, broker_up=True)
    ask(site, "after")
    (outage,) = [line for line in worker.log().splitlines() if "Connection refused" in line]
    assert "Kafka is away" in outage
    broker.stop(signal.SIGKILL)
    assert worker.stop() == 0
    assert "checkpoint written" in worker.log()

    worker.start().wait(events=4000, broker_up=False)
    assert len(worker.get("/candidates/u1")["items"]) == 50
    broker.start()
    site.send(clicks(500, first=4000))
    worker.wait(events=4500, lag=0, broker_up=True)
    ask(site, "after a start without Kafka")
