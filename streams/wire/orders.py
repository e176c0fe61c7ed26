"""A record with an array of products, such as an order, becomes a record for each product.

Each gets an event id of its own, or it would pass for a retry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from freshrecall.streams.wire.checked import Checked, Decoded, rearranged
from freshrecall.streams.wire.contexts import value_at
from freshrecall.streams.wire.decoder import Decoder, has_known_type, json_object
from freshrecall.streams.wire.field_map import field_names, given_names
from freshrecall.streams.wire.types import BadRecord, WireSettings
from freshrecall.streams.wire.values import Faults

ARRAY = "[]"  # in a path, as in `lines[].sku`
Products = list[dict[str, Any]]


def product_id(event_id: Any, place: int) -> Any:
    return f"{event_id}#{place}" if place and event_id not in (None, "") else event_id


def products(array: Any) -> Products:
    """Empty for anything but an array of objects."""
    if not isinstance(array, list) or not any(isinstance(member, dict) for member in array):
        return []
    return [member if isinstance(member, dict) else {} for member in array]


class Orders:
    """Replaces the array at one of `arrays` by each of its members in turn."""

    def __init__(
        self, settings: WireSettings, arrays: Sequence[str], read: Callable[[Any], Products] = products
    ) -> None:
        self.arrays, self._read, self._id_paths = list(dict.fromkeys(arrays)), read, field_names(settings, "id")
        # The whole order's `value` is revenue, and must not be read as each product's.
        self._dropped = () if "value" in given_names(settings, "value") else ("value",)

    @staticmethod
    def marked_in(settings: WireSettings) -> Orders | None:
        """For the arrays that the item's path marks, if any."""
        paths = [settings.item] if isinstance(settings.item, str) else settings.item
        arrays = [path.partition(ARRAY)[0] for path in paths if ARRAY in path]
        return Orders(settings, arrays) if arrays else None

    def split(self, value: bytes, drop_everywhere: bool = False) -> list[bytes]:
        """With `drop_everywhere`, a record that has no array loses its revenue too."""
        if not drop_everywhere and b"[" not in value:
            return [value]
        with suppress(BadRecord):  # the decoder will refuse it
            order = {name: field for name, field in json_object(value).items() if name not in self._dropped}
            if has_known_type(order):
                return [value]
            for path in self.arrays:
                if found := self._read(value_at(order, path)):
                    return [self._row(_with_value(order, path, one), place) for place, one in enumerate(found)]
            if drop_everywhere:
                return [self._row(order, 0)]
        return [value]

    def check(
        self, decoder: Decoder, values: Sequence[bytes | None], now: int, arrivals: Sequence[int], faults: Faults
    ) -> tuple[Checked, list[int]]:
        """Gives a row for each product, and each row's position in the batch.

        An order is refused whole if any of its products is, so that it can be sent again whole.
        """
        split = [[value] if value is None else self.split(value) for value in values]
        owners = [n for n, rows in enumerate(split) for _ in rows]
        lines: list[Any] = list(chain.from_iterable(split))
        known = {row: faults[n] for row, n in enumerate(owners) if n in faults} if faults else {}
        checked = decoder.check(lines, now, [arrivals[n] for n in owners], "event", known)
        if refused := {owners[row]: fault for row, fault in sorted(checked.faults.items(), reverse=True)}:
            checked.faults.update({row: refused[n] for row, n in enumerate(owners) if n in refused})
        return checked, owners

    def decode_whole(self, decoder: Decoder, values: Sequence[bytes], now: int) -> Decoded:
        """Like `Decoder.decode`, for orders that are passed on as they are. Each is stood for by its first product."""
        checked, owners = self.check(decoder, values, now, [now] * len(values), {})
        firsts = [row for row, n in enumerate(owners) if not row or n != owners[row - 1]]
        return rearranged([checked], firsts).in_order()

    def _row(self, row: dict[str, Any], place: int) -> bytes:
        for path in self._id_paths if place else ():
            if (event_id := value_at(row, path)) is not None:
                row = _with_value(row, path, product_id(event_id, place))
        return msgspec.json.encode(row)


def _with_value(row: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    """A copy in which the field that `value_at` finds is replaced."""
    outer, _, inner = path.partition(".")
    return row | ({path: value} if path in row else {outer: _with_value(row[outer], inner, value)})
