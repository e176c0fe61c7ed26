"""Means over visits, with errors that allow for the visits of one user being alike.

The error is the cluster jackknife's: the mean is taken again without each user in turn, and with G users

    variance = (G - 1) / G * sum((mean without the user - mean) ** 2)

It holds up where a few users make most of the visits. For a paired difference, give each visit's difference.
"""

from __future__ import annotations

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from freshrecall.state.tables.arrays import Array

CONFIDENCE = 0.95
MIN_USERS = 20  # with fewer, no interval is given
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


class Estimate(NamedTuple):
    mean: float
    error: float  # the standard error
    margin: float | None  # half of the confidence interval


def estimate(values: Array, users: Array) -> Estimate:
    """`values` and `users` have an entry for each visit, of which there is at least one. Users are numbers."""
    _, clusters, sizes = np.unique(users, return_inverse=True, return_counts=True)
    count, mean = len(sizes), float(values.mean())
    if count == 1:
        return Estimate(mean, 0.0, None)
    shifts = np.bincount(clusters, values - mean) / (len(values) - sizes)
    error = float(np.sqrt((count - 1) / count * (shifts**2).sum()))
    return Estimate(mean, error, _student_quantile(count - 1) * error if count >= MIN_USERS else None)


def _student_quantile(degrees: int) -> float:
    """The first terms of Fisher's expansion, which are within 0.5% from MIN_USERS on."""
    return _Z + (_Z**3 + _Z) / (4 * degrees)
