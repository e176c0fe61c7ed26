"""How a starting worker finds a state from which the journal leads to the same model as on every other worker."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from freshrecall.models.channels.registry import with_versions
from freshrecall.models.settings import ModelSettings
from freshrecall.models.version import MODEL_VERSION
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import DamagedError
from freshrecall.state.storage.snapshots import read_snapshot
from freshrecall.state.tables.inventory import digest_of
from freshrecall.streams.journal.entries import Start
from freshrecall.streams.journal.follower import Follower
from freshrecall.streams.journal.header import StateHeader, open_state
from freshrecall.streams.journal.replica import Replica, refuse_later_model
from freshrecall.streams.journal.upgrade import Handover
from freshrecall.streams.kafka.cluster import Cluster, retry_while_away

log = logging.getLogger(__name__)

SILENCE_SECONDS = 120  # without an entry, after which the search for the journal's start fails
READ_SECONDS = 0.1
FROM_PEER = "Start with --peer URL of a running worker, or `freshrecall restore` a recent snapshot"
FROM_NOTHING = "If there is neither, stop all workers and delete the journal topic: the first to start begins a new one"


class NeedsSnapshot(FreshrecallError):
    """The data folder and the journal together do not give the deployment's model."""


class Joining:
    def __init__(
        self, cluster: Cluster, follower: Follower, topic: str, topic_id: str, settings: ModelSettings
    ) -> None:
        self._cluster, self._follower, self._settings = cluster, follower, with_versions(settings)
        self._topic, self._topic_id = topic, topic_id

    def join(self, store: Checkpoints, peers: Sequence[str], download: Callable[[str, Path], None]) -> Replica:
        """A replica that is in step with the journal, at some position that the journal still has."""
        replica = self._find(store, peers, download)
        if replica.model == MODEL_VERSION:
            return replica
        Handover(self._cluster, self._follower, self._topic).run(replica, store)
        del replica  # so that two are not in memory at once
        return self._find(store, peers, download)

    def _find(self, store: Checkpoints, peers: Sequence[str], download: Callable[[str, Path], None]) -> Replica:
        try:
            return self._from_folder(store)
        except NeedsSnapshot as need:
            causes = [str(need)]
        for peer in peers:
            log.warning("asking %s for a snapshot. %s", peer, causes[0])
            try:
                self._fetch_snapshot(peer, store, download)
                return self._from_folder(store)
            except FreshrecallError as error:
                causes.append(f"No use from {peer}: {error}")
        raise FreshrecallError(". ".join([*causes, FROM_PEER, FROM_NOTHING]))

    def _fetch_snapshot(self, peer: str, store: Checkpoints, download: Callable[[str, Path], None]) -> None:
        path = store.folder / "peer.partial"
        try:
            download(peer, path)
            saved = read_snapshot(path)
            if open_state(saved)[0].journal != self._topic_id:
                raise FreshrecallError("it follows another journal")
            store.save(saved, replace=True)
        finally:
            path.unlink(missing_ok=True)

    def _from_folder(self, store: Checkpoints) -> Replica:
        """Its checkpoint if that belongs to this journal, and otherwise the journal's start."""
        damage = None
        try:
            replica = store.load(Replica.load)
        except DamagedError as error:
            replica, damage = None, error
        (low,) = retry_while_away(lambda: self._cluster.offsets([(self._topic, 0)], earliest=True))
        (high,) = retry_while_away(lambda: self._cluster.offsets([(self._topic, 0)]))
        if replica and replica.journal == self._topic_id:
            if not low <= replica.position <= high:
                raise NeedsSnapshot(
                    f"The checkpoint in {store.folder} is at journal offset {replica.position}, but {self._topic} "
                    f"now holds offsets {low} to {high}"
                )
            return replica
        have = f"The checkpoint in {store.folder} is damaged" if damage else f"{store.folder} holds no checkpoint"
        if replica:
            have = f"{store.folder} holds a state from a file or from another journal"
        if low > 0:
            raise NeedsSnapshot(f"{have}, and the start of the journal {self._topic} has left retention")
        if damage and high == 0:
            raise damage
        replica = self._from_start(store, replica, have)
        if damage:
            log.error("%s; rebuilding it from the journal", have)
        return replica

    def _from_start(self, store: Checkpoints, seed: Replica | None, have: str) -> Replica:
        """`seed` is a state from elsewhere, which a new journal begins from. `have` describes the data folder."""
        seed = seed if seed and seed.engine.seq else None
        mine = Start(MODEL_VERSION, self._settings, 0, "", {})
        if seed:
            mine = Start(MODEL_VERSION, seed.engine.settings, seed.engine.seq, seed.engine.digest(), seed.offsets)
        position, start = self._first_start(mine)
        refuse_later_model(start.model, f"The journal {self._topic}")
        # An older build took its digest of the state as it was stored, before any migration.
        digest = store.load(digest_of) if seed and start.model < MODEL_VERSION else mine.digest
        if (start.seq, start.digest) != (mine.seq, digest):
            began = (
                f"a loaded history of {start.seq:,} records" if start.seq else "nothing (an empty --data-dir can join)"
            )
            raise NeedsSnapshot(f"{have}, but the journal {self._topic} began from {began}")
        if seed:
            level = logging.WARNING if seed.journal else logging.INFO
            log.log(level, "the journal %s begins from this worker's %d records", self._topic, start.seq)
        replica = seed or Replica(StateHeader(settings=start.settings))
        replica.model = start.model
        replica.journal, replica.position, replica.offsets = self._topic_id, position + 1, dict(start.offsets)
        return replica

    def _first_start(self, mine: Start) -> tuple[int, Start]:
        """Proposes `mine` if the journal has no start. Of workers that race, all accept the first."""
        (high,) = retry_while_away(lambda: self._cluster.offsets([(self._topic, 0)]))
        self._follower.seek(0)
        position, proposed, heard = -1, False, time.monotonic()
        while time.monotonic() - heard < SILENCE_SECONDS:
            if position + 1 >= high and not proposed:
                self._follower.append([mine])
                proposed = True
            for position, entry in self._follower.read(READ_SECONDS):
                if isinstance(entry, Start):
                    return position, entry
                heard = time.monotonic()
        raise FreshrecallError(f"Cannot read the start of the journal {self._topic}. Check the broker")
