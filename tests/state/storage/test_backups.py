import os
import time

import numpy as np
import pytest

from freshrecall.state.storage.backups import ABANDONED_SECONDS, BackupError, Backups
from freshrecall.state.storage.saved import Saved
from tests.support.object_store import ENVIRONMENT, SECRET, object_store


@pytest.fixture
def store(monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with object_store() as server:
        yield server


@pytest.fixture(params=["a folder", "an object store"])
def backups(request, tmp_path):
    location = str(tmp_path / "backups") if request.param == "a folder" else request.getfixturevalue("store").uri
    return Backups(location, "shop")


def state(number, size=1000):
    return Saved.of(b"header", {"a": np.arange(size) + number})


def test_the_newest_few_are_kept_and_read_back_whole(backups, tmp_path):
    assert backups.newest_first() == []
    for number in range(3):
        backups.write(state(number, 3_000_000 if number == 2 else 1000), number, "ab12")  # the last in several parts
    backups.prune(2)
    newest, older = backups.newest_first()
    assert (newest.position, older.position, newest.lineage) == (2, 1, "ab12")
    with backups.opened(newest, tmp_path / "scratch") as saved:
        assert np.array_equal(saved["a"], np.arange(3_000_000) + 2)
    assert not (tmp_path / "scratch").exists()


def test_a_backup_that_fails_part_way_leaves_nothing(backups):
    def pages(name):
        yield bytes(65536)
        raise OSError("the checkpoint cannot be read")

    with pytest.raises(BackupError, match="the checkpoint cannot be read"):
        backups.write(Saved(b"header", state(0, 100_000).specs, pages), 0, "ab12")
    assert backups.newest_first() == []


def test_pruning_removes_what_a_crash_left_and_no_file_of_anyone_elses(tmp_path):
    backups = Backups(str(tmp_path), "shop")
    name = backups.write(state(0), 0, "ab12").name
    for file in ("notes.partial", "mine.snapshot", f".{name}.old.partial", f".{name}.growing.partial"):
        (tmp_path / "shop" / file).touch()
        if "growing" not in file:
            os.utime(tmp_path / "shop" / file, (0, time.time() - 2 * ABANDONED_SECONDS))
    backups.prune(1)
    left = {file.name for file in (tmp_path / "shop").iterdir()}
    assert left == {name, "notes.partial", "mine.snapshot", f".{name}.growing.partial"}


def test_a_refusal_names_the_place_and_not_the_key(store):
    store.refusing = True
    with pytest.raises(BackupError, match="Cannot list the backups in s3://bucket/path/shop") as refusal:
        Backups(store.uri, "shop").newest_first()
    assert SECRET not in str(refusal.value)
