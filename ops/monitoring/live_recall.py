"""Live recall: running means of the engine's trials, and a watch for drift in each."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Literal

from msgspec import Struct

log = logging.getLogger(__name__)

WINDOW = 2000  # trials in a mean, whose standard error is then about 0.01
MAX_TRIALS = 100  # taken in one call, so that a backlog's trials do not hold up the server's loop


class Drift(Struct):
    """The latest lasting change in a recall."""

    ts: int
    direction: Literal["up", "down"]


def import_river() -> None:
    """A worker calls this before it is ready. The import brings in scipy.stats, and would hold up its first lists."""
    _Series()


class _Series:
    """The recall of one channel, or of the blend."""

    def __init__(self) -> None:
        from river.drift import ADWIN
        from river.stats import Mean
        from river.utils import Rolling

        self.mean = Rolling(Mean, window_size=WINDOW)
        self._detector = ADWIN()

    def update(self, recall: float, now: int) -> Drift | None:
        self.mean.update(recall)
        detector = self._detector
        total, width = detector.total + recall, detector.width + 1
        detector.update(recall)
        if not detector.drift_detected:
            return None
        # The detector has dropped its oldest trials, which are from before the change.
        before = (total - detector.total) / max(width - detector.width, 1)
        self._detector = detector.clone()  # an empty one
        return Drift(now, "up" if detector.estimation > before else "down")


class LiveRecall:
    """A trial is one visit's Recall@20 before it was learned, for each channel and for the blend."""

    def __init__(self) -> None:
        self.trials = 0
        self.drift: dict[str, Drift] = {}
        self.drifts: Counter[tuple[str, str]] = Counter()  # by channel and direction
        self._series: dict[str, _Series] = {}

    def update(self, trials: Sequence[Mapping[str, float]], now: int) -> None:
        stride = max(1, math.ceil(len(trials) / MAX_TRIALS))
        for trial in trials[::stride]:
            self.trials += 1
            for name, recall in trial.items():
                if name not in self._series:
                    self._series[name] = _Series()
                if drift := self._series[name].update(recall, now):
                    self.drift[name] = drift
                    self.drifts[name, drift.direction] += 1
                    if name == "blend":
                        log.info("recall drifted %s", drift.direction, extra={"recall": self.recall()[name]})

    def keep_only(self, names: Container[str]) -> None:
        self._series = {name: series for name, series in self._series.items() if name in names}
        self.drift = {name: drift for name, drift in self.drift.items() if name in names}

    def recall(self) -> dict[str, float]:
        # Taking values back out of a running mean can leave it a rounding error below zero.
        return {name: round(abs(series.mean.get()), 4) for name, series in self._series.items()}
