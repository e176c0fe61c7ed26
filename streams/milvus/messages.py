"""The commands that the publisher gives the process that writes to Milvus, and their results."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.milvus.settings import MilvusSettings


class Connect(Struct, tag=True):
    """Starts Milvus Lite in `folder` unless the settings name a server, and creates missing collections."""

    settings: MilvusSettings
    folder: str
    last_port: int  # Milvus Lite keeps its address over a restart, if it can
    dimensions: dict[str, int]  # by collection
    keep: bool = True  # the rows of earlier runs, where they are still right. If not, all are written again


class Write(Struct, tag=True):
    collection: str
    items: list[str]
    vectors: bytes  # float32 rows
    removed: list[str]
    features: list[dict[str, Any]] = []  # of `items`, if the settings name any


class DeleteStale(Struct, tag=True):
    """Says that every item has been given since `Connect`, so that all other rows can go."""

    collection: str


class Audit(Struct, tag=True):
    """Fails if rows were lost, or somebody else has changed them."""

    collection: str


MilvusCommand = Connect | Write | DeleteStale | Audit


class MilvusResult(Struct, tag=True):
    error: str | None = None
    port: int = 0
    inherited: int = 0  # rows of earlier runs
    upserted: int = 0
    deleted: int = 0


class MilvusError(FreshrecallError):
    """Milvus, or the process that writes to it, failed or did not answer."""
