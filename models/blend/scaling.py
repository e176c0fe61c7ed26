"""Scales the blend's inputs: a logarithm where the input has a floor, then standardisation by running moments."""

from __future__ import annotations

from typing import NamedTuple

from freshrecall.models.nn.linalg import TINY
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import (
    LANES,
    Lanes,
    broadcast,
    load,
    log2,
    maximum,
    minimum,
    sqrt,
    store,
    where_positive,
)
from freshrecall.state.tables.arrays import Array

INITIAL_VARIANCE = 16.0
_MAX_DEVIATIONS = 8
_EPSILON, _MIN_VARIANCE = 1e-4, 1e-6


class Scaling(NamedTuple):
    """Each array is by input."""

    floors: Array
    means: Array
    variances: Array


@inlined
def _transformed(scaling: Scaling, raw: Array, sample: int, at: int) -> Lanes:
    value, floor = load(raw, sample * len(scaling.floors) + at), load(scaling.floors, at)
    return where_positive(floor, log2(value + floor)) + where_positive(TINY - floor, value)


@kernel
def standardise(scaling: Scaling, raw: Array, samples: int, x: Array) -> None:
    width = len(scaling.floors)
    for at in range(0, width, LANES):
        mean, scale = load(scaling.means, at), 1 / sqrt(load(scaling.variances, at) + _EPSILON)
        for n in range(samples):
            deviations = (_transformed(scaling, raw, n, at) - mean) * scale
            store(x, n * width + at, minimum(maximum(deviations, -_MAX_DEVIATIONS), _MAX_DEVIATIONS))


@kernel
def track_moments(scaling: Scaling, raw: Array, samples: int, rate: float) -> None:
    """Moves the means and variances this share of the way to those of the samples."""
    for at in range(0, len(scaling.floors), LANES):
        mean, variance = load(scaling.means, at), load(scaling.variances, at)
        deviations = squares = broadcast(0)
        for n in range(samples):
            deviation = _transformed(scaling, raw, n, at) - mean
            deviations, squares = deviations + deviation, squares + deviation * deviation
        shift = deviations * (rate / samples)
        variance += (squares / samples - variance) * rate - shift * shift
        store(scaling.means, at, mean + shift + TINY)
        store(scaling.variances, at, maximum(variance, _MIN_VARIANCE))
