"""A small engine with every channel, as format 1 stored it. tests/upgrade makes large ones with the released build."""

import lzma
from pathlib import Path

from freshrecall.state.storage.snapshots import read_snapshot

SAMPLE = Path(__file__).parents[1] / "models" / "format-1"


def stored_engine(folder):
    (folder / "engine.snapshot").write_bytes(lzma.decompress((SAMPLE / "engine.snapshot.xz").read_bytes()))
    return read_snapshot(folder / "engine.snapshot")
