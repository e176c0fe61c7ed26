from bisect import bisect_left

import pytest

from freshrecall.ops.monitoring.monitor import quantile
from freshrecall.streams.worker.status import LATENCY_BOUNDS

RELEASED_BOUNDS = {0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0}


@pytest.mark.parametrize("stall", [3, 11, 61, 80, 200, 601, 3000])
def test_the_p99_after_a_stall_is_near_its_length(stall):
    counts = [0] * (len(LATENCY_BOUNDS) + 1)
    for n in range(1, 1001):  # clicks came evenly, and all got their lists at its end
        counts[bisect_left(LATENCY_BOUNDS, stall * n / 1000)] += 1
    assert 0.9 * stall < quantile(LATENCY_BOUNDS, counts, 0.99) < 1.35 * stall


def test_every_bucket_that_users_queries_may_name_is_kept():
    assert set(LATENCY_BOUNDS) >= RELEASED_BOUNDS
