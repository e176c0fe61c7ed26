"""Releases, and the files that they make of the shop's history.

Later builds must pass these tests too, so they use only what users use: the command, HTTP, Kafka and the
documented Python modules.
"""

import hashlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.released import RELEASES, freshrecall, installed, made_once
from tests.support.workers import Deployment
from tests.upgrade.shop import EVERY_CHANNEL, GROWN, Shop
from tests.upgrade.stage import Stage

MAKERS = ("conftest.py", "shop.py", "stage.py", "survey.py")


class Stored(NamedTuple):
    """A release's files, which are kept between runs. Copy `replayed` before you open it."""

    shop: Shop
    replayed: Path  # the data folder that `replay` filled
    snapshot: Path  # of a worker that started on that folder
    survey: dict  # of that worker


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return installed(request.param)


def store(release, shop, brokers):
    def make(folder):
        for outdated in set(folder.parent.glob(f"{shop.name}-*/")) - {folder}:
            if outdated.stat().st_mtime < folder.stat().st_mtime - 86_400:  # a newer one may be another checkout's
                shutil.rmtree(outdated, ignore_errors=True)
        scratch = folder / "scratch"
        scratch.mkdir()
        with (log := scratch / "history.jsonl").open("w") as file:
            file.writelines(json.dumps(record) + "\n" for record in shop.records(range(shop.rounds)))
        replay = ["replay", log, "--keep-order", "--strict", "--data-dir", folder / "replayed", *shop.flags]
        freshrecall(*replay, python=release.python)
        with Deployment(brokers, scratch) as deployment:
            stage = Stage(deployment, release, shop)
            (worker,) = stage.start_released(stage.seeded(folder / "replayed"))
            (folder / "survey.json").write_text(json.dumps(stage.survey(worker)))
            stage.checkpoint(worker, folder / "snapshot")
        shutil.rmtree(scratch)

    key = hashlib.sha256(b"".join(Path(__file__).with_name(name).read_bytes() for name in MAKERS)).hexdigest()
    folder = made_once(release.folder / "stored" / f"{shop.name}-{key[:12]}", make)
    return Stored(shop, folder / "replayed", folder / "snapshot", json.loads((folder / "survey.json").read_text()))


@pytest.fixture(scope="session")
def grown(release, brokers):
    return store(release, GROWN, brokers)


@pytest.fixture(scope="session")
def every_channel(release, brokers):
    return store(release, EVERY_CHANNEL, brokers)


@pytest.fixture(params=["grown", "every_channel"])
def stored(request, release):
    return request.getfixturevalue(request.param)
