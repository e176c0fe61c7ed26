"""Items' titles, and a search of them for people. It only reads, keeps no index, and works in short steps."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from freshrecall.models.records import Features
from freshrecall.models.store.descriptions import Descriptions
from freshrecall.models.store.shared import Store

TITLE_FEATURES = ("title", "Title", "name", "Name", "product_name")  # the first that an item has is its title
STEP_ROWS, STEP_BYTES = 1024, 1 << 20  # the most items, and the most of their stored features, that one step reads

_Titles = msgspec.defstruct("_Titles", [(name, Any, None) for name in TITLE_FEATURES])


class Matches(NamedTuple):
    """What one step found."""

    best: list[tuple[int, str]]  # clicks and id, of the most clicked
    total: int
    resume: int | None  # the row at which the next step starts; None after the last


def title_of(features: Features) -> str | None:
    return _first_title(map(features.get, TITLE_FEATURES))


def _first_title(values: Iterable[object]) -> str | None:
    for value in values:
        if value and type(value) in (str, int, float):
            return str(value)
    return None


def _folded(text: str) -> str:
    """Without case and accents."""
    if text.isascii():
        return text.lower()
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def search_step(store: Store, described: Descriptions, text: str, start: int, limit: int) -> Matches:
    """Looks through some items from the row `start`, for those that have every word of `text` in their title or id."""
    used = store.items.used()
    titles = described.read_as(_Titles, start, min(start + STEP_ROWS, used), STEP_BYTES)
    stop = start + len(titles)
    found = {
        row: _folded(f"{_first_title(msgspec.structs.astuple(title)) or ''} {item}")
        for row, item, title in zip(range(start, stop), store.items.names(np.arange(start, stop)), titles, strict=True)
        if item
    }
    for word in set(_folded(text).split()):
        found = {row: words for row, words in found.items() if word in words}
    rows = np.fromiter(found, np.int64)
    clicks = store.tables.items["clicks"][rows].astype(np.int64)
    order = np.argsort(-clicks, kind="stable")[:limit]
    best = list(zip(clicks[order].tolist(), store.item_names[rows[order]].tolist(), strict=True))
    return Matches(best, len(rows), stop if stop < used else None)
