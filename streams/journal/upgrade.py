"""Takes a deployment from one model version to the next, so that every worker goes on from the same state.

Workers stop with checkpoints at different offsets. If each applied the rest of the journal with a new model, their
states would differ. So one of them does that, and writes the result into the journal for all to take:

1. It waits until no worker of the old version is in the consumer group.
2. It applies the rest of the journal to its own, migrated, state.
3. It appends an `Upgrade`. Older builds stop at that entry, and new workers wait for its writer.
4. It appends its state as a snapshot, in `StatePart`s. If it falls silent, another worker starts again from step 2.

The first snapshot to be complete counts, for its writer too. Until then, every worker keeps its old checkpoint.
"""

from __future__ import annotations

import logging
import shutil
import time
import uuid
from pathlib import Path

from freshrecall.models.version import MODEL_VERSION
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import Saved
from freshrecall.state.storage.snapshots import read_snapshot
from freshrecall.streams.journal.entries import StatePart, Upgrade
from freshrecall.streams.journal.follower import Follower
from freshrecall.streams.journal.parts import state_parts
from freshrecall.streams.journal.replica import Replica, refuse_later_model
from freshrecall.streams.journal.topic import Journal
from freshrecall.streams.kafka.cluster import retry_while_away
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.kafka.topics import group_id

log = logging.getLogger(__name__)

SILENCE_SECONDS = 30.0  # after which the worker that was writing its state counts as dead
LEAVING_SECONDS = 10.0  # for old workers to leave the group, on top of the session timeout
READ_SECONDS = 0.1


class Handover:
    """One worker's part in an upgrade."""

    def __init__(self, journal: Journal, follower: Follower) -> None:
        self._journal, self._cluster, self._follower, self._topic = journal, journal.cluster, follower, journal.name
        self._name = uuid.uuid4().hex[:16]
        self._position = 0  # the journal offset to look at next
        self._leader: str | None = None  # the worker whose state is awaited
        self._writers: set[str] = set()  # of an `Upgrade` to this version, after which no older worker can run

    def run(self, replica: Replica, store: Checkpoints) -> None:
        """Replaces the store's checkpoints with the state that the deployment agrees on."""
        log.warning("upgrading from model version %d to %d", replica.model, MODEL_VERSION)
        self._position = replica.position
        deadline = time.monotonic() + self._cluster.settings.session_timeout + LEAVING_SECONDS
        caught_up = False
        folder = store.folder / "upgrade.partial"
        shutil.rmtree(folder, ignore_errors=True)  # left by a crash
        folder.mkdir()
        try:
            while (snapshot := self._receive(folder)) is None:
                if self._leader == self._name:
                    log.info("writing this worker's state to the journal, for every worker to take")
                    replica.model = MODEL_VERSION
                    self._journal.append(state_parts(self._name, Saved.of(*replica.capture())))
                elif not self._writers and self._old_workers_are_running():
                    self._wait_for_them(replica.model, deadline)
                elif not caught_up:
                    self._catch_up(replica)
                    caught_up = True
                else:
                    self._journal.append([Upgrade(MODEL_VERSION, self._name)])
            store.save(read_snapshot(snapshot, f"in the journal {self._topic}"), replace=True)
        finally:
            shutil.rmtree(folder)

    def _old_workers_are_running(self) -> bool:
        members = retry_while_away(lambda: self._cluster.members(group_id(self._cluster.settings)))
        return members > 0

    def _wait_for_them(self, model: int, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise FreshrecallError(
                f"Workers of model version {model} are running, and this build has version {MODEL_VERSION}. "
                "Stop them all, then start the new ones: they keep what was learned. Nothing has been changed"
            )
        time.sleep(READ_SECONDS)

    def _catch_up(self, replica: Replica) -> None:
        for reads in self._journal.read(replica.position, self._journal.end()):
            replica.apply(reads)
            if replica.obstacle:
                raise FreshrecallError("A skip or a rewind came during the upgrade. Start the worker again")

    def _receive(self, folder: Path) -> Path | None:
        """Reads on until a snapshot is complete. None if the journal ends first, and no other worker is writing one."""
        end, heard = self._journal.end(), time.monotonic()
        self._follower.seek(self._position)
        while self._position < end or self._leader not in (None, self._name):
            for position, entry, _ in self._follower.read(READ_SECONDS):
                self._position, heard = position + 1, time.monotonic()
                if isinstance(entry, Upgrade):
                    self._note(entry)
                elif isinstance(entry, StatePart) and entry.writer in self._writers:
                    self._leader, path = entry.writer, folder / entry.writer.encode().hex()
                    with path.open("ab") as file:
                        file.write(entry.data)
                    if entry.last:
                        return path
            if not self._leader and time.monotonic() - heard > SILENCE_SECONDS:
                raise KafkaAway(f"Kafka has sent nothing of the journal {self._topic} for {SILENCE_SECONDS:.0f} s")
            if self._leader and time.monotonic() - heard > SILENCE_SECONDS:
                log.warning("the worker that was writing its state has fallen silent; taking over")
                self._leader = None
        return None

    def _note(self, upgrade: Upgrade) -> None:
        refuse_later_model(upgrade.model, f"The journal {self._topic}")
        if upgrade.model == MODEL_VERSION:
            self._writers.add(upgrade.writer)
            self._leader = self._leader or upgrade.writer
