"""Stopping and starting one worker, and what it finds when it is back."""

import os
import resource
import shutil
import signal
from contextlib import closing, suppress

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.support.broker import Broker
from tests.support.clicks import clicks
from tests.support.faults import damage_checkpoints, intake_of, processes_of
from tests.support.programs import run
from tests.support.topics import admin, expire, remake
from tests.support.workers import START_SECONDS, Deployment, wait_for


@pytest.fixture(autouse=True)
def one_channel(monkeypatch):
    """Fewer kernels to load, at each of many starts."""
    monkeypatch.setenv("FRESHRECALL_CHANNELS", "itemcf")


def test_sigterm_checkpoints_and_a_restart_resumes_and_replaces_lists_withdrawn_meanwhile(deployment):
    worker = deployment.serve()
    deployment.send(clicks(3000))
    worker.wait(events=3000, lag=0)
    digest = worker.get("/digest")

    rival = deployment.worker()
    rival.data_dir = worker.data_dir
    assert "in use by another" in rival.start().refusal()

    worker.signal_all(signal.SIGTERM)  # as a service manager does
    assert worker.process.wait(30) == 0
    assert not processes_of(worker)
    client = admin(deployment)
    for group in client.describe_consumer_groups([deployment.prefix, f"{deployment.prefix}-requests"]).values():
        assert group.result().members == []
    assert '"level": "error"' not in worker.log()
    assert "Traceback" not in worker.log()
    expire(deployment, "journal")  # so the checkpoint must have everything
    worker.start().wait(events=3000, lag=0)
    assert worker.get("/digest") == digest

    # The hiding is learned, saved and committed, but the worker dies before it has replaced any list.
    item = deployment.lists()["u100"]["items"][0]
    stale = next(m for m in reversed(deployment.read("candidates")) if m.key() == b"u100")
    deployment.send([{"item": item, "hidden": True}], "catalog")
    worker.wait(seq=3001, lag=0)
    wait_for(lambda: item not in deployment.lists()["u100"]["items"])
    worker.stop(signal.SIGKILL)
    wait_for(lambda: not processes_of(worker), "its children to exit")
    producer = deployment.producer()
    producer.produce(stale.topic(), stale.value(), stale.key())
    producer.flush()
    assert item in deployment.lists()["u100"]["items"]
    worker.start().wait()
    wait_for(lambda: item not in deployment.lists()["u100"]["items"], "the list to be replaced")


def test_a_damaged_checkpoint_is_rebuilt_from_a_whole_journal_and_refused_without_one(deployment):
    worker = deployment.serve()
    deployment.send(clicks(3000))
    worker.wait(events=3000, lag=0)
    digest = worker.get("/digest")
    assert worker.stop() == 0
    damage_checkpoints(worker.data_dir)
    worker.start().wait(lag=0)
    assert worker.get("/digest") == digest
    assert "rebuilding it from the journal" in worker.log()
    assert worker.stop() == 0
    damage_checkpoints(worker.data_dir)
    expire(deployment, "journal")
    refusal = worker.start().refusal()
    assert "damaged" in refusal
    assert "--peer" in refusal


def test_a_full_disk_is_reported_while_lists_go_on_and_checkpoints_resume_after(deployment):
    worker = deployment.serve("--set", "worker.checkpoint_seconds=0.3")
    unlimited = resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (60_000, unlimited[1]))  # room for its log only
    deployment.send(clicks(20_000, users=2000))
    wait_for(lambda: worker.status()["checkpoint"]["failures"], "a checkpoint to fail")
    deployment.send([{"user": "while full", "item": "i1"}])
    assert "Cannot write a checkpoint" in worker.wait(events=20_001, lag=0)["checkpoint"]["error"]
    assert deployment.lists()["while full"]["items"]
    resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, unlimited)
    wait_for(lambda: worker.status()["checkpoint"]["seq"] == 20_001, "a checkpoint")
    assert worker.status()["checkpoint"]["error"] is None


