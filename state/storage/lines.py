"""Finds the 512-byte lines of an array that have changed, at the speed of memory."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from freshrecall.state.jit.kernel import long_kernel
from freshrecall.state.storage.saved import LINE_BYTES

_WORDS = LINE_BYTES // 8
_KEYS = np.array([xxh3_64_intdigest(bytes([word])) for word in range(_WORDS + 1)], np.uint64)


@long_kernel
def _nh_sums(words: NDArray[np.uint64], keys: NDArray[np.uint64], sums: NDArray[np.uint64]) -> None:
    """Two rounds of NH, the multiply-and-add hash inside UMAC and XXH3, with the keys shifted for the second."""
    half, low = np.uint64(32), np.uint64(0xFFFFFFFF)
    for line in range(len(sums)):
        first = second = np.uint64(0)
        row = words[line * _WORDS : (line + 1) * _WORDS]
        for at in range(_WORDS):
            a, b = row[at] ^ keys[at], row[at] ^ keys[at + 1]
            first += (a & low) * (a >> half)
            second += (b & low) * (b >> half)
        sums[line] = first + ((second << half) | (second >> half))


def line_sums(raw: bytes | memoryview) -> NDArray[np.uint64]:
    """One hash for each whole line."""
    sums = np.empty(len(raw) // LINE_BYTES, np.uint64)
    words = np.frombuffer(raw, np.uint64, len(sums) * _WORDS)
    words.flags.writeable = False  # so that one compiled version serves bytes and live arrays
    _nh_sums(words, _KEYS, sums)
    return sums


def changed_lines(raw: memoryview, before: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """The whole lines that differ from `before`, or that lie beyond it."""
    now = line_sums(raw)
    shared = min(len(now), len(before))
    differing = np.flatnonzero(now[:shared] != before[:shared])
    return np.concatenate([differing, np.arange(shared, len(now))]).astype(np.uint32)
