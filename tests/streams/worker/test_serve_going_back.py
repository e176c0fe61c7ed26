"""Ways back from a poisoned, drifted or lost model: rewinds, skips, healing and backups."""

import json
import re
import shutil
import signal

import pytest

from freshrecall.models.engine import Engine
from freshrecall.models.settings import ModelSettings
from freshrecall.streams.clock import now_ms
from freshrecall.streams.journal.playback import learn_all
from freshrecall.streams.wire.decoder import Decoder
from tests.support.clicks import EPOCH_MS, clicks
from tests.support.faults import plantable
from tests.support.topics import expire, remake
from tests.support.workers import START_SECONDS, wait_for

BOTS = [f"bot{n}" for n in range(50)]


@pytest.fixture
def backing_up(tmp_path, monkeypatch):
    monkeypatch.setenv("FRESHRECALL_BACKUP_LOCATION", str(tmp_path / "backups"))


def started(*workers):
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.wait(START_SECONDS)
    return workers


def digest_after(records):
    """Of a model that saw these records, in this order, and nothing else."""
    engine = Engine(ModelSettings())
    learn_all(engine, Decoder().decode([json.dumps(record).encode() for record in records], now_ms()).records)
    return {"seq": engine.seq, "digest": engine.digest()}


def pushes(first):
    """Each bot clicks a popular item, and then the one that it pushes."""
    return [{"user": bot, "item": item, "ts": EPOCH_MS + 10 * first} for bot in BOTS for item in ("i0", "pushed")]


def backed_up(worker):
    """Waits until the newest backup has all that the worker has learned, and gives its journal offset."""
    offset = worker.wait(lag=0)["journal_offset"]
    return wait_for(lambda: (at := worker.status()["backup"]["position"] or 0) >= offset and at, "a backup")


@pytest.mark.slow
@pytest.mark.usefixtures("backing_up")
def test_a_rewind_gives_the_digest_of_a_run_that_never_saw_the_bots_and_undoes_no_withdrawal(deployment, tmp_path):
    often = ["--set", "backup.interval_seconds=1", "--set", "backup.keep=1000"]
    first, second, stopped = workers = started(*(deployment.worker(*often) for _ in range(3)))
    deployment.send(before := list(clicks(3000)), partition=0)
    expire(deployment, "journal", backed_up(first))  # so that it takes a backup
    withdrawals = [{"type": "forget", "user": "u1"}, {"type": "item", "item": "i2", "hidden": True}]
    after = [*clicks(500, first=3000), *withdrawals]
    deployment.send([*pushes(3000), *after], partition=0)
    backed_up(first)  # a poisoned one is the newest
    poisoned = first.wait(seq=3602)["seq"]
    assert first.get("/items/i0/similar?channels=itemcf")["items"][0] == "pushed"
    assert any("pushed" in last["items"] for last in deployment.lists().values() if last)
    assert stopped.stop() == 0

    (tmp_path / "bots.txt").write_bytes("\r\n".join(BOTS).encode("utf-8-sig"))
    assert (
        "Left out 100 records"
        in deployment.command("rewind", "--users-file", tmp_path / "bots.txt", "--dry-run").stdout
    )
    assert first.get("/digest")["seq"] == poisoned
    rewinding = deployment.command("rewind", "--users-file", tmp_path / "bots.txt")
    assert "take it up at journal offset" in rewinding.stdout, rewinding.stderr
    deployment.send(later := list(clicks(500, first=3500)), partition=0)
    stopped.start()
    for worker in workers:
        worker.wait(rewinds=1, events=4000, lag=0)
        assert worker.get("/digest") == digest_after(before + after + later)
        assert worker.get("/candidates/u0")["seq"] > poisoned + 500  # so rankers take it for the newer list
    wait_for(lambda: not any("pushed" in last["items"] for last in deployment.lists().values() if last), "new lists")
    wait_for(lambda: not any(map(deployment.lists().get, BOTS)), "the bots' lists to go")

    # A second rewind keeps the first. It leaves out an item that is hidden, and a stretch that holds the `forget`.
    stretch = ["--since", EPOCH_MS + 32_000, "--until", EPOCH_MS + 36_000]
    deployment.send(spam := [{"user": "u5", "item": "spam"}], partition=0)
    deployment.send([{"type": "item", "item": "spam", "features": {"a": 1}, "hidden": True}], partition=0)
    second.wait(events=4000 + len(spam), lag=0)
    rewinding = deployment.command("rewind", "--item", "spam", *stretch)
    assert rewinding.returncode == 0, rewinding.stderr
    rest = [record for record in after + later if not 32_000 <= record.get("ts", 0) - EPOCH_MS < 36_000]
    for worker in workers:
        worker.wait(rewinds=2, events=3600, lag=0)
        assert worker.get("/digest") == digest_after([*before, *rest, {"type": "item", "item": "spam", "hidden": True}])
    assert "holds no such record" in deployment.command("rewind", "--user", "nobody").stderr


