"""Items' or users' tokens, and the count of each feature's holders. A feature goes with its last holder.

Many rows are replaced at once, with the result of replacing them one by one: a feature that one row leaves without a
holder is released before the next row's are created, and may give them its place.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from struct import pack_into
from typing import NamedTuple

import numpy as np

from freshrecall.models.store.features import MAX_TOKENS, ParsedFeatures
from freshrecall.models.store.shared import TICK, Store
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.ragged import Ragged, resize, row_of


class _Run(NamedTuple):
    """Scratch: the new tokens of up to `TICK` rows, end to end."""

    ends: Array  # those of the nth row are from `ends[n]` to `ends[n + 1]`
    features: Array
    weights: Array
    holders: Array  # the feature's, just after this row's turn. 0 until the row is counted among them
    orphans: Array  # features that are left with no holder
    orphan_ends: Array  # as `ends`


@pinned
@kernel
def _move_holders(tokens: Ragged, holders: Array, run: _Run, rows: Array) -> int:
    """Counts each row out of its old features, and into those of its new ones that have a holder at its turn.

    Returns the number of orphans.
    """
    orphans = 0
    for n in range(len(rows)):
        for at in range(run.ends[n], run.ends[n + 1]):
            holders[run.features[at]] += holders[run.features[at]] > 0
        for token in row_of(tokens, rows[n]):
            holders[token.feature] -= 1
            run.orphans[orphans] = token.feature
            orphans += holders[token.feature] == 0
        run.orphan_ends[n + 1] = orphans
        for at in range(run.ends[n], run.ends[n + 1]):
            run.holders[at] = holders[run.features[at]]
    return orphans


@pinned
@kernel
def _write_tokens(tokens: Ragged, holders: Array, run: _Run, rows: Array) -> None:
    """Also counts each row into the rest of its new features."""
    for n in range(len(rows)):
        start, end = run.ends[n], run.ends[n + 1]
        for at in range(start, end):
            holders[run.features[at]] += run.holders[at] == 0
        resize(tokens, rows[n], end - start, 0)
        stored = row_of(tokens, rows[n])
        for at in range(start, end):
            stored[at - start].feature, stored[at - start].weight = run.features[at], run.weights[at]
            run.holders[at] = run.holders[at] or holders[run.features[at]]


class TokenRows:
    def __init__(self, store: Store, tokens: Ragged) -> None:
        self._features, self._holders = store.features, store.holders
        self._tokens, self._size_of = tokens, tokens.spans["size"].data.__getitem__
        most = TICK * MAX_TOKENS
        self._run = _Run(
            ends=zeros(TICK + 1, np.int64),
            features=zeros(most, np.int32),
            weights=zeros(most),
            holders=zeros(most, np.int32),
            orphans=zeros(most, np.int32),
            orphan_ends=zeros(TICK + 1, np.int64),
        )
        self._ends, self._weights, self._counted = self._run.ends.data, self._run.weights.data, self._run.holders.data

    def replace(self, rows: Array, parsed: Sequence[ParsedFeatures]) -> Array:
        """Takes up to `TICK` distinct rows, as int32. Gives `_Run.holders`, which the next call overwrites."""
        run, names, weights, ends = self._run, list[str](), list[float](), [0]
        for one in parsed:
            names += one.tokens
            weights += one.weights
            ends.append(len(names))
        pack_into(f"{len(ends)}q", self._ends, 0, *ends)
        pack_into(f"{len(weights)}f", self._weights, 0, *weights)
        features, holders, created = run.features[: len(names)], run.holders[: len(names)], 0
        if any(map(self._size_of, rows.tolist())):
            features[:] = self._features.rows(names)
            if _move_holders(self._tokens, self._holders, run, rows):
                for end, (first, last) in zip(ends[1:], pairwise(run.orphan_ends[: len(ends)].tolist()), strict=True):
                    if first < last:
                        self._create(names, created, end)
                        self._features.release(run.orphans[first:last])
                        created = end
            self._create(names, created, len(names))
        else:
            features[:] = self._features.add(names)[0]
            holders.fill(0)
        _write_tokens(self._tokens, self._holders, run, rows)
        return holders

    def drop(self, dropped: Array) -> None:
        """Empties the flagged rows, so that a forgotten user's values leave no text behind."""
        run, rows, orphans = self._run, np.flatnonzero(dropped), []
        rows = rows[self._tokens.spans["size"][rows] > 0].astype(np.int32)
        for start in range(0, len(rows), TICK):
            run.ends.fill(0)
            part = rows[start : start + TICK]
            orphans += run.orphans[: _move_holders(self._tokens, self._holders, run, part)].tolist()
            _write_tokens(self._tokens, self._holders, run, part)
        if orphans:
            self._features.release(np.array(orphans))

    def _create(self, names: list[str], start: int, end: int) -> None:
        """Gives rows to those of these tokens that had no holder at their turn."""
        if 0 in self._counted[start:end]:
            self._run.features[start:end] = self._features.add(names[start:end])[0]
