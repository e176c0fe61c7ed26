"""The part of the migration to format 2 that concerns the vector indexes.

The hubs leave the first cells for arrays of their own. An upper level starts empty here, and is filled when the index
is opened.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from freshrecall.state.storage.saved import LazyArrays
from freshrecall.state.tables.arrays import Array, record

_VECTOR_CHANNELS = {"mf", "fm", "ffm", "two_tower", "youtube", "content"}
_HUB_CELLS, _HUBS, _BLOCK, _STALE_CELLS = 2, 512, 256, 64
_HUB = record(item="i4", cell="i4", claim="f4")
_IN_BOTH_LEVELS = (
    *("vectors", "places", "codes", "scales", "members", "sizes"),
    *("centroids", "centroid_scales", "half_squares", "spreads", "empties"),
    *("hubs", "hub_codes", "hub_scales"),
)


def extend_indexes(arrays: LazyArrays, channels: list[str]) -> None:
    for channel in _VECTOR_CHANNELS.intersection(channels):
        name = f"{channel}.index"
        _move_hubs(arrays, name)
        arrays.put(f"{name}.empties", partial(_empties, arrays, name))
        arrays.put(f"{name}.jumps", partial(np.zeros, 0, np.int32))
        arrays.put(f"{name}.stalest", partial(np.zeros, _STALE_CELLS, np.int32))
        arrays.put(f"{name}.groups.member_half_squares", partial(np.zeros, 0, np.float32))
        arrays.put(f"{name}.groups.meta", partial(_zeros_like, arrays, f"{name}.meta", 1))
        for part in _IN_BOTH_LEVELS:
            arrays.put(f"{name}.groups.{part}", partial(_zeros_like, arrays, f"{name}.{part}", 0))


def _move_hubs(arrays: LazyArrays, name: str) -> None:
    old = {part: arrays.take(f"{name}.{part}") for part in ("hubs", "members", "codes", "scales")}

    def of_hubs(part: str) -> Array:
        return old[part]()[:_HUBS].copy()

    def without_hubs(part: str) -> Array:
        array = old[part]().copy()
        array[:_HUBS] = 0
        return array

    def hubs() -> Array:
        new = np.zeros(_HUBS, _HUB)
        new["item"], new["cell"], new["claim"] = of_hubs("members"), old["hubs"]()["cell"], old["hubs"]()["claim"]
        return new

    arrays.put(f"{name}.hubs", hubs)
    for part in ("codes", "scales"):
        arrays.put(f"{name}.hub_{part}", partial(of_hubs, part))
    for part in ("members", "codes", "scales"):
        arrays.put(f"{name}.{part}", partial(without_hubs, part))


def _zeros_like(arrays: LazyArrays, name: str, rows: int) -> Array:
    array = arrays[name]
    return np.zeros((rows, *array.shape[1:]), array.dtype)


def _empties(arrays: LazyArrays, name: str) -> Array:
    empty = _HUB_CELLS + np.flatnonzero(arrays[f"{name}.sizes"][_HUB_CELLS:] == 0)
    return np.bincount(empty // _BLOCK).astype(np.int32)
