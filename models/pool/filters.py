"""Which items pass a request's filter."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.pool.eligibility import Eligibility
from freshrecall.models.records import Features
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.features import facet, members
from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, row_of

_CONDITIONS_KEPT = 256
_NARROW = 32  # a filter is narrow if at most one item in this many passes


class _Matches(NamedTuple):
    flags: Array  # by item
    edits: int  # the catalogue's count when they were last brought up to date


@pinned
@kernel
def _match(facets: Ragged, wanted: Array, items: Array, out: Array) -> None:
    """Flags those of the items that have any of the facet values in `wanted`."""
    for item in items:
        out[item] = False
        for held in row_of(facets, item):
            for value in wanted:
                out[item] |= held.value == value


class Filters:
    """Keeps the matches of the conditions that were used last, and updates only the items edited since."""

    def __init__(self, store: Store, catalogue: Catalogue) -> None:
        self._store, self._catalogue = store, catalogue
        self._cached: dict[tuple[int, ...], _Matches] = {}  # the least recently used first

    def apply(self, conditions: Features, eligibility: Eligibility) -> None:
        """Limits the current query to the items that meet every condition."""
        used, rules = self._store.items.used(), eligibility.rules[0]
        passes = eligibility.passes_filter[:used]
        passes[:] = True
        for name, values in conditions.items():
            passes &= self._matches(tuple(facet(name, value) for value in members(values)))[:used]
        count = np.count_nonzero(passes)
        rules["filtered"], rules["narrow"], rules["passing"] = True, count * _NARROW <= used, count
        if rules["narrow"]:
            eligibility.passing[:count] = np.flatnonzero(passes)

    def _matches(self, wanted: tuple[int, ...]) -> Array:
        items, cached = self._store.items, self._cached.pop(wanted, None)
        flags = cached.flags if cached else zeros(items.capacity, np.bool_)
        if not cached or cached.edits != self._catalogue.edits:
            edited = self._catalogue.edited_since(cached.edits) if cached else None
            rows = np.arange(items.used()) if edited is None else edited
            _match(self._store.facets, np.array(wanted, np.uint64), rows, flags)
        self._cached[wanted] = _Matches(flags, self._catalogue.edits)
        if len(self._cached) > _CONDITIONS_KEPT:
            del self._cached[next(iter(self._cached))]
        return flags
