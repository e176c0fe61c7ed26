"""Streaming estimate of how often each item occurs (Yi et al. 2019, algorithm 2).

For an item seen at step t: `gap <- (1 - rate) * gap + rate * (t - last)`, and its probability is `1 / gap`.
Items have rows of their own, so nothing is hashed. Three faults of the published form are mended:

- Steps count events, not batches, so a repeat within a batch has a gap above zero.
- A first sighting records only the step. Early gaps are averaged evenly, so no starting value lingers.
- A read counts the open gap once it exceeds the mean, so an item that stops appearing fades.
"""

from __future__ import annotations

from freshrecall.state.jit.kernel import kernel
from freshrecall.state.tables.arrays import Array, record

ESTIMATE = record(last="i8", gap="f4", sightings="f4")
ESTIMATOR_RATE = 0.1  # the paper's alpha


@kernel
def record_sighting(estimates: Array, item: int, step: int, rate: float) -> None:
    estimate = estimates[item]
    if estimate.sightings:
        estimate.gap += max(rate, 1 / estimate.sightings) * (step - estimate.last - estimate.gap)
    estimate.last = step
    estimate.sightings += 1


@kernel
def probability(estimates: Array, item: int, step: int, rate: float, unknown: float) -> float:
    """The item's share of steps. `unknown` is that of an item with no gap yet."""
    estimate = estimates[item]
    if not estimate.sightings:
        return unknown
    gap = estimate.gap if estimate.sightings > 1 else 1 / unknown
    overdue = max(step - estimate.last - gap, 0)
    return 1 / max(float(gap + max(rate, 1 / estimate.sightings) * overdue), 1.0)
