import shutil
from pathlib import Path

import numpy as np
import pytest

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import FORMAT_VERSION, ArraySpec, DamagedError, Saved
from freshrecall.state.storage.snapshots import MAGIC, read_snapshot, write_snapshot

SAMPLES = Path(__file__).parent / "format-1"
PINNED = {
    "counts": np.arange(300, dtype="<i8").reshape(100, 3),
    "rows": np.array([(1, 0.5), (2, -1.5)], [("item", "<u4"), ("weight", "<f4")]),
    "empty": np.zeros((0, 4), "<f4"),
}


def described(saved):
    return saved.header, {name: (array.dtype, array.shape, array.tolist()) for name, array in saved.items()}


def test_a_snapshot_in_format_1_is_still_read_and_a_copy_keeps_its_format(tmp_path):
    assert described(read_snapshot(SAMPLES / "state.snapshot")) == described(Saved.of(b"pinned", PINNED))
    write_snapshot(tmp_path / "new", read_snapshot(SAMPLES / "state.snapshot"))
    assert (tmp_path / "new").read_bytes() == (SAMPLES / "state.snapshot").read_bytes()
    assert (tmp_path / "new").stat().st_mode & 0o077 == 0


def test_a_checkpoint_in_format_1_is_still_read(tmp_path):
    """The sample has two generations, and lines that changed while the second was written."""
    shutil.copytree(SAMPLES / "checkpoints", tmp_path / "checkpoints")
    with Checkpoints(tmp_path) as store:
        assert store.load(described) == described(Saved.of(b"pinned", PINNED))
        assert store.load(lambda saved: saved.version) == 1


def test_a_checkpoint_keeps_the_format_of_the_snapshot_that_it_was_restored_from(tmp_path):
    for saved in (read_snapshot(SAMPLES / "state.snapshot"), Saved.of(b"new", PINNED)):
        with Checkpoints(tmp_path) as store:
            store.save(saved)
        with Checkpoints(tmp_path) as store:
            assert store.load(lambda stored: stored.version) == saved.version


def test_no_changed_byte_and_no_truncation_goes_unnoticed(tmp_path):
    whole, path = (SAMPLES / "state.snapshot").read_bytes(), tmp_path / "harmed"
    for at in [*range(200), *range(200, len(whole), 37), len(whole) - 1]:
        for harmed in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(harmed)
            with pytest.raises(FreshrecallError, match=r"damaged|not a freshrecall snapshot|format version"):
                described(read_snapshot(path))


def test_a_later_format_is_refused_by_its_number(tmp_path):
    (tmp_path / "later").write_bytes(MAGIC + bytes([0, 0, 0, FORMAT_VERSION + 1]) + bytes(100))
    with pytest.raises(FreshrecallError, match=f"format version {FORMAT_VERSION + 1}"):
        read_snapshot(tmp_path / "later")


def test_python_objects_are_neither_written_nor_read(tmp_path):
    with pytest.raises(ValueError, match="plain values"):
        write_snapshot(tmp_path / "objects", Saved.of(b"", {"a": np.array([{}])}))
    assert list(tmp_path.iterdir()) == []
    write_snapshot(tmp_path / "objects", Saved(b"", {"a": ArraySpec("'|O'", (1,))}, lambda name: iter([bytes(8)])))
    with pytest.raises(DamagedError, match="Python objects"):
        read_snapshot(tmp_path / "objects")
