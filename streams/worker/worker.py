"""A worker, as HTTP and the agent see it. Its work is done in the engine's thread, by a `Runner`."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from freshrecall.models.records import CandidateList
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import Saved
from freshrecall.streams.intake.link import IntakeLink
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.refused import RECENT_LETTERS, DeadLetter, NewDeadLetters
from freshrecall.streams.kafka.topics import topic_names
from freshrecall.streams.milvus.publisher import MilvusStatus
from freshrecall.streams.worker.context import WorkerContext
from freshrecall.streams.worker.settings import Configuration
from freshrecall.streams.worker.status import NotReadyError, WorkerStatus
from freshrecall.streams.worker.turns import Turns

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine
    from freshrecall.streams.journal.replica import Replica
    from freshrecall.streams.worker.pipeline import Pipeline
    from freshrecall.streams.worker.runner import Runner

T = TypeVar("T")

INTAKE_EXIT_SECONDS = 2.5  # a little more than the intake allows itself for leaving the group
FRESH_LAG_SECONDS, FRESH_LAG_POLL_SECONDS = 1.0, 0.002  # how long, and how often, /status waits for a new lag
INLINE_SECONDS = 0.003  # the event loop waits this long for the engine before it hands a call to a thread


class Worker:
    """`download(url, path)` saves a peer's snapshot. `change_settings` gives every worker these model settings.

    `preload` runs once the model is loaded and before the worker is ready: the time for slow imports.
    """

    def __init__(
        self,
        settings: Configuration,
        download: Callable[[str, Path], None],
        *,
        change_settings: bool = False,
        preload: Callable[[], None] = lambda: None,
    ) -> None:
        self.settings, self.kafka = settings, settings.kafka
        default, *named = settings.all_profiles()
        self.topics = topic_names(self.kafka, named)
        list_topics = {default: self.topics.candidates} | self.topics.profiles
        self.name = f"{socket.gethostname()}-{os.getpid()}"
        self.dead_letters: deque[DeadLetter] = deque(maxlen=RECENT_LETTERS)
        self.requests = 0
        self.failure: Exception | None = None
        profiles = {topic: settings.profile(name) for name, topic in list_topics.items()}
        self._context = WorkerContext(self.name, settings, self.topics, profiles, download, change_settings, preload)
        self._cluster = Cluster(self.kafka)
        self._store = Checkpoints(Path(settings.worker.data_dir))
        self._refused: Counter[str] = Counter()
        self._runner: Runner | None = None
        # With no reads on record, the engine's thread works in long slices and does not wait for the event loop.
        self._turns = Turns(
            lambda: bool(self._pipeline and self._pipeline.behind), lambda: self._replica().reads.clear()
        )
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Begins to finish, checkpoint and leave the group. `finished` tells when that is done."""
        self._context.stopping, self._context.activity = True, "stopping"

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self.stop()

    @property
    def stopping(self) -> bool:
        return self._context.stopping

    @property
    def finished(self) -> bool:
        # Before there is a pipeline there is nothing to save, and a compile or a connection attempt can take long.
        return not self._thread.is_alive() or (self.stopping and self._pipeline is None)

    @property
    def admitted(self) -> bool:
        """Whether it has caught up with the journal, and may take partitions."""
        return bool(self._pipeline and self._pipeline.admitted)

    @property
    def _pipeline(self) -> Pipeline | None:
        return self._runner.pipeline if self._runner else None

    def _run(self) -> None:
        try:
            with ExitStack() as parts:
                try:
                    intake = IntakeLink(self.kafka, self.settings.formats, self.topics, self.note_dead_letters)
                    parts.callback(intake.close, INTAKE_EXIT_SECONDS)
                    # This imports numba, which takes a second. The probes answer meanwhile.
                    from freshrecall.streams.worker.runner import Runner

                    self._runner = Runner(self._context, self._cluster, self._store)
                    self._runner.run(intake, parts)
                except Exception as error:
                    self.fail(error)  # now, so that a failure to close a part does not hide it
        except Exception as error:
            self.fail(error)

    def _replica(self) -> Replica:
        if self._runner is None or self._runner.replica is None or self.failure:
            raise NotReadyError(f"The worker is {self._context.activity}")
        return self._runner.replica

    async def call(self, function: Callable[[Engine], T], *, slow: bool = False) -> T:
        """Runs `function` under the engine's lock. A `slow` one, of more than a few ms, runs in a thread."""
        replica = self._replica()
        replica.reads.append(time.monotonic())
        if not slow and replica.lock.acquire(INLINE_SECONDS):
            try:
                return function(replica.engine)
            finally:
                replica.lock.release()

        def locked() -> T:
            with replica.lock:
                return function(replica.engine)

        return await asyncio.to_thread(locked)

    async def read(self, function: Callable[[Engine], T], *, begun: bool = False) -> T:
        """A `call` for a ranker, in its turn. Unless it is part of work that has `begun`, it may be refused."""
        async with self._turns.take(begun=begun):
            return await self.call(function)

    def numbered(self, lists: list[CandidateList]) -> list[CandidateList]:
        """For lists that were just made within a `call`: gives them the `seq` that rankers compare."""
        assert self._runner
        assert self._runner.replica
        return self._runner.replica.numbered(lists)

    def snapshot(self) -> AbstractContextManager[Saved]:
        self._replica()
        assert self._runner
        return self._runner.snapshot()

    def note_dead_letters(self, new: NewDeadLetters) -> None:
        self._refused.update(new.counts)
        self.dead_letters.extend(new.latest)

    def topic_id(self, name: str) -> str | None:
        return self._pipeline.watch.found[name].id if self._pipeline else None

    @property
    def recent_users(self) -> list[str]:
        return self._pipeline.recent_users if self._pipeline else []

    @property
    def unready(self) -> str | None:
        """Why it is not ready."""
        return self._context.activity if self._runner is None or self.stopping else self._runner.unready()

    def milvus_status(self) -> MilvusStatus | None:
        milvus = self._runner and self._runner.milvus
        return milvus.status() if milvus and self.settings.milvus.enabled else None

    async def fresh_status(self) -> WorkerStatus:
        """Waits briefly for the lag to be measured again, so that a lag of 0 covers all that was sent before."""
        if self._pipeline and self._pipeline.watch.broker_up:
            watch, asked = self._pipeline.watch, time.monotonic()
            watch.measure_now()
            while watch.inputs.measured < asked and time.monotonic() < asked + FRESH_LAG_SECONDS:
                await asyncio.sleep(FRESH_LAG_POLL_SECONDS)
        return self.status()

    def status(self) -> WorkerStatus:
        reason = self.unready
        status = WorkerStatus(
            name=self.name,
            ready=reason is None,
            reason=reason,
            healthy=self.failure is None,
            requests=self.requests,
            dead_letters=dict(self._refused),
        )
        if self._runner:
            self._runner.describe(status)
        return status
