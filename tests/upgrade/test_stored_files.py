"""This build reads a release's snapshots and data folders, with no journal to help."""

import shutil

import pytest

from freshrecall.ops.notebook import Recommender
from tests.upgrade.stage import Stage
from tests.upgrade.survey import assert_kept, survey_recommender

pytestmark = pytest.mark.slow


def test_a_restored_snapshot_begins_a_deployment(release, stored, deployment):
    stage = Stage(deployment, release, stored.shop)
    stage.rounds = stored.shop.rounds
    (worker,) = stage.start(stage.restored(stored.snapshot))
    assert_kept(stored.survey, stage.survey(worker))
    stage.play(worker)


@pytest.mark.parametrize("source", ["snapshot", "data folder"])
def test_a_notebook_loads_it_goes_on_and_saves_it(stored, source, tmp_path):
    shop, before = stored.shop, stored.survey
    path = stored.snapshot if source == "snapshot" else shutil.copytree(stored.replayed, tmp_path / "data")
    recommender = Recommender.load(path)
    assert_kept(before, survey_recommender(recommender, shop, shop.rounds))
    everyone = recommender.candidates_for(k=1)
    assert (len(everyone), everyone[0].seq) == (before["counts"]["users"], before["counts"]["seq"])
    known = {user for user, entries in before["histories"].items() if entries is not None}
    assert {one.user for one in everyone} & before["histories"].keys() == known

    assert recommender.learn(event for event in shop.traffic(shop.rounds - 1) if "id" in event) == 0
    assert recommender.learn(shop.records([shop.rounds]), keep_order=True) == shop.events
    recommender.save(tmp_path / "snapshot")
    now, saved = (
        survey_recommender(one, shop, shop.rounds + 1) for one in (recommender, Recommender.load(tmp_path / "snapshot"))
    )
    assert saved == now


def test_a_folder_that_the_release_replayed_begins_a_deployment(release, every_channel, deployment):
    stage = Stage(deployment, release, every_channel.shop)
    workers = stage.start(stage.seeded(every_channel.replayed), stage.seeded(every_channel.replayed))
    assert_kept(every_channel.survey, stage.survey(workers[0]))
    stage.play(*workers)
