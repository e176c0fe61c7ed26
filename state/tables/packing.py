"""Takes all that an id table holds for some rows out as bytes, and puts it back into other rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from freshrecall.state.tables.arrays import Array, raw_bytes
from freshrecall.state.tables.ragged import Ragged, clear_rows

Part = Array | Ragged  # a column, or rows of any length


def width_of(part: Part) -> int:
    """A row's bytes, or 0 if that varies."""
    return 0 if isinstance(part, Ragged) else part[0:1].nbytes


def pack(part: Part, rows: Array) -> Sequence[bytes | memoryview]:
    """Each row's bytes. Some are views, which hold until the part is written."""
    if not isinstance(part, Ragged):
        values: list[bytes] = raw_bytes(part[rows]).view(f"V{width_of(part)}").tolist()
        return values
    spans, cells, size = part.spans[rows], raw_bytes(part.cells).data, part.cells.itemsize
    if not spans["size"].any():
        return [b""] * len(rows)
    starts = spans["start"] * size
    places = zip(starts.tolist(), (starts + spans["size"] * size).tolist(), strict=True)
    return [cells[start:end] for start, end in places]


def lodged(part: Ragged) -> Ragged:
    """For changing lodged rows: they do not count in the arena's usage."""
    return part._replace(usage=part.usage.copy())


def lodge(part: Part, rows: Array, values: Sequence[bytes]) -> bool:
    """Fills empty rows, and tells whether it wrote anything. One set of rows may be lodged at a time.

    Ragged ones lie at the far end of the arena, outside the state, until `admit` or `dismiss`.
    """
    if not any(values):
        return False
    data = np.frombuffer(b"".join(values), np.uint8)
    if not isinstance(part, Ragged):
        raw_bytes(part).reshape(len(part), -1)[rows] = data.reshape(len(rows), -1)
        return True
    sizes = np.fromiter(map(len, values), np.int64, len(values)) // part.cells.itemsize
    ends = sizes.cumsum()
    first = len(part.cells) - 1 - ends[-1]
    raw_bytes(part.cells[first:-1])[:] = data
    part.spans["start"][rows] = (first + ends - sizes) * (sizes > 0)
    part.spans["size"][rows] = part.spans["room"][rows] = sizes
    return True


def admit(part: Ragged, rows: Array) -> None:
    """Counts lodged rows in. With no room of its own, each moves into the arena when it is told to `settle`."""
    sizes = part.spans["size"][rows]
    part.usage["cells"] += sizes.sum()
    part.spans["room"][rows] = 0
    part.spans["start"][rows[sizes == 0]] = 0


def dismiss(part: Part, rows: Array) -> None:
    if isinstance(part, Ragged):
        clear_rows(lodged(part), rows)
    else:
        part[rows] = 0