@pytest.mark.slow
def test_records_that_expired_or_were_skipped_are_reported_and_remade_topics_are_read_from_their_start(deployment):
    worker = deployment.serve()
    deployment.send(clicks(100), partition=0)
    worker.wait(events=100, lag=0)
    assert worker.stop() == 0
    deployment.send(clicks(50, first=100), partition=0)
    expire(deployment, "events")
    deployment.send(clicks(30, first=150), partition=0)
    deployment.send(clicks(20, first=180), partition=1)
    with closing(Consumer({"bootstrap.servers": deployment.brokers, "group.id": deployment.prefix})) as by_hand:
        by_hand.commit(offsets=[TopicPartition(deployment.topic("events"), 1, 20)], asynchronous=False)
    worker.start().wait(events=130, lag=0, dead_letters={"lost": 1})
    assert "skipping offsets 0 to 19" in worker.log()
    assert "offsets 100 to 149" in worker.log()

    remake(deployment, "events", 2)  # while it runs, and past its old position
    deployment.send(clicks(400, first=200), partition=0)
    deployment.send(clicks(100, first=600), partition=1)
    worker.wait(events=630, lag=0)

    for name in ["before", "after"]:
        deployment.send([{"id": name, "user": "u1"}] * 3, "requests", partition=0)
        wait_for(lambda name=name: sum(name.encode() in m.value() for m in deployment.read("replies")) >= 3, "replies")
        if name == "before":
            wait_for(lambda: worker.status()["requests"] == 3)
            remake(deployment, "requests", 1)

    remake(deployment, "journal", 1)
    assert "Start th" in worker.refusal()
    deployment.send(clicks(70, first=700))
    worker.start().wait(events=700, lag=0)


def test_records_that_only_a_lost_journal_held_are_read_again(deployment):
    worker = deployment.serve()
    deployment.send(clicks(500))
    worker.wait(events=500, lag=0)
    assert worker.stop() == 0
    worker.start().wait()
    deployment.send(clicks(500, first=500))
    worker.wait(events=1000, lag=0)  # committed, but in no checkpoint
    worker.stop(signal.SIGKILL)
    remake(deployment, "journal", 1)
    worker.start().wait(events=1000, lag=0)


def test_dead_letters_sent_again_after_a_fix_are_learned_once(deployment):
    def resend():
        return deployment.command("dead-letters", "--resend").stdout

    worker = deployment.serve()
    deployment.send([{"visitor": f"v{n}", "item": "i1"} for n in range(20)])
    worker.wait(events=0, lag=0, dead_letters={"missing_id": 20})
    assert worker.stop() == 0
    worker.arguments += ["--set", "fields.user=visitor"]
    worker.start()
    assert resend() == "Records sent again: 20\n"
    assert resend() == "Records sent again: 0\n"
    worker.wait(events=20, lag=0)


def test_lists_flow_while_milvus_hangs_and_no_process_outlives_a_killed_worker(deployment):
    worker = deployment.serve("--channels", "two_tower", env={"FRESHRECALL_MILVUS_ENABLED": "true"})
    deployment.send(clicks(2000))
    milvus = wait_for(lambda: (m := worker.status()["milvus"]) and m["upserted"] and m, "Milvus", START_SECONDS)
    os.kill(milvus["pid"], signal.SIGSTOP)
    deployment.send([{"user": "while hung", "item": "i1"}])
    worker.wait(events=2001, lag=0)
    assert deployment.lists()["while hung"]["items"]
    os.kill(milvus["pid"], signal.SIGCONT)
    assert milvus["pid"] in processes_of(worker)
    worker.stop(signal.SIGKILL)
    wait_for(lambda: not processes_of(worker), "its children to exit")


@pytest.mark.slow
def test_an_intake_that_is_killed_again_and_again_stops_the_worker(deployment):
    worker = deployment.serve()

    def kill_intake():
        with suppress(ProcessLookupError):
            if pid := intake_of(worker):
                os.kill(pid, signal.SIGKILL)
        return worker.process.poll()

    wait_for(kill_intake, "the worker to stop")
    assert "ended by signal 9" in worker.refusal()


@pytest.mark.slow
@pytest.mark.usefixtures("java")
def test_a_journal_that_was_cut_short_and_filled_again_is_not_taken_for_the_same(tmp_path):
    with Broker(tmp_path / "kafka") as broker, Deployment(broker.address, tmp_path) as deployment:
        worker, data = deployment.serve(), tmp_path / "kafka" / "data"
        deployment.send(clicks(500))
        worker.wait(events=500, lag=0)
        broker.process.send_signal(signal.SIGSTOP)
        assert run("cp", "-a", data, tmp_path / "lagging").returncode == 0  # as a replica that then falls behind
        broker.process.send_signal(signal.SIGCONT)
        deployment.send(clicks(500, first=500))
        offset = worker.wait(events=1000, lag=0)["journal_offset"]
        assert worker.stop() == 0
        broker.stop()
        shutil.rmtree(data)
        (tmp_path / "lagging").rename(data)
        broker.start()

        other, producer, sent = deployment.serve(), deployment.producer(), 500
        while other.wait(events=sent, lag=0)["journal_offset"] < offset + 5 or sent < 1000:
            deployment.send(clicks(100, seed=1, first=sent), producer=producer)
            sent += 100
        worker.start().wait(events=sent, lag=0)
        assert "was learned from other entries" in worker.log()
        assert worker.get("/digest") == other.get("/digest")
