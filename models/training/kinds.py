"""Turns the kinds and values of a run of events into weights, and counts the kinds that it meets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from struct import pack_into

import numpy as np

from freshrecall.models import kinds
from freshrecall.models.records import Events
from freshrecall.models.store.shared import TICK
from freshrecall.models.store.visits import level_for
from freshrecall.state.jit.kernel import f32, kernel, pinned
from freshrecall.state.tables.arrays import Array, record, zeros

IMPRESSION, DISLIKE, RETRACT, SEEN = 0.0, -1.0, -2.0, -3.0  # in place of a weight
_NOT_POSITIVE = {kinds.IMPRESSION: IMPRESSION, kinds.DISLIKE: DISLIKE, kinds.RETRACT: RETRACT, kinds.SEEN: SEEN}
_VALUE_SLOPE, _MIN_SCALE, _MAX_SCALE = 0.25, 0.25, 3.0  # a value scales a weight by 1 + slope * ln(value)
_SPELLINGS_KEPT, _SPELLINGS_COUNTED = 4096, 200


@pinned
@kernel
def _weigh(meanings: Array, numbers: Array, values: Array, size: int, weights: Array, levels: Array) -> None:
    for n in range(size):
        meaning = meanings[numbers[n]]
        weight = meaning.weight
        if weight > 0 and len(values) and values[n] != 1:
            scale = min(max(1 + _VALUE_SLOPE * np.log(max(values[n], 1e-9)), _MIN_SCALE), _MAX_SCALE)
            weight = f32(RETRACT if values[n] < 0 else weight * scale)
        weights[n], levels[n] = weight, level_for(weight, meaning.kind)


class Kinds(dict[str, int]):
    """Maps a kind, as it is spelled, to the number of its meaning."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self.met: Counter[str] = Counter()  # in this process
        self._weights, self._numbers = weights, zeros(TICK, np.int32)
        self._meanings = zeros(len(weights) + 2 * len(kinds.HISTORY_KINDS), record(weight="f4", kind="i4"))
        self._known: dict[tuple[float, int], int] = {}

    def __missing__(self, kind: str) -> int:
        meaning = kinds.meaning_of(kind, self._weights)
        if meaning in kinds.NOT_POSITIVE:
            entry = _NOT_POSITIVE[meaning], 0
        else:
            entry = kinds.weight_of_kind(kind, self._weights), kinds.HISTORY_KINDS.index(meaning)
        if len(self) > _SPELLINGS_KEPT:
            self.clear()
        self[kind] = number = self._known.setdefault(entry, len(self._known))
        self._meanings[number] = entry
        return number

    def without_ignored(self, events: Events) -> Events:
        """Also counts them all."""
        ignored = set()
        for kind, count in Counter(events.kinds).items() if len(events) > 1 else zip(events.kinds, [1], strict=False):
            self.met[kind if kind in self.met or len(self.met) < _SPELLINGS_COUNTED else kinds.MORE] += count
            if kind not in self and kinds.meaning_of(kind, self._weights) == kinds.IGNORE:
                ignored.add(kind)
        return events.where([kind not in ignored for kind in events.kinds]) if ignored else events

    def weigh(self, events: Events, weights: Array, levels: Array) -> None:
        """Writes each event's weight, and the level with which it would enter a history."""
        pack_into(f"{len(events)}i", self._numbers.data, 0, *map(self.__getitem__, events.kinds))  # faster than NumPy
        _weigh(self._meanings, self._numbers, np.array(events.values, np.float64), len(events), weights, levels)