@pytest.mark.slow
@pytest.mark.usefixtures("backing_up")
def test_with_every_folder_and_the_journals_start_gone_workers_come_back_from_a_backup(deployment):
    def lose_every_folder():
        for worker in workers:
            worker.stop(signal.SIGKILL)
            shutil.rmtree(worker.data_dir)

    workers = started(*(deployment.worker("--set", "backup.interval_seconds=1") for _ in range(2)))
    deployment.send(clicks(3000))
    backed_up(workers[0])
    for worker in workers:
        assert worker.stop() == 0
        worker.arguments[-1] = "backup.interval_seconds=3600"
    position = max(wait_for(lambda w=worker: w.status()["backup"]["position"]) for worker in started(*workers))
    deployment.send(clicks(1000, first=3000))  # in no backup
    digest = workers[0].wait(events=4000, lag=0) and workers[0].get("/digest")
    lose_every_folder()
    expire(deployment, "journal", position)
    for worker in started(*workers):
        worker.wait(events=4000, lag=0)
        assert worker.get("/digest") == digest
        assert "going on from the backup" in worker.log()

    # Once the journal has left the backups behind too, a new one begins from the newest, and input is read again.
    deployment.send(clicks(500, first=4000))
    workers[0].wait(events=4500, lag=0)
    lose_every_folder()
    remake(deployment, "journal", 1)
    for worker in started(*workers):
        worker.wait(events=4500, lag=0)
    assert workers[0].get("/digest") == workers[1].get("/digest")


def test_a_block_that_stops_the_engine_is_named_and_all_workers_skip_it_alike(deployment):
    frail, sturdy = (plantable(deployment, "--channels", "itemcf", "--set", "worker.compare_seconds=600") for _ in "ab")
    (frail.faults / "fail on poison").touch()
    started(frail, sturdy)
    deployment.send(clicks(500))
    deployment.send([{"item": "harmless", "features": {"a": 1}}], "catalog")
    frail.wait(seq=501, lag=0)
    deployment.send([{"item": "poison", "features": {"a": 2}}], "catalog")
    refusal = frail.refusal()
    assert f"{deployment.topic('catalog')} partition 0, offsets 1 to 1" in refusal
    offset = re.search(r"`freshrecall skip (\d+)`", refusal)[1]
    deployment.send(clicks(500, first=500))
    sturdy.wait(seq=1002)

    shown = deployment.command("skip", offset).stdout
    assert "a block of 1 item" in shown
    assert "Nothing has changed" in shown
    assert "1 records put in dead letters" in deployment.command("skip", offset, "--yes").stdout
    for worker in (frail.start(), sturdy):  # the one that had applied it goes back
        worker.wait(seq=1001, lag=0)
    assert frail.get("/digest") == sturdy.get("/digest")
    (letter,) = deployment.read("dead-letters")
    assert (json.loads(letter.value())["item"], dict(letter.headers())["cause"]) == ("poison", b"skipped")


@pytest.mark.slow
def test_the_odd_worker_heals_from_a_peer_and_one_of_another_cpu_does_so_only_once(deployment):
    def until(condition, what):
        def learning():
            deployment.send(batch := list(clicks(20, first=len(sent))), producer=producer)
            sent.extend(batch)
            return condition()

        return wait_for(learning, what, 120, every=0.3)

    workers = [plantable(deployment, "--set", "worker.compare_seconds=1") for _ in range(3)]
    odd, sound, _ = workers  # the odd one has run longest, so only the majority speaks against it
    odd.arguments += ["--peer", odd.url, "--peer", sound.url]
    (odd.faults / "another CPU").touch()
    started(odd), started(*workers[1:])
    sent, producer = [], deployment.producer()
    until(lambda: all(worker.status()["replicas"]["agreeing"] == 3 for worker in workers), "all three to agree")

    (odd.faults / "drift").touch()
    until(lambda: (now := odd.status()["replicas"])["heals"] == 1 and now["agreeing"] == 3, "healing")
    assert "it is not one of the workers that agree" not in sound.log()
    assert f"asking {sound.url}" in odd.log()
    for worker in workers:
        worker.wait(events=len(sent), lag=0)
    assert odd.get("/digest") == sound.get("/digest")

    (odd.faults / "always drift").touch()
    assert "CPU type" in until(lambda: odd.status()["replicas"]["error"], "the worker to give up healing")
    until(lambda: sound.status()["replicas"]["differing"] == [odd.status()["name"]], "the others to name it")
    status = odd.wait(events=len(sent), lag=0)
    assert (status["replicas"]["drifted"], status["replicas"]["heals"]) == (True, 1)
    assert sound.status()["replicas"]["heals"] == 0
