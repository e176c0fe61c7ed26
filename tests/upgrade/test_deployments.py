"""A release's workers are killed, and this build goes on from their folders and topics."""

import contextlib
import signal
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.support.workers import START_SECONDS, wait_for
from tests.upgrade.shop import CATEGORIES, DELETED, EVERY_CHANNEL, GROWN, HIDDEN
from tests.upgrade.stage import Stage
from tests.upgrade.survey import WHOLE_SHELF, ask_worker, assert_kept, history

pytestmark = pytest.mark.slow

VISITORS = [f"visitor{number}" for number in range(12)]


def checkpoint_seq(worker):
    return worker.wait()["checkpoint"]["seq"]


def rewind(deployment, records):
    """Moves the stopped group back in each partition of `events`, as Kafka's own tools would."""
    with contextlib.closing(Consumer({"bootstrap.servers": deployment.brokers, "group.id": deployment.prefix})) as tool:
        places = tool.committed([TopicPartition(deployment.topic("events"), n) for n in range(6)], 30)
        for place in places:
            assert place.offset > records
            place.offset -= records
        assert not any(place.error for place in tool.commit(offsets=places, asynchronous=False))


def assert_hidden_and_deleted_are_told_apart(stage, worker):
    busy = set(stage.shop.busy_items(stage.rounds - 1))
    hidden, deleted = (
        {f"i{number}" for number in busy.intersection(stage.shop.items_with(fate, stage.rounds))}
        for fate in (HIDDEN, DELETED)
    )
    stage.deployment.send(({"item": item, "hidden": False} for item in hidden | deleted), "catalog", "item")
    stage.settle(worker)
    requests = [{"items": [], "k": WHOLE_SHELF, "filter": {"category": f"c{n}"}} for n in range(CATEGORIES)]
    assert set().union(*ask_worker(worker, requests)) & (hidden | deleted) == hidden != set()


def test_a_killed_worker_keeps_what_it_learned_goes_on_and_learns_nothing_twice(release, deployment):
    stage = Stage(deployment, release, GROWN)
    (worker,) = stage.start_released(stage.worker())
    stage.send(GROWN.rounds)
    stage.settle(worker)
    stage.checkpoint(worker)
    stage.play(worker, rounds=5)
    before = stage.survey(worker)
    assert GROWN.rounds * GROWN.events < checkpoint_seq(worker) < before["counts"]["seq"] - 5 * GROWN.events
    worker.stop(signal.SIGKILL)

    stage.start(worker)
    assert_kept(before, stage.survey(worker), relearned=True)

    # Retries of events from before the checkpoint, and from after it.
    deployment.send(event for event in GROWN.records([GROWN.rounds - 1, stage.rounds - 1]) if "id" in event)
    assert stage.settle(worker)["seq"] > before["counts"]["seq"]
    assert_hidden_and_deleted_are_told_apart(stage, worker)

    stage.play(worker)
    stage.visit(VISITORS, ["tent", "stove"])
    stage.visit(["ann"], ["tent"])
    digest = stage.settle(worker)
    assert worker.get("/candidates/ann?channels=itemcf")["items"][0] == "stove"

    worker.stop(signal.SIGKILL)
    assert stage.settle(*stage.start(worker)) == digest
    assert worker.stop() == 0
    rewind(deployment, GROWN.events // 2)  # to before the upgrade
    assert stage.settle(*stage.start(worker)) == digest


@pytest.mark.parametrize("seeded", [False, True], ids=["every channel, from nothing", "grown, seeded by replay"])
def test_three_workers_with_different_checkpoints_agree_and_so_do_those_that_come_late(
    release, deployment, seeded, request
):
    stage = Stage(deployment, release, GROWN if seeded else EVERY_CHANNEL)
    seed = request.getfixturevalue("grown").replayed if seeded else None
    workers = stage.start_released(*(stage.seeded(seed) if seeded else stage.worker() for _ in range(3)))
    wait_for(lambda: all(worker.wait()["partitions"] for worker in workers), "each worker to have partitions")
    stage.play(*workers, rounds=stage.shop.rounds - stage.rounds)
    snapshots = []
    for worker in workers:
        stage.play(*workers)
        snapshots.append(stage.checkpoint(worker))
    stage.play(*workers)
    before = stage.survey(workers[0])
    first, second, third = map(checkpoint_seq, workers)
    assert 0 < first < second < third < before["counts"]["seq"]
    stage.kill(*workers)
    late = [stage.copied(workers[0].data_dir), stage.restored(snapshots[1]), stage.worker()]
    if seeded:
        late[-1].arguments += ["--peer", workers[0].url]  # as an empty folder always needs, in a seeded deployment

    items = [f"i{number}" for number in stage.shop.busy_items(stage.rounds - 1)[-3:]]
    stage.visit(VISITORS, items)
    for count, more in {"seq": stage.other_events, "events": stage.other_events, "users": len(VISITORS)}.items():
        before["counts"][count] += more

    stage.settle(*stage.start(*workers))
    assert_kept(before, stage.survey(workers[1]), relearned=True)
    lists = deployment.lists()
    for user in VISITORS:
        assert sorted(item for item, _, _ in history(workers[2], user)) == sorted(items)
        assert lists[user]["seq"] > before["counts"]["seq"] - stage.other_events

    stage.play(*workers)
    stage.play(*workers, *stage.start(*late))


def test_others_finish_an_upgrade_whose_worker_is_killed_while_it_writes_its_state(release, every_channel, deployment):
    stage = Stage(deployment, release, every_channel.shop)
    doomed, other = stage.start_released(stage.seeded(every_channel.replayed), stage.seeded(every_channel.replayed))
    stage.play(doomed, other)
    snapshot = stage.checkpoint(doomed)
    stage.play(doomed, other)
    before = stage.survey(other)
    doomed.stop(signal.SIGKILL), other.stop(signal.SIGKILL)

    def journal_bytes():
        return sum(len(message.value()) for message in deployment.read("journal"))

    old_bytes, env = journal_bytes(), doomed.env
    doomed.env = env | {"PYTHONPATH": str(Path(__file__).with_name("dying"))}
    assert stage.launch(doomed).process.wait(START_SECONDS) == -signal.SIGKILL, doomed.log()[-4000:]
    cut_short = journal_bytes() - old_bytes

    survivors = stage.start(other, stage.restored(snapshot))
    assert 2_000_000 < cut_short < (journal_bytes() - old_bytes) / 3  # so it was under half of a whole state
    stage.settle(*survivors)
    assert_kept(before, stage.survey(other), relearned=True)

    doomed.env = env
    stage.play(*survivors, *stage.start(doomed))
