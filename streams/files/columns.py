"""What a file's columns mean: the usual names, the user's overrides, and whether it is a log or a catalogue."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.cells import holds_numbers, without_type
from freshrecall.streams.files.trackers import CONTAINERS, PRODUCT_ARRAYS, tracker_of
from freshrecall.streams.wire.contexts import CONTEXT, context_paths
from freshrecall.streams.wire.field_map import FIELDS, field_names, given_names
from freshrecall.streams.wire.types import WireSettings
from freshrecall.streams.wire.usual_names import ITEM_NOUNS, USUAL_NAMES, bare_name

Role = Literal["events", "items", "users"]  # what a table holds
COLUMN_FIELDS = (*FIELDS, "rating")  # what a log's columns can hold
NUMBER_FIELDS = ("value", "rating")

_RANKS = {field: {name: names.index(name) for name in names} for field, names in USUAL_NAMES.items()}
EVENT_ONLY_NAMES = {"ts", "timestamp", "eventtimestamp", "eventtime", "eventtype", "event", "eventname", "action"}
ITEM_FILE = re.compile(r"item|product|movie|catalog|article|book|sku", re.IGNORECASE)
USER_FILE = re.compile(r"user|customer|member|profile", re.IGNORECASE)
MIN_DISTINCT_IDS = 0.9  # as a share of the rows, for a table to pass for one of features
SHOWN_NAMES, SHOWN_NAME_LENGTH = 30, 40  # in an error


class FileOptions(Struct, frozen=True, kw_only=True):
    """What the user said about a file. Whatever is unset is worked out from its content."""

    role: Role | None = None
    user: str | None = None  # a column's name, or several as `a,b`; "" ignores a column that would be taken
    item: str | None = None
    kind: str | None = None
    ts: str | None = None
    id: str | None = None
    value: str | None = None
    rating: str | None = None
    rating_scale: str | None = None  # as in "1..5"
    patch: bool = False  # a row of features changes only those that it has columns for
    sheet: str | None = None
    context: tuple[str, ...] = ()  # the columns of the context, in place of those named `context.NAME`
    columns: tuple[str, ...] = ()  # names for a file with no header
    separator: str | None = None
    encoding: str = "utf-8-sig"
    time_format: str | None = None
    decimal: Literal[".", ","] | None = None


class ColumnMapping(Struct):
    role: Role
    # For each of COLUMN_FIELDS that a log has, its columns, of which the first that is filled counts.
    # A table of features has only that of its id.
    columns: dict[str, list[int]]


@lru_cache(4096)
def normal_name(name: str) -> str:
    """`User ID`, `userId`, `user_id:token` and `user_id (hashed)` are all `userid`."""
    name = re.sub(r"\s*[(\[].*[)\]]$", "", without_type(unicodedata.normalize("NFKC", name).strip()))
    return bare_name(name)


def flagged_names(options: FileOptions, field: str, names: Sequence[str]) -> list[str]:
    """The columns that the options give for a field. A comma separates them, unless it is in a column's name."""
    given = (getattr(options, field) or "").replace("[]", "")
    return [name.strip() for name in ([given] if given in names else given.split(",")) if name.strip()]


def match_columns(names: Sequence[str], options: FileOptions, wire: WireSettings) -> dict[str, list[int]]:
    """Names in the options win, then those in the settings, a tracker's and the usual ones. No column serves twice."""
    normal = [normal_name(name) for name in names]
    tracker = tracker_of(normal)
    found: dict[str, list[int]] = {}

    def take(field: str, wanted: Sequence[str], most: int | None = None) -> None:
        for name in () if field in found else wanted:
            taken = {n for columns in found.values() for n in columns}
            at = [n for n in range(len(names)) if normal[n] == normal_name(name) and n not in taken]
            if at and len(found.get(field, ())) != most:
                found.setdefault(field, []).append(next((n for n in at if names[n] == name), at[0]))

    unset = [f for f in COLUMN_FIELDS if getattr(options, f) is None and (f not in FIELDS or field_names(wire, f))]
    for field in COLUMN_FIELDS:
        take(field, flagged_names(options, field, names))
    for field in unset:
        own = [name for name in field_names(wire, field) if name != field] if field in FIELDS else []
        if any(normal_name(name) in normal for name in own):
            take(field, field_names(wire, field))
    for field in unset:
        usual = sorted(_RANKS[field].keys() & normal, key=_RANKS[field].__getitem__)
        if tracker and (spread := tracker.columns.get(field)):
            # A shop's own `customer_id` stays ahead of a tracker's id for guests.
            take(field, [*usual[: field == "user"], *spread])
        if field == "value" and (tracker or wire.event_types) and "value" not in given_names(wire, field):
            usual = [name for name in usual if name != "value"]  # a tracker's own is revenue
        take(field, usual, most=1)
    if "ts" in unset:
        take("ts", [name for name in normal if "timestamp" in name], most=1)
    if "user" in found and options.role in (None, "events"):
        _add_nested(names, found, unset, wire)
    return found


