"""Rebuilds the model without some records, and gives it to the running workers.

1. It finds the first entry that holds such a record, and the newest state from before that entry.
2. It applies the journal to that state, leaving those records out, and those of earlier rewinds.
3. It appends the result in `StatePart`s, and then a `Rewind`. Until that entry, nothing has changed.
4. At the `Rewind` each worker takes that state, and applies the entries that came meanwhile in the same way.
"""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from freshrecall.models.version import MODEL_VERSION
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.backups import Backups
from freshrecall.state.storage.saved import DamagedError, Saved
from freshrecall.state.storage.snapshots import read_snapshot
from freshrecall.state.tables.arrays import Arrays
from freshrecall.streams.journal.ahead import Unfit, look_ahead
from freshrecall.streams.journal.entries import Block, Rewind, Upgrade, Without
from freshrecall.streams.journal.exclusion import kept
from freshrecall.streams.journal.header import StateHeader, open_state
from freshrecall.streams.journal.parts import state_parts
from freshrecall.streams.journal.placing import first_start
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.journal.topic import Journal

CHASES = 3  # times that it applies what has come meanwhile, which leaves the workers little to apply again
AGAIN = "Nothing has changed. Run this again"


class Base(NamedTuple):
    """The state from which a rewind rebuilds."""

    name: str
    replica: Replica


def first_excluded(journal: Journal, without: Without) -> int | None:
    """The offset of the first entry that would lose records."""
    for position, entry, _ in journal.each(journal.start(), journal.end()):
        if isinstance(entry, Block) and kept(entry.records, without) != entry.records:
            return position
    return None


def newest_base(journal: Journal, backups: Backups | None, before: int, scratch: Path) -> Base:
    """The newest backup that has not applied the offset `before`, or else the journal's start."""
    causes = []
    for backup in backups.newest_first() if backups else ():
        if backups and backup.position <= before:
            try:
                with backups.opened(backup, scratch) as saved:
                    return Base(f"the backup {backup.name}", _placed(journal, *open_state(saved)))
            except (Unfit, DamagedError) as error:
                causes.append(f"The backup {backup.name} {error}" if isinstance(error, Unfit) else str(error))
    if journal.start() == 0 and (found := first_start(journal)) and not found[1].seq:
        return Base("the journal's start", _placed(journal, found[0], None))
    lack = f"No backup in {backups.shown} is" if backups else "backup.location is not set, so no backup is"
    raise FreshrecallError(
        ". ".join(
            [
                f"The first of those records is at journal offset {before}. {lack} known from before it, "
                "and the journal does not reach back to an empty model",
                *causes,
                "Name a snapshot with --from; what it has learned stays",
            ]
        )
    )


def named_base(journal: Journal, path: Path) -> Base:
    """A snapshot of this deployment, or the one that its journal began from."""
    header, arrays = open_state(read_snapshot(path))
    try:
        if journal.may_be(header.journal):
            return Base(str(path), _placed(journal, header, arrays))
        replica, found = Replica(header, arrays), journal.start() == 0 and first_start(journal)
        if not found or found[1].digest != replica.engine.digest():
            raise Unfit(f"is from another journal, and {journal.name} does not begin from it")
        found[0].corrections = header.corrections.in_a_new_journal()
        return Base(str(path), _placed(journal, found[0], None, replica))
    except Unfit as unfit:
        raise FreshrecallError(f"{path} {unfit}") from None


def _placed(journal: Journal, header: StateHeader, arrays: Arrays | None, loaded: Replica | None = None) -> Replica:
    if not journal.may_be(header.journal):
        raise Unfit("is from another journal")
    ahead = look_ahead(journal, header)
    ahead.refuse_overrun()
    for position, rewind in ahead.missed:
        if rewind.since < header.position:
            raise Unfit(f"has learned what the rewind at journal offset {position} left out")
    replica = loaded or Replica(ahead.header, arrays)
    replica.place(ahead.header, ahead.excluded)
    return replica


def rebuild(journal: Journal, replica: Replica, without: Without, progress: Callable[[float], None]) -> None:
    """Takes a base to the journal's end."""
    replica.excluded.append((sys.maxsize, without))
    first = replica.position
    for _ in range(CHASES):
        end = journal.end()
        for reads in journal.read(replica.position, end):
            replica.apply(reads)
            if replica.obstacle:
                raise FreshrecallError(f"Another rewind, or a skip, came meanwhile. {AGAIN}")
            replica.model = max([replica.model, *(e.model for _, e, _ in reads if isinstance(e, Upgrade))])
            progress((replica.position - first) / (end - first))
    if replica.model != MODEL_VERSION:
        raise FreshrecallError(
            f"The workers have model version {replica.model}, and this build has {MODEL_VERSION}. Upgrade them first"
        )


def hand_over(journal: Journal, replica: Replica, without: Without, since: int) -> int:
    """Gives the offset at which the workers take up the rebuilt state."""
    rewind = Rewind(uuid.uuid4().hex[:16], replica.position, since, without, list(replica.corrections.rewinds))
    before = deepcopy(replica.header())
    replica.corrections.rewinds.append(rewind.writer)
    journal.append(state_parts(rewind.writer, Saved.of(*replica.capture())))
    if journal.start() > rewind.position:
        raise FreshrecallError(
            f"The retention of {journal.name} has no room for a copy of the state. Raise it. {AGAIN}"
        )
    journal.append([rewind])
    for position, counting in look_ahead(journal, before).missed:
        if counting.writer == rewind.writer:
            return position
    raise FreshrecallError(f"Another rewind came first, so this one does not count. {AGAIN}")
