"""Keeps Milvus in step with the engine's item vectors, from a thread that nothing waits for.

At a start and after any failure it gives a new writer every vector. That writes those that Milvus lacks, and deletes
all other rows.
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
from freshrecall.streams.milvus.link import WriterProcess
from freshrecall.streams.milvus.messages import Audit, Connect, DeleteStale, MilvusError, Write
from freshrecall.streams.milvus.settings import MilvusSettings

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine

log = logging.getLogger(__name__)

BATCH_ROWS = 1000  # taken from the engine under one hold of its lock
ROUND_SECONDS = 0.5  # an item that changes many times within this is written once
STEADY_SHARE = 0.25  # of the time, spent publishing once Milvus is complete
MAX_ROUND_SECONDS = 2.0  # the longest rest for the sake of that share
BUSY_SHARE = 0.03  # and while the worker has a backlog
AUDIT_SECONDS = 10.0
AUDIT_SHARE = 0.01  # counting a server's rows can be slow, so audits are spaced to take at most this
START_SECONDS = 120.0  # allowed for imports, on a machine where everything else goes first
SCAN_SECONDS = 1e-4  # allowed for each row that a start, a deletion of stale rows or an audit reads
HANDOVER_SECONDS = 10.0  # a rebalance shorter than this does not cost a full pass
MAX_RETRY_SECONDS = 30.0
STOP_SECONDS = 1.0
BUSY_POLL_SECONDS = 0.1
MAX_PREFIX = 200  # characters, in a collection's name


class MilvusStatus(Struct, kw_only=True):
    up: bool = False  # False only if Milvus is starting or failing
    uri: str | None = None
    collections: dict[str, str]  # by channel
    writing: bool = False  # a shared server is written by one worker
    complete: bool = False  # every item has been checked or written since the last start or failure
    behind_seconds: float = 0.0  # every change older than this is in Milvus
    upserted: int = 0
    deleted: int = 0
    errors: int = 0
    error: str | None = None
    pid: int | None = None  # of the writer's process


@dataclass
class _Pass:
    """One channel's pass over the engine's rows."""

    began: float
    taken: int = 0  # rows asked for since then
    rows: int = 0  # in the engine, as last counted
    complete: bool = False  # a pass has given the writer every item, and stale rows are deleted


def collection_name(prefix: str, channel: str) -> str:
    """Milvus takes only letters, digits and underscores. Prefixes that differ get names that differ."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix) or len(prefix) > MAX_PREFIX:
        prefix = f"_{re.sub('[^A-Za-z0-9]', '_', prefix[:MAX_PREFIX])}_{xxh32_hexdigest(prefix.encode())}"
    return f"{prefix}_{channel}"


