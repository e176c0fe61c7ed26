"""Finds lists on the candidates topics that hold an item that is hidden, deleted or expired.

It reads the topics, so it needs no state and holds after any restart. The reading is done by a short-lived process.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from freshrecall.streams.children import Child
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.worker.sweep_process import Share, SweepJob, SweepResult

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.5  # between checks for a reason to sweep
EXPIRY_SHARE = 0.002  # of the engine's time, for finding items that have expired
POLL_SECONDS = 0.1
STOP_SECONDS = 0.5
REST_FACTOR = 2  # a sweep is followed by a rest this many times as long


class Sweeper:
    def __init__(
        self,
        kafka: KafkaSettings,
        withdrawn: Callable[[], set[str]],
        withdrawals: Callable[[], int],
        share: Callable[[], Share],
    ) -> None:
        """`withdrawals` is cheap, and changes whenever a record withdraws an item."""
        self.found: deque[list[str]] = deque()  # users whose lists must be sent again
        self._kafka, self._withdrawn, self._withdrawals, self._share = kafka, withdrawn, withdrawals, share
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sweeper", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        """Sweeps when a record withdraws an item, when partitions move, and when an item has expired."""
        swept: set[str] = set()
        handled, next_expiry_check = None, 0.0
        while not self._stopping.wait(CHECK_SECONDS):
            started = time.monotonic()
            withdrawals, share = self._withdrawals(), self._share()
            changed = handled != (withdrawals, share)
            if not changed and started < next_expiry_check:
                continue
            cpu = time.thread_time()
            items = self._withdrawn()
            next_expiry_check = started + (time.thread_time() - cpu) / EXPIRY_SHARE
            handled = withdrawals, share
            if items and any(share.values()) and (changed or not items <= swept):
                if not self._sweep(SweepJob(self._kafka, share, items)):
                    handled = None
                self._stopping.wait(REST_FACTOR * (time.monotonic() - started))
            swept = items

    def _sweep(self, job: SweepJob) -> bool:
        """False if it must be done again."""
        child: Child[SweepResult] = Child("freshrecall.streams.worker.sweep_process", SweepResult)
        try:
            child.send(job)
            while not self._stopping.is_set():
                if found := child.receive(POLL_SECONDS):
                    self.found.append(found.users)
                    return True
        except (EOFError, OSError):
            log.warning("a sweep for withdrawn items did not finish; it will be tried again")
        finally:
            child.close()
        return False

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(STOP_SECONDS)
