"""A whole engine, with every channel, as format version 1 stored it. Later releases must go on from it."""

import json
import lzma
from pathlib import Path

import pytest

from freshrecall.models.engine import Engine
from freshrecall.state.storage.saved import digest_of
from freshrecall.state.storage.snapshots import read_snapshot
from freshrecall.streams.journal.header import open_state
from tests.support.engines import ask, feed, mixed_records

SAMPLE = Path(__file__).parent / "format-1"


def test_an_engine_stored_in_format_1_opens_whole_and_answers_as_it_did(tmp_path):
    (tmp_path / "engine.snapshot").write_bytes(lzma.decompress((SAMPLE / "engine.snapshot.xz").read_bytes()))
    saved, then = read_snapshot(tmp_path / "engine.snapshot"), json.loads((SAMPLE / "engine.json").read_text())
    assert digest_of(saved) == then["digest"]
    header, arrays = open_state(saved)
    engine = Engine(header.settings, arrays)
    assert [entry.item for entry in engine.history(then["user"])] == then["history"]
    for name, scores in then["scores"].items():
        answer = ask(engine, then["user"], channels=None if name == "blend" else [name], k=5)
        assert answer.scores == pytest.approx(scores, abs=1e-3), name
    feed(engine, mixed_records(2, 1500))
    assert engine.seq == then["seq"] + 1500