def _add_nested(names: Sequence[str], found: dict[str, list[int]], unset: Sequence[str], wire: WireSettings) -> None:
    """Finds the item and its quantity in a tracker's `properties`, and in arrays of products, which then come first."""
    nested: dict[str, list[int]] = {}  # by the last part of the name
    in_array = set()
    for n, name in enumerate(names):
        *outer, last = map(normal_name, name.split("."))
        if outer and CONTAINERS.issuperset(outer) and (last != "id" or outer[-1] in PRODUCT_ARRAYS):
            nested.setdefault(last, []).append(n)
            in_array |= {n} if outer[-1] in PRODUCT_ARRAYS else set()
    for field in ("item", "value"):
        chosen = found.get(field, [])
        if field == "value" and not in_array.isdisjoint(found.get("item", ())) and field in unset:
            chosen = [
                n for n in chosen if names[n] != "value" or "value" in given_names(wire, field)
            ]  # the order's sum
        wanted = [names[n] for n in chosen]
        if not chosen and field in unset:
            wanted = [*given_names(wire, field), *USUAL_NAMES[field], *["id"] * (field == "item")]
        lasts = (normal_name(name.rpartition(".")[2]) for name in wanted)
        more = next((nested[last] for last in lasts if last in nested and last != "value"), [])
        if field in unset:
            found[field] = sorted(dict.fromkeys([*chosen, *more]), key=lambda n: n not in in_array)
            if not found[field]:
                del found[field]


def map_columns(
    names: Sequence[str], sample: Sequence[Sequence[Any]], file_name: str, options: FileOptions, wire: WireSettings
) -> ColumnMapping:
    """`sample` holds the first values of each column. Raises unless the meaning is clear."""
    found = match_columns(names, options, wire)
    listed = _listed(names)
    role = options.role or _role(names, found, file_name)
    if role in (None, "events"):
        for field in COLUMN_FIELDS:
            for name in flagged_names(options, field, names):
                if normal_name(name) not in {normal_name(names[n]) for n in found.get(field, ())}:
                    raise FreshrecallError(f"there is no column `{name}`; it has {listed}")
        for field in NUMBER_FIELDS:  # a usual name may be on something else, such as a film's age rating
            usual = getattr(options, field) is None and not (field in FIELDS and given_names(wire, field))
            if usual and not holds_numbers(
                [value for n in found.get(field, ()) for value in sample[n] if value is not None]
            ):
                del found[field]
        if options.rating_scale is not None and "rating" not in found:
            raise FreshrecallError(f"--rating-scale needs a column of ratings; it has {listed}. Give --rating-column")
        for field in ("user", "item"):
            if field not in found:
                raise _missing(field, listed)
        return ColumnMapping("events", found)
    key = role.removesuffix("s")
    normal, at = [normal_name(name) for name in names], found[key][0] if key in found else None
    # In a catalogue with the columns `id` and `product`, the second is a title, unless the user chose it.
    title = at is not None and options.role and not getattr(options, key) and normal[at] in ITEM_NOUNS.split()
    if "id" in normal and (at is None or title):
        at = normal.index("id")
    if at is None:
        raise _missing(key, listed, options.role)
    ids = [str(value) for value in sample[at] if value not in (None, "")]
    # Repeated ids suggest a log whose other id column has an odd name. Bare user ids would only wipe features.
    if options.role is None and (len(set(ids)) < MIN_DISTINCT_IDS * len(ids) or (key == "user" and len(names) == 1)):
        raise _missing("user" if key == "item" else "item", listed)
    return ColumnMapping(role, {key: [at]})


def context_columns(names: Sequence[str], options: FileOptions, wire: WireSettings) -> dict[str, int]:
    """The columns that hold an event's context, by the name of the feature that each gives."""
    found: dict[str, int] = {}
    for path in options.context or context_paths(wire):
        inside = {
            name[len(path) + 1 :]: n for n, name in enumerate(names) if name.lower().startswith(f"{path.lower()}.")
        }
        named = {
            path.removeprefix(f"{CONTEXT}."): n
            for n, name in enumerate(names)
            if normal_name(name) == normal_name(path)
        }
        if options.context and not (named or inside):
            raise FreshrecallError(f"there is no column `{path}`; it has {_listed(names)}")
        found |= named | inside
    return found


def _role(names: Sequence[str], found: Mapping[str, list[int]], file_name: str) -> Role | None:
    """Judges by the columns, and failing that by the file's name."""
    if "user" in found and "item" in found:
        return "events"
    if EVENT_ONLY_NAMES.intersection(map(normal_name, names)):
        return None
    if "item" in found or "user" in found:
        return "items" if "item" in found else "users"
    return "items" if ITEM_FILE.search(file_name) else "users" if USER_FILE.search(file_name) else None


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:SHOWN_NAME_LENGTH] for name in names[:SHOWN_NAMES] if name)


def _missing(field: str, listed: str, role: Role | None = None) -> FreshrecallError:
    remedy = (
        f"give --columns {field},NAME,..., or for the file in --{role} give --{role}-columns"
        if role
        else "give --columns user,item,ts. If this is a table of features, give --as items or --as users"
    )
    return FreshrecallError(
        f"cannot tell which column holds the {field}; it has {listed}. Name it with --{field}-column. "
        f"If there is no header, {remedy}"
    )
