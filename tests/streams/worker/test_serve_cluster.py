"""Several workers on one journal."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from tests.support.chaos_check import check_promise
from tests.support.clicks import clicks
from tests.support.workers import START_SECONDS, wait_for


def share_out(deployment, *workers):
    def shared():
        owned = [worker.status()["partitions"].get(deployment.topic("events"), []) for worker in workers]
        return sorted(map(len, owned)) == [6 // len(workers)] * len(workers) and len(set().union(*owned)) == 6

    wait_for(shared, "the partitions to be shared evenly")


@pytest.mark.slow
def test_one_then_three_then_two_workers_under_load_keep_the_promise(deployment):
    sent, finished = [], threading.Event()

    def feed():
        producer = deployment.producer()
        for key in (["user", "item", None][n % 3] for n in count()):
            sent.extend(batch := list(clicks(15, users=1000, first=len(sent))))
            deployment.send(batch, key=key, producer=producer)
            if finished.wait(0.05):
                return

    first = deployment.serve()
    with ThreadPoolExecutor() as pool:
        feeding = pool.submit(feed)
        try:
            share_out(deployment, first)
            second, third = deployment.worker().start(), deployment.worker().start()
            second.wait(START_SECONDS), third.wait(START_SECONDS)
            share_out(deployment, first, second, third)
            wait_for(lambda: second.status()["lists"] and third.status()["lists"], "lists from the new workers")
            assert first.stop() == 0
            share_out(deployment, second, third)
        finally:
            finished.set()
        feeding.result()
    check_promise(deployment, [second, third], sent)

    # A frozen worker's partitions move, with its duty to replace lists, and it rejoins when it wakes.
    second.process.send_signal(signal.SIGSTOP)
    item = deployment.lists()["u0"]["items"][0]
    deployment.send([{"item": item, "deleted": True}], "catalog")
    deployment.send([{"type": "forget", "user": "u1"}])
    share_out(deployment, third)
    wait_for(lambda: not any(c and item in c["items"] for c in deployment.lists().values()), "lists to be replaced")
    second.process.send_signal(signal.SIGCONT)
    share_out(deployment, second, third)
    second.wait(seq=len(sent) + 2, lag=0)
    assert second.get("/digest") == third.get("/digest")
    assert not second.get("/users/u1/history")["known"]
    assert deployment.lists()["u1"] is None


def test_other_model_settings_are_refused_unless_they_are_to_become_everyones(deployment):
    first = deployment.serve("--channels", "itemcf")
    deployment.send(clicks(2000))
    first.wait(events=2000, lag=0)
    second = deployment.worker("--channels", "itemcf,two_tower")
    refusal = second.start().refusal()
    assert "two_tower" in refusal
    assert "--change-settings" in refusal
    assert first.status()["rebalances"] == 1

    second.arguments.append("--change-settings")
    second.start().wait(START_SECONDS)
    deployment.send(clicks(2000, first=2000))
    for worker in (first, second):
        worker.wait(events=4000, lag=0)
        assert worker.get("/candidates/u1?channels=two_tower")["items"]
        assert "two_tower" in worker.status()["channels"]
    assert first.get("/digest") == second.get("/digest")


def test_a_replayed_history_seeds_a_deployment_and_other_workers_need_it_from_a_peer(deployment, tmp_path):
    (log := tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, clicks(3000))))
    env = {"FRESHRECALL_HTTP_TOKEN": "one-token-for-all-workers"}
    seeded, empty = deployment.worker(env=env), deployment.worker(env=env)
    replay = ["replay", log, "--out", tmp_path / "lists.jsonl", "--data-dir", seeded.data_dir]
    subprocess.run([sys.executable, "-m", "freshrecall.ops.cli", *replay], check=True, capture_output=True)
    seeded.start().wait(START_SECONDS, events=3000)
    deployment.send(clicks(500, first=3000))

    refusal = empty.start().refusal()
    assert "3,000 records" in refusal
    assert "--peer" in refusal
    empty.arguments += ["--peer", empty.url, "--peer", seeded.url]  # every worker may be given the same list
    empty.start().wait()
    deployment.send(clicks(500, first=3500))
    for worker in (seeded, empty):
        worker.wait(events=4000, lag=0)
    assert seeded.get("/digest") == empty.get("/digest")
