"""One channel's collection in Milvus, as its single writer sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import compress
from typing import Any, ClassVar

import msgspec
import numpy as np
from pymilvus import DataType
from xxhash import xxh3_64_intdigest

from freshrecall.models.records import MAX_ID_BYTES
from freshrecall.state.tables.arrays import Array
from freshrecall.streams.milvus.messages import MilvusError, Write

_encode = msgspec.json.Encoder(order="sorted").encode


def row_hashes(vectors: Array, features: Sequence[Any]) -> list[int]:
    """`vectors` has float32 rows, and `features` is empty for a collection without them."""
    packed, size = vectors.tobytes(), vectors.shape[1] * vectors.itemsize
    rows = [packed[at : at + size] for at in range(0, len(packed), size)]
    if features:
        rows = [row + _encode(more) for row, more in zip(rows, features, strict=True)]
    return list(map(xxh3_64_intdigest, rows))


class Collection(ABC):
    """Writes only the rows that differ from what Milvus holds.

    What it held at the start is read from Milvus itself. So there is no record of ours that a crash could leave wrong.
    """

    index: ClassVar[dict[str, Any]]

    def __init__(self, client: Any, name: str, dimensions: int, features: bool = False) -> None:
        self._client, self._name, self._dimensions, self._features = client, name, dimensions, features
        self._current: dict[str, int] = {}  # item -> hash of its row, for those that the engine has given
        self._inherited: dict[str, int] = {}  # the same for rows of earlier runs, until the engine gives them too
        self._may_hold_others = False  # rows that are in neither
        if client.has_collection(name) and not self._fits():
            client.drop_collection(name)
        if not client.has_collection(name):
            self._create()
        client.load_collection(name)

    @abstractmethod
    def read_back(self) -> int:
        """Notes the rows that earlier runs left, and gives how many. Call it before the first write."""

    @abstractmethod
    def audit(self) -> None:
        """Raises if rows were lost, or somebody else has changed them."""

    @abstractmethod
    def _upsert(self, items: list[str], vectors: Array, features: list[dict[str, Any]]) -> None: ...

    @abstractmethod
    def _delete(self, items: list[str]) -> None: ...

    def write(self, batch: Write) -> tuple[int, int]:
        """Gives the numbers of rows upserted and deleted."""
        vectors = np.frombuffer(batch.vectors, np.float32).reshape(-1, self._dimensions)
        finite = np.all(np.isfinite(vectors), axis=1)
        # Removals go first: an item that was evicted and has come back is in both lists.
        unwanted = [*batch.removed, *compress(batch.items, (~finite).tolist())]
        if removed := [item for item in unwanted if self._take(item) is not None or self._may_hold_others]:
            self._delete(removed)
        rows = zip(batch.items, row_hashes(vectors, batch.features), finite.tolist(), strict=True)
        differs = [good and self._replace(item, digest) for item, digest, good in rows]
        if items := list(compress(batch.items, differs)):
            self._upsert(items, vectors[differs], list(compress(batch.features, differs)))
        return len(items), len(removed)

    def delete_stale(self) -> int:
        """Deletes the rows of earlier runs that the engine has not given, and gives how many."""
        stale, self._inherited = list(self._inherited), {}
        self._delete(stale)
        return len(stale)

    def _take(self, item: str) -> int | None:
        return self._current.pop(item, self._inherited.pop(item, None))

    def _replace(self, item: str, digest: int) -> bool:
        """Notes the item's new row, and says whether Milvus lacks it."""
        held = self._current.get(item) or self._inherited.pop(item, None)
        self._current[item] = digest
        return held != digest

    def _fits(self) -> bool:
        """One without an index is from a run that was killed while it made it."""
        fields = {field["name"]: field for field in self._client.describe_collection(self._name)["fields"]}
        if set(fields) - {"features"} != {"item", "vector", "writer"}:
            raise MilvusError(f"the collection {self._name} is not freshrecall's. Remove it, or use another --prefix")
        shape = int(fields["vector"]["params"]["dim"]), "features" in fields
        return shape == (self._dimensions, self._features) and bool(self._client.list_indexes(self._name))

    def _create(self) -> None:
        schema = self._client.create_schema()
        schema.add_field("item", DataType.VARCHAR, is_primary=True, max_length=MAX_ID_BYTES)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=self._dimensions)
        schema.add_field("writer", DataType.INT64)
        if self._features:
            schema.add_field("features", DataType.JSON)
        index = self._client.prepare_index_params()
        index.add_index("vector", metric_type="IP", **self.index)
        self._client.create_collection(self._name, schema=schema, index_params=index)
