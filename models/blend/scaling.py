"""Scales the blend's inputs: a logarithm where the input has a floor, then standardisation by running moments.

An input is also kept within the range that training has seen, since outside it the network's answer is arbitrary. That
happens when, say, a backfill brings items that are a year older than any before.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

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

_INITIAL_VARIANCE, _INITIAL_BOUND = 16.0, 64.0
_MAX_DEVIATIONS = 8
_CLOSING_RATE, _CLOSING_UNTIL_RATE = 0.02, 1 / 400  # the bounds close in for the first 400 steps, and then only widen
_EPSILON, _MIN_VARIANCE = 1e-4, 1e-6


class Scaling(NamedTuple):
    """Each array is by input."""

    floors: Array
    means: Array
    variances: Array
    lowest: Array  # these close in on the range from far outside, so that priors count until there is training
    highest: Array


def new_scaling(floors: Array) -> Scaling:
    initial = 0, _INITIAL_VARIANCE, -_INITIAL_BOUND, _INITIAL_BOUND
    return Scaling(floors, *(np.full(len(floors), value, np.float32) for value in initial))


@inlined
def _transformed(scaling: Scaling, raw: Array, sample: int, at: int) -> Lanes:
    value, floor = load(raw, sample * len(scaling.floors) + at), load(scaling.floors, at)
    return where_positive(floor, log2(value + floor)) + where_positive(TINY - floor, value)


@kernel
def standardise(scaling: Scaling, raw: Array, samples: int, x: Array) -> None:
    width = len(scaling.floors)
    for at in range(0, width, LANES):
        mean, scale = load(scaling.means, at), 1 / sqrt(load(scaling.variances, at) + _EPSILON)
        lowest, highest = load(scaling.lowest, at), load(scaling.highest, at)
        for n in range(samples):
            deviations = (minimum(maximum(_transformed(scaling, raw, n, at), lowest), highest) - mean) * scale
            store(x, n * width + at, minimum(maximum(deviations, -_MAX_DEVIATIONS), _MAX_DEVIATIONS))


@kernel
def track_moments(scaling: Scaling, raw: Array, samples: int, rate: float) -> None:
    """Moves the means and variances this share of the way to those of the samples, and takes in their range."""
    closing = _CLOSING_RATE if rate > _CLOSING_UNTIL_RATE else 0.0
    for at in range(0, len(scaling.floors), LANES):
        mean, variance = load(scaling.means, at), load(scaling.variances, at)
        deviations = squares = broadcast(0)
        lowest, highest = load(scaling.lowest, at), load(scaling.highest, at)
        lowest, highest = lowest + (mean - lowest) * closing, highest + (mean - highest) * closing
        for n in range(samples):
            value = _transformed(scaling, raw, n, at)
            deviations, squares = deviations + (value - mean), squares + (value - mean) * (value - mean)
            lowest, highest = minimum(lowest, value), maximum(highest, value)
        store(scaling.lowest, at, lowest)
        store(scaling.highest, at, highest)
        shift = deviations * (rate / samples)
        variance += (squares / samples - variance) * rate - shift * shift
        store(scaling.means, at, mean + shift + TINY)
        store(scaling.variances, at, maximum(variance, _MIN_VARIANCE))
