"""The private parts of Milvus Lite that we rely on. A failure here means that the library has changed."""

import pytest
from milvus_lite import CollectionSchema, DataType, FieldSchema, MilvusLite
from milvus_lite.engine import compaction
from pymilvus import MilvusClient

from freshrecall.streams.milvus.link import WriterProcess
from freshrecall.streams.milvus.lite import SEGMENTS_TO_MERGE, merge_segments_of_any_size
from freshrecall.streams.milvus.messages import Connect
from freshrecall.streams.milvus.settings import MilvusSettings
from tests.support.broker import free_port

SCHEMA = CollectionSchema(
    [FieldSchema("item", DataType.VARCHAR, is_primary=True), FieldSchema("vector", DataType.FLOAT_VECTOR, dim=2)]
)


@pytest.mark.parametrize(
    ("patched", "flushes", "segments"),
    [(True, SEGMENTS_TO_MERGE, 1), (False, 8, 8)],
    ids=["the patch works", "the patch is still needed"],
)
def test_segments_over_lites_limit_are_merged_only_with_the_patch(tmp_path, monkeypatch, patched, flushes, segments):
    monkeypatch.setattr(compaction, "MAX_SEGMENT_ROWS", 10)  # stands for 100,000, and fails if the name has gone
    monkeypatch.setattr(compaction, "COMPACTION_MIN_FILES_PER_BUCKET", compaction.COMPACTION_MIN_FILES_PER_BUCKET)
    if patched:
        merge_segments_of_any_size()
    with MilvusLite(str(tmp_path)) as database:  # closing waits for compaction
        collection = database.create_collection("items", SCHEMA)
        for version in range(flushes):
            collection.insert([{"item": f"i{n}", "vector": [1.0, float(version)]} for n in range(30)])
            collection.flush()
    assert len(list(tmp_path.rglob("data_*.parquet"))) == segments


def test_lite_starts_on_the_port_that_is_asked_for(tmp_path):
    writer, port = WriterProcess(), free_port()
    try:
        assert writer.call(Connect(MilvusSettings(port=port), str(tmp_path / "lite"), 0, {"c": 2}), 240).port == port
        assert MilvusClient(f"http://127.0.0.1:{port}").list_collections() == ["c"]
    finally:
        writer.close()
