"""Makes a replica of one saved state, if the journal leads from it to the same model as on every other worker."""

from __future__ import annotations

import logging
from pathlib import Path

from msgspec import structs

from freshrecall.models.settings import ModelSettings
from freshrecall.models.version import MODEL_VERSION
from freshrecall.state.storage.saved import DamagedError, Saved
from freshrecall.state.storage.snapshots import read_snapshot, write_chunks
from freshrecall.state.tables.arrays import Arrays
from freshrecall.state.tables.inventory import digest_of
from freshrecall.streams.journal.ahead import OtherContent, Unfit, look_ahead
from freshrecall.streams.journal.entries import Rewind, Start
from freshrecall.streams.journal.header import StateHeader, open_state
from freshrecall.streams.journal.parts import rewound_bytes
from freshrecall.streams.journal.replica import Replica, refuse_later_model
from freshrecall.streams.journal.topic import Journal

log = logging.getLogger(__name__)


class Foreign(Unfit):
    """The state is from a file or from another journal, and this journal did not begin from it."""


def first_start(journal: Journal) -> tuple[StateHeader, Start] | None:
    """The journal's start, and the place just after it. The journal must still have its first offset."""
    for position, entry, checksum in journal.each(0, journal.end()):
        if isinstance(entry, Start):
            refuse_later_model(entry.model, f"The journal {journal.name}")
            header = StateHeader(model=entry.model, settings=entry.settings, journal=journal.id, offsets=entry.offsets)
            return structs.replace(header, position=position + 1, last_entry=checksum), entry
    return None


class Placing:
    """Its methods raise Unfit, or DamagedError."""

    def __init__(self, journal: Journal, scratch: Path) -> None:
        self._journal, self._scratch = journal, scratch

    def saved(self, saved: Saved, loaded: Replica | None = None) -> Replica | None:
        """None for an empty state from elsewhere. `loaded` is a replica of that very state, to spare reading it."""
        header, arrays = open_state(saved)
        refuse_later_model(header.model, "This worker's state")
        if self._journal.may_be(header.journal):
            try:
                return self.at(header, arrays, loaded)
            except OtherContent:
                if self._journal.is_surely(header.journal):
                    raise
        if self._journal.start() > 0:
            raise Foreign(
                "is from a file or from another journal, "
                f"and the start of the journal {self._journal.name} has left retention"
            )
        seed = loaded or Replica(header, arrays)
        if not seed.engine.seq:
            return None
        mine = Start(MODEL_VERSION, seed.engine.settings, seed.engine.seq, seed.engine.digest(), header.offsets)
        place, start = self._start(mine)
        # An older build took its digest of the state as it was stored, before any migration.
        if (start.seq, start.digest) != (mine.seq, digest_of(saved) if start.model < MODEL_VERSION else mine.digest):
            raise Foreign(f"is from a file or from another journal, but {self._began(start)}")
        level = logging.WARNING if header.journal else logging.INFO
        log.log(level, "the journal %s begins from this worker's %d records", self._journal.name, start.seq)
        place.corrections = header.corrections.in_a_new_journal()
        return self.at(place, None, seed)

    def nothing(self, settings: ModelSettings) -> Replica:
        """An empty model at the journal's start. `settings` count only if this begins the journal."""
        place, start = self._start(Start(MODEL_VERSION, settings, 0, "", {}))
        if start.seq:
            raise Unfit(f"is of no use, as {self._began(start)}")
        return self.at(place, None)

    def at(self, header: StateHeader, arrays: Arrays | None, loaded: Replica | None = None) -> Replica:
        """For a state of this journal. If a rewind lies ahead, its state is taken, and this one is not read."""
        ahead = look_ahead(self._journal, header)
        if ahead.missed:
            return self._rewound(*ahead.missed[-1])
        ahead.refuse_overrun()
        replica = loaded or Replica(ahead.header, arrays)
        replica.place(ahead.header, ahead.excluded)
        return replica

    def _rewound(self, position: int, rewind: Rewind) -> Replica:
        log.warning("taking up the rewind at journal offset %d", position)
        unusable = f"needs the state of the rewind at journal offset {position}"
        if rewind.position < self._journal.start():
            raise Unfit(f"{unusable}, which has left retention. `freshrecall skip {position}` cancels that rewind")
        try:
            write_chunks(self._scratch, rewound_bytes(self._journal, rewind, position))
            replica = self.at(*open_state(read_snapshot(self._scratch, f"in the journal {self._journal.name}")))
        except DamagedError as error:
            raise Unfit(f"{unusable}. {error}") from error
        finally:
            self._scratch.unlink(missing_ok=True)
        replica.stored = False
        return replica

    def _start(self, mine: Start) -> tuple[StateHeader, Start]:
        """Proposes `mine` if the journal has no start. Of workers that race, all accept the first."""
        while (found := first_start(self._journal)) is None:
            self._journal.append([mine])
        return found

    def _began(self, start: Start) -> str:
        origin = f"a loaded history of {start.seq:,} records" if start.seq else "nothing (an empty --data-dir can join)"
        return f"the journal {self._journal.name} began from {origin}"
