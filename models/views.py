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
    users: int
    items: int
    features: int
    clock: int
    evicted_users: int
    evicted_items: int
    lists: int
    fallback_lists: int
    coverage: float
    memory: dict[str, int]
    kinds: dict[str, int]  # events met by this process
