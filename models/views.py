"""What the engine tells of a history, an item and itself."""

from __future__ import annotations

from msgspec import Struct

from freshrecall.models.records import Features


class HistoryEntry(Struct):
    item: str
    kind: str  # one of HISTORY_KINDS, `dislike` or `impression`
    ts: int


class ItemView(Struct):
    item: str
    title: str | None
    features: Features
    whole: bool
    catalogued: bool
    offered: bool
    hidden: bool
    deleted: bool
    expires: int | None
    clicks: int
    repeats: int


class EngineStats(Struct):
    seq: int
    events: int
    retries: int
    users: int  # in memory and on disk
    idle_users: int  # on disk
    idle_bytes: int  # before compression, with the ids that were merged
    items: int
    features: int
    clock: int
    evicted_users: int  # at the end of their retention, or by release 0.1.0
    evicted_items: int
    lists: int
    fallback_lists: int
    coverage: float
    memory: dict[str, int]
    kinds: dict[str, int]  # events met by this process
