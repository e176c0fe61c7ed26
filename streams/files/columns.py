"""What a file's columns mean: the usual names, the user's overrides, and whether it is a log or a catalogue."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.wire.contexts import CONTEXT, context_paths
from freshrecall.streams.wire.field_map import FIELDS, field_names
from freshrecall.streams.wire.types import WireSettings

Role = Literal["events", "items", "users"]  # what a table holds

USER_NOUNS = "user customer visitor member account client shopper person consumer reviewer viewer reader"
# These stand in for the user in a log that has none.
GUEST_NOUNS = "distinct userpseudo fullvisitor anonymous cookie device session visit order basket invoice transaction"
ITEM_NOUNS = "item product sku movie article content video track song book listing post news business game recipe anime"


def _with_ids(nouns: str) -> list[str]:
    return [noun + ending for noun in nouns.split() for ending in ("id", "", "key", "no", "number", "code")]


# In order of preference, and spelled as `normal_name` gives them.
USUAL_NAMES = {
    "user": ["user", *_with_ids(USER_NOUNS), "uid", "username", *_with_ids(GUEST_NOUNS), "usersession"],
    "item": [
        "item",
        *(name for name in _with_ids(ITEM_NOUNS) if name not in ITEM_NOUNS.split()),
        *("sku", "iid", "asin", "parentasin", "isbn", "stockcode", "aid"),
        *ITEM_NOUNS.split(),  # last, since a bare `movie` may hold titles
    ],
    "kind": [
        *("kind", "eventtype", "event", "eventname", "eventkind", "action", "actiontype", "behavior", "behaviour"),
        *("behaviortype", "behaviourtype", "interaction", "interactiontype", "feedbacktype", "activity", "type"),
    ],
    "ts": [
        *("ts", "timestamp", "eventtimestamp", "eventtime", "eventts", "datetime", "timestampms", "tsms", "unixtime"),
        *("epoch", "unixtimestamp", "unixreviewtime", "occurredat", "createdat", "time", "eventdate", "date"),
        *("invoicedate", "orderdate", "tdat"),
    ],
    "id": ["eventid", "messageid", "id"],
}
_RANKS = {field: {name: names.index(name) for name in names} for field, names in USUAL_NAMES.items()}
EVENT_ONLY_NAMES = {"ts", "timestamp", "eventtimestamp", "eventtime", "eventtype", "event", "eventname", "action"}
ITEM_FILE = re.compile(r"item|product|movie|catalog|article|book|sku", re.IGNORECASE)
USER_FILE = re.compile(r"user|customer|member|profile", re.IGNORECASE)
MIN_DISTINCT_IDS = 0.9  # as a share of the rows, for a table to pass for one of features
SHOWN_NAMES, SHOWN_NAME_LENGTH = 30, 40  # in an error


class FileOptions(Struct, frozen=True, kw_only=True):
    """What the user said about a file. Whatever is unset is worked out from its content."""

    role: Role | None = None
    user: str | None = None  # column names; "" ignores a column that would be taken
    item: str | None = None
    kind: str | None = None
    ts: str | None = None
    id: str | None = None
    context: tuple[str, ...] = ()  # the columns of the context, in place of those named `context.NAME`
    columns: tuple[str, ...] = ()  # names for a file with no header
    separator: str | None = None
    encoding: str = "utf-8-sig"
    time_format: str | None = None
    decimal: Literal[".", ","] | None = None


class ColumnMapping(Struct):
    role: Role
    columns: dict[str, int]  # the column of each of FIELDS that a log has; only that of the id in a table of features


@lru_cache(4096)
def normal_name(name: str) -> str:
    """`User ID`, `userId`, `user_id:token` and `user_id (hashed)` are all `userid`."""
    name = re.sub(r":(token|float)\w*$|\s*[(\[].*[)\]]$", "", unicodedata.normalize("NFKC", name).strip())
    return re.sub(r"[\W_]+", "", name.lower())


def match_columns(names: Sequence[str], options: FileOptions, wire: WireSettings) -> dict[str, int]:
    """A name in the options wins, then one in the settings, then the usual ones. No column serves twice."""
    normal = [normal_name(name) for name in names]
    found: dict[str, int] = {}

    def take(field: str, wanted: Sequence[str]) -> None:
        for name in wanted:
            at = [n for n in range(len(names)) if normal[n] == normal_name(name) and n not in found.values()]
            if at and field not in found:
                found[field] = next((n for n in at if names[n] == name), at[0])

    unset = [field for field in FIELDS if getattr(options, field) is None and field_names(wire, field)]
    for field in FIELDS:
        take(field, [getattr(options, field)] if getattr(options, field) else [])
    for field in unset:
        take(field, [name for name in field_names(wire, field) if name != field])
    for field in unset:
        take(field, sorted(_RANKS[field].keys() & normal, key=_RANKS[field].__getitem__))
    if "ts" in unset:
        take("ts", [name for name in normal if "timestamp" in name])
    return found


def map_columns(
    names: Sequence[str], sample: Sequence[Sequence[Any]], file_name: str, options: FileOptions, wire: WireSettings
) -> ColumnMapping:
    """`sample` holds the first values of each column. Raises unless the meaning is clear."""
    found = match_columns(names, options, wire)
    listed = _listed(names)
    role = options.role or _role(names, found, file_name)
    if role in (None, "events"):
        for field in FIELDS:
            if getattr(options, field) and field not in found:
                raise FreshrecallError(f"there is no column `{getattr(options, field)}`; it has {listed}")
        for field in ("user", "item"):
            if field not in found:
                raise _missing(field, listed)
        return ColumnMapping("events", found)
    key = role.removesuffix("s")
    normal, at = [normal_name(name) for name in names], found.get(key)
    # In a catalogue with the columns `id` and `product`, the second is a title, unless the user chose it.
    title = at is not None and options.role and not getattr(options, key) and normal[at] in ITEM_NOUNS.split()
    if "id" in normal and (at is None or title):
        at = normal.index("id")
    if at is None:
        raise _missing(key, listed)
    ids = [str(value) for value in sample[at] if value not in (None, "")]
    # Repeated ids suggest a log whose other id column has an odd name. Bare user ids would only wipe features.
    if options.role is None and (len(set(ids)) < MIN_DISTINCT_IDS * len(ids) or (key == "user" and len(names) == 1)):
        raise _missing("user" if key == "item" else "item", listed)
    return ColumnMapping(role, {key: at})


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


def _role(names: Sequence[str], found: Mapping[str, int], file_name: str) -> Role | None:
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


def _missing(field: str, listed: str) -> FreshrecallError:
    return FreshrecallError(
        f"cannot tell which column holds the {field}; it has {listed}. Name it with --{field}-column. "
        "If there is no header, give --columns user,item,ts. If this is a table of features, give --as items "
        "or --as users"
    )
