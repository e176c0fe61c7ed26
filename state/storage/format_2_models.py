"""The second half of the migration to format 2: the arrays and fields that the models have gained.

What follows from the old state is worked out, and the rest starts empty. Three things cannot be: how often a user had
an item, which starts at once; the full width of a supplied vector, of which format 1 has 31 dimensions; and features as
they were given, of which it has tokens and hashes.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from freshrecall.state.storage.format_2_names import convert
from freshrecall.state.storage.saved import LazyArrays
from freshrecall.state.tables.arrays import Array, record

_TICK, _WIDTH, _LANES, _HALF_LIVES, _POSTINGS, _CODE_LEVELS = 1024, 32, 16, 10, 256, 127
_ITEM_BITS, _LEVEL_MASK = 26, 63 << 26  # of a history's entry
_STRENGTH_UP_TO = (26, 30, 34, 37, 40, 44)  # the last old level of each strength; 32 weighed 1, and 4 more doubled that
_CLICK, _OTHER, _PURCHASE, _LEVEL_OF_ONE, _LEVEL_OF_THREE = 1, 3, 7, 32, 38
_USUAL_LOG_PAUSE = 13.0  # about 8 seconds
_SPAN, _USAGE = record(start="i8", size="i4", room="i4"), record(end="i8", held="i8", cells="i8")
_STAND_IN = re.compile(rb"=v\d+_(0[01])+$")  # a token made from the signs of a supplied vector

_CLOCK = record(
    **dict.fromkeys(("seq", "tick", "events", "retries", "steps", "ms", "top_item"), "i8"),
    **dict.fromkeys(("live_steps", "present_ms", "site_ms"), "i8"),
    **dict.fromkeys(("silence_ms", "witnesses", "log_pause", "log_length", "new_share"), "f8"),
)
_USER = record(last_tick="i8", ms="i8", activity="f4", visits="i4")
_ITEM = record(
    **dict.fromkeys(("clicks", "expires", "edited"), "i8"),
    **dict.fromkeys(("last_tick", "repeats"), "u4"),
    streak="u2",
    **dict.fromkeys(("hidden", "deleted", "catalogued"), "?"),
)
_RECORD_TOTALS = record(count="i8", bytes="i8", digest="u8")
_IDLE = record(users="i8", expired="i8", oldest_ms="i8")
_REPEAT = record(item="i4", count="i4", recent="f4", first_seconds="u4")
_BUFFERED = record(
    **dict.fromkeys(("user", "item", "negative"), "i4"),
    **dict.fromkeys(("depth", "in_session"), "i2"),
    **dict.fromkeys(("weight", "idle", "share", "log_q", "negative_log_q"), "f4"),
    catalogue="i4",
    step="i8",
    ties="i4",
    backfilled="?",
)
_PROGRESS = record(stored="i8", waiting="i8", batches="i8", temperature_gradient="f8", live_step="i8", catalogue="i8")


def extend_arrays(arrays: LazyArrays, channels: list[str], own_weights: bool) -> None:
    _extend_store(arrays, own_weights)
    _put_zeros(arrays, "first_blend.inputs", "S128", 0)
    meta = record(hot="i8", mean_probability="f8", clicks="i8")
    convert(arrays, "trending.meta", "trending.meta", lambda old: _widened(old, meta, clicks=arrays["clock"]["steps"]))
    arrays.put("trending.entry.rows", lambda: np.zeros_like(arrays["trending.rows"]))
    arrays.put("trending.entry.meta", lambda: np.zeros_like(arrays["trending.meta"]))
    arrays.put("trending.entry.mix", lambda: (np.arange(_LANES) < _HALF_LIVES).astype(np.float32) / _HALF_LIVES)
    for name in {"two_tower", "youtube", "mf", "fm", "ffm", "nfm", "ncf"}.intersection(channels):
        _extend_embedding_model(arrays, name)
    if "content" in channels:
        _extend_content(arrays)


def _put_zeros(arrays: LazyArrays, name: str, dtype: DTypeLike, *shape: int) -> None:
    arrays.put(name, lambda: np.zeros(shape, dtype))


def _widened(old: Array, dtype: np.dtype[Any], **values: Any) -> Array:
    """The records with more fields, which are 0 unless given."""
    new = np.zeros(len(old), dtype)
    for name, value in ({name: old[name] for name in old.dtype.names or ()} | values).items():
        new[name] = value
    return new


def _put_ragged(arrays: LazyArrays, name: str, make: Callable[[], tuple[Array, Array]]) -> None:
    """`make` gives the rows' sizes, and their cells end to end."""
    made = cache(make)

    def spans() -> Array:
        sizes = made()[0]
        return _widened(
            np.zeros(len(sizes)), _SPAN, start=(sizes.cumsum() - sizes) * (sizes > 0), size=sizes, room=sizes
        )

    arrays.put(f"{name}.spans", spans)
    arrays.put(f"{name}.cells", lambda: made()[1])
    arrays.put(f"{name}.usage", lambda: np.full(1, len(made()[1]), _USAGE))


