"""Keeps Milvus in step with the engine's item vectors, from a thread that nothing waits for.

Any failure has one cure: start a new writer, write every vector, and delete the rows that it did not write.
"""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec import Struct, structs
from xxhash import xxh32_hexdigest

from freshrecall.streams.clock import now_ms
from freshrecall.streams.milvus.link import Audit, Connect, MilvusError, Sweep, Write, WriterProcess
from freshrecall.streams.milvus.settings import MilvusSettings

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine

log = logging.getLogger(__name__)

BATCH = 1000  # rows taken from the engine under one hold of its lock
ROUND_SECONDS = 0.5  # an item that changes many times within this is written once
BUSY_SHARE = 0.03  # of the time, spent publishing while the worker has a backlog
AUDIT_SECONDS = 10.0
AUDIT_SHARE = 0.01  # counting a large collection is slow, so audits are spaced to take at most this
START_SECONDS = 120.0  # allowed for imports, on a machine where everything else goes first
SCAN_SECONDS = 1e-4  # allowed for each row that a sweep or an audit reads
HANDOVER_SECONDS = 10.0  # a rebalance shorter than this does not cost a full pass
MAX_RETRY_SECONDS = 30.0


class MilvusStatus(Struct, kw_only=True):
    up: bool = False  # False only if Milvus is starting or failing
    uri: str | None = None
    collections: dict[str, str]  # by channel
    writing: bool = False  # a shared server is written by one worker
    complete: bool = False  # every item has been written since the last start or failure
    behind_seconds: float = 0.0  # every change older than this is in Milvus
    upserted: int = 0
    deleted: int = 0
    errors: int = 0
    error: str | None = None
    pid: int | None = None  # of the writer's process


@dataclass
class _Lap:
    """One channel's pass over the engine's rows."""

    began: float
    taken: int = 0
    rows: int = 0  # as last counted
    swept: bool = False


