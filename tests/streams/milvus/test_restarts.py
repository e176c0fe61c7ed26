"""Milvus Lite is opened on what an earlier run left. A copy of a running one's folder is what `kill -9` leaves."""

import itertools
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from milvus_lite.engine import compaction
from milvus_lite.storage.memtable import MemTable
from pymilvus import MilvusClient

from freshrecall.streams.milvus import lite
from freshrecall.streams.milvus.messages import Connect, MilvusError, Write
from freshrecall.streams.milvus.process import open_lite
from freshrecall.streams.milvus.settings import MilvusSettings

ROWS = {"flushed": [1, 0], "overwritten": [2, 1], "logged": [3, 0]}


class Run:
    def __init__(self, folder, dimensions, **settings):
        collections, port = open_lite(Connect(MilvusSettings(**settings), str(folder), 0, dimensions))
        self.folder, self.client = folder, MilvusClient(f"http://127.0.0.1:{port}")
        (self.collection,) = collections.values()
        self.inherited = self.collection.read_back()

    def write(self, rows, removed=(), features=()):
        vectors = np.array(list(rows.values()), np.float32).tobytes()
        return self.collection.write(Write("c", list(rows), vectors, list(removed), list(features)))

    def scores(self):
        (hits,) = self.client.search("c", [[1.0, 10.0]], limit=100)
        return {hit["item"]: hit["distance"] for hit in hits}


@pytest.fixture
def start(tmp_path, monkeypatch):
    patched = [(compaction, "MAX_SEGMENT_ROWS"), (compaction, "COMPACTION_MIN_FILES_PER_BUCKET")]
    for owner, name in [*patched, (MemTable, "_build_data_table")]:
        monkeypatch.setattr(owner, name, getattr(owner, name))  # other tests get Lite as it was
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(lite, "_servers", servers := [])
    folders = (tmp_path / str(n) for n in itertools.count())

    def started(after=None, harm=lambda folder: None, dimensions=None, **settings):
        folder = next(folders)
        if after:
            after.collection._table._wait_for_bg()
            harm(shutil.copytree(after.folder, folder))
        return Run(folder, dimensions or {"c": 2}, **settings)

    yield started
    for server in servers:
        server.stop(0)


@pytest.fixture
def killed(start):
    """Has rows and tombstones both in files and in its log."""
    run = start()
    run.write({"flushed": [1, 0], "overwritten": [2, 0], "deleted": [4, 0], "deleted later": [5, 0]})
    run.client.flush("c")
    run.write({}, ["deleted"])
    run.client.flush("c")
    run.write({"overwritten": [2, 1], "logged": [3, 0]}, ["deleted later"])
    return run


def to_file(pattern, harm):
    def harm_it(folder):
        (path,) = folder.rglob(pattern)
        harm(path)

    return harm_it


def cut_short(path):
    os.truncate(path, path.stat().st_size - 20)


def renumber(path):
    table = pq.read_table(path)
    pq.write_table(table.set_column(table.column_names.index("_seq"), "_seq", pa.array([99] * len(table), "u8")), path)


@pytest.mark.parametrize(
    ("harm", "upserted", "stale"),
    [
        (lambda _: None, 0, 0),
        (to_file("wal_data_*", cut_short), 2, 0),
        (to_file("wal_delta_*", os.remove), 0, 1),
        (to_file("delta_*.parquet", os.remove), 0, 1),
        (to_file("*.idx", cut_short), 0, 0),
        (shutil.rmtree, 3, 0),
    ],
    ids=["no harm", "a torn log", "no log of deletions", "no tombstones", "a torn index", "no folder"],
)
def test_a_restart_writes_only_what_milvus_lacks(start, killed, harm, upserted, stale):
    run = start(killed, harm)
    assert run.write(ROWS) == (upserted, 0)
    assert run.collection.delete_stale() == stale
    assert run.scores() == {"flushed": 1, "overwritten": 12, "logged": 3}


@pytest.mark.parametrize(
    "harm",
    [to_file("data_*.parquet", os.remove), to_file("data_*.parquet", renumber), to_file("delta_*.parquet", renumber)],
    ids=["a missing segment", "rows from the future", "tombstones from the future"],
)
def test_damage_that_writing_would_not_mend_is_refused(start, killed, harm):
    with pytest.raises(MilvusError, match="damaged"):
        start(killed, harm)


def test_changed_settings_and_features_are_followed(start, killed):
    assert start(killed, dimensions={"c": 3}).inherited == 0
    assert start(killed, dimensions={"other": 2}).client.list_collections() == ["other"]
    run = start(killed, features=("a", "b"))
    assert run.inherited == 0
    run.write(ROWS, features=[{"a": 1.5, "b": ["é"]}, {}, {"a": 1}])
    assert start(run, features=("b", "a")).write(ROWS, features=[{"b": ["é"], "a": 1.5}, {}, {"a": 2}]) == (1, 0)


def test_a_collection_that_was_left_without_its_index_is_made_again(start, killed):
    killed.client.release_collection("c")
    killed.client.drop_index("c", "vector")
    run = start(killed)
    run.write({"new": [2, 1]})
    assert run.scores() == {"new": 12}


@pytest.mark.parametrize("call", ["delete", "drop_collection", "release_collection"])
def test_a_change_by_another_program_is_noticed(killed, call):
    killed.collection.audit()
    getattr(killed.client, call)("c", **{"ids": ["flushed"]} if call == "delete" else {})
    with pytest.raises(MilvusError, match="another program"):
        killed.collection.audit()
