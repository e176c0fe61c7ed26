"""A row with an array of products, such as an order, becomes a row for each product.

Each keeps its place in the file, for reports, and gets an event id of its own, or it would pass for a retry.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from freshrecall.streams.files.cells import literal
from freshrecall.streams.files.tables import Chunk, Table
from freshrecall.streams.wire.contexts import value_at
from freshrecall.streams.wire.decoder import has_known_type, json_object
from freshrecall.streams.wire.types import BadRecord


def _product_id(event_id: Any, place: int) -> Any:
    return f"{event_id}#{place}" if place and event_id not in (None, "") else event_id


def _products(cell: Any) -> list[dict[str, Any]]:
    """From an array of objects, or its text. Empty for anything else."""
    array = literal(cell) if isinstance(cell, str) and cell.startswith("[") else cell
    if not isinstance(array, list) or not any(isinstance(member, dict) for member in array):
        return []
    return [member if isinstance(member, dict) else {} for member in array]


def product_keys(sample: Sequence[Any]) -> list[str]:
    """The fields of the objects in a column of arrays."""
    return list(dict.fromkeys(chain.from_iterable(chain.from_iterable(map(_products, sample)))))


def table_by_product(table: Table, array_at: int, keys: Sequence[str], id_at: int | None) -> Table:
    """With a further column, `ARRAY.KEY`, for each of the products' fields."""
    width = len(table.names)

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        read = list(dict.fromkeys([array_at, *(n for n in wanted if n < width)]))
        for chunk in table.chunks(read):
            given = dict(zip(read, chunk.columns, strict=True))
            rows = [
                (row, place, product)
                for row, cell in enumerate(given[array_at])
                for place, product in enumerate(_products(cell) or [{}])
            ]
            columns = [
                [cell_of(product.get(keys[n - width])) for _, _, product in rows]
                if n >= width
                else [_product_id(given[n][row], place if n == id_at else 0) for row, place, _ in rows]
                for n in wanted
            ]
            yield chunk._replace(columns=columns, positions=[chunk.positions[row] for row, _, _ in rows])

    def cell_of(value: Any) -> Any:
        return str(value) if table.separator and value is not None else value

    return table._replace(names=[*table.names, *(f"{table.names[array_at]}.{key}" for key in keys)], chunks=chunks)


class JsonProducts:
    """Replaces the array that a path to the item leads through by each of its members in turn."""

    def __init__(self, item_paths: Sequence[str], id_paths: Sequence[str], dropped: Sequence[str]) -> None:
        """`dropped` are fields of the whole order that must not be read as a product's."""
        outer = (path[:n] for path in item_paths for n, letter in enumerate(path) if letter == ".")
        self._arrays, self._id_paths, self._dropped = list(dict.fromkeys(outer)), id_paths, dropped

    def spread(self, chunk: Chunk, drop_everywhere: bool) -> Chunk:
        """With `drop_everywhere`, rows that have no array lose the dropped fields too."""
        if not (self._arrays or drop_everywhere):
            return chunk
        rows = [
            self._rows(one, drop_everywhere) if drop_everywhere or b"[" in one else [one] for one in chunk.columns[0]
        ]
        positions = [position for position, values in zip(chunk.positions, rows, strict=True) for _ in values]
        return chunk._replace(columns=[list(chain.from_iterable(rows))], positions=positions)

    def _rows(self, value: bytes, drop_everywhere: bool) -> list[bytes]:
        with suppress(BadRecord):  # the decoder will refuse it
            order = {name: field for name, field in json_object(value).items() if name not in self._dropped}
            if has_known_type(order):
                return [value]
            for path in self._arrays:
                if products := _products(value_at(order, path)):
                    return [self._row(_with_value(order, path, one), place) for place, one in enumerate(products)]
            if drop_everywhere:
                return [self._row(order, 0)]
        return [value]

    def _row(self, row: dict[str, Any], place: int) -> bytes:
        for path in self._id_paths:
            if (event_id := value_at(row, path)) is not None:
                row = _with_value(row, path, _product_id(event_id, place))
        return msgspec.json.encode(row)


def _with_value(row: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    """A copy in which the field that `value_at` finds is replaced."""
    outer, _, inner = path.partition(".")
    return row | ({path: value} if path in row else {outer: _with_value(row[outer], inner, value)})
