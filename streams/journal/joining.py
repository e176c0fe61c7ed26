"""Where a worker looks for a state from which the journal leads to the same model as on every other worker."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from freshrecall.models.channels.registry import with_versions
from freshrecall.models.settings import ModelSettings
from freshrecall.models.version import MODEL_VERSION
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.backups import BackupError, Backups
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.database import REMEDY
from freshrecall.state.storage.saved import DamagedError, Saved
from freshrecall.state.storage.snapshots import read_snapshot
from freshrecall.streams.journal.ahead import Unfit
from freshrecall.streams.journal.follower import Follower
from freshrecall.streams.journal.header import open_state
from freshrecall.streams.journal.placing import Foreign, Placing
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.journal.topic import Journal
from freshrecall.streams.journal.upgrade import Handover
from freshrecall.streams.kafka.errors import KafkaAway

log = logging.getLogger(__name__)

PEER_TRIES = 3  # for an address that several workers share, when only some will do
FROM_PEER = "Start with --peer URL of a running worker, or `freshrecall restore` a recent snapshot"
FROM_NOTHING = (
    "If there is neither, stop all workers and delete the journal topic: the first to start begins a new one, "
    "from its checkpoint or else the newest backup"
)


class NeedsSnapshot(FreshrecallError):
    """No state was found from which the journal leads to the deployment's model."""


class Origins(NamedTuple):
    """Where states are to be had."""

    store: Checkpoints
    peers: Sequence[str]
    download: Callable[[str, Path], None]  # saves a peer's snapshot
    backups: Backups | None


class Loaded(NamedTuple):
    """A checkpoint that is in memory already."""

    header: bytes
    replica: Replica


class Joining:
    """Each method gives a replica that is in step with the journal, at some offset that the journal still has."""

    def __init__(self, journal: Journal, origins: Origins, settings: ModelSettings) -> None:
        self._journal, self._origins, self._settings = journal, origins, with_versions(settings)
        self._scratch, rewound = origins.store.folder / "incoming.partial", origins.store.folder / "rewind.partial"
        for left_by_a_crash in (self._scratch, rewound):
            left_by_a_crash.unlink(missing_ok=True)
        self._placing = Placing(journal, rewound)
        self._causes: list[str] = []  # why each state that was tried is of no use
        self._foreign = False  # the data folder holds a state that no other should replace unasked

    def join(self, follower: Follower, loaded: Loaded | None = None) -> Replica:
        replica = self._find(loaded)
        if replica.model == MODEL_VERSION:
            return replica
        Handover(self._journal, follower).run(replica, self._origins.store)
        del replica  # so that two are not in memory at once
        return self._find()

    def past_obstacle(self, replica: Replica) -> Replica:
        """For a running worker that has met a rewind, or the skip of an entry that it has applied."""
        try:
            return self._placing.at(replica.header(), None)
        except Unfit:
            return self._find()

    def heal(self, worker: str, sound: Collection[str]) -> Replica:
        """For a worker whose state differs from that of the `sound` ones."""
        self._causes, self._foreign = [], False
        replica = self._from_peers(sound) or self._from_backups(but=worker) or self._from_nothing()
        if replica is None or replica.model != MODEL_VERSION:
            raise NeedsSnapshot(". ".join([*self._causes, "Give this worker --peer URL of one that agrees"]))
        return replica

    def _find(self, loaded: Loaded | None = None) -> Replica:
        self._causes, self._foreign = [], False
        if replica := self._from_folder(loaded):
            return replica
        if self._journal.start() > 0:
            self._causes.append(f"The start of the journal {self._journal.name} has left retention")
            replica = self._from_peers() or self._from_backups()
        else:
            replica = self._from_backups() or self._from_nothing() or self._from_peers()
        if replica is None:
            empty = [f"{self._origins.store.folder} holds no checkpoint"] * self._origins.store.empty
            raise NeedsSnapshot(". ".join([*empty, *self._causes, FROM_PEER, FROM_NOTHING]))
        return replica

    def _from_folder(self, loaded: Loaded | None) -> Replica | None:
        store = self._origins.store

        def place(saved: Saved) -> Replica | None:
            try:
                return self._placing.saved(saved, loaded.replica if loaded and loaded.header == saved.header else None)
            except Unfit as unfit:
                self._foreign |= isinstance(unfit, Foreign)
                self._causes = self._causes or [f"The checkpoint in {store.folder} {unfit}"]
                return None

        try:
            replica = store.load(place)
        except DamagedError as error:
            self._causes.append(str(error).removesuffix(f". {REMEDY}"))
            return None
        if replica and self._causes:
            log.warning("%s; using the checkpoint before it", self._causes[0])
            replica.stored = False
        return replica

    def _from_peers(self, wanted: Collection[str] | None = None) -> Replica | None:
        """`wanted` names the workers whose state will do."""
        for peer in [*self._origins.peers] * (PEER_TRIES if wanted else 1):
            log.warning("asking %s for a snapshot", peer, extra={"causes": self._causes})
            try:
                self._origins.download(peer, self._scratch)
                header, arrays = open_state(read_snapshot(self._scratch))
                if not self._journal.may_be(header.journal):
                    raise FreshrecallError("it follows another journal")
                if wanted and header.worker not in wanted:
                    raise FreshrecallError("it is not one of the workers that agree")
                return _unstored(self._placing.at(header, arrays))
            except KafkaAway:
                raise
            except FreshrecallError as error:
                cause = f"No use from {peer}: {'its state ' * isinstance(error, Unfit)}{error}"
                self._causes += [cause] * (cause not in self._causes)
            finally:
                self._scratch.unlink(missing_ok=True)
        return None

    def _from_backups(self, but: str | None = None) -> Replica | None:
        """The newest that will do, unless the worker named in `but` wrote it."""
        if (backups := self._origins.backups) is None:
            return None
        try:
            for backup in backups.newest_first():
                try:
                    with backups.opened(backup, self._scratch) as saved:
                        wanted = but is None or open_state(saved)[0].worker != but
                        if wanted and (replica := self._placing.saved(saved)):
                            log.warning("going on from the backup %s", backup.name, extra={"causes": self._causes})
                            return _unstored(replica)
                except KafkaAway:
                    raise
                except FreshrecallError as error:
                    self._causes.append(f"The backup {backup.name} {error}" if isinstance(error, Unfit) else str(error))
        except BackupError as error:
            self._causes.append(str(error))
        return None

    def _from_nothing(self) -> Replica | None:
        """A new journal does not begin from nothing while there is a state that could not be read."""
        if self._foreign or self._journal.start() > 0 or (self._causes and self._journal.end() == 0):
            return None
        try:
            replica = self._placing.nothing(self._settings)
        except Unfit as unfit:
            self._causes.append(f"An empty model {unfit}")
            return None
        if self._causes:
            log.error("%s; rebuilding it from the journal", self._causes[0])
        return replica


def _unstored(replica: Replica) -> Replica:
    replica.stored = False
    return replica
