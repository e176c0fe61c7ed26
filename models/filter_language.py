"""Reads a filter, with MongoDB's operators, into a tree of conditions. docs/filters.md is its manual."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

from freshrecall.models.order import ordered
from freshrecall.models.records import RequestError, Scalar, feature_name

MAX_DEPTH, MAX_CONDITIONS, MAX_OPERANDS = 16, 256, 16_384
COMPARISONS = ("$gt", "$gte", "$lt", "$lte")
OPERATORS = ("$eq", "$ne", "$in", "$nin", *COMPARISONS, "$exists", "$not")
JOINS = ("$and", "$or", "$nor", "$not")
REFERENCES = ("$user", "$item", "$now")
_OTHER_NAMES = {"$ge": "$gte", "$le": "$lte", "$min": "$gte", "$max": "$lte", "$neq": "$ne", "$notin": "$nin"}
_SIGNS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte", "=": "$eq", "==": "$eq", "!=": "$ne", "<>": "$ne"}
_MAX_SECONDS = 1e11


class Reference(NamedTuple):
    """A feature of the user or of the seed item, or their `id`."""

    source: str
    name: str


class Now(NamedTuple):
    seconds: float  # to add


Operand = Scalar | Reference | Now


class Test(NamedTuple):
    """True if any of the feature's values compares so with any operand."""

    name: str
    operator: str  # `$in`, `$exists`, or one of COMPARISONS
    operands: tuple[Operand, ...]

    @property
    def is_personal(self) -> bool:
        return Reference in map(type, self.operands)


class Join(NamedTuple):
    operator: Literal["$and", "$or", "$not"]
    parts: tuple[Condition, ...]


Condition = Test | Join


def parse_filter(given: Mapping[str, Any]) -> Condition:
    """Raises a `RequestError` that names the fault."""
    condition = _whole(given, 1)
    tests = list(tests_in(condition))
    if len(tests) > MAX_CONDITIONS or sum(len(test.operands) for test in tests) > MAX_OPERANDS:
        raise _fault(f"it may have {MAX_CONDITIONS} conditions, with {MAX_OPERANDS:,} values in all")
    return condition


def tests_in(condition: Condition) -> Iterator[Test]:
    if isinstance(condition, Test):
        yield condition
    else:
        for part in condition.parts:
            yield from tests_in(part)


def is_operator(key: str) -> bool:
    """With its `$` or without."""
    return key.startswith("$") or key in _SIGNS or f"${key.lower()}" in (*OPERATORS, *JOINS, *REFERENCES)


def _fault(what: str) -> RequestError:
    return RequestError(f"bad filter: {what}")


def unknown_operator(key: str, known: Sequence[str], where: str) -> RequestError:
    spelled = _SIGNS.get(key) or "$" + key.lstrip("$").lower()[:40]
    close = get_close_matches(_OTHER_NAMES.get(spelled, spelled), known, 1, 0.7)
    advice = f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(known)}"
    return _fault(f"there is no operator `{key:.40}` {where}; {advice}")


def _all(parts: list[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Join("$and", tuple(parts))


def _entries(given: Mapping[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH or len(given) > MAX_CONDITIONS:
        raise _fault(f"it may be nested {MAX_DEPTH} deep, and have {MAX_CONDITIONS} conditions")
    return iter(given.items())


def _whole(given: Any, depth: int) -> Condition:
    """An object whose keys are features' names and JOINS."""
    if not isinstance(given, dict):
        raise _fault(f'expected an object, such as {{"sale": true}}, and not {given!r:.40}')
    parts: list[Condition] = []
    for key, value in _entries(given, depth):
        if key == "$not":
            parts.append(Join("$not", (_whole(value, depth + 1),)))
        elif key in JOINS:
            if not (isinstance(value, list | tuple) and 0 < len(value) <= MAX_CONDITIONS):
                raise _fault(f"`{key}` takes an array of 1 to {MAX_CONDITIONS} filters")
            join = Join("$and" if key == "$and" else "$or", tuple(_whole(one, depth + 1) for one in value))
            parts.append(Join("$not", (join,)) if key == "$nor" else join)
        elif key.startswith("$") or (f"${key.lower()}" in JOINS and _holds_object(value)):
            raise unknown_operator(key, JOINS, "outside a feature")
        elif value is not None:
            parts.append(_feature(feature_name(key), value, depth))
    return _all(parts)


def _holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value))


def _feature(name: str, given: Any, depth: int) -> Condition:
    if not isinstance(given, dict) or not given.keys().isdisjoint(REFERENCES):
        return Test(name, "$in", _operands(name, given))
    parts: list[Condition] = []
    for key, value in _entries(given, depth + 1):
        if key in OPERATORS:
            parts.append(_operation(name, key, value, depth + 1))
        elif is_operator(key):
            raise unknown_operator(key, OPERATORS + REFERENCES, f"for `{name:.40}`")
        elif value is not None:  # as in records, {"size": {"eu": 42}} is about `size.eu`
            parts.append(_feature(feature_name(f"{name}.{key}"), value, depth + 1))
    return _all(parts)


def _operation(name: str, operator: str, value: Any, depth: int) -> Condition:
    test: Condition
    if operator == "$not":
        test = _feature(name, value, depth)
    elif operator == "$exists":
        if value not in (True, False):
            raise _fault(f"`$exists` for `{name:.40}` takes true or false")
        test = Test(name, operator, ())
    elif operator in COMPARISONS:
        bound = _operand(name, value)
        if not isinstance(bound, Reference | Now) and ordered(bound) is None:
            raise _fault(f"`{operator}` for `{name:.40}` takes a number or an ISO 8601 date, not {value!r:.40}")
        test = Test(name, operator, (bound,))
    else:
        test = Test(name, "$in", _operands(name, value))
    negated = operator in ("$not", "$ne", "$nin") or (operator == "$exists" and not value)
    return Join("$not", (test,)) if negated else test


def _operands(name: str, given: Any) -> tuple[Operand, ...]:
    values = given if isinstance(given, list | tuple) else [given]
    if len(values) > MAX_OPERANDS:
        raise _fault(f"it may have {MAX_OPERANDS:,} values in all")
    return tuple(_operand(name, value) for value in values if value is not None or values is not given)


def _operand(name: str, given: Any) -> Operand:
    if isinstance(given, str):
        return unicodedata.normalize("NFC", given.replace("\0", ""))  # as in records
    if isinstance(given, int):
        return given if given.bit_length() < 64 else str(given)
    if isinstance(given, float) and math.isfinite(given):
        return given
    if not (isinstance(given, dict) and len(given) == 1):
        raise _fault(f"`{name:.40}` is compared with {given!r:.40}, which is not a value or one reference")
    ((source, argument),) = given.items()
    if source not in REFERENCES:
        raise unknown_operator(source, REFERENCES, f"in a value for `{name:.40}`")
    if source == "$now":
        if type(argument) not in (int, float) or not abs(argument) < _MAX_SECONDS:
            raise _fault("`$now` takes the seconds to add, such as -86400 for a day ago")
        return Now(argument)
    if not isinstance(argument, str):
        raise _fault(f'`{source}` takes the name of a feature, or "id"')
    return Reference(source, feature_name(argument))
