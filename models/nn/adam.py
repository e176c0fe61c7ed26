"""The Adam optimiser (Kingma and Ba 2015), on arrays whose first axis holds the four planes named here."""

from __future__ import annotations

import numpy as np

from freshrecall.models.nn.linalg import TINY
from freshrecall.state.jit.kernel import kernel
from freshrecall.state.jit.simd import LANES, load, sqrt, store
from freshrecall.state.tables.arrays import Array

PLANES = 4
VALUE, GRADIENT, _FIRST_MOMENT, _SECOND_MOMENT = range(PLANES)
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


@kernel
def adam(parameters: Array, learning_rate: float, step: int) -> None:
    """One step, counted from 1."""
    size = parameters.size // PLANES
    learning_rate *= np.sqrt(1 - _BETA_2 ** float(step)) / (1 - _BETA_1 ** float(step))
    for at in range(0, size, LANES):
        gradient = load(parameters, GRADIENT * size + at)
        first = load(parameters, _FIRST_MOMENT * size + at) * _BETA_1 + gradient * (1 - _BETA_1) + TINY
        second = load(parameters, _SECOND_MOMENT * size + at) * _BETA_2 + gradient * gradient * (1 - _BETA_2) + TINY
        store(parameters, _FIRST_MOMENT * size + at, first)
        store(parameters, _SECOND_MOMENT * size + at, second)
        value = load(parameters, VALUE * size + at)
        store(parameters, VALUE * size + at, value - first * learning_rate / (sqrt(second) + _EPSILON))
