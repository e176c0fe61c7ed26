"""Reads the fields of an event from wherever `WireSettings` says that producers keep them."""

from __future__ import annotations

from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

from msgspec import Struct, defstruct

from freshrecall.streams.wire.types import WireSettings

FIELDS = ("user", "item", "kind", "ts", "id")
KeyPath = tuple[str, ...]
Tree = dict[str, "Tree"]


def field_names(settings: WireSettings, field: str) -> list[str]:
    """The names to try, in order. The standard name stays as the last resort, unless another field took it."""

    def given(name: str) -> list[str]:
        paths = getattr(settings, name)
        return [path for path in ([paths] if isinstance(paths, str) else paths) if path]

    names = given(field)
    if any(field in given(other) for other in FIELDS if other != field):
        return [name for name in names if name != field]
    return [*names, field] if names and field not in names else names


class FieldMap:
    """`row_type` is a Struct of just the mapped fields, so the JSON decoder skips all the others."""

    def __init__(self, names_by_field: tuple[tuple[str, ...], ...]) -> None:
        self._attributes: dict[str, str] = {}  # a JSON key need not be an identifier
        self._paths: dict[str, list[KeyPath]] = {}
        tree: Tree = {}
        for field, names in zip((*FIELDS, "type"), (*names_by_field, ("type",)), strict=True):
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
            if column is not None:
                found = [new if old is None else old for old, new in zip(column, found, strict=True)]
            column = found
            if len(self._paths[field]) == 1 or None not in column:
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


def field_map(settings: WireSettings) -> FieldMap:
    return _cached_map(tuple(tuple(field_names(settings, field)) for field in FIELDS))
