"""Records beside the arrays: in checkpoints, in snapshots, and on the disk."""

import gc
import os
import random
import threading

import pytest

from freshrecall.state.errors import DiskError
from freshrecall.state.storage import records as records_module
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.records import Records
from freshrecall.state.storage.saved import DamagedError, Saved
from freshrecall.state.storage.snapshots import read_snapshot, write_snapshot
from freshrecall.state.tables.inventory import Inventory


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.setattr(Records, "workplace", tmp_path / "users")


class State:
    def __init__(self, saved=None):
        self.inventory = Inventory(saved)
        self.records = Records(self.inventory, "totals")

    def capture(self):
        arrays = self.inventory.views()
        arrays.records = self.records.saved()
        return b"", arrays

    def put(self, pairs):
        self.records.change(self.records.get(list(pairs)), pairs)

    def held(self):
        return dict(self.records.scan(b""))


def some(seed, count=300):
    draw = random.Random(seed)
    return {b"%d" % draw.randrange(2 * count): draw.randbytes(draw.choice([0, 9, 900, 90_000])) for _ in range(count)}


def test_they_go_from_a_checkpoint_to_a_snapshot_and_on_to_another_folder(tmp_path):
    state, path = State(), tmp_path / "state.snapshot"
    state.put(some(0))
    state.put(some(1))
    with Checkpoints(tmp_path / "a") as store:
        store.save_live(threading.Lock(), state.capture)
        with store.newest() as saved:
            for seed in (2, 3, 4):  # a checkpoint that is being read outlasts later ones
                state.put(some(seed, 5))
                store.save_live(threading.Lock(), state.capture)
            write_snapshot(path, saved)
        assert store.load(State).held() == state.held()
    with Checkpoints(tmp_path / "b") as store:
        store.save(read_snapshot(path))
        assert store.load(State).held() == State(read_snapshot(path)).held() == some(0) | some(1)
    del state
    gc.collect()
    assert not list(Records.workplace.iterdir())


def test_the_totals_depend_only_on_what_is_held():
    one, other = State(), State()
    one.put(some(0))
    one.put(some(1))
    other.put(some(0) | some(1))
    assert one.capture()[1]["totals"] == other.capture()[1]["totals"]
    assert one.records.nbytes == sum(map(len, one.records.saved().pages()))


@pytest.mark.parametrize("harm", [os.remove, lambda path: path.write_bytes(path.read_bytes().replace(b"new", b"old"))])
def test_a_damaged_table_falls_back_on_the_checkpoint_before(tmp_path, harm):
    state = State()
    with Checkpoints(tmp_path) as store:
        for pairs in ({b"a": b"first"}, {b"b": b"new"}):
            state.put(pairs)
            store.save_live(threading.Lock(), state.capture)
        harm(max((store.folder / "users" / "2").glob("*.sst")))
        assert store.load(State).held() == {b"a": b"first"}


def test_a_state_without_its_records_or_with_damaged_ones_is_refused(tmp_path):
    state, path = State(), tmp_path / "state.snapshot"
    state.put({b"a": b"value"})
    with pytest.raises(DamagedError, match="bytes of users on disk"):
        State(dict(state.capture()[1]))
    write_snapshot(path, Saved.of(*state.capture()))
    path.write_bytes(path.read_bytes().replace(b"value", b"other"))
    for read in (State, Saved.check):
        with pytest.raises(DamagedError, match="users on disk fails its checksum"):
            read(read_snapshot(path))


def test_what_was_erased_leaves_every_file(tmp_path, monkeypatch):
    def on_disk():
        return any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    state = State()
    with Checkpoints(tmp_path) as store:
        state.put({b"secret": b"secret", b"kept": b""})
        store.save_live(threading.Lock(), state.capture)
        state.records.change(removed={b"secret": b"secret"})
        state.records.erase()
        for seconds, expected in ((3600, True), (0, False)):
            monkeypatch.setattr(records_module, "PURGE_SECONDS", seconds)
            for _ in range(2):
                store.save_live(threading.Lock(), state.capture)
            assert on_disk() == expected
        assert store.load(State).held() == {b"kept": b""}


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    Records.workplace.write_text("a file")
    with pytest.raises(DiskError, match=str(Records.workplace)):
        State().put({b"a": b"b"})