def collection_name(prefix: str, channel: str) -> str:
    """Milvus takes only letters, digits and underscores. Prefixes that differ get names that differ."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,199}", prefix):
        prefix = f"_{re.sub('[^A-Za-z0-9]', '_', prefix[:200])}_{xxh32_hexdigest(prefix.encode())}"
    return f"{prefix}_{channel}"


class MilvusPublisher:
    """`busy` says whether the worker has a backlog, and `leads` whether it is the one that writes to a server."""

    def __init__(
        self,
        settings: MilvusSettings,
        data_dir: Path,
        prefix: str,
        engine: Engine,
        lock: AbstractContextManager[object],
        busy: Callable[[], bool] = lambda: False,
        leads: Callable[[], bool] = lambda: True,
    ) -> None:
        self._settings, self._folder = settings, Path(data_dir).absolute() / "milvus"
        self._engine, self._lock, self._busy = engine, lock, busy
        self._leads = leads if settings.uri else lambda: True
        self._dimensions = dict(engine.vector_channels) if settings.enabled else {}
        self._status = MilvusStatus(
            uri=settings.uri and re.sub(r"//.*@", "//", settings.uri),
            collections={channel: collection_name(prefix, channel) for channel in self._dimensions},
        )
        self._fresh_at = dict.fromkeys(self._dimensions, time.monotonic())
        self._port = 0
        self._retry = 0.0
        self._writer: WriterProcess | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="milvus", daemon=True)

    def start(self) -> None:
        if self._dimensions:
            self._thread.start()
        else:
            self._status.up = self._status.complete = True  # there is nothing to publish

    def stop(self) -> None:
        self._stopping.set()
        if writer := self._writer:
            writer.kill()
        if self._thread.is_alive():
            self._thread.join(1)

    def status(self) -> MilvusStatus:
        behind = time.monotonic() - min(self._fresh_at.values()) if self._status.writing else 0.0
        return structs.replace(self._status, behind_seconds=round(behind, 3))

    def _run(self) -> None:
        status = self._status
        while not self._stopping.is_set():
            if not self._leads():
                status.up, status.writing, status.error = True, False, None
                self._stopping.wait(ROUND_SECONDS)
                self._fresh_at = dict.fromkeys(self._dimensions, time.monotonic())
                continue
            status.up, status.writing = False, True
            try:
                self._writer = WriterProcess()
                status.pid = self._writer.pid
                self._publish(self._writer)
            except Exception as error:  # whatever it is, lists must go on
                if not self._stopping.is_set():
                    self._note(error)
            finally:
                status.complete, status.pid = False, None
                if self._writer:
                    self._writer.close()
            self._stopping.wait(self._retry)

    def _note(self, error: Exception) -> None:
        cause = str(error)
        for secret in filter(None, [self._settings.token, urlsplit(self._settings.uri or "").password]):
            cause = cause.replace(secret, "***")
        self._status.up, self._status.error = False, cause
        self._status.errors += 1
        self._retry = min(max(2 * self._retry, ROUND_SECONDS), MAX_RETRY_SECONDS)
        unexpected = not isinstance(error, MilvusError)
        log.warning("Milvus failed: %s. Trying again in %g s", cause, self._retry, exc_info=unexpected)

    def _publish(self, writer: WriterProcess) -> None:
        """Returns when the worker stops, or another has taken over."""
        status = self._status
        dimensions = {status.collections[channel]: size for channel, size in self._dimensions.items()}
        if self._stopping.is_set():
            return
        order = Connect(self._settings, str(self._folder), self._port, dimensions)
        self._port = writer.ask(order, START_SECONDS + self._settings.timeout).port
        if self._settings.uri is None:
            status.uri = f"http://127.0.0.1:{self._port}"
        status.up, status.error = True, None
        log.info("publishing vectors to Milvus", extra={"uri": status.uri})
        with self._lock:
            for channel in self._dimensions:
                self._engine.mark_vectors_changed(channel)
        led_at = time.monotonic()
        laps = {channel: _Lap(led_at) for channel in self._dimensions}
        audit_at, pause = led_at + AUDIT_SECONDS, 0.0
        while self._rest(pause):
            began, pause = time.monotonic(), ROUND_SECONDS
            writer.check()
            if not self._leads():
                if began - led_at > HANDOVER_SECONDS:
                    return
                continue
            drained = [self._write_changes(writer, channel, lap) for channel, lap in laps.items()]
            led_at = time.monotonic()
            status.complete = all(lap.swept for lap in laps.values())
            pause = 0.0 if not all(drained) else ROUND_SECONDS
            if self._busy():
                self._rest_while_busy((led_at - began) / BUSY_SHARE)
            elif status.complete and led_at > audit_at:
                audit_at = self._audit(writer)

    def _write_changes(self, writer: WriterProcess, channel: str, lap: _Lap) -> bool:
        """Writes one batch, and says whether it was the last that waited."""
        collection, taken_at = self._status.collections[channel], time.monotonic()
        with self._lock:
            changes = self._engine.changed_vectors(channel, BATCH, now_ms())
            # Unused rows count towards a batch and give nothing, so a short batch proves too little for a sweep.
            drained = lap.swept and len(changes.items) + len(changes.removed) < BATCH / 2
            # Rows come round robin, so once as many were asked for as there are, each has had its turn.
            lap.taken += BATCH
            if not drained and lap.taken > lap.rows:
                lap.rows = self._row_bound()
            lapped = drained or lap.taken > lap.rows
        if changes.items or changes.removed:
            batch = Write(collection, changes.items, changes.vectors.tobytes(), changes.removed)
            reply = writer.ask(batch, self._settings.timeout)
            self._status.upserted += reply.upserted
            self._status.deleted += reply.deleted
        if lapped:
            if not lap.swept:
                writer.ask(Sweep(collection), self._scan_timeout())
            self._fresh_at[channel] = taken_at if drained else lap.began
            lap.began, lap.taken, lap.swept = taken_at, 0, True
        return drained

    def _audit(self, writer: WriterProcess) -> float:
        """Gives the time of the next."""
        began = time.monotonic()
        for collection in self._status.collections.values():
            writer.ask(Audit(collection), self._scan_timeout())
        self._retry = 0.0
        return began + max(AUDIT_SECONDS, (time.monotonic() - began) / AUDIT_SHARE)

    def _row_bound(self) -> int:
        """No fewer than the item table's rows, with those that eviction has freed."""
        stats = self._engine.stats()
        return stats.items + min(stats.evicted_items, self._engine.settings.max_items)

    def _scan_timeout(self) -> float:
        with self._lock:
            return self._settings.timeout + SCAN_SECONDS * self._engine.stats().items

    def _rest(self, seconds: float) -> bool:
        return not self._stopping.wait(seconds)

    def _rest_while_busy(self, seconds: float) -> None:
        until = time.monotonic() + min(seconds, self._settings.timeout)
        while self._busy() and time.monotonic() < until and self._rest(0.1):
            pass
