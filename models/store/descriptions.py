"""Items' or users' features as they were given, for patches, for filters' references, and for people to read."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from freshrecall.models.records import Features, Patch, Scalar
from freshrecall.models.store.features import is_embedding
from freshrecall.models.store.packed_rows import RowWriter
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.ragged import Ragged

T = TypeVar("T")

ITEM_BYTES, USER_BYTES = 16_384, 4096  # the most that is kept. The longest values give way
_SCALE_BYTES = 8


class Description(NamedTuple):
    features: Features
    whole: bool  # False if the models and filters have had more than these


def _packed(value: list[Scalar]) -> object:
    """An embedding takes two bytes a number."""
    if not is_embedding(value):
        return value
    numbers = np.array(value, np.float64)
    scale = np.abs(numbers).max() or np.float64(1)
    return msgspec.msgpack.Ext(0, scale.tobytes() + (numbers / scale).astype(np.float16).tobytes())


def _unpacked(_: int, data: memoryview) -> list[float]:
    scale, numbers = np.frombuffer(data[:_SCALE_BYTES]), np.frombuffer(data[_SCALE_BYTES:], np.float16)
    vector: list[float] = (scale * numbers).tolist()
    return vector


_encode, _decode = msgspec.msgpack.Encoder(order="sorted").encode, msgspec.msgpack.Decoder(ext_hook=_unpacked).decode
_BLANK = _encode(({}, True))


def patched(features: Features, patch: Patch) -> Features:
    below = tuple(f"{name}." for name, value in patch.items() if value is None)
    kept: Patch = {name: value for name, value in features.items() if not name.startswith(below)}
    return {name: value for name, value in (kept | patch).items() if value is not None}


class Descriptions:
    def __init__(self, table: IdTable, name: str, most: int, parsed: Ragged) -> None:
        self._rows, self._most = table.ragged(name, np.uint8, table.capacity * most), most
        self._writer = RowWriter(self._rows)
        # Memoryviews, which give one number far sooner than arrays do.
        self._cells, self._parsed = self._rows.cells.data, parsed.spans["size"].data
        self._starts, self._sizes = self._rows.spans["start"].data, self._rows.spans["size"].data

    def get(self, row: int) -> Description:
        """A row of format 1 has facets or tokens, and no description."""
        if size := self._sizes[row]:
            return Description(*_decode(self._cells[self._starts[row] : self._starts[row] + size]))
        return Description({}, not self._parsed[row])

    def read_as(self, kind: type[T], start: int, stop: int, most_bytes: int) -> list[T]:
        """The features for which the struct `kind` has fields, of rows from `start`. It ends early if they are long."""
        spans, cells = self._rows.spans[start:stop], self._rows.cells.data
        spans = spans[: 1 + np.searchsorted(np.cumsum(spans["size"]), most_bytes)]
        places = zip(spans["start"].tolist(), spans["size"].tolist(), strict=True)
        decode = msgspec.msgpack.Decoder(tuple[kind, bool]).decode  # type: ignore[valid-type]
        return [decode(cells[at : at + size] if size else _BLANK)[0] for at, size in places]

    def put(self, rows: Array, descriptions: list[Description]) -> None:
        """`rows` is of int32."""
        self._writer.write(rows, list(map(self._encoded, descriptions)))

    def _encoded(self, description: Description) -> bytes:
        features = description.features
        packed = {name: _packed(value) if isinstance(value, list) else value for name, value in features.items()}
        data = _encode((packed, description.whole))
        if (excess := len(data) - self._most) > 0:
            for size, name in sorted(((len(_encode(pair)) - 1, pair[0]) for pair in packed.items()), reverse=True):
                if excess > 0:
                    excess -= size
                    del packed[name]
            data = _encode((packed, False))
        return data
