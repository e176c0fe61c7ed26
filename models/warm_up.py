"""Uses a tiny engine in every way, which compiles or loads every kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import structs

from freshrecall.models.records import Events, Forget, ItemRecord, Merge, Request
from freshrecall.models.settings import ModelSettings, Profile
from freshrecall.models.store.shared import TICK

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine


def tiny_settings(settings: ModelSettings) -> ModelSettings:
    caps = dict.fromkeys(("max_users", "max_items", "max_features", "max_pairs", "retry_window"), 16)
    return structs.replace(settings, **caps)


def exercise(tiny: Engine) -> None:
    ids = [str(n) for n in range(TICK - 32)]
    items = ["hit" if n % 4 else name for n, name in enumerate(ids)]
    tiny.learn(Events(ids[: len(ids) // 2] * 2, items, ids, list(range(len(ids))), ids))
    # These end the tick, with every table over its cap.
    tiny.change([ItemRecord(f"new {n}", {"a": n, "b": [0.5] * 8}) for n in range(32)])
    tiny.learn(Events(["a"] * 2, ["new 30", "new 31"], ["dislike"] * 2, [0] * 2, [""] * 2))
    tiny.answer([Request(user="a", filter={"a": 0})])
    tiny.change([Merge("a", "b"), ItemRecord("new 30", patch={"a": 1}), Merge("b", "a"), Forget("c")])
    tiny.store.tables.suspects[0] = 1
    tiny.answer([Request(user="a"), Request(items=["new 31"], filter={"a": 30})])
    tiny.answer([Request(items=["new 31"], channels=[name]) for name in tiny.channels])
    tiny.similar("new 31")
    tiny.json_lists(["a"], Profile(), 0, 0)
    tiny.store.users.compact(always=True)
    for channel in tiny.vector_channels:
        tiny.search(channel, tiny.query_vector(channel, Request()), 1)
