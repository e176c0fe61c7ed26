"""A collection on a Milvus server, to which the worker that led before may still be writing."""

from __future__ import annotations

import secrets
from collections import defaultdict
from contextlib import closing
from typing import Any, ClassVar

import numpy as np
from pymilvus import MilvusException

from freshrecall.state.tables.arrays import Array
from freshrecall.streams.milvus.collection import Collection, row_hashes
from freshrecall.streams.milvus.messages import MilvusError
from freshrecall.streams.milvus_collection import items_filter

BY_TEMPLATE = "item in {items}"
HNSW = {"M": 16, "efConstruction": 200}  # it keeps vectors whole; a server's AUTOINDEX would quantise them
RUN_BITS, WRITE_BITS = 26, 36  # of `writer`
KEPT_RUNS = 8  # each lengthens the audit's filter, so the rows of smaller ones are written again
PAGE_ROWS = 5000  # read or deleted in one call


class ServerCollection(Collection):
    """A row's `writer` names a run, and counts its writes. So a write that lands after `read_back` is found."""

    index: ClassVar[dict[str, Any]] = {"index_type": "HNSW", "params": HNSW}

    def __init__(self, client: Any, name: str, dimensions: int, features: bool = False) -> None:
        super().__init__(client, name, dimensions, features)
        self._may_hold_others = True
        run = secrets.randbits(RUN_BITS)
        self._writer = run << WRITE_BITS
        self._trusted = {run: self._writer + (1 << WRITE_BITS) - 1}  # by run, its last write that is accounted for
        self._templates = self._takes_templates()

    def read_back(self) -> int:
        try:
            runs, last_writes = self._read_runs()
        except (MilvusException, MilvusError):
            return 0  # pymilvus does not escape the id at which a page ends. All is then written again
        for run in sorted(runs, key=lambda run: -len(runs[run]))[:KEPT_RUNS]:
            self._inherited |= runs[run]
            self._trusted.setdefault(run, last_writes[run])
        return len(self._inherited)

    def delete_stale(self) -> int:
        others = " and ".join(
            f"(writer < {run << WRITE_BITS} or writer > {last})" for run, last in self._trusted.items()
        )
        if count := self._count(others):
            self._client.delete(self._name, filter=others, consistency_level="Strong")
        self._may_hold_others = False
        return count + super().delete_stale()

    def audit(self) -> None:
        self.delete_stale()
        found = self._count("")
        if found != len(self._current):
            raise MilvusError(f"{self._name} holds {found:,} of the {len(self._current):,} rows that were written")

    def _upsert(self, items: list[str], vectors: Array, features: list[dict[str, Any]]) -> None:
        self._writer += 1
        rows = [
            {"item": item, "vector": vector, "writer": self._writer}
            for item, vector in zip(items, vectors.tolist(), strict=True)
        ]
        for row, more in zip(rows, features, strict=self._features):
            row["features"] = more
        self._client.upsert(self._name, rows)

    def _delete(self, items: list[str]) -> None:
        for start in range(0, len(items), PAGE_ROWS):
            self._client.delete(self._name, **self._naming(items[start : start + PAGE_ROWS]))

    def _read_runs(self) -> tuple[dict[int, dict[str, int]], dict[int, int]]:
        """By run, the hashes of its rows, and its last write. Raises unless it has read each row once."""
        runs, last_writes, unread = defaultdict[int, dict[str, int]](dict), defaultdict[int, int](int), self._count("")
        fields = ["item", "vector", "writer", *(["features"] if self._features else [])]
        pages = self._client.query_iterator(self._name, PAGE_ROWS, output_fields=fields, consistency_level="Strong")
        total = unread
        with closing(pages):
            while unread > 0 and (page := list(pages.next())):
                vectors = np.array([row["vector"] for row in page], np.float32)
                hashes = row_hashes(vectors, [row["features"] for row in page] if self._features else [])
                for row, digest in zip(page, hashes, strict=True):
                    run = row["writer"] >> WRITE_BITS
                    runs[run][row["item"]], last_writes[run] = digest, max(last_writes[run], row["writer"])
                unread -= len(page)
        if sum(map(len, runs.values())) != total:
            raise MilvusError(f"the rows of {self._name} were not each read once")
        return runs, last_writes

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
