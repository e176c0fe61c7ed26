"""Works out a filter for one query: fills in its references, and joins its conditions' bitmaps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from freshrecall.models.filter_language import Condition, Join, Now, Reference, Test
from freshrecall.models.filters.column import select
from freshrecall.models.filters.index import FilterIndex
from freshrecall.models.order import Ordered, ordered
from freshrecall.models.records import Scalar
from freshrecall.models.store.facets import LAST_KEY, NUMBERS, TIMES, facet, facet_name, order_key
from freshrecall.state.tables.arrays import Array

# A number may be a time too: in seconds, milli-, micro- or nanoseconds, told apart by size, and from 1973 on.
_FIRST_SECOND, _UNITS_PER_SECOND = 1e8, (1.0, 1e3, 1e6, 1e9)

Lookup = Callable[[Reference], list[Scalar]]
_Stretch = tuple[int, int, int]  # a facet's name, and its first and last key


class Stretches(NamedTuple):
    """The items that have a facet within any of these."""

    by_name: dict[int, list[tuple[int, int]]]


Resolved = Stretches | tuple[str, list["Resolved"]]
EVERYTHING: Resolved = ("$and", [])


def resolved(condition: Condition, look_up: Lookup | None, now: int, negated: bool = False) -> Resolved:
    """With no `look_up`, it passes every item that might pass for somebody."""
    if isinstance(condition, Join):
        negated ^= condition.operator == "$not"
        return condition.operator, [resolved(part, look_up, now, negated) for part in condition.parts]
    if look_up is None and condition.is_personal:
        return Stretches({}) if negated else EVERYTHING
    by_name: dict[int, list[tuple[int, int]]] = {}
    for name, first, last in dict.fromkeys(_stretches(condition, _values(condition, look_up, now))):
        by_name.setdefault(name, []).append((first, last))
    return Stretches(by_name)


def _values(test: Test, look_up: Lookup | None, now: int) -> Iterator[Scalar | Ordered]:
    for operand in test.operands:
        if isinstance(operand, Reference):
            yield from look_up(operand) if look_up else ()
        else:
            yield Ordered(now + 1000 * operand.seconds, True) if isinstance(operand, Now) else operand


def _stretches(test: Test, values: Iterable[Scalar | Ordered]) -> Iterator[_Stretch]:
    name, operator = facet_name(test.name), test.operator
    if operator == "$exists":
        yield name, 0, LAST_KEY
    for value in values:
        if operator == "$in" and not isinstance(value, Ordered):
            yield name, (key := facet(test.name, value)), key
        elif bound := value if isinstance(value, Ordered) else ordered(value):
            yield name | (TIMES if bound.is_time else NUMBERS), *_compared(operator, bound.value)
            for unit in _UNITS_PER_SECOND:
                least, most = _FIRST_SECOND * unit, math.nextafter(_FIRST_SECOND * unit * 1000, 0)
                if bound.is_time:
                    first, last = _compared(operator, bound.value / 1000 if unit == 1 else bound.value * (unit / 1000))
                    yield name | NUMBERS, max(first, order_key(least)), min(last, order_key(most))
                elif least <= bound.value <= most:
                    yield name | TIMES, *_compared(operator, bound.value * 1000 / unit)


def _compared(operator: str, bound: float) -> tuple[int, int]:
    key = order_key(bound)
    first = key + (operator == "$gt") if operator in ("$gt", "$gte", "$in") else 0
    return first, key - (operator == "$lt") if operator in ("$lt", "$lte", "$in") else LAST_KEY


class Matcher:
    """One thread's."""

    def __init__(self, index: FilterIndex) -> None:
        self._index = index
        self._spare: list[Array] = []  # a bitmap for each level of nesting

    def match(self, condition: Resolved, out: Array, level: int = 0) -> None:
        """Makes `out` the items that pass. Rows that hold no item may be among them."""
        if isinstance(condition, Stretches):
            if len(condition.by_name) > 1:
                return self.match(("$or", [Stretches({n: s}) for n, s in condition.by_name.items()]), out, level)
            for name, bounds in condition.by_name.items():
                if (column := self._index.column(name)) is not None:
                    return select(column, np.array(bounds, np.uint64), out)
            return out.fill(0)
        operator, parts = condition
        if not parts:
            return out.fill(LAST_KEY)
        self.match(parts[0], out, level)
        for part in parts[1:]:
            self.match(part, other := self._scratch(level, len(out)), level + 1)
            (np.bitwise_or if operator == "$or" else np.bitwise_and)(out, other, out)
        if operator == "$not":
            np.invert(out, out)

    def _scratch(self, level: int, words: int) -> Array:
        self._spare += [np.empty(0, np.uint64)] * (level + 1 - len(self._spare))
        if len(self._spare[level]) < words:
            self._spare[level] = np.empty(2 * words, np.uint64)
        return self._spare[level][:words]
