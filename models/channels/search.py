"""One channel's view of the query that a workspace is answering."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from freshrecall.models.pool.candidates import Inlet, offer_from_python
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.jit.simd import LANES
from freshrecall.state.tables.arrays import Array

_MAX_VALUE = 1e15  # so that the blend's squares stay within a float32


class ChannelError(FreshrecallError):
    """A channel broke the rules of its interface."""


class Search:
    """Users and items are rows of the store's id tables.

    A channel in NumPy uses the properties, `offer` and `report`, which check what they are given. A compiled one hands
    the attributes to its kernels.
    """

    __slots__ = ("_floors", "_name", "inlet", "inputs", "pool", "scores", "scratch")

    def __init__(self, name: str, inlet: Inlet, inputs: Array, floors: dict[str, float], scores: Array) -> None:
        self.pool, self.inlet = inlet.pool, inlet
        self.inputs = inputs  # by slot: a record, whose fields are the channel's inputs to the blend
        self.scores = scores  # by slot: the channel's own score
        self.scratch: Any = None  # what the channel's `new_scratch` gave
        self._name, self._floors = name, floors

    @property
    def user(self) -> int:
        """0 for an anonymous or unknown one."""
        return int(self.pool.query["user"][0])

    @property
    def now(self) -> int:
        """The query's time, in epoch milliseconds."""
        return int(self.pool.query["now"][0])

    @property
    def seeds(self) -> Array:
        """The user's recent items and the request's basket, newest first."""
        return self.pool.seeds[: self.pool.query["depth"][0]]

    @property
    def seed_ages(self) -> Array:
        """In seconds."""
        return self.pool.ages[: self.pool.query["depth"][0]]

    @property
    def candidates(self) -> Array:
        """The items in the pool, from all channels."""
        return self.pool.items[: self.pool.query["size"][0]]

    def offer(self, items: ArrayLike, scores: ArrayLike, count: int, because: ArrayLike | None = None) -> None:
        """Pools the `count` best of these distinct items that are eligible. `because` has a seed, or 0, for each."""
        rows = self._rows(items)
        padded = np.zeros(len(rows) + LANES, np.float32)
        padded[: len(rows)] = self._numbers("scores", scores, len(rows))
        slots = self.inlet.slots[: offer_from_python(self.inlet, rows, padded, len(rows), count)]
        if because is not None:
            slots, order = slots[self.pool.because[slots] == 0], rows.argsort()
            offered_at = order[rows.searchsorted(self.pool.items[slots], sorter=order)]
            self.pool.because[slots] = np.broadcast_to(self._rows(because), rows.shape)[offered_at]

    def report(self, scores: ArrayLike, /, **inputs: ArrayLike) -> None:
        """Takes the channel's own score and each of its inputs, for every one of `candidates`."""
        if inputs.keys() != self._floors.keys():
            raise self._fault(f"reported the inputs {sorted(inputs)}, and declares {sorted(self._floors)}")
        size = len(self.candidates)
        self.scores[:size] = self._numbers("scores", scores, size)
        for name, values in inputs.items():
            self.inputs[name][:size] = self._numbers(name, values, size)
            if self._floors[name] and (self.inputs[name][:size] < 0).any():
                raise self._fault(f"gave a negative {name}, whose floor asks for a logarithm")

    def _rows(self, items: ArrayLike) -> Array:
        rows, capacity = np.asarray(items).ravel(), len(self.inlet.eligibility.marks)
        if len(rows) > capacity or (
            len(rows) and (rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < capacity)
        ):
            raise self._fault("gave items that are not distinct rows of the item table")
        return rows.astype(np.int32)

    def _numbers(self, what: str, values: ArrayLike, size: int) -> Array:
        numbers = np.asarray(values, np.float64)
        if numbers.shape[:1] not in ((), (size,)):
            raise self._fault(f"gave {what} of shape {numbers.shape} for {size} items")
        if not (np.abs(numbers) < _MAX_VALUE).all():
            raise self._fault(f"gave {what} that are not all finite and below {_MAX_VALUE:g}")
        return numbers

    def _fault(self, what: str) -> ChannelError:
        return ChannelError(f"The channel {self._name} {what}")