class MilvusPublisher:
    """`busy` says whether the worker has a backlog, and `is_leader` whether it is the one that writes to a server."""

    def __init__(
        self,
        settings: MilvusSettings,
        data_dir: Path,
        prefix: str,
        engine: Engine,
        lock: AbstractContextManager[object],
        busy: Callable[[], bool] = lambda: False,
        is_leader: Callable[[], bool] = lambda: True,
    ) -> None:
        self._settings, self._folder = settings, Path(data_dir).absolute() / "milvus"
        self._engine, self._lock, self._busy = engine, lock, busy
        self._is_leader = is_leader if settings.uri else lambda: True
        self._dimensions = dict(engine.vector_channels) if settings.enabled else {}
        self._status = MilvusStatus(
            uri=settings.uri and re.sub(r"//.*@", "//", settings.uri),
            collections={channel: collection_name(prefix, channel) for channel in self._dimensions},
        )
        self._fresh_at = dict.fromkeys(self._dimensions, time.monotonic())  # changes before this are in Milvus
        self._port = 0
        self._keep = True  # what Milvus holds. A writer that fails before its first audit may have failed on that
        self._retry_seconds = 0.0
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
            self._thread.join(STOP_SECONDS)

    def status(self) -> MilvusStatus:
        behind = time.monotonic() - min(self._fresh_at.values()) if self._status.writing else 0.0
        return structs.replace(self._status, behind_seconds=round(behind, 3))

    def _run(self) -> None:
        status = self._status
        while not self._stopping.is_set():
            if not self._is_leader():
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
                    self._on_failure(error)
            finally:
                status.complete, status.pid = False, None
                if self._writer:
                    self._writer.close()
            self._stopping.wait(self._retry_seconds)

    def _on_failure(self, error: Exception) -> None:
        cause = str(error)
        for secret in filter(None, [self._settings.token, urlsplit(self._settings.uri or "").password]):
            cause = cause.replace(secret, "***")
        self._status.up, self._status.error = False, cause
        self._status.errors += 1
        self._retry_seconds = min(max(2 * self._retry_seconds, ROUND_SECONDS), MAX_RETRY_SECONDS)
        unexpected = not isinstance(error, MilvusError)
        log.warning("Milvus failed: %s. Trying again in %g s", cause, self._retry_seconds, exc_info=unexpected)

    def _publish(self, writer: WriterProcess) -> None:
        """Returns when the worker stops, or another has taken over."""
        status = self._status
        dimensions = {status.collections[channel]: size for channel, size in self._dimensions.items()}
        if self._stopping.is_set():
            return
        command, self._keep = Connect(self._settings, str(self._folder), self._port, dimensions, self._keep), False
        connected = writer.call(command, START_SECONDS + len(dimensions) * self._scan_timeout())
        self._port = connected.port
        if self._settings.uri is None:
            status.uri = f"http://127.0.0.1:{self._port}"
        status.up, status.error = True, None
        log.info("publishing vectors to Milvus", extra={"uri": status.uri, "rows": connected.inherited})
        with self._lock:
            for channel in self._dimensions:
                self._engine.mark_vectors_changed(channel)
        leader_at = time.monotonic()
        passes = {channel: _Pass(leader_at) for channel in self._dimensions}
        audit_at, pause = leader_at + AUDIT_SECONDS, 0.0
        waiting, worked = list(passes), 0.0  # the channels that this round has yet to finish, and its seconds so far
        while self._sleep(pause):
            began, pause = time.monotonic(), ROUND_SECONDS
            writer.check()
            if not self._is_leader():
                if began - leader_at > HANDOVER_SECONDS:
                    return
                continue
            waiting = [channel for channel in waiting if not self._write_changes(writer, channel, passes[channel])]
            leader_at = time.monotonic()
            pause, worked = 0.0, worked + leader_at - began
            if not waiting:
                rest = worked / STEADY_SHARE - worked if status.complete else 0.0
                pause, waiting, worked = min(max(rest, ROUND_SECONDS), MAX_ROUND_SECONDS), list(passes), 0.0
                status.complete = True
            if self._busy():
                self._sleep_while_busy((leader_at - began) / BUSY_SHARE)
            elif status.complete and leader_at > audit_at:
                audit_at = self._audit(writer)

    def _write_changes(self, writer: WriterProcess, channel: str, progress: _Pass) -> bool:
        """Writes one batch, and says whether it ended the channel's pass."""
        collection, taken_at = self._status.collections[channel], time.monotonic()
        with self._lock:
            changes = self._engine.changed_vectors(channel, BATCH_ROWS, now_ms())
            features = self._engine.features(changes.items, names) if (names := self._settings.features) else []
            # A short batch means that no more changes wait. The first pass cannot trust that: its batches include
            # unused rows, which give nothing, and ending it early would delete rows that are still to be written.
            drained = progress.complete and len(changes.items) + len(changes.removed) < BATCH_ROWS / 2
            # Rows come round robin, so once as many were asked for as there are, each has had its turn.
            progress.taken += BATCH_ROWS
            if not drained and progress.taken > progress.rows:
                progress.rows = self._row_bound()
            pass_ended = drained or progress.taken > progress.rows
        if changes.items or changes.removed:
            batch = Write(collection, changes.items, changes.vectors.tobytes(), changes.removed, features)
            result = writer.call(batch, self._settings.timeout)
            self._status.upserted += result.upserted
            self._status.deleted += result.deleted
        if pass_ended:
            if not progress.complete:
                self._status.deleted += writer.call(DeleteStale(collection), self._scan_timeout()).deleted
            self._fresh_at[channel] = taken_at if drained else progress.began
            progress.began, progress.taken, progress.complete = taken_at, 0, True
        return pass_ended

    def _audit(self, writer: WriterProcess) -> float:
        """Gives the time of the next."""
        began = time.monotonic()
        for collection in self._status.collections.values():
            writer.call(Audit(collection), self._scan_timeout())
        self._retry_seconds, self._keep = 0.0, True
        return began + max(AUDIT_SECONDS, (time.monotonic() - began) / AUDIT_SHARE)

    def _row_bound(self) -> int:
        """An upper bound on the item table's rows, counting those that eviction has freed."""
        stats = self._engine.stats()
        return stats.items + min(stats.evicted_items, self._engine.settings.max_items)

    def _scan_timeout(self) -> float:
        with self._lock:
            return self._settings.timeout + SCAN_SECONDS * self._engine.stats().items

    def _sleep(self, seconds: float) -> bool:
        """False if the publisher is stopping."""
        return not self._stopping.wait(seconds)

    def _sleep_while_busy(self, seconds: float) -> None:
        until = time.monotonic() + min(seconds, self._settings.timeout)
        while self._busy() and time.monotonic() < until and self._sleep(BUSY_POLL_SECONDS):
            pass
