"""`freshrecall lag`, with no worker running."""

import json
import subprocess
import sys
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from freshrecall.ops.cli import main
from tests.support.topics import with_topics
from tests.support.workers import Deployment, wait_for

HOUR = 3600  # seconds; so far apart are the ages that the time a test takes cannot matter
EVENT = {"user": "u", "item": "i"}


@pytest.fixture(scope="module")
def behind(brokers, tmp_path_factory):
    """Partition 0 has 3 of 5 records left, the first of them an hour old. Partition 1 has 2 new ones, never read."""
    deployment = Deployment(brokers, tmp_path_factory.mktemp("lag"))
    with_topics(deployment, partitions=3)
    producer, deployment.began = deployment.producer(), time.time()
    for partition, count, age in ((0, 2, 5 * HOUR), (0, 1, HOUR), (0, 2, 0), (1, 2, 0)):
        written = int((deployment.began - age) * 1000)
        deployment.send([EVENT] * count, producer=producer, partition=partition, timestamp=written)
    with closing(Consumer({"bootstrap.servers": brokers, "group.id": deployment.prefix})) as consumer:
        consumer.commit(offsets=[TopicPartition(deployment.topic("events"), 0, 2)], asynchronous=False)
    return deployment


def arguments(deployment, *more):
    return ["lag", "--brokers", deployment.brokers, "--prefix", deployment.prefix, *more]


def test_lag_is_given_in_records_and_in_the_age_of_the_first_one_left(behind, capsys):
    assert main(arguments(behind, "--json")) == 0
    report = json.loads(capsys.readouterr().out)
    since = report["ts"] / 1000 - behind.began
    assert [(p["committed"], p["records"]) for p in report["partitions"]] == [(2, 3), (None, 2), (None, 0), (None, 0)]
    assert [p["seconds"] for p in report["partitions"]] == pytest.approx([HOUR + since, since, 0, 0], abs=0.01)
    assert (report["records"], report["seconds"]) == (5, report["partitions"][0]["seconds"])


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ("--max-records=5", 0),
        ("--max-records=4", 3),
        (f"--max-seconds={4 * HOUR}", 0),
        (f"--max-seconds={HOUR - 1}", 3),
    ],
)
def test_the_exit_status_tells_whether_a_limit_is_passed(behind, capsys, limit, status):
    assert main(arguments(behind, limit)) == status
    shown = capsys.readouterr()
    assert shown.out.splitlines()[-1].split()[:2] == ["all", "5"]
    assert ("over the limit" in shown.err) == bool(status)


def test_a_wrong_prefix_is_an_error_and_not_a_lag_of_zero(behind, capsys):
    assert main(arguments(behind, "--prefix", "never-made")) == 1
    assert "never-made.events" in capsys.readouterr().err


def test_watching_shows_records_that_retention_takes_unread(behind):
    command = [sys.executable, "-m", "freshrecall.ops.cli", *arguments(behind, "--json", "--watch", "0.1")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch:
        try:
            assert json.loads(watch.stdout.readline())["expired"] == 0
            admin = AdminClient({"bootstrap.servers": behind.brokers})
            for deletion in admin.delete_records([TopicPartition(behind.topic("events"), 0, 4)]).values():
                deletion.result()
            assert wait_for(lambda: json.loads(watch.stdout.readline())["expired"], "a report of the loss") == 2
        finally:
            watch.kill()
    assert main(arguments(behind)) == 3
