import random
import sys

import pytest

from freshrecall.ops.monitoring.live_recall import WINDOW, LiveRecall
from freshrecall.ops.monitoring.monitor import quantile
from tests.support.programs import run


def hits(*stretches, seed=0):
    draw = random.Random(seed)
    return [float(draw.random() < chance) for chance, length in stretches for _ in range(length)]


def watch(values):
    """The monitor after these trials, and the index and direction of each drift."""
    live, drifts = LiveRecall(), []
    for n, value in enumerate(values):
        live.update([{"blend": value, "trending": 0.25}], now=n)
        if "blend" in live.drift and live.drift["blend"].ts == n:
            drifts.append((n, live.drift["blend"].direction))
    return live, drifts


def test_recall_is_the_mean_of_the_latest_trials():
    values = hits((0.9, 3000), (0.3, 1500))
    live, _ = watch(values)
    assert live.recall() == {"blend": pytest.approx(sum(values[-WINDOW:]) / WINDOW, abs=1e-4), "trending": 0.25}
    assert live.trials == 4500


def test_a_fall_and_a_recovery_are_flagged_soon_and_a_steady_channel_is_not():
    live, drifts = watch(hits((0.5, 5000), (0.2, 2000), (0.5, 2000)))
    (fell, down), (rose, up) = drifts
    assert (down, up) == ("down", "up")
    assert 5000 < fell < 5500
    assert 7000 < rose < 7500
    assert "trending" not in live.drift


def test_river_is_imported_when_asked_for_and_the_first_trial_then_imports_nothing():
    script = """
import sys
import freshrecall.ops.commands.serve, freshrecall.ops.web.routes
from freshrecall.ops.monitoring.live_recall import LiveRecall, import_river
print("river" in sys.modules)
import_river()
before = set(sys.modules)
LiveRecall().update([{"blend": 0.0}] * 50 + [{"blend": 1.0}] * 50, now=0)
print(*set(sys.modules) - before)
"""
    assert run(sys.executable, "-c", script, check=True).stdout == "False\n\n"


def test_a_flood_of_trials_is_sampled_from_end_to_end():
    live = LiveRecall()
    live.update([], now=0)
    live.update([{"blend": 0.0}] * 5000 + [{"blend": 1.0}] * 5000, now=0)
    assert (live.trials, live.recall()) == (100, {"blend": 0.5})


@pytest.mark.parametrize(
    ("counts", "share", "expected"),
    [
        ([0, 0, 0], 0.5, None),
        ([10, 0, 0], 0.5, 0.5),
        ([0, 10, 0], 0.5, 2.0),
        ([9, 1, 0], 0.95, 2.0),
        ([1, 0, 9], 0.5, 3.0),
    ],
)
def test_quantiles_interpolate_inside_a_bucket(counts, share, expected):
    assert quantile((1.0, 3.0), counts, share) == pytest.approx(expected)
