"""A worker: starts the parts in order, runs the pipeline in a thread, and is what HTTP and the agent talk to."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import structs

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import Saved
from freshrecall.streams.intake.link import IntakeLink
from freshrecall.streams.journal.entries import Configure
from freshrecall.streams.journal.follower import Follower
from freshrecall.streams.kafka.cluster import Cluster, retry_while_away
from freshrecall.streams.kafka.refused import RECENT_LETTERS, DeadLetter, NewDeadLetters
from freshrecall.streams.kafka.topics import topic_names
from freshrecall.streams.milvus.publisher import MilvusPublisher, MilvusStatus
from freshrecall.streams.worker.settings import Configuration
from freshrecall.streams.worker.status import NotReadyError, WorkerStatus
from freshrecall.streams.worker.watch import Watch

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine
    from freshrecall.streams.journal.replica import Replica
    from freshrecall.streams.worker.checkpointer import Checkpointer
    from freshrecall.streams.worker.pipeline import Pipeline

log = logging.getLogger("freshrecall.streams.worker")
T = TypeVar("T")

CONNECT_SECONDS = 30.0
DRAIN_SECONDS = 3.0  # on stopping, for delivering what is owed; whoever gets the partitions does the rest
BEHIND_SECONDS = 10.0  # a worker this far behind the journal is not ready
HUNG_SECONDS = 300.0  # without a step of the pipeline, after which the worker is unhealthy
INTAKE_EXIT_SECONDS = 2.5  # a little more than the intake allows itself for leaving the group
FRESH_LAG_SECONDS, FRESH_LAG_POLL_SECONDS = 1.0, 0.002  # how long, and how often, /status waits for a new lag
GC_THRESHOLD = 200_000  # lists that await the broker are many objects, and no cycles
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
        self._profiles = {topic: settings.profile(name) for name, topic in list_topics.items()}
        self._download, self._change_settings, self._preload = download, change_settings, preload
        self._cluster = Cluster(self.kafka)
        self._store = Checkpoints(Path(settings.worker.data_dir))
        self._refused: Counter[str] = Counter()
        self._activity = "starting"
        self.stopping = False
        self._pipeline: Pipeline | None = None
        self._checkpointer: Checkpointer | None = None
        self._milvus: MilvusPublisher | None = None
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Begins to finish, checkpoint and leave the group. `finished` tells when that is done."""
        self.stopping, self._activity = True, "stopping"

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self.stop()

    @property
    def finished(self) -> bool:
        # Before there is a pipeline there is nothing to save, and a compile or a connection attempt can take long.
        return not self._thread.is_alive() or (self.stopping and self._pipeline is None)

    def _run(self) -> None:
        try:
            with ExitStack() as parts:
                try:
                    self._serve(self._assemble(parts))
                except Exception as error:
                    self.fail(error)  # now, so that a failure to close a part does not hide it
        except Exception as error:
            self.fail(error)

    def _assemble(self, parts: ExitStack) -> Pipeline:
        """Starts the parts. `parts` stops them, in the reverse order of its callbacks."""
        settings, topics, cluster = self.settings, self.topics, self._cluster
        intake = IntakeLink(self.kafka, settings.fields, topics, self.note_dead_letters)
        parts.callback(intake.close, INTAKE_EXIT_SECONDS)
        self._activity = "connecting to Kafka"
        cluster.connect(CONNECT_SECONDS)
        found = retry_while_away(lambda: cluster.create_missing(topics))
        for topic in cluster.uncompacted(self._profiles):
            log.warning("the topic %s is not compacted, so lists will expire; set cleanup.policy=compact", topic)
        watch, follower = Watch(cluster, topics, found), Follower(self.kafka, topics.journal)

        self._activity = "loading the model; the first start compiles its kernels, which takes a minute or two"
        log.info("%s", self._activity)
        # These import numba, which takes a second. The probes answer meanwhile.
        from freshrecall.streams.journal.joining import Joining
        from freshrecall.streams.worker.checkpointer import Checkpointer
        from freshrecall.streams.worker.pipeline import Pipeline

        joining = Joining(cluster, follower, topics.journal, found[topics.journal].id, settings.model)
        replica = joining.join(self._store, settings.worker.peers, self._download)
        replica.engine.warm_up()
        self._preload()
        gc.freeze()  # collections then skip the modules' objects, which would pause every thread
        gc.set_threshold(GC_THRESHOLD)

        pipeline = Pipeline(self.kafka, settings.worker, topics, self._profiles, replica, follower, watch, intake)
        self._checkpointer = Checkpointer(self._store, replica, settings.worker, lambda: pipeline.busy)
        parts.callback(self._checkpointer.close)
        parts.callback(intake.hang_up)
        parts.callback(pipeline.sweeper.close)
        parts.callback(self._stop_milvus)
        self._pipeline, self._follower = pipeline, follower
        return pipeline

    def _serve(self, pipeline: Pipeline) -> None:
        self._activity = "catching up with the journal"
        self._run_until(pipeline, lambda: pipeline.current and pipeline.watch.measured > 0)
        self._agree_on_settings(pipeline)
        if not self.stopping:
            pipeline.admitted = True
            log.info("ready", extra={"seq": pipeline.replica.engine.seq, "journal_offset": pipeline.replica.position})
        while not self.stopping:  # each round has its own engine: a change of settings makes a new one
            self._serve_with(pipeline, pipeline.replica.engine)
        pipeline.stopping = True
        deadline = time.monotonic() + DRAIN_SECONDS
        while not pipeline.intake.finished and time.monotonic() < deadline:
            pipeline.step()

    def _run_until(self, pipeline: Pipeline, done: Callable[[], bool]) -> None:
        while not self.stopping and not done():
            pipeline.step()

    def _agree_on_settings(self, pipeline: Pipeline) -> None:
        from freshrecall.models.channels.registry import with_versions
        from freshrecall.models.engine import Engine
        from freshrecall.streams.journal.replica import differences

        replica, mine = pipeline.replica, with_versions(self.settings.model)
        if self.stopping or not (change := differences(replica.engine.settings, mine)):
            return
        if not self._change_settings:
            raise FreshrecallError(
                f"This worker's model settings differ from the deployment's ({change}). Use the deployment's, or "
                "start one worker with --change-settings to change them on all workers and keep what was learned"
            )
        self._activity = "changing the model settings"
        Engine(mine).warm_up()  # settings that cannot be built would stop every worker, so they are tried here first
        self._follower.append([Configure(mine)])
        appended = time.monotonic()
        self._run_until(pipeline, lambda: pipeline.watch.caught_up > appended)

    def _serve_with(self, pipeline: Pipeline, engine: Engine) -> None:
        """Runs the pipeline, and publishes this engine's vectors, until it is replaced or the worker stops."""

        def is_leader() -> bool:
            return (self.topics.events, 0) in pipeline.intake.owned

        settings, replica = self.settings, pipeline.replica
        folder = Path(settings.worker.data_dir)
        self._milvus = MilvusPublisher(
            settings.milvus, folder, self.kafka.prefix, engine, replica.lock, lambda: pipeline.loaded, is_leader
        )
        self._milvus.start()
        self._run_until(pipeline, lambda: replica.engine is not engine)
        if not self.stopping:
            self._stop_milvus()

    def _stop_milvus(self) -> None:
        if self._milvus:
            self._milvus.stop()

    def _replica(self) -> Replica:
        if self._pipeline is None or self.failure:
            raise NotReadyError(f"The worker is {self._activity}")
        return self._pipeline.replica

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

    @contextmanager
    def snapshot(self) -> Iterator[Saved]:
        """Takes a checkpoint, and keeps it readable."""
        self._replica()
        assert self._checkpointer
        self._checkpointer.save()
        with self._store.newest() as saved:
            yield saved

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
        """Why it is not ready. A broker that is away is no reason: the model can still answer."""
        pipeline = self._pipeline
        if pipeline is None or not pipeline.admitted or self.stopping or self.failure:
            return self._activity
        return "catching up with the journal" if pipeline.trailing > BEHIND_SECONDS else None

    def milvus_status(self) -> MilvusStatus | None:
        return self._milvus.status() if self._milvus and self.settings.milvus.enabled else None

    async def fresh_status(self) -> WorkerStatus:
        """Waits briefly for the lag to be measured again, so that a lag of 0 covers all that was sent before."""
        if self._pipeline and self._pipeline.watch.broker_up:
            watch, asked = self._pipeline.watch, time.monotonic()
            watch.measure_now()
            while watch.measured < asked and time.monotonic() < asked + FRESH_LAG_SECONDS:
                await asyncio.sleep(FRESH_LAG_POLL_SECONDS)
        return self.status()

    def status(self) -> WorkerStatus:
        reason, pipeline, checkpointer = self.unready, self._pipeline, self._checkpointer
        status = WorkerStatus(
            name=self.name,
            ready=reason is None,
            reason=reason,
            healthy=self.failure is None,
            requests=self.requests,
            dead_letters=dict(self._refused),
        )
        if pipeline and checkpointer:
            pipeline.describe(status)
            status.healthy = status.healthy and time.monotonic() - pipeline.stepped_at < HUNG_SECONDS
            status.checkpoint = structs.replace(checkpointer.status, unsaved=checkpointer.unsaved)
        return status
