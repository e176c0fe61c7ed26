"""Uses a tiny engine in every way, which compiles or loads every kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import structs

from freshrecall.models.channel_names import BUILT_IN, FALLBACK
from freshrecall.models.records import Events, Forget, ItemRecord, Merge, Request
from freshrecall.models.settings import ModelSettings, Profile
from freshrecall.models.store.shared import TICK
from freshrecall.state.jit.cache import runs_from_cache
from freshrecall.state.jit.sharing import Jobs, share
from freshrecall.state.tables.ragged import Ragged, settle_all

Engine = Any  # its module imports this one
MakeEngine = Callable[[ModelSettings], Engine]  # the class


def tiny_settings(settings: ModelSettings) -> ModelSettings:
    caps = dict.fromkeys(("max_users", "max_items", "max_features", "max_pairs", "retry_window"), 16)
    return structs.replace(settings, **caps)


def warm_up(make: MakeEngine, settings: ModelSettings) -> None:
    """If kernels are missing from the cache, other processes help to compile them."""
    use = partial(_on_tiny_engine, _use_fully, make, settings)
    if not runs_from_cache(use):
        share(compile_jobs(make, settings), then=use)


def compile_jobs(make: MakeEngine, settings: ModelSettings) -> Jobs:
    """Uses that need different kernels. Questions come first, since all learning waits for the store's kernels."""

    def job(use: Callable[[Engine], None], *on: str) -> Callable[[], object]:
        return partial(_on_tiny_engine, use, make, ModelSettings(channels=(*on, FALLBACK)))

    channels = [name for name in settings.channels if name in BUILT_IN and name != FALLBACK]
    return {
        "blend": job(_ask),
        "store": job(_use_fully),
        **{f"ask-{name}": job(_ask, name) for name in channels},
        **{f"learn-{name}": job(_learn, name) for name in channels},
        **{f"rest-{name}": job(_use_fully, name) for name in channels},
    }


def _on_tiny_engine(use: Callable[[Engine], None], make: MakeEngine, settings: ModelSettings) -> None:
    use(make(tiny_settings(settings)))


def _ask(tiny: Engine) -> None:
    tiny.json_lists(["a"], Profile(), 0, 0)


def _learn(tiny: Engine) -> None:
    ids = [str(n) for n in range(TICK - 32)]
    items = ["hit" if n % 4 else name for n, name in enumerate(ids)]
    tiny.learn(Events(ids[: len(ids) // 2] * 2, items, ids, list(range(len(ids))), ids))


def _use_fully(tiny: Engine) -> None:
    _learn(tiny)
    # These end the tick, with every table over its cap.
    tiny.change([ItemRecord(f"new {n}", {"a": n, "b": [0.5] * 8}) for n in range(32)])
    tiny.learn(Events(["a"] * 2, ["new 30", "new 31"], ["dislike"] * 2, [0] * 2, [""] * 2))
    tiny.answer([Request(user="a", filter={"a": 0})])
    tiny.change([Merge("a", "b"), ItemRecord("new 30", patch={"a": 1}), Merge("b", "a"), Forget("c")])
    tiny.store.tables.suspects[0] = 1
    tiny.answer([Request(user="a"), Request(items=["new 31"], filter={"a": 30})])
    tiny.answer([Request(items=["new 31"], channels=[name]) for name in tiny.channels])
    tiny.similar("new 31")
    _ask(tiny)
    for part in tiny.store.users.parts.values():  # a user who returns from disk may have something in any of them
        if isinstance(part, Ragged):
            settle_all(part, tiny.store.users.rows([]))
    tiny.store.users.compact(always=True)
    for channel in tiny.vector_channels:
        tiny.search(channel, tiny.query_vector(channel, Request()), 1)
