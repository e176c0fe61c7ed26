"""A release and this build never apply one journal side by side, and whichever is refused names the remedy."""

import re
import signal

import pytest

from freshrecall.ops.notebook import Recommender
from tests.support.programs import run
from tests.support.released import freshrecall
from tests.support.topics import remake
from tests.upgrade.stage import Stage

pytestmark = pytest.mark.slow

NAMES_THE_FORMAT = re.compile(r"format version \d+")


@pytest.fixture
def stage(release, every_channel, deployment):
    return Stage(deployment, release, every_channel.shop)


def test_this_build_changes_nothing_while_released_workers_run(stage, every_channel):
    old, early = stage.start_released(stage.seeded(every_channel.replayed), stage.seeded(every_channel.replayed))
    digest = stage.play(old, early)
    assert early.stop() == 0

    assert "Stop them all" in stage.launch(early).refusal()
    formats = {message.value()[:4] for message in stage.deployment.read("journal")}  # `FRJ` and a byte
    assert len(formats) == 1
    assert stage.settle(old) == digest

    stage.play(old, *stage.start_released(early))  # its folder is still the release's


def test_released_workers_stop_at_an_upgrade_and_then_join_as_this_build(stage, every_channel):
    workers = stage.start_released(*(stage.seeded(every_channel.replayed) for _ in range(3)))
    upgraded, stopped, frozen = workers
    stage.play(*workers)
    assert (upgraded.stop(), stopped.stop()) == (0, 0)
    frozen.signal_all(signal.SIGSTOP)  # the group drops it after the session timeout, so it looks dead
    stage.play(*stage.start(upgraded))

    stage.launch(stopped, released=True)
    frozen.signal_all(signal.SIGCONT)
    stage.send(1)
    assert "Upgrade it" in stopped.refusal()
    assert "Upgrade it" in frozen.refusal()

    stage.start(stopped, frozen)
    stage.play(*workers)


def test_a_release_refuses_the_files_of_this_build_by_their_format_version(stage, every_channel, tmp_path):
    Recommender.load(every_channel.snapshot).save(snapshot := tmp_path / "snapshot")
    restore = ["restore", snapshot, "--data-dir", tmp_path / "data"]
    result = run(stage.release.python, "-m", "freshrecall.ops.cli", *restore)
    assert result.returncode == 1
    assert NAMES_THE_FORMAT.search(result.stderr), result.stderr

    worker = stage.restored(snapshot)
    assert NAMES_THE_FORMAT.search(stage.launch(worker, released=True).refusal()), worker.log()[-4000:]
    stage.launch(worker).wait(events=every_channel.survey["counts"]["events"])  # the refusal did it no harm


def test_the_documented_way_back_to_a_release_loses_nothing(stage, every_channel, tmp_path):
    (worker,) = stage.start_released(stage.seeded(every_channel.replayed))
    stage.play(worker)
    snapshot = stage.checkpoint(worker, tmp_path / "before")
    stage.play(worker)
    assert worker.stop() == 0
    stage.play(*stage.start(worker))
    assert worker.stop() == 0

    remake(stage.deployment, "journal", 1)
    worker.data_dir.rename(tmp_path / "upgraded")
    freshrecall("restore", snapshot, "--data-dir", worker.data_dir, python=stage.release.python)
    stage.play(*stage.start_released(worker))  # which holds it to every event of all four rounds
