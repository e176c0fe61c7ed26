"""Whether the journal leads on from a saved state, and the skips and rewinds that lie ahead of it."""

from __future__ import annotations

from copy import deepcopy
from typing import NamedTuple

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.journal.entries import Rewind, Skip, Without
from freshrecall.streams.journal.header import StateHeader
from freshrecall.streams.journal.topic import Journal


class Unfit(FreshrecallError):
    """The journal does not lead from this state to the deployment's. The text follows the state's name."""


class OtherContent(Unfit):
    """The journal is not, or no longer, the one that the state was learned from."""


class Ahead(NamedTuple):
    header: StateHeader  # the state's own, in this journal, and knowing every skip and rewind
    rewinds: list[tuple[int, Rewind]]  # those ahead that count, with their offsets
    missed: list[tuple[int, Rewind]]  # those of them that the state has not followed
    overrun: list[int]  # offsets of skipped entries that the state has applied

    @property
    def excluded(self) -> list[tuple[int, Without]]:
        return [(position, rewind.without) for position, rewind in self.rewinds]

    def refuse_overrun(self) -> None:
        if self.overrun:
            raise Unfit(f"has applied journal offset {min(self.overrun)}, which was skipped")


def look_ahead(journal: Journal, header: StateHeader) -> Ahead:
    """Skims the journal from the state's offset to the end, which is many times faster than learning it."""
    low, high, position = journal.start(), journal.end(), header.position
    if not low <= position <= high:
        raise (Unfit if position < low else OtherContent)(
            f"is at journal offset {position}, but {journal.name} now holds offsets {low} to {high}"
        )
    skips: set[int] = set()
    rewinds: list[tuple[int, Rewind]] = []
    for at, entry, checksum in journal.each(max(low, position - 1), high, skim=True):
        if at < position:
            if None not in (header.last_entry, checksum) and checksum != header.last_entry:
                raise OtherContent(
                    f"was learned from other entries than {journal.name} now holds below offset {position}"
                )
        elif isinstance(entry, Skip):
            skips.update(entry.positions)
        elif isinstance(entry, Rewind):
            rewinds.append((at, entry))

    header = deepcopy(header)
    header.journal, corrections = journal.id, header.corrections
    skipped = skips - corrections.skipped
    corrections.skipped |= skipped
    missed = []
    for at, rewind in rewinds:
        if at not in corrections.skipped and rewind.earlier == corrections.rewinds:
            corrections.rewinds.append(rewind.writer)
            missed.append((at, rewind))
    counting = [(at, rewind) for at, rewind in rewinds if rewind.writer in corrections.rewinds]
    return Ahead(header, counting, missed, [at for at in skipped if at < position])
