"""A collection of the Milvus Lite in this process. Private: it is read and written as columns, past Lite's gRPC.

Through the client each number of a vector is converted and checked in Python, several times over.
"""

from __future__ import annotations

import os
from itertools import compress, islice
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa
from milvus_lite.constants import DEFAULT_PARTITION
from milvus_lite.engine.operation import InsertOp
from milvus_lite.search.bitmap import build_valid_mask

from freshrecall.state.tables.arrays import Array
from freshrecall.streams.milvus.collection import Collection, row_hashes
from freshrecall.streams.milvus.messages import MilvusError


class LiteCollection(Collection):
    """Lite numbers every write, so one by anybody else shows without a count of the rows."""

    index: ClassVar[dict[str, Any]] = {"index_type": "FLAT"}

    def __init__(self, database: Any, client: Any, name: str, dimensions: int, features: bool = False) -> None:
        super().__init__(client, name, dimensions, features)
        self._database, self._table = database, database.get_collection(name)
        self._next_seq: int = self._table._next_seq

    def read_back(self) -> int:
        self._table.flush()  # so that all rows are in segments
        with self._table._maintenance_lock:
            segments, tombstones = self._table._read_snapshot()
            files = self._table._manifest.get_data_files(DEFAULT_PARTITION)
        seqs = np.concatenate([np.zeros(0, np.uint64), *(segment.seqs for segment in segments)])
        # A row or a tombstone numbered beyond the last write would hide every later one.
        if (
            len(segments) != len(files)
            or max(int(seqs.max(initial=0)), 0, *tombstones.snapshot.values()) >= self._next_seq
        ):
            raise MilvusError(f"the files of {self._name} are damaged")
        live = iter(build_valid_mask([item for segment in segments for item in segment.pks], seqs, tombstones).tolist())
        for segment in segments:
            features = segment.table["features"].to_pylist() if self._features else []
            rows = zip(segment.pks, row_hashes(segment.vectors, list(map(msgspec.json.decode, features))), strict=True)
            self._inherited.update(compress(rows, list(islice(live, segment.num_rows))))
        return len(self._inherited)

    def audit(self) -> None:
        table = self._table
        same = self._database.has_collection(self._name) and self._database.get_collection(self._name) is table
        if not same or table.load_state != "loaded" or table._next_seq != self._next_seq:
            raise MilvusError(f"another program has changed {self._name}")

    def _upsert(self, items: list[str], vectors: Array, features: list[dict[str, Any]]) -> None:
        """In Lite an insert overwrites."""
        self.audit()
        table, first = self._table, self._next_seq
        table._next_seq = self._next_seq = first + len(items)
        columns = {
            "_seq": np.arange(first, self._next_seq, dtype=np.uint64),
            "_partition": pa.repeat(DEFAULT_PARTITION, len(items)),
            "item": items,
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), self._dimensions),
            "writer": pa.repeat(os.getpid(), len(items)),
            "features": list(map(msgspec.json.encode, features)),
        }
        table._apply(InsertOp(DEFAULT_PARTITION, pa.RecordBatch.from_pydict(columns, table._wal_data_schema)))
        if table._should_flush():
            table.flush()

    def _delete(self, items: list[str]) -> None:
        self.audit()
        self._table.delete(items)
        self._next_seq = self._table._next_seq
