"""Random numbers as pure functions of counters, so that they depend on the order of records and nothing else.

The same `counter` in two `stream`s gives unrelated numbers, so each use of randomness has a stream of its own.
"""

from __future__ import annotations

import numpy as np

from freshrecall.state.jit.kernel import inlined


@inlined
def bits(counter: int, stream: int) -> int:
    """63 random bits: SplitMix64's finaliser."""
    value = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(stream) * np.uint64(0xD1B54A32D192ED03)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((value ^ (value >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inlined
def uniform(counter: int, stream: int) -> float:
    """In [0, 1)."""
    return (bits(counter, stream) >> 10) * 2.0**-53


@inlined
def below(limit: int, counter: int, stream: int) -> int:
    """A whole number from 0 up to `limit`, which is left out."""
    return ((bits(counter, stream) >> 32) * limit) >> 31
