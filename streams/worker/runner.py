"""The engine's thread, from first to last: starts a worker's parts in order, runs the pipeline, and stops them."""

from __future__ import annotations

import gc
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from msgspec import structs

from freshrecall.models.channels.registry import with_versions
from freshrecall.models.engine import Engine
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.jit.threads import threads
from freshrecall.state.storage.backups import Backups
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.records import Records
from freshrecall.state.storage.saved import Saved
from freshrecall.streams.intake.link import IntakeLink
from freshrecall.streams.journal.differences import differences, only_defaults_moved
from freshrecall.streams.journal.entries import Configure, Rewind
from freshrecall.streams.journal.joining import Origins
from freshrecall.streams.journal.replica import BadEntry, Replica
from freshrecall.streams.journal.sources import shown_sources, source_records
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.milvus.publisher import MilvusPublisher
from freshrecall.streams.worker.backup_schedule import BackupSchedule
from freshrecall.streams.worker.checkpointer import Checkpointer
from freshrecall.streams.worker.context import WorkerContext
from freshrecall.streams.worker.pipeline import Pipeline
from freshrecall.streams.worker.starting import Joined, join
from freshrecall.streams.worker.status import WorkerStatus
from freshrecall.streams.worker.watch import Watch

log = logging.getLogger("freshrecall.streams.worker")

DRAIN_SECONDS = 3.0  # on stopping, for delivering what is owed; whoever gets the partitions does the rest
BEHIND_SECONDS = 10.0  # a worker this far behind the journal is not ready
HUNG_SECONDS = 300.0  # without a step of the pipeline, after which the worker is unhealthy
GC_THRESHOLD = 200_000  # lists that await the broker are many objects, and no cycles
CATCHING_UP, HEALING = "catching up with the journal", "replacing its model, which differs from the others'"


