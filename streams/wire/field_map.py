"""Reads the fields of an event from wherever `WireSettings` says that producers keep them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

from msgspec import Struct, defstruct

from freshrecall.streams.wire.types import WireSettings

FIELDS = ("user", "item", "kind", "ts", "id", "value")
KeyPath = tuple[str, ...]
Tree = dict[str, "Tree"]


def given_names(settings: WireSettings, field: str) -> list[str]:
    """The names that the settings have for a field. `items[].sku` is `items.sku`."""
    paths = getattr(settings, field) or ()
    return [path.replace("[]", "") for path in ([paths] if isinstance(paths, str) else paths) if path]


def field_names(settings: WireSettings, field: str) -> list[str]:
    """The names to try, in order. The standard name stays as the last resort, unless another field took it."""
    names = [field] if getattr(settings, field) is None else given_names(settings, field)
    if _takers(settings, field):
        return [name for name in names if name != field]
    return [*names, field] if names and field not in names else names


def _takers(settings: WireSettings, name: str) -> list[str]:
    """The other fields that are read from this standard name."""
    return [field for field in FIELDS if field != name and name in given_names(settings, field)]


def first_given(first: list[Any], second: list[Any]) -> list[Any]:
    """The first column, with its gaps filled from the second."""
    return [
        other if one is None or (one == "" and other is not None) else one
        for one, other in zip(first, second, strict=True)
    ]


class EventFields:
    """Reads FIELDS and `type` from rows of `row_type`."""

    def __init__(self, settings: WireSettings) -> None:
        names = {field: field_names(settings, field) for field in FIELDS}
        # With `item = "id"`, a record that has an `item` is in the standard form, as the client and `send` write it.
        self._borrowed = [
            (field, name)
            for name in FIELDS
            for field in _takers(settings, name)
            if field in names[field] and field not in given_names(settings, field)
        ]
        self._unread = {
            field for field in FIELDS if getattr(settings, field) is not None and not given_names(settings, field)
        }
        names |= {f"standard {name}": [name] for pair in self._borrowed for name in pair}
        names |= {"type": ["type"], "named value": given_names(settings, "value")}
        self._map = _cached_map(tuple((column, tuple(paths)) for column, paths in names.items()))
        self.row_type = self._map.row_type

    def columns(self, rows: list[Struct]) -> dict[str, list[Any]]:
        columns = {field: self._map.column(rows, field) for field in (*FIELDS, "type")}
        for field, name in self._borrowed:
            standard = zip(
                self._map.column(rows, f"standard {field}"), self._map.column(rows, f"standard {name}"), strict=True
            )
            for n, (own, other) in enumerate(standard):
                if own is not None:
                    columns[field][n] = own
                    if columns[name][n] is None and name not in self._unread:
                        columns[name][n] = other
        return columns

    def named_values(self, rows: list[Struct]) -> list[Any]:
        """The values in the fields that the settings name, without `value` as the last resort."""
        return self._map.column(rows, "named value")


class FieldMap:
    """`row_type` is a Struct of just the mapped fields, so the JSON decoder skips all the others."""

    def __init__(self, names_by_field: Sequence[tuple[str, Sequence[str]]]) -> None:
        self._attributes: dict[str, str] = {}  # a JSON key need not be an identifier
        self._paths: dict[str, list[KeyPath]] = {}
        tree: Tree = {}
        for field, names in names_by_field:
            paths = dict.fromkeys(path for name in names for path in (tuple(name.split(".")), (name,)))
            self._paths[field] = [self._add_path(tree, path) for path in paths]
        self.row_type = self._struct(tree)

    def column(self, rows: list[Struct], field: str) -> list[Any]:
        """The field's value in each row, or None."""
        column: list[Any] | None = None
        for first, *rest in self._paths[field]:
            found = list(map(attrgetter(first), rows))
            for attribute in rest:
                found = list(map(getattr, found, repeat(attribute), repeat(None)))
            column = found if column is None else first_given(column, found)
            if len(self._paths[field]) == 1 or all(column):
                break
        return [None] * len(rows) if column is None else column

    def _add_path(self, tree: Tree, path: KeyPath) -> KeyPath:
        """Adds a path of JSON keys to the tree, and gives the attributes that will hold them."""
        for key in path:
            tree = tree.setdefault(key, {})
        return tuple(self._attributes.setdefault(key, f"field{len(self._attributes)}") for key in path)

    def _struct(self, tree: Tree) -> type[Struct]:
        fields: list[tuple[str, Any, None]] = [
            (
                self._attributes[key],
                self._struct(below) | str | int | float | bool | list | None if below else Any,
                None,
            )
            for key, below in tree.items()
        ]
        return defstruct("Object", fields, rename={self._attributes[key]: key for key in tree}, gc=False)


_cached_map = lru_cache(maxsize=64)(FieldMap)  # making a Struct type costs more than decoding a small batch
