"""Compares this worker's state with the others' as they run, and says when it is the odd one.

Now and then a worker appends a `Check`. At that offset each worker hashes the same sample of its state, and appends a
`Report`. The digest that most workers report is right; of equally many, that of the worker that has run longest.
"""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import numba
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from xxhash import xxh3_64, xxh3_64_hexdigest

from freshrecall.state.storage.saved import LINE_BYTES
from freshrecall.state.tables.arrays import Arrays, raw_bytes
from freshrecall.streams.journal.entries import Check, Report
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.worker.status import ReplicaStatus

log = logging.getLogger(__name__)

SAMPLED_LINES = 32  # of each array
KEPT_CHECKS = 8
ANSWER_SECONDS = 3.0  # the wait for the others' reports; twice as long before a tie is settled
STAGGER = 0.3  # of the interval, so that workers seldom ask at once
FIRST_PAUSE_SECONDS = 600.0  # between healing and healing again; it doubles each time
MIXED = (
    "This worker drifted again after it was healed, and has another CPU type or other libraries than the others, so it "
    "is left as it is. Run all workers on one kind of machine, or give all the same NUMBA_CPU_NAME"
)


def sample_digest(arrays: Arrays, draw: int) -> str:
    """A hash of every array's size and end, and of evenly spaced lines. Other draws take other lines."""
    digest = xxh3_64()
    for name in sorted(arrays):
        raw = raw_bytes(arrays[name])
        whole = len(raw) - len(raw) % LINE_BYTES
        lines = raw[:whole].reshape(-1, LINE_BYTES)
        stride = max(1, -(-len(lines) // SAMPLED_LINES))
        digest.update(f"{name}:{len(raw)}:".encode() + lines[draw % stride :: stride].tobytes() + raw[whole:].tobytes())
    return digest.hexdigest()


def platform() -> str:
    """Workers that agree in this compute alike."""
    cpu = numba.config.CPU_NAME or get_host_cpu_name()
    features = get_host_cpu_features().flatten() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
    return xxh3_64_hexdigest(repr([cpu, features, *map(version, ("numba", "llvmlite", "numpy"))]).encode())


class _Round(NamedTuple):
    began: float  # monotonic
    reports: dict[str, Report]  # by worker


class Agreement:
    """Only the engine's thread may call its methods."""

    def __init__(self, name: str, replica: Replica, send: Callable[[Check | Report], None], seconds: float) -> None:
        self.status = ReplicaStatus()
        self.active = False  # it takes part; until then it may be passing old checks
        self.unseen = 0  # of its own entries, that it has yet to read back
        self._name, self._replica, self._send, self._seconds = name, replica, send, seconds
        self._platform, self._started = platform(), time.time()
        self._pause, self._heal_after = FIRST_PAUSE_SECONDS, 0.0
        self.begin_again()

    def begin_again(self) -> None:
        """For a new state, of which earlier reports say nothing."""
        self._rounds: dict[int, _Round] = {}  # by the check's offset
        self._checked_seq: int | None = None
        self.unseen = 0
        self._put_off()

    def note(self, position: int, entry: Check | Report) -> None:
        """Takes an entry when all before it are applied."""
        if entry.worker == self._name:
            self.unseen = max(0, self.unseen - 1)
        if isinstance(entry, Report):
            if entry.position in self._rounds:
                self._rounds[entry.position].reports[entry.worker] = entry
        elif self.active:
            with self._replica.lock:
                digest = sample_digest(self._replica.engine.arrays(), position)
            self._append(Report(self._name, position, digest, self._platform, self._started))
            self._rounds = dict([*self._rounds.items(), (position, _Round(time.monotonic(), {}))][-KEPT_CHECKS:])
            self._checked_seq = self._replica.engine.seq
            self._put_off()

    def step(self) -> set[str] | None:
        """Asks for a check if one is due. If this worker should heal now, gives the workers that agree."""
        now = time.monotonic()
        if self.active and not self.unseen and now > self._check_at and self._replica.engine.seq != self._checked_seq:
            self._append(Check(self._name, time.time()))
            self._put_off()
        wait = min(ANSWER_SECONDS, self._seconds)
        for began, reports in reversed(self._rounds.values()):
            if self._name in reports and now - began > wait:
                camps = _camps(reports)
                if len(camps) == 1 or len(camps[0]) > len(camps[1]) or now - began > 2 * wait:
                    return self._judge(camps[0], reports)
        return None

    def healed(self, failure: str | None) -> None:
        status = self.status
        self._heal_after, self._pause = time.monotonic() + self._pause, 2 * self._pause
        status.error = failure
        if failure is None:
            status.heals, status.drifted, status.agreeing, status.differing = status.heals + 1, False, 0, []

    def _judge(self, sound: list[Report], reports: dict[str, Report]) -> set[str] | None:
        status, names = self.status, {report.worker for report in sound}
        if (differing := sorted(reports.keys() - names)) and differing != status.differing:
            at = {"journal_offset": sound[0].position}
            log.error(
                "the model of %s differs from that of %s", ", ".join(differing), ", ".join(sorted(names)), extra=at
            )
        if status.position != sound[0].position:
            status.time = time.time()
        status.workers = sorted(reports)
        status.position, status.agreeing, status.differing = sound[0].position, len(names), differing
        status.drifted = self._name not in names
        if not status.drifted:
            status.error = None
        elif status.heals and all(report.platform != self._platform for report in sound):
            if status.error != MIXED:
                log.error("%s", MIXED)
            status.error = MIXED
        elif self.active and time.monotonic() > self._heal_after:
            return names
        return None

    def _append(self, entry: Check | Report) -> None:
        self.unseen += 1
        self._send(entry)

    def _put_off(self) -> None:
        self._check_at = time.monotonic() + self._seconds * (1 + STAGGER * random.random())


def _camps(reports: dict[str, Report]) -> list[list[Report]]:
    """The reports by digest, with the right ones first."""
    camps: dict[str, list[Report]] = {}
    for report in reports.values():
        camps.setdefault(report.digest, []).append(report)
    return sorted(camps.values(), key=lambda camp: (-len(camp), min((one.started, one.worker) for one in camp)))
