"""Sweeps of a real candidates topic, and the index that spares them reading it again."""

import pytest

from freshrecall.models.records import Events, ItemRecord
from freshrecall.models.settings import ModelSettings
from freshrecall.streams.journal.header import StateHeader
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.worker import sweep_process, sweeper
from freshrecall.streams.worker.list_index import ListIndex
from freshrecall.streams.worker.sweep_process import SweepJob, sweep
from tests.support.topics import with_topics
from tests.support.workers import wait_for


def listed(user, *items, seq=1):
    return {"user": user, "seq": seq, "items": items}


def test_a_sweep_reads_only_what_is_new_and_still_finds_every_outdated_list(deployment, tmp_path, monkeypatch):
    kafka, read, add = with_topics(deployment), [], ListIndex.add
    monkeypatch.setattr(sweep_process.ListIndex, "add", lambda index, message: read.append(add(index, message)))

    def stale(*items, below=0):
        share = {deployment.topic("candidates"): [0]}
        job = SweepJob(kafka, str(tmp_path / "lists"), share, set(items), {}, below, False)
        return {user for found in sweep(job) for user in found.users}

    deployment.send(
        [listed("ann", "a", "b"), listed("nobody"), listed("bob", "b", "c"), listed("cy", "c")], "candidates"
    )
    assert (stale("b"), len(read)) == ({"ann", "bob"}, 4)
    deployment.send([listed("bob", "d", seq=5)], "candidates")
    assert (stale("c", "d"), stale("b"), stale(below=5), len(read)) == (
        {"bob", "cy"},
        {"ann"},
        {"ann", "nobody", "cy"},
        5,
    )
    next((tmp_path / "lists").glob("*/*/*.npy")).write_bytes(b"damaged")
    assert (stale("a"), len(read)) == ({"ann"}, 10)


def test_the_sweeper_outlives_a_failure_says_so_and_finds_the_lists_of_evicted_users(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeper, "CENSUS_SECONDS", 0)
    monkeypatch.setattr(sweeper, "RETRY_SECONDS", 0)
    kafka, replica = with_topics(deployment), Replica(StateHeader(settings=ModelSettings()))
    replica.engine.learn(Events(["ann", "bob"], ["a", "b"], ["click"] * 2, [1] * 2, [""] * 2))
    replica.engine.change([ItemRecord("a", hidden=True)])
    deployment.send([listed("ann", "b"), listed("bob", "a"), listed("evicted", "b")], "candidates")
    with pytest.MonkeyPatch.context() as broken:
        broken.setattr(sweeper, "withdrawn", lambda *_: 1 / 0)
        sweeping = sweeper.Sweeper(
            kafka, tmp_path, replica, {}, lambda: 0, lambda: {deployment.topic("candidates"): [0]}
        )
        assert "division" in wait_for(lambda: sweeping.status.error)
    wait_for(lambda: sweeping.status.time)
    sweeping.close()
    assert (set().union(*sweeping.found), sweeping.status.error) == ({"bob", "evicted"}, None)
