"""32-bit floats, as their writer meant them."""

from __future__ import annotations

import numpy as np


def shortest_float(value: float) -> float:
    """Widened as it is, a price of 59.99 would be 59.990002, and fail a filter for 59.99 at most."""
    return float(str(np.float32(value)))
