"""From a candidate's `sources`, which has a bit for each channel, to those channels' names."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from freshrecall.state.tables.arrays import Array

_TABLE_BITS = 12  # a table holds every combination of this many channels


def _combinations(names: Sequence[str]) -> Array:
    """The tuple of names for each value of their bits."""
    found: list[tuple[str, ...]] = [()]
    for name in names:
        found += [(*others, name) for others in found]
    return np.fromiter(found, object)


class SourceNames:
    def __init__(self, names: Sequence[str]) -> None:
        self._tables = [_combinations(names[at : at + _TABLE_BITS]) for at in range(0, len(names), _TABLE_BITS)]

    def of(self, sources: Array) -> Array:
        """An array of tuples, in the shape of `sources`."""
        names: Array = self._tables[0].take(sources & (len(self._tables[0]) - 1))
        for table in self._tables[1:]:
            sources = sources >> _TABLE_BITS
            names += table.take(sources & (len(table) - 1))  # which joins the tuples
        return names
