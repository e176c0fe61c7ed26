"""One channel's collection in Milvus, as its single writer sees it."""

from __future__ import annotations

import secrets
from typing import Any

import msgspec
import numpy as np
from pymilvus import DataType, MilvusException
from xxhash import xxh3_64_intdigest

from freshrecall.models.records import MAX_ID_BYTES
from freshrecall.streams.milvus.messages import MilvusError, Write
from freshrecall.streams.milvus_collection import items_filter

BY_TEMPLATE = "item in {items}"
HNSW = {"M": 16, "efConstruction": 200}  # it keeps vectors whole; a server's AUTOINDEX would quantise them


class Collection:
    """Each row names the run of the writer that wrote it, so rows left by earlier runs can be found and removed."""

    def __init__(self, client: Any, name: str, dimensions: int, lite: bool, features: bool = False) -> None:
        self._client, self._name, self._dimensions, self._features = client, name, dimensions, features
        # In Milvus Lite an insert overwrites, at half the cost of an upsert. In a server it would add a row.
        self._upsert = client.insert if lite else client.upsert
        self._writer = secrets.randbits(62)
        self._written: dict[str, int] = {}  # item -> hash of its row
        self._stale_deleted = False  # until then, a row that is not in `_written` may still exist
        if client.has_collection(name) and self._stored_shape() != (dimensions, features):
            client.drop_collection(name)
        if not client.has_collection(name):
            self._create("FLAT" if lite else "HNSW")
        client.load_collection(name)
        self._templates = not lite and self._takes_templates()

    def write(self, batch: Write) -> tuple[int, int]:
        """Gives the numbers of rows upserted and deleted."""
        vectors = np.frombuffer(batch.vectors, np.float32).reshape(-1, self._dimensions)
        finite = np.all(np.isfinite(vectors), axis=1).tolist()
        unwanted = batch.removed + [item for item, good in zip(batch.items, finite, strict=True) if not good]
        # Removals go first: an item that was evicted and has come back is in both lists.
        removed = [item for item in unwanted if self._written.pop(item, None) is not None or not self._stale_deleted]
        if removed:
            self._client.delete(self._name, **self._naming(removed))
        rows = []
        for n, (item, vector, good) in enumerate(zip(batch.items, vectors, finite, strict=True)):
            more = {"features": batch.features[n]} if self._features else {}
            digest = xxh3_64_intdigest(vector.tobytes() + msgspec.msgpack.encode(more))
            if good and self._written.get(item) != digest:
                self._written[item] = digest
                rows.append({"item": item, "vector": vector.tolist(), "writer": self._writer} | more)
        if rows:
            self._upsert(self._name, rows)
        return len(rows), len(removed)

    def delete_stale(self) -> None:
        """Deletes the rows that earlier writers left and this one has not overwritten."""
        if self._count(f"writer != {self._writer}"):
            self._client.delete(self._name, filter=f"writer != {self._writer}", consistency_level="Strong")
        self._stale_deleted = True

    def audit(self) -> None:
        self.delete_stale()
        found = self._count("")
        if found != len(self._written):
            raise MilvusError(f"{self._name} holds {found:,} of the {len(self._written):,} rows that were written")

    def _naming(self, items: list[str]) -> dict[str, Any]:
        """A server's parser cuts Han characters beyond U+FFFF out of a filter's text, but not out of a template."""
        if self._templates:
            return {"filter": BY_TEMPLATE, "filter_params": {"items": items}}
        return {"filter": items_filter(items)}

    def _takes_templates(self) -> bool:
        """Milvus Lite does not, and can be run as a server too."""
        try:
            self._client.query(self._name, BY_TEMPLATE, filter_params={"items": [""]}, output_fields=["item"])
        except MilvusException:
            self._count("")  # raises in its turn, if the server is at fault and not the template
            return False
        return True

    def _count(self, condition: str) -> int:
        (row,) = self._client.query(self._name, condition, output_fields=["count(*)"], consistency_level="Strong")
        return int(row["count(*)"])

    def _stored_shape(self) -> tuple[int, bool]:
        """Its dimensions, and whether it has features."""
        fields = {field["name"]: field for field in self._client.describe_collection(self._name)["fields"]}
        if set(fields) - {"features"} != {"item", "vector", "writer"}:
            raise MilvusError(f"the collection {self._name} is not freshrecall's. Remove it, or use another --prefix")
        return int(fields["vector"]["params"]["dim"]), "features" in fields

    def _create(self, index_type: str) -> None:
        schema = self._client.create_schema()
        schema.add_field("item", DataType.VARCHAR, is_primary=True, max_length=MAX_ID_BYTES)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=self._dimensions)
        schema.add_field("writer", DataType.INT64)
        if self._features:
            schema.add_field("features", DataType.JSON)
        index = self._client.prepare_index_params()
        index.add_index("vector", index_type=index_type, metric_type="IP", params=HNSW if index_type == "HNSW" else {})
        self._client.create_collection(self._name, schema=schema, index_params=index)
