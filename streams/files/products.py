"""Gives each product of an order a row of its own. The rows keep the order's place in the file, for reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from freshrecall.streams.files.cells import literal
from freshrecall.streams.files.tables import Chunk, Table
from freshrecall.streams.wire.field_map import field_names
from freshrecall.streams.wire.orders import Orders, Products, product_id, products
from freshrecall.streams.wire.types import WireSettings


def _products(cell: Any) -> Products:
    """From an array of objects, or its text."""
    return products(literal(cell) if isinstance(cell, str) and cell.startswith("[") else cell)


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
                else [product_id(given[n][row], place if n == id_at else 0) for row, place, _ in rows]
                for n in wanted
            ]
            yield chunk._replace(columns=columns, positions=[chunk.positions[row] for row, _, _ in rows])

    def cell_of(value: Any) -> Any:
        return str(value) if table.separator and value is not None else value

    return table._replace(names=[*table.names, *(f"{table.names[array_at]}.{key}" for key in keys)], chunks=chunks)


class JsonProducts:
    """Splits any array that a path to the item leads through."""

    def __init__(self, wire: WireSettings) -> None:
        arrays = [path[:n] for path in field_names(wire, "item") for n, letter in enumerate(path) if letter == "."]
        self._orders = Orders(wire, arrays, _products)

    def spread(self, chunk: Chunk, drop_everywhere: bool) -> Chunk:
        """See `Orders.split`."""
        if not (self._orders.arrays or drop_everywhere):
            return chunk
        rows = [self._orders.split(one, drop_everywhere) for one in chunk.columns[0]]
        positions = [position for position, values in zip(chunk.positions, rows, strict=True) for _ in values]
        return chunk._replace(columns=[list(chain.from_iterable(rows))], positions=positions)
