"""Which column of the blend's input holds what. Everything else refers to inputs by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from freshrecall.models.channels.base import Input
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array, record, zeros

_NAME_BYTES = 128


class InputColumns:
    """Each owner, a channel or the user, has a run of columns. The width is padded to whole lanes."""

    def __init__(self, by_owner: Mapping[str, Sequence[Input]]) -> None:
        self._by_owner, self._starts = by_owner, {}
        columns: list[tuple[bytes, Input]] = []
        for owner, inputs in by_owner.items():
            self._starts[owner] = len(columns)
            for one in inputs:
                names = [f"{one.name}_{part}" for part in one.parts] or [one.name]
                columns += [(f"{owner}.{name}".encode(), one) for name in names]
        if len(dict(columns)) < len(columns) or any(len(name) > _NAME_BYTES for name, _ in columns):
            raise FreshrecallError(
                f"A channel's inputs need distinct names, of at most {_NAME_BYTES} bytes with its own"
            )
        self.names = np.array([name for name, _ in columns], f"S{_NAME_BYTES}")
        self.width = -(-len(columns) // LANES) * LANES
        self.floors, self.priors = zeros(self.width), zeros(self.width)
        self.floors[: len(columns)] = [one.floor for _, one in columns]
        self.priors[: len(columns)] = [one.prior for _, one in columns]

    def view(self, matrix: Array, owner: str) -> Array:
        """The owner's columns of a matrix, as an array with a record for each row."""
        fields = {one.name: ("f4", (len(one.parts),) if one.parts else ()) for one in self._by_owner[owner]}
        offset = self._starts[owner] * matrix.itemsize
        return np.ndarray(len(matrix), record(**fields), matrix, offset, matrix.strides[:1])