def _cells_by_row(spans: Array) -> tuple[Array, Array]:
    """The row of every cell in use, and its place in the arena."""
    sizes = spans["size"].astype(np.int64)
    rows = np.repeat(np.arange(len(spans)), sizes)
    return rows, np.arange(len(rows)) + (spans["start"] - (sizes.cumsum() - sizes))[rows]


def _extend_store(arrays: LazyArrays, own_weights: bool) -> None:
    def clock(old: Array) -> Array:
        times = dict.fromkeys(("present_ms", "site_ms"), old["ms"])
        counts = {"tick": old["seq"] // _TICK + 1, "live_steps": old["steps"], "witnesses": old["events"]}
        return _widened(old, _CLOCK, **times, **counts, log_pause=_USUAL_LOG_PAUSE, new_share=1)

    def items(old: Array) -> Array:
        described = (arrays["item_tokens.spans"]["size"] > 0) | (arrays["facets.spans"]["size"] > 0)
        return _widened(old, _ITEM, catalogued=described | old["hidden"] | old["deleted"] | (old["expires"] > 0))

    def with_kinds(cells: Array) -> Array:
        """Format 1 has only weights. With the built-in ones, a purchase can be told by its own."""
        old = np.arange(64)
        kinds = np.where(old == _LEVEL_OF_ONE, _CLICK, _OTHER)
        kinds[_LEVEL_OF_THREE] = _OTHER if own_weights else _PURCHASE
        levels = (8 * (np.searchsorted(_STRENGTH_UP_TO, old) + 1) + kinds) * (old > 0)
        converted: Array = cells & ~_LEVEL_MASK | levels[(cells & _LEVEL_MASK) >> _ITEM_BITS] << _ITEM_BITS
        return converted

    def muted(cells: Array) -> Array:
        """A disliked item is no seed."""
        (users, places), seen_spans = _cells_by_row(arrays["disliked.spans"]), arrays["seen.spans"].copy()
        disliked = users << _ITEM_BITS | arrays["disliked.cells"][places] % (1 << _ITEM_BITS)
        seen_spans["size"] *= arrays["disliked.spans"]["size"] > 0
        (users, places), cells = _cells_by_row(seen_spans), with_kinds(cells)
        cells[places[np.isin(users << _ITEM_BITS | cells[places] % (1 << _ITEM_BITS), disliked)]] &= ~_LEVEL_MASK
        return cells

    convert(arrays, "clock", "clock", clock)
    convert(arrays, "items.rows", "items.rows", items)
    convert(arrays, "users.rows", "users.rows", lambda old: _widened(old, _USER, visits=arrays["seen.spans"]["size"]))
    convert(arrays, "seen.cells", "seen.cells", muted)
    _put_zeros(arrays, "items.suspects", np.int32, 64)
    _put_zeros(arrays, "users.contexts", np.uint16, 0, 16)
    for name, dtype in (("idle.records", _RECORD_TOTALS), ("idle.meta", _IDLE), ("idle.hand", np.dtype(np.int64))):
        _put_zeros(arrays, name, dtype, 1)
    for name, kind in (("idle.layouts", np.uint8), ("items.evicted_at", np.int64), ("features.evicted_at", np.int64)):
        _put_zeros(arrays, name, kind, 0)
    texts = dict.fromkeys(("items.described", "users.described"), np.dtype(np.uint8))
    for name, cell in ({"repeats": _REPEAT} | texts).items():
        _put_ragged(arrays, name, partial(_no_rows, cell))


def _no_rows(cell: DTypeLike) -> tuple[Array, Array]:
    return np.zeros(0, np.int64), np.zeros(0, cell)


def _extend_embedding_model(arrays: LazyArrays, name: str) -> None:
    def progress(old: Array, dtype: np.dtype[Any], **values: Any) -> Array:
        clock = arrays["clock"]
        return _widened(old, dtype, live_step=clock["steps"], catalogue=clock["top_item"], **values)

    if name in ("two_tower", "youtube"):
        arrays.take(f"{name}.frequency")  # it stopped at the end of the model's youth
        convert(arrays, f"{name}.progress", f"{name}.progress", lambda old: progress(old, _PROGRESS))
        convert(arrays, f"{name}.replay.examples", f"{name}.replay.examples", lambda old: _widened(old, _BUFFERED))
    elif name in ("nfm", "ncf"):
        dtype = record(steps="i8", live_step="i8", catalogue="i8")
        convert(arrays, f"{name}.steps", f"{name}.progress", lambda steps: progress(steps, dtype, steps=steps))
    else:
        arrays.put(f"{name}.progress", lambda: progress(np.zeros(1), _PROGRESS))
        _put_zeros(arrays, f"{name}.replay.examples", _BUFFERED, 0)
        for part, dtype, width in (
            ("recent", np.dtype("i4"), 16),
            ("history", np.dtype("i4"), 8),
            ("context", np.dtype("u2"), 16),
        ):
            _put_zeros(arrays, f"{name}.replay.{part}", dtype, 0, width)
    arrays.put(f"{name}.frequency", lambda: arrays["frequency"])
    if name == "mf":
        _put_zeros(arrays, "mf.latest.vectors", np.float32, 0, _WIDTH)
        _put_zeros(arrays, "mf.latest.squares", np.float32, 0)
    if name in ("fm", "ffm", "nfm", "ncf"):
        for part in ("vectors", "squares"):
            arrays.put(f"{name}.latest.{part}", arrays.take(f"{name}.history.{part}"))
        _put_zeros(arrays, f"{name}.context.vectors", np.float32, 0, _WIDTH)
        _put_zeros(arrays, f"{name}.context.squares", np.float32, 0)


def _extend_content(arrays: LazyArrays) -> None:
    arrays.take("content.postings")  # of rare tokens only
    arrays.take("content.supplied.usage")
    old_spans, old_cells = cache(arrays.take("content.supplied.spans")), arrays.take("content.supplied.cells")

    @cache
    def tokens() -> tuple[Array, Array]:
        items, places = _cells_by_row(arrays["item_tokens.spans"])
        return items, arrays["item_tokens.cells"]["feature"][places]

    @cache
    def stand_ins() -> Array:
        (items, features), spans, text = tokens(), arrays["features.ids.spans"], arrays["features.ids.cells"].tobytes()
        flags = np.zeros(len(spans), np.bool_)
        for feature in np.unique(features[old_spans()["size"][items] > 0]).tolist():
            start, size, _ = spans[feature].item()
            flags[feature] = bool(_STAND_IN.search(text[start : start + size]))
        return flags

    def postings() -> tuple[Array, Array]:
        items, features = tokens()
        order = np.argsort(features, kind="stable")
        holders = np.bincount(features, minlength=len(stand_ins()))
        from_the_end = holders.cumsum()[features[order]] - np.arange(len(order))
        listed = order[(from_the_end <= _POSTINGS) & ~stand_ins()[features[order]]]
        return np.bincount(features[listed], minlength=len(holders)), items[listed].astype(np.int32)

    @cache
    def codes() -> Array:
        vectors = old_cells()[_cells_by_row(old_spans())[1]].reshape(-1, _WIDTH)
        largest = np.maximum(np.abs(vectors).max(1, keepdims=True, initial=0), np.finfo(np.float32).tiny)
        return np.asarray(np.rint(vectors / largest * _CODE_LEVELS), np.int8)

    def scales() -> Array:
        by_item = np.zeros(len(old_spans()), np.float32)
        by_item[old_spans()["size"] > 0] = np.maximum(np.square(codes(), dtype=np.int64).sum(1), 1) ** -0.5
        return by_item

    arrays.put("content.stand_ins", stand_ins)
    arrays.put("content.supplied_scales", scales)
    _put_ragged(arrays, "content.postings", postings)
    _put_ragged(arrays, "content.supplied", lambda: (old_spans()["size"].astype(np.int64), codes().ravel()))
