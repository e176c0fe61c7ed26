"""The first half of the migration to format 2: arrays and fields take the field's own names.

The blend's inputs are stored by name, in the order of a candidate's sources, and the user's are no longer trending's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from zlib import crc32

import numpy as np

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.saved import LazyArrays
from freshrecall.state.tables.arrays import Array, record

_HALF_LIVES = [f"{n}_minutes" for n in (15, 180, 1440, 10080, 129600)] + [
    f"{n}_events" for n in (8, 64, 512, 8192, 1 << 20)
]
_VECTOR_INPUTS = ["score", "behind_best"]
_KEPT_INPUTS = {
    "itemcf": [
        *("near_history", "near_recent", "after_recent", "before_recent"),
        *("near_last", "after_last", "before_last", "last_count"),
    ],
    "usercf": ["votes", "flat_votes"],
    "mf": _VECTOR_INPUTS,
    "fm": _VECTOR_INPUTS,
    "ffm": _VECTOR_INPUTS,
    "nfm": ["behind_best"],
    "ncf": ["behind_best"],
    "youtube": _VECTOR_INPUTS,
    "two_tower": _VECTOR_INPUTS,
    "content": ["cosine", "newest_overlap", "recent_overlap"],
}
# Every input's name in format 1 and in format 2, in format 2's order.
_INPUTS = {
    **{f"{channel}.{name}": f"{channel}.{name}" for channel, names in _KEPT_INPUTS.items() for name in names},
    **{f"trending.heat_{half_life}": f"trending.count_{half_life}" for half_life in _HALF_LIVES},
    **{
        f"trending.{name}": f"trending.{name}"
        for name in ("share", "item_age", "item_idle", "item_age_over_user_idle", "traffic")
    },
    "trending.habit_share": "user.habit_share",
    "trending.habit_age": "user.habit_age",
    "trending.user_idle": "user.idle",
    "trending.history_length": "user.history_length",
}


def rename_arrays(arrays: LazyArrays, channels: list[str]) -> None:
    for table in ("users.rows", "items.rows"):
        _move(arrays, table, table, used="last_tick")
    _migrate_trending(arrays)
    _migrate_blend(arrays)
    if "itemcf" in channels:
        arrays.take("itemcf.damping")  # it follows from the counts
    if "usercf" in channels:
        _move(arrays, "usercf.visitors", "usercf.users")
    for name in {"two_tower", "youtube"}.intersection(channels):
        _move(arrays, f"{name}.length", f"{name}.inverse_temperature")
        _move(arrays, f"{name}.meta", f"{name}.progress", length_slope="temperature_gradient")
        _move(arrays, f"{name}.contexts", f"{name}.replay.recent")
        fields = {"other": "negative", "in_visit": "in_session", "other_log_q": "negative_log_q"}
        _move(arrays, f"{name}.ring", f"{name}.replay.examples", **fields)


def convert(arrays: LazyArrays, old: str, new: str, change: Callable[[Array], Array]) -> None:
    read = arrays.take(old)
    arrays.put(new, lambda: change(read()))


def _move(arrays: LazyArrays, old: str, new: str, **fields: str) -> None:
    """Renames an array, and any of its fields. No byte changes."""

    def renamed(array: Array) -> Array:
        if not fields:
            return array
        names, (formats, offsets) = array.dtype.names or (), zip(*array.dtype.fields.values(), strict=True)  # type: ignore[union-attr]
        description: Any = {"names": [fields.get(name, name) for name in names], "formats": formats, "offsets": offsets}
        return np.asarray(array.view(np.dtype(description | {"itemsize": array.itemsize})))

    convert(arrays, old, new, renamed)


def _migrate_trending(arrays: LazyArrays) -> None:
    row = record(counts=("f4", len(_HALF_LIVES)), ms="i8", step="i8", first_ms="i8")
    convert(arrays, "trending.heat", "trending.rows", lambda heat: heat.view(row).reshape(-1))
    _move(arrays, "trending.meta", "trending.meta", chance="mean_probability")
    _move(arrays, "trending.habits", "habits.users")
    read_rows = arrays.take("trending.rows")
    arrays.put("trending.rows", read_rows)

    def first_clicks() -> Array:
        rows = read_rows()
        first = np.zeros(len(rows), record(ms="i8", clicked="?"))
        first["ms"][1:], first["clicked"][1:] = rows["first_ms"][1:], rows["step"][1:] > 0  # row 0 sums all items
        return first

    arrays.put("habits.first_clicks", first_clicks)


def _migrate_blend(arrays: LazyArrays) -> None:
    hashes = [value for value in arrays.take("blend.inputs")().tolist() if value]
    present = {new: hashes.index(crc32(old.encode())) for old, new in _INPUTS.items() if crc32(old.encode()) in hashes}
    if len(present) != len(hashes):
        raise FreshrecallError("The saved blend has inputs that release 0.1.0 did not have")
    arrays.put("blend.inputs", lambda: np.array(list(present), "S128"))

    def reorder(axis: int) -> Callable[[Array], Array]:
        """What follows the inputs on that axis, padding or a network's other rows, stays where it is."""
        return lambda array: array.take([*present.values(), *range(len(present), array.shape[axis])], axis)

    for name in ("network", "linear", "served_network", "served_linear"):
        convert(arrays, f"blend.{name}", f"blend.{name}", reorder(1))
    _floors, means, variances = reorder(1)(arrays.take("blend.scales")())
    arrays.put("blend.means", lambda: means)
    arrays.put("blend.variances", lambda: variances)
    # The rest is training in progress, on inputs that lack the new ones.
    for name in ("meta", "memory", "corrections", "lesson.items", "lesson.inputs", "lesson.scores", "visit", "targets"):
        arrays.take(f"blend.{name}")
