"""Finds outdated lists on the candidates topics.

Those have an item that is withdrawn or fails their profile's filter, are from before a rewind, or are of a user
who is past their retention. It goes by what the topics hold, so it is right after any restart. The reading is done
by a short-lived process.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from freshrecall.models.retrieval.rules import EditMark
from freshrecall.models.settings import Profile
from freshrecall.models.store.withdrawals import STEP_ROWS, Moment, withdrawn
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.children import Child
from freshrecall.streams.clock import now_ms
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.worker.status import SweepStatus
from freshrecall.streams.worker.sweep_process import FromSweep, Listed, Share, SweepEnd, SweepJob

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.5  # between checks for a reason to sweep
CENSUS_SECONDS = 3600.0  # between searches for the lists of users whom the model no longer has
EXPIRY_SHARE = 0.002  # of the engine's time, for finding items that have expired
LOOK_BACK_MS = 60_000  # an item is looked for until this long after its withdrawal, as a list may have been in flight
POLL_SECONDS = 0.1
STOP_SECONDS = 0.5
RETRY_SECONDS = 5.0
REST_FACTOR = 2  # a sweep is followed by a rest this many times as long


class _Reasons(NamedTuple):
    withdrawals: int
    share: Share
    outdated_below: int
    engine: int  # its `id`


class Sweeper:
    def __init__(
        self,
        kafka: KafkaSettings,
        data_dir: Path,
        replica: Replica,
        profiles: Mapping[str, Profile],
        withdrawals: Callable[[], int],
        share: Callable[[], Share],
    ) -> None:
        """`profiles` is keyed by topic. `withdrawals` is cheap, and changes whenever a record may withdraw an item."""
        self.found: deque[list[str]] = deque()  # users whose lists must be sent again
        self.status = SweepStatus()
        self._kafka, self._folder, self._replica = kafka, data_dir.absolute() / "lists", replica
        self._withdrawals, self._share = withdrawals, share
        self._filtered = {topic: profile for topic, profile in profiles.items() if profile.filter}
        self._marks: dict[str, EditMark] = {}  # by topic
        self._handled: _Reasons | None = None  # what the last sweep dealt with
        self._swept: set[str] = set()
        self._moments: deque[Moment] = deque()  # at which withdrawn items were looked for
        self._expiry_check_at, self._census_at = 0.0, time.monotonic() + CENSUS_SECONDS
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sweeper", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._stopping.wait(CHECK_SECONDS):
            try:
                self._step()
            except Exception as error:  # whatever it is, lists must go on
                self.status.failures, self.status.error, self._handled = self.status.failures + 1, str(error), None
                unexpected = not isinstance(error, FreshrecallError)
                log.warning("a sweep for outdated lists failed, and will be repeated: %s", error, exc_info=unexpected)
                self._stopping.wait(RETRY_SECONDS)

    def _step(self) -> None:
        """Sweeps when an item may no longer be offered, when partitions move, after a rewind, and for a census."""
        started, replica, share = time.monotonic(), self._replica, self._share()
        reasons = _Reasons(self._withdrawals(), share, replica.corrections.outdated_below, id(replica.engine))
        handled, census = self._handled, started > self._census_at
        if not census and not (any(share.values()) and (reasons != handled or started > self._expiry_check_at)):
            return
        whole = handled is None or reasons[1:] != handled[1:]
        cpu, failing = time.thread_time(), {}
        items = self._withdrawn(whole or census)
        self._expiry_check_at = started + (time.thread_time() - cpu) / EXPIRY_SHARE
        for topic, profile in self._filtered.items():
            with replica.lock:
                found, self._marks[topic] = replica.engine.outdating(
                    profile, None if whole else self._marks[topic], now_ms()
                )
                shift = replica.seq_shift
            failing[topic] = {item: seq + shift for item, seq in found.items()}
        below = reasons.outdated_below if whole or census else 0
        if census or below or any(failing.values()) or (items and reasons != handled) or not items <= self._swept:
            self._sweep(SweepJob(self._kafka, str(self._folder), share, items, failing, below, census))
            self.status.time, self.status.seconds, self.status.error = time.time(), time.monotonic() - started, None
            if census:
                self._census_at = started + CENSUS_SECONDS
            self._stopping.wait(REST_FACTOR * self.status.seconds)
        self._handled, self._swept, self.status.error = reasons, items, None

    def _withdrawn(self, ever: bool) -> set[str]:
        """Ever, or lately. Should the sweep fail, the next is of all."""
        store, moments, items = self._replica.engine.store, self._moments, set[str]()
        moments.append(now := Moment(store.tick, now_ms()))
        while len(moments) > 1 and moments[1].ms < now.ms - LOOK_BACK_MS:
            moments.popleft()
        for start in range(0, store.items.used(), STEP_ROWS):
            with self._replica.lock:
                items |= withdrawn(store, now.ms, None if ever else moments[0], slice(start, start + STEP_ROWS))
        return items

    def _sweep(self, job: SweepJob) -> None:
        child: Child[FromSweep] = Child("freshrecall.streams.worker.sweep_process", FromSweep)
        try:
            child.send(job)
            while not self._stopping.is_set():
                found = child.receive(POLL_SECONDS)
                if isinstance(found, SweepEnd):
                    if found.error:
                        raise FreshrecallError(found.error)
                    return
                if isinstance(found, Listed):
                    with self._replica.lock:
                        known = self._replica.engine.known_users(found.users)
                    self.found.append(list(set(found.users).difference(known)))
                elif found:
                    self.found.append(found.users)
        except (EOFError, OSError):
            raise FreshrecallError("its process ended") from None
        finally:
            child.close()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(STOP_SECONDS)
