import itertools
import os
import resource
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage import frozen
from freshrecall.state.storage.checkpoints import STALE_SECONDS, CheckpointError, Checkpoints
from freshrecall.state.storage.lines import changed_lines, line_sums
from freshrecall.state.storage.saved import PAGE_BYTES, DamagedError, Saved

ROW = np.dtype([("item", "u4"), ("ts", "i8"), ("kind", "u1")], align=True)


def some_arrays(seed=0):
    rng = np.random.default_rng(seed)
    return {
        "vectors": rng.random((5000, 64), np.float32),
        "rows": np.frombuffer(bytearray(rng.bytes(ROW.itemsize * 1001)), ROW),
        "empty": np.zeros((0, 3), np.int32),
        "scalar": np.array(seed),
    }


def contents(arrays):
    return {name: (array.dtype, array.shape, array.data.tobytes()) for name, array in arrays.items()}


def loaded(folder):
    with Checkpoints(folder) as store:
        return store.load(lambda saved: (saved.header, contents(saved)))


def files_of(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def spoil(folder, marker):
    (path,) = (path for path in files_of(folder) if marker in path.read_bytes())
    path.write_bytes(path.read_bytes().replace(marker, bytes(len(marker))))


def test_an_empty_folder_has_no_checkpoint(tmp_path):
    assert loaded(tmp_path / "new") is None


def test_arrays_come_back_with_their_types_and_only_changed_pages_are_written(tmp_path):
    arrays = some_arrays()
    with Checkpoints(tmp_path) as store:
        first = store.save(Saved.of(b"one", arrays))
        arrays["vectors"][2500, 3] = -1
        second = store.save(Saved.of(b"two", arrays))
    assert first.bytes == first.state_bytes
    assert second.bytes == PAGE_BYTES
    assert loaded(tmp_path) == (b"two", contents(arrays))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0, 1, 511, 512, 700, PAGE_BYTES, PAGE_BYTES + 5, 200_000]), min_size=2, max_size=2),
    st.sampled_from([0, 1, 30, 5000]),
    st.integers(0, 99),
)
def test_a_live_checkpoint_is_the_state_at_the_cut_whatever_changed_during_the_copy(
    tmp_path_factory, sizes, edits, seed
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("live")
    memory = rng.integers(0, 256, 200_000, np.uint8)
    cuts = itertools.cycle(
        [(b"early", {"a": memory[: sizes[0]], "gone": memory}), (b"cut", {"a": memory[: sizes[1]], "b": memory})]
    )
    seen = []

    class Lock:
        def __enter__(self):
            memory[rng.integers(0, len(memory), edits)] += 1

        def __exit__(self, *exception):
            memory[rng.integers(0, len(memory), edits)] += 1

    def capture():
        header, arrays = next(cuts)
        seen.append((header, contents(arrays)))
        return header, arrays

    with Checkpoints(folder) as store:
        store.save_live(Lock(), capture)
    assert loaded(folder) == seen[-1]


def refuse():
    raise BlockingIOError(11, "Resource temporarily unavailable")


@pytest.mark.parametrize(
    "fault", [None, (frozen, "_serve", lambda *_: frozen.os._exit(1)), (frozen.os, "fork", refuse)]
)
def test_a_checkpoint_taken_beside_a_busy_writer_is_consistent_even_with_no_fork(tmp_path, monkeypatch, fault):
    if fault:
        monkeypatch.setattr(*fault)
    counts, lock, done = np.zeros(1_000_000, np.int64), threading.Lock(), threading.Event()
    counts += np.arange(len(counts))
    total = [int(counts.sum())]

    def write():
        rng = np.random.default_rng(0)
        while not done.wait(0.0001):
            with lock:
                np.add.at(counts, rng.integers(0, len(counts), 100), 1)
                total[0] += 100

    writer = threading.Thread(target=write)
    writer.start()
    try:
        with Checkpoints(tmp_path) as store:
            for _ in range(4):
                store.save_live(lock, lambda: (b"%d" % total[0], {"counts": counts}))
                assert store.load(lambda saved: int(saved["counts"].sum()) - int(saved.header)) == 0
    finally:
        done.set()
        writer.join()


def test_every_flipped_bit_and_every_pair_of_flipped_signs_changes_a_line():
    line = np.zeros(512, np.uint8)
    flips = np.packbits(np.eye(4096, dtype=np.uint8), axis=1, bitorder="little")
    signs = flips[31::32]
    pairs = (signs[:, None] ^ signs[None])[np.triu_indices(len(signs), 1)]
    lines = np.concatenate([line[None], flips, pairs]).reshape(-1)
    changed = changed_lines(lines.data, np.repeat(line_sums(line.data), len(lines) // 512))
    assert changed.tolist() == list(range(1, len(lines) // 512))


def test_damage_to_the_newest_checkpoint_falls_back_and_is_not_inherited(tmp_path, caplog):
    old, new = some_arrays(1), some_arrays(2)
    with Checkpoints(tmp_path) as store:
        store.save(Saved.of(b"old", old))
        store.save(Saved.of(b"new", new))
    spoil(tmp_path, new["vectors"][77].tobytes())
    with Checkpoints(tmp_path) as store:
        assert store.load(contents) == contents(old)
        store.save(Saved.of(b"again", new))
    assert "checkpoint 2 is damaged" in caplog.text
    assert loaded(tmp_path) == (b"again", contents(new))


@pytest.mark.parametrize("harm", ["page", "manifest", "truncated", "table lost", "CURRENT lost", "MANIFEST emptied"])
def test_damage_with_nothing_to_fall_back_on_names_the_remedy_and_deletes_nothing(tmp_path, harm):
    arrays = some_arrays()
    with Checkpoints(tmp_path) as store:
        store.save(Saved.of(b"a recognisable header", arrays))
    (table,) = tmp_path.rglob("*.sst")
    {
        "page": lambda: spoil(tmp_path, arrays["vectors"][9].tobytes()),
        "manifest": lambda: spoil(tmp_path, b"a recognisable header"),
        "truncated": lambda: os.truncate(table, 1000),
        "table lost": table.unlink,
        "CURRENT lost": (table.parent / "CURRENT").unlink,
        "MANIFEST emptied": lambda: os.truncate(next(tmp_path.rglob("MANIFEST-*")), 0),
    }[harm]()
    with pytest.raises(DamagedError, match="freshrecall restore"):
        loaded(tmp_path)
    assert table.exists() == (harm != "table lost")


def test_a_second_opener_is_refused(tmp_path):
    code = "import sys; from freshrecall.state.storage.checkpoints import Checkpoints; Checkpoints(sys.argv[1])"
    with Checkpoints(tmp_path) as store:
        other = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
        with pytest.raises(FreshrecallError, match="in use"):
            Checkpoints(tmp_path)
        store.save(Saved.of(b"still mine", {}))
    assert "in use by another freshrecall process" in other.stderr
    assert loaded(tmp_path) == (b"still mine", {})


@pytest.mark.parametrize("room", [500_000, 5000], ids=["for the pages", "for RocksDB's own files"])
def test_with_no_room_the_last_checkpoint_stays_and_a_later_one_succeeds(tmp_path, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Checkpoints(tmp_path) as store:
        for _ in range(30):
            store.save(Saved.of(b"one", some_arrays(1)))
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(CheckpointError, match="Cannot write a checkpoint"):
                store.save(Saved.of(b"two", some_arrays(2) if room > 5000 else {}))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert store.load(contents) == contents(some_arrays(1))
        store.save(Saved.of(b"three", some_arrays(3)))
    assert loaded(tmp_path) == (b"three", contents(some_arrays(3)))


KILLED_WRITER = """
import itertools, sys, numpy as np
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import Saved
store = Checkpoints(sys.argv[1])
for step in itertools.count(store.load(lambda saved: int(saved.header) + 1) or 0):
    store.save(Saved.of(b"%d" % step, {"a": np.arange(50_000) + step, "same": np.arange(50_000)}))
    print(step, flush=True)
"""


def test_kill_9_at_any_moment_leaves_a_whole_checkpoint(tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.05, 6):
        with subprocess.Popen([sys.executable, "-c", KILLED_WRITER, tmp_path], stdout=subprocess.PIPE) as writer:
            promised = writer.stdout.readline()
            threading.Event().wait(delay)
            writer.send_signal(signal.SIGKILL)
            promised = int((promised + writer.stdout.read()).split()[-1])
        header, arrays = loaded(tmp_path)
        assert int(header) >= promised
        assert arrays == contents({"a": np.arange(50_000) + int(header), "same": np.arange(50_000)})


def test_disk_use_stays_bounded_under_churn(tmp_path):
    rng = np.random.default_rng(0)
    state = rng.random((100, PAGE_BYTES // 8))
    with Checkpoints(tmp_path) as store:
        for _ in range(80):
            state[rng.integers(0, 100, 10), 0] += 1
            store.save(Saved.of(b"", {"state": state}))
            assert sum(path.stat().st_size for path in tmp_path.rglob("*.sst")) < 3.1 * state.nbytes
    assert loaded(tmp_path) == (b"", contents({"state": state}))


def test_erased_bytes_leave_the_disk_even_if_nothing_else_changes(tmp_path):
    now, arrays, lock = [0.0], some_arrays(), threading.Lock()
    secret = arrays["vectors"][123].tobytes()
    with Checkpoints(tmp_path, clock=lambda: now[0]) as store:

        def on_disk_after_a_checkpoint():
            written = store.save_live(lock, lambda: (b"", arrays))
            return any(secret in path.read_bytes() for path in files_of(tmp_path)), written.bytes

        assert on_disk_after_a_checkpoint()[0]
        arrays["vectors"][123] = 0
        on_disk_after_a_checkpoint()
        now[0] += STALE_SECONDS + 1
        on_disk_after_a_checkpoint()
        assert on_disk_after_a_checkpoint() == (False, 0)


def test_a_checkpoint_stays_readable_while_later_ones_replace_it(tmp_path):
    with Checkpoints(tmp_path) as store:
        store.save(Saved.of(b"", some_arrays(0)))
        with store.newest() as saved:
            for seed in range(1, 4):
                store.save(Saved.of(b"", some_arrays(seed)))
            assert contents(saved) == contents(some_arrays(0))