class Runner:
    """Other threads may read its public attributes, and call `unready`, `snapshot` and `describe`."""

    def __init__(self, context: WorkerContext, cluster: Cluster, store: Checkpoints) -> None:
        self.replica: Replica | None = None  # it can answer
        self.pipeline: Pipeline | None = None
        self.milvus: MilvusPublisher | None = None
        self._context, self._settings, self._cluster, self._store = context, context.settings, cluster, store
        self._alone = False  # it began without Kafka
        self._replacing = False
        self._schedule: BackupSchedule | None = None

    def run(self, intake: IntakeLink, parts: ExitStack) -> None:
        """`parts` stops what is started, in the reverse order of its callbacks."""
        threads.count = self._settings.worker.threads or threads.count
        Records.work_in(Path(self._settings.worker.data_dir) / "users")
        pipeline = self._assemble(intake, parts)
        try:
            self._serve(pipeline)
        except BadEntry as bad:
            found = pipeline.watch.found | pipeline.watch.input_topics
            sources = shown_sources(source_records(bad.blocks, found, self._context.topics.events))
            if bad.__cause__:
                log.error("an entry of the journal cannot be applied", exc_info=bad.__cause__)
            raise FreshrecallError(f"{bad}" + f". They are in {'; '.join(sources)}" * bool(sources)) from None

    def _assemble(self, intake: IntakeLink, parts: ExitStack) -> Pipeline:
        context, settings = self._context, self._settings
        backups = Backups(settings.backup.location, settings.kafka.prefix) if settings.backup.location else None
        origins = Origins(self._store, settings.worker.peers, context.download, backups)
        joined = join(self._cluster, context.topics, origins, settings.model, context.tell, self._serve_alone)
        replica, watch = joined.replica, Watch(self._cluster, context.topics, joined.found)
        self._prepare(replica)
        replica.worker = context.name

        pipeline = Pipeline(context, replica, joined.follower, watch, intake)
        parts.callback(pipeline.trail.close)
        self._checkpointer = Checkpointer(self._store, replica, settings.worker, lambda: pipeline.busy)
        parts.callback(self._checkpointer.close)
        parts.callback(intake.hang_up)
        parts.callback(pipeline.sweeper.close)
        parts.callback(self._stop_milvus)
        self._joined: Joined = joined
        self.replica, self.pipeline = replica, pipeline
        if backups:
            role = partial(self._backup_role, pipeline)
            self._schedule = BackupSchedule(settings.backup, backups, joined.journal, replica, self.snapshot, role)
            parts.callback(self._schedule.close)
        return pipeline

    def _prepare(self, replica: Replica) -> None:
        replica.engine.warm_up()
        self._context.preload()
        gc.freeze()  # collections then skip the modules' objects, which would pause every thread
        gc.set_threshold(GC_THRESHOLD)

    def _serve_alone(self, replica: Replica) -> None:
        self._prepare(replica)
        self.replica, self._alone = replica, True

    def _serve(self, pipeline: Pipeline) -> None:
        context = self._context
        context.tell(CATCHING_UP)
        self._run_until(pipeline, lambda: pipeline.current and pipeline.watch.inputs.measured > 0)
        self._agree_on_settings(pipeline)
        if not context.stopping:
            pipeline.admitted = True
            log.info("ready", extra={"seq": pipeline.replica.engine.seq, "journal_offset": pipeline.replica.position})
        while not context.stopping:  # each round has its own engine: new settings, or another state, make a new one
            self._serve_with(pipeline)
        pipeline.stopping = True
        deadline = time.monotonic() + DRAIN_SECONDS
        while not pipeline.finished and not pipeline.replica.obstacle and time.monotonic() < deadline:
            pipeline.step()

    def _run_until(self, pipeline: Pipeline, done: Callable[[], bool]) -> None:
        while not self._context.stopping and not done():
            if pipeline.replica.obstacle:
                self._pass_obstacle(pipeline)
            elif pipeline.heal_from:
                self._heal(pipeline, pipeline.heal_from)
            else:
                pipeline.step()

    def _agree_on_settings(self, pipeline: Pipeline) -> None:
        replica, mine = pipeline.replica, with_versions(self._settings.model)
        if self._context.stopping or not (change := differences(replica.engine.settings, mine)):
            return
        if not (self._context.change_settings or only_defaults_moved(replica.engine.settings, mine)):
            raise FreshrecallError(
                f"This worker's model settings differ from the deployment's ({change}). Use the deployment's, or "
                "start one worker with --change-settings to change them on all workers and keep what was learned"
            )
        self._context.tell("changing the model settings")
        # Settings that do not fit this state would stop every worker, so they are tried here first.
        Engine(mine, replica.engine.arrays()).warm_up()
        self._joined.journal.append([Configure(mine)])
        appended = time.monotonic()
        self._run_until(pipeline, lambda: pipeline.watch.caught_up > appended)

    def _serve_with(self, pipeline: Pipeline) -> None:
        """Runs the pipeline, and publishes the engine's vectors, until the engine is replaced or the worker stops."""
        settings, replica, engine = self._settings, pipeline.replica, pipeline.replica.engine
        place = Path(settings.worker.data_dir), settings.kafka.prefix
        self.milvus = MilvusPublisher(
            settings.milvus, *place, engine, replica.lock, lambda: pipeline.loaded, lambda: pipeline.leads
        )
        self.milvus.start()
        self._run_until(pipeline, lambda: replica.engine is not engine)
        if not self._context.stopping:
            self._stop_milvus()

    def _stop_milvus(self) -> None:
        if self.milvus:
            self.milvus.stop()

    def _pass_obstacle(self, pipeline: Pipeline) -> None:
        what = "a rewind" if isinstance(pipeline.replica.obstacle, Rewind) else "the skip of an entry that it applied"
        try:
            self._replace(pipeline, f"it has met {what}", partial(self._joined.joining.past_obstacle, pipeline.replica))
        except KafkaAway as away:
            log.error("%s", away)

    def _heal(self, pipeline: Pipeline, sound: set[str]) -> None:
        self._context.tell(HEALING)
        failure = None
        try:
            self._replace(
                pipeline, "its model has drifted", partial(self._joined.joining.heal, self._context.name, sound)
            )
        except (FreshrecallError, OSError) as error:
            failure = f"This worker cannot be healed, and goes on as it is. {error}"
            log.error("%s", failure)
        pipeline.agreement.healed(failure)
        pipeline.heal_from = None
        self._context.tell(CATCHING_UP)

    def _replace(self, pipeline: Pipeline, reason: str, find: Callable[[], Replica]) -> None:
        """The old model answers until the new one has caught up. The partitions are let go meanwhile."""
        journal, self._replacing = self._joined.journal, True
        try:
            pipeline.intake.restart(reason)
            fresh = find()
            fresh.engine.warm_up()
            for reads in journal.read(fresh.position, journal.end()):
                fresh.apply(reads)
                if self._context.stopping:
                    return
                if fresh.obstacle:
                    break
            pipeline.adopt(fresh)
            log.info("the model was replaced", extra={"seq": fresh.engine.seq, "journal_offset": fresh.position})
        finally:
            self._replacing, pipeline.stepped_at = False, time.monotonic()

    def _backup_role(self, pipeline: Pipeline) -> bool | None:
        unfit = not pipeline.admitted or pipeline.agreement.status.drifted or self._replacing or pipeline.stopping
        return None if unfit else pipeline.leads

    def unready(self) -> str | None:
        """Why it is not ready. A broker that is away is no reason: the model can still answer."""
        pipeline, activity = self.pipeline, self._context.activity
        if not (self._alone or (pipeline and pipeline.admitted)) or activity == HEALING:
            return activity
        return CATCHING_UP if pipeline and pipeline.trailing > BEHIND_SECONDS else None

    @contextmanager
    def snapshot(self) -> Iterator[Saved]:
        """Takes a checkpoint, and keeps it readable."""
        if self.pipeline:
            self._checkpointer.save()
        with self._store.newest() as saved:
            yield saved

    def describe(self, status: WorkerStatus) -> None:
        if pipeline := self.pipeline:
            pipeline.describe(status)
            status.healthy &= self._replacing or time.monotonic() - pipeline.stepped_at < HUNG_SECONDS
            status.checkpoint = structs.replace(self._checkpointer.status, unsaved=self._checkpointer.unsaved)
            status.backup = structs.replace(self._schedule.status) if self._schedule else None
            status.weaknesses = [*self._joined.weaknesses, *pipeline.watch.absent]
