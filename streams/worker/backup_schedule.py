"""Decides when to take a backup, and does it from a thread.

Workers need no agreement on it. Each looks at the backups that are there, and all but the leader wait half as long
again, so a shared place gets one at a time and a worker with a folder of its own fills that.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from xxhash import xxh32_hexdigest

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.backup_settings import BackupSettings
from freshrecall.state.storage.backups import Backup, Backups
from freshrecall.state.storage.saved import Saved
from freshrecall.streams.journal.header import StateHeader, open_state
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.journal.topic import Journal
from freshrecall.streams.worker.status import BackupStatus

log = logging.getLogger(__name__)

STEP_SECONDS = 0.25
LOOK_SECONDS = 60.0  # at most, between listings, and between tries after a failure
LOOKS_PER_INTERVAL = 4
FOLLOWER_DELAY = 0.5  # of the interval


def lineage(state: Replica | StateHeader) -> str:
    """Changes with a new journal, an upgrade or a rewind, after which a backup is taken at once."""
    return xxh32_hexdigest(repr((state.journal, state.model, state.corrections.rewinds)).encode())


class BackupSchedule:
    def __init__(
        self,
        settings: BackupSettings,
        backups: Backups,
        journal: Journal,
        replica: Replica,
        snapshot: Callable[[], AbstractContextManager[Saved]],
        role: Callable[[], bool | None],
    ) -> None:
        """`role` says whether this worker leads, or None while its state is not fit to be kept."""
        self.status = BackupStatus(location=backups.shown)
        self._settings, self._backups, self._journal, self._replica = settings, backups, journal, replica
        self._snapshot, self._role = snapshot, role
        self._started = time.time()
        self._stopping = threading.Event()
        threading.Thread(target=self._run, name="backups", daemon=True).start()

    def _run(self) -> None:
        seen, look_at = None, 0.0
        while not self._stopping.wait(STEP_SECONDS):
            leads = self._role()
            if leads is None or ((leads, lineage(self._replica)) == seen and time.monotonic() < look_at):
                continue
            seen = leads, lineage(self._replica)
            try:
                self._look(leads)
                self.status.error = None
            except Exception as error:  # the worker goes on without
                self.status.failures, self.status.error = self.status.failures + 1, str(error)
                log.error("%s", error, exc_info=not isinstance(error, FreshrecallError))
            look_at = time.monotonic() + min(LOOK_SECONDS, self._settings.interval_seconds / LOOKS_PER_INTERVAL)

    def _look(self, leads: bool) -> None:
        ours = lineage(self._replica)
        newest = next((backup for backup in self._backups.newest_first() if backup.lineage == ours), None)
        if self._due(newest, leads):
            with self._snapshot() as saved:
                header = open_state(saved)[0]
                newest = self._backups.write(saved, header.position, lineage(header))
            self.status.written += 1
            log.info("backup written", extra={"backup": newest.name, "bytes": saved.nbytes})
            self._backups.prune(self._settings.keep)
        if newest:
            self.status.time, self.status.position = newest.time, newest.position

    def _due(self, newest: Backup | None, leads: bool) -> bool:
        interval = self._settings.interval_seconds
        due = self._started if newest is None else newest.time + interval
        if time.time() > due + (0 if leads else FOLLOWER_DELAY * interval):
            return True
        if not leads or newest is None:
            return False
        # A backup is of use only while the journal reaches back to it, and retention by size can come early.
        start = self._journal.start()
        return start > 0 and self._replica.position - newest.position > max(0, newest.position - start)

    def close(self) -> None:
        self._stopping.set()
