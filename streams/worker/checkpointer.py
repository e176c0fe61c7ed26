"""Decides when to checkpoint, and does it from a thread."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import Saved
from freshrecall.state.tables.arrays import Arrays
from freshrecall.streams.journal.engine_lock import many_readers
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.worker.settings import WorkerSettings
from freshrecall.streams.worker.status import CheckpointStatus

log = logging.getLogger(__name__)

IDLE_SECONDS = 600  # even an unchanged state is saved, which drops the old pages of forgotten users
RETRY_SECONDS = 10
CHECK_SECONDS = 0.1
CORE_SHARE, READERS_SHARE = 0.25, 0.06  # of a core, for a routine checkpoint, and for one beside many readers
REST_FACTOR = 2  # a large state takes long to save, so a checkpoint is followed by a rest this many times as long
BACKLOG_FACTOR = 5  # times as many records between checkpoints in a backlog, when learning matters more


class _Halt:
    """Keeps readers out too. A fork can hang if another thread is in NumPy's linear algebra."""

    def __init__(self, replica: Replica) -> None:
        self._applying, self._reading = replica.applying, replica.lock

    def __enter__(self) -> None:
        self._applying.acquire()
        self._reading.acquire()

    def __exit__(self, *exception: object) -> None:
        self._reading.release()
        self._applying.release()


class Checkpointer:
    def __init__(
        self, store: Checkpoints, replica: Replica, settings: WorkerSettings, busy: Callable[[], bool]
    ) -> None:
        self.status = CheckpointStatus(time=None if store.empty else time.time(), seq=replica.engine.seq)
        self._store, self._replica, self._settings, self._busy = store, replica, settings, busy
        self._position = replica.position
        self._tried = time.monotonic()
        self._stopping = threading.Event()
        self._saving, self._awaited = threading.Lock(), False
        threading.Thread(target=self._run, name="checkpoints", daemon=True).start()

    @property
    def unsaved(self) -> bool:
        return self._replica.position != self._position or not self._replica.stored

    def _run(self) -> None:
        while not self._stopping.wait(CHECK_SECONDS):
            if self._due():
                try:
                    self.save(routine=self._replica.stored)
                except Exception as error:  # the journal still has everything, so the worker goes on
                    log.error("%s", error, exc_info=not isinstance(error, FreshrecallError))

    def _due(self) -> bool:
        age = time.monotonic() - self._tried
        if self.status.error:
            return age > min(RETRY_SECONDS, self._settings.checkpoint_seconds)
        if self._replica.stored and age < min(REST_FACTOR * self.status.seconds, IDLE_SECONDS):
            return False
        records = self._settings.checkpoint_records * (BACKLOG_FACTOR if self._busy() else 1)
        return (
            not self._replica.stored
            or age > (self._settings.checkpoint_seconds if self.unsaved else IDLE_SECONDS)
            or self._replica.engine.seq - self.status.seq >= records
        )

    def _rest(self, worked: float) -> None:
        """Lists and readers go first, unless there is a backlog, or a stop or a snapshot is waiting."""
        if not (self._busy() or self._awaited):
            time.sleep(worked / CORE_SHARE - worked)
            if many_readers(self._replica.reads):
                time.sleep(worked / READERS_SHARE - worked / CORE_SHARE)

    def save(self, *, live: bool = True, routine: bool = False) -> None:
        """Learning goes on during most of a `live` save. Otherwise it waits throughout, which is less work."""
        replica, status = self._replica, self.status
        position = seq = 0

        def capture() -> tuple[bytes, Arrays]:
            nonlocal position, seq
            position, seq, replica.stored = replica.position, replica.engine.seq, True
            return replica.capture()

        self._awaited |= not routine
        with self._saving:
            self._awaited = False
            try:
                if live:
                    written = self._store.save_live(_Halt(replica), capture, self._rest if routine else None)
                else:
                    with replica.applying:
                        written = self._store.save(Saved.of(*capture()))
            except Exception as error:
                status.failures, status.error = status.failures + 1, str(error)
                replica.stored = False
                raise
            finally:
                self._tried = time.monotonic()
            self._position, status.seq, status.time, status.error = position, seq, time.time(), None
            status.seconds, status.pause, status.bytes = written.seconds, written.pause, written.bytes
            status.written += 1
        log.info("checkpoint written", extra={"seq": seq, "bytes": written.bytes, "seconds": round(written.seconds, 2)})

    def close(self) -> None:
        self._stopping.set()
        if self.unsaved or self._store.empty:
            self.save(live=False)
