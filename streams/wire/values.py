"""Checks of single values, and of whole columns of them: ids, times, kinds, amounts and features."""

from __future__ import annotations

import math
import re
import reprlib
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from freshrecall.models.records import MAX_FEATURES, MAX_ID_BYTES, MAX_VECTOR, Features, Patch, Scalar, feature_name
from freshrecall.streams.wire.types import MAX_KIND_BYTES, MAX_NESTING, MAX_VALUES, BadRecord, Cause

T = TypeVar("T")
Faults = dict[int, BadRecord]  # by position in a column; a record's first fault stands

# An epoch number's unit follows from its size: 1e11 is the year 5138 in seconds, and 1973 in milliseconds.
SECONDS_BELOW, MILLIS_BELOW, MICROS_BELOW, NANOS_BELOW = 10**11, 10**14, 10**17, 10**20
EXACT_FLOATS_BELOW = 2**53
INT64_BELOW = 2**63
MAX_UTF8_BYTES = 4  # of one character
EPOCH, NAIVE_EPOCH, MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1), timedelta(milliseconds=1)
NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*)?([eE][+-]?\d{1,3})?")
COMPACT_DATE = re.compile(r"(19[7-9]|20\d)\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
KIND_CODE = re.compile(r"(-?\d+)[.,](\d*?)0*")  # a number as a kind, with the zeros that floats and spreadsheets add
VALUE_REMEDY = 'If it does not say how much, set `fields.value = ""`, or for a file give --value-column ""'
_NUMBER_TYPES = frozenset((float, int, bool))

shown = reprlib.repr


def each(column: list[Any], check: Callable[[Any], T], filler: T, faults: Faults) -> list[T]:
    """Checks every value. Where one is bad, notes the fault and puts `filler` in its place."""
    checked: list[T] = []
    remaining = iter(column)
    while len(checked) < len(column):
        try:
            checked.extend(map(check, remaining))
        except BadRecord as fault:
            faults.setdefault(len(checked), fault.with_traceback(None))
            checked.append(filler)
    return checked


def clean_text(text: str, name: str, cause: Cause, limit: float = math.inf) -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise BadRecord(cause, f"`{name}` holds half of a surrogate pair") from None
    if size > limit:
        raise BadRecord(cause, f"`{name}` has {size:,} bytes; the limit is {limit:,}")
    if "\0" in text:
        raise BadRecord(cause, f"`{name}` holds a NUL character")
    return text


def id_text(value: object, name: str, required: bool = True) -> str:
    """An id as text. A missing one that is not required is ""."""
    if type(value) is str and value:
        return clean_text(value, name, "bad_id", MAX_ID_BYTES)
    if value is None or value == "":
        if required:
            raise BadRecord("missing_id", f"`{name}` is {'missing' if value is None else 'empty'}")
        return ""
    if isinstance(value, float):  # pandas and spreadsheets turn 42 into 42.0
        if not (value.is_integer() and abs(value) < EXACT_FLOATS_BELOW):
            raise BadRecord("bad_id", f"`{name}` is {value}, which is not an exact whole number; send it as text")
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadRecord("wrong_type", f"`{name}` must be text or a whole number, not {shown(value)}")
    return clean_text(str(value), name, "bad_id", MAX_ID_BYTES)


def _short_and_clean(texts: Collection[Any]) -> bool:
    """A fast test of a whole column: True if all are text that surely passes `clean_text` as an id."""
    try:
        joined = "".join(texts).encode()
    except (TypeError, ValueError):
        return False
    return b"\0" not in joined and (
        len(joined) <= MAX_ID_BYTES or max(map(len, texts)) * MAX_UTF8_BYTES <= MAX_ID_BYTES
    )


def id_column(column: list[Any], name: str, faults: Faults, required: bool = True) -> list[str]:
    if not required and column.count(None) == len(column):
        return [""] * len(column)
    if column and type(column[0]) is int and set(map(type, column)) == {int}:
        column = list(map(str, column))
    if all(column) and _short_and_clean(column):
        return column
    return each(column, lambda value: id_text(value, name, required), "", faults)


def epoch_ms(value: object, name: str = "ts") -> int:
    """A time in any accepted spelling, as epoch milliseconds."""
    moment = _read_time(value, name) if isinstance(value, str) else value
    if isinstance(moment, datetime):
        millis = (moment - (NAIVE_EPOCH if moment.tzinfo is None else EPOCH)) // MILLISECOND
    elif isinstance(moment, bool) or not isinstance(moment, int | float):
        raise BadRecord("wrong_type", f"`{name}` must be an epoch number or ISO 8601 text, not {shown(value)}")
    elif not -NANOS_BELOW < moment < NANOS_BELOW:
        raise BadRecord("bad_time", f"`{name}` is {shown(value)}, which is not a time in any unit")
    elif moment < SECONDS_BELOW:
        millis = round(moment * 1_000_000) // 1000
    else:
        millis = int(moment) // (1 if moment < MILLIS_BELOW else 1000 if moment < MICROS_BELOW else 1_000_000)
    if millis < 0:
        raise BadRecord("bad_time", f"`{name}` is {shown(value)}, which is before 1970")
    return millis


def _read_time(text: str, name: str) -> datetime | float:
    if ":" in text:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    text = text.strip()
    if NUMBER.fullmatch(text) and not COMPACT_DATE.fullmatch(text):
        return int(text) if text.isdigit() else float(text)
    try:
        return datetime.fromisoformat(text.upper().removesuffix("UTC").removesuffix("GMT").rstrip())
    except ValueError:
        raise BadRecord("bad_time", f"`{name}` is {shown(text)}, neither an epoch number nor ISO 8601") from None


def time_column(column: list[Any], faults: Faults) -> list[Any]:
    """Epoch milliseconds, and None where a time is missing or bad."""
    if set(map(type, column)) == {int}:
        low, high = min(column), max(column)
        if low >= SECONDS_BELOW and high < MILLIS_BELOW:
            return column
        if low >= 0 and high < SECONDS_BELOW:
            return [seconds * 1000 for seconds in column]
    return each(column, lambda value: None if value is None or value == "" else epoch_ms(value), None, faults)


def plain_kind(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\0", "").strip().removesuffix(".")


def rename_key(value: object) -> str:
    """What a kind is looked up by in `fields.kinds`, so that `1`, `1.0` and `"1.00"` are one."""
    kind = plain_kind(str(value))
    return f"{code[1]}.{code[2]}".removesuffix(".") if (code := KIND_CODE.fullmatch(kind)) else kind


def kind_text(value: object, renames: Mapping[str, str], default: str) -> str:
    """`renames` is keyed by `rename_key`."""
    if value is None:
        return default
    kind = renames.get(rename_key(value)) if renames and isinstance(value, str | int | float) else None
    if kind is None:
        if not isinstance(value, str):
            raise BadRecord("wrong_type", f"`kind` must be text, or be named in `fields.kinds`; it is {shown(value)}")
        kind = plain_kind(value)
    return clean_text(kind, "kind", "wrong_type", MAX_KIND_BYTES) or default


def kind_column(column: list[Any], renames: Mapping[str, str], default: str, faults: Faults) -> list[str]:
    with suppress(TypeError, BadRecord):  # there are few kinds, so check each once
        kinds = {value: kind_text(value, renames, default) for value in set(column)}
        return list(map(kinds.__getitem__, column))
    return each(column, lambda value: kind_text(value, renames, default), "", faults)


def finite_number(value: object) -> float | None:
    """From a number or its text. None for anything else."""
    if type(value) in (int, float) or (isinstance(value, str) and NUMBER.fullmatch(value.strip())):
        with suppress(OverflowError):
            number = float(value)  # type: ignore[arg-type]
            return number if math.isfinite(number) else None
    return None


def event_value(value: object, name: str = "value") -> float:
    """How much. An event that does not say has 1."""
    if value is None or value == "":
        return 1.0
    if (number := finite_number(value)) is None:
        raise BadRecord("wrong_type", f"`{name}` must be a number, not {shown(value)}. {VALUE_REMEDY}")
    return number


def value_column(column: list[Any], name: str, faults: Faults) -> list[float]:
    """Empty if every event has 1."""
    if column.count(None) == len(column):
        return []
    values = each(column, lambda value: event_value(value, name), 1.0, faults)
    return values if values.count(1.0) < len(values) else []


def flat_features(given: Mapping[str, Any]) -> Features:
    """Drops nulls, and flattens nested objects (`{"a": {"b": 1}}` gives `a.b`) and nested lists."""
    flat: Features = {}
    all_plain = True
    for key, value in given.items():
        name, kind = feature_name(key), type(value)
        # The common cases need no more checks.
        if name not in flat and (
            value.isascii() and "\0" not in value
            if kind is str
            else kind in _NUMBER_TYPES and -INT64_BELOW <= value < INT64_BELOW
        ):
            flat[name] = value
        else:
            _add_feature(flat, name, value, 1)
            all_plain = False
    if len(flat) > MAX_FEATURES:
        raise BadRecord("too_large", f"the record has {len(flat):,} features; the limit is {MAX_FEATURES}")
    if not _short_and_clean(flat):
        for name in flat:
            clean_text(name, "a feature's name", "bad_feature", MAX_ID_BYTES)
    if not all_plain:
        _check_lists(flat)
    return flat


def _check_lists(flat: Features) -> None:
    total = 0
    for name, value in flat.items():
        if isinstance(value, list):
            total += len(value)
            if len(value) > MAX_VECTOR:
                raise BadRecord("too_large", f"`{name}` has {len(value):,} values; the limit is {MAX_VECTOR:,}")
    if total > MAX_VALUES:
        raise BadRecord("too_large", f"the record has {total:,} feature values; the limit is {MAX_VALUES:,}")


def flat_patch(given: Mapping[str, Any]) -> Patch:
    """As `flat_features`, with None for each null. Removals come first, so none undoes what the patch sets."""
    changed = flat_features(given)  # first, as it bounds the nesting
    if not (nulls := dict.fromkeys(_null_names(given, ""), True)):
        return dict(changed)
    removed = flat_features(nulls)
    patch: Patch = {name: None for name in removed if name not in changed}
    if (count := len(patch) + len(changed)) > MAX_FEATURES:
        raise BadRecord("too_large", f"the patch names {count:,} features; the limit is {MAX_FEATURES}")
    return patch | changed


def _null_names(given: Mapping[str, Any], outer: str) -> Iterator[str]:
    for key, value in given.items():
        if value is None:
            yield feature_name(outer + key)
        elif isinstance(value, dict):
            yield from _null_names(value, f"{feature_name(outer + key)}.")


def _is_plain_list(values: list[Any]) -> bool:
    """Whether `_scalar` would surely leave every member as it is."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return (text := "".join(values)).isascii() and "\0" not in text
    return kinds <= {float} and math.isfinite(sum(values))  # a finite sum shows that every number is finite


def _add_feature(flat: Features, name: str, value: Any, depth: int) -> None:
    if depth > MAX_NESTING:
        raise BadRecord("too_deep", f"features are nested more than {MAX_NESTING} deep")
    if isinstance(value, dict):
        for key, inner in value.items():
            _add_feature(flat, feature_name(f"{name}.{key}"), inner, depth + 1)
    elif isinstance(value, list):
        if name not in flat and _is_plain_list(value):
            flat[name] = list(value)
            return
        if not any(isinstance(member, dict) for member in value):
            flat.setdefault(name, [])
        for member in value:
            _add_feature(flat, name, member, depth + 1)
    elif value is not None:
        scalar, held = _scalar(value, name), flat.get(name)
        if isinstance(held, list):
            held.append(scalar)
        else:
            flat[name] = scalar if held is None else [held, scalar]


def _scalar(value: Scalar, name: str) -> Scalar:
    if isinstance(value, str):
        text = value.replace("\0", "")  # the padding of fixed-width exports
        return text if text.isascii() else unicodedata.normalize("NFC", clean_text(text, name, "bad_feature"))
    if isinstance(value, int):
        return value if -INT64_BELOW <= value < INT64_BELOW else str(value)  # as text it stays exact
    if not math.isfinite(value):
        raise BadRecord("bad_feature", f"`{name}` is {value}, which is not a finite number")
    return value
