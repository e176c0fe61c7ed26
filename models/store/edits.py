"""Which items' features have changed lately, for the indexes and pushed lists that follow them. It is not state."""

from __future__ import annotations

import numpy as np

from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.ragged import Ragged

EVERY_NAME = 2**63 - 1
_KEPT = 1 << 17
_NAME_SLOTS = 1_000_003


@pinned
@kernel
def _note_names(facets: Array, names: Array) -> None:
    for facet in facets:
        names[facet.name % np.uint64(_NAME_SLOTS)] = True


class EditLog:
    def __init__(self, facets: Ragged) -> None:
        self.count = 0  # in this process
        self._ring = zeros(_KEPT, record(item="i8", names="i8"))
        self._item_at, self._names_at = self._ring["item"].data, self._ring["names"].data
        self._names = zeros(_NAME_SLOTS, np.bool_)
        self.note_held(facets.cells[: facets.usage["end"][0]])

    def note(self, item: int, names: int) -> None:
        """`names` has the `name_bit` of each feature that changed."""
        at = self.count % _KEPT
        self._item_at[at], self._names_at[at] = item, names
        self.count += 1

    def note_held(self, facets: Array) -> None:
        _note_names(facets, self._names)

    def note_removed(self, items: Array) -> None:
        places = np.arange(self.count, self.count + len(items)) % _KEPT
        self._ring["item"][places], self._ring["names"][places] = items, EVERY_NAME
        self.count += len(items)

    def since(self, count: int, names: int) -> Array | None:
        """The distinct items in which any of `names` may have changed. None if that count is too long ago."""
        if self.count - count > _KEPT:
            return None
        edits = self._ring[np.arange(count, self.count) % _KEPT]
        items: Array = np.unique(edits["item"][edits["names"] & names != 0])
        return items

    def may_be_held(self, name: int) -> bool:
        """False for nearly every facet's name that no item has had."""
        return bool(self._names[name % _NAME_SLOTS])
