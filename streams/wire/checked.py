"""A checked batch, a row for each record, and its way into runs of events with other records between."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from freshrecall.models.records import Change, Events, Request
from freshrecall.streams.wire.types import Cause
from freshrecall.streams.wire.values import Faults

Record = Events | Change | Request


class Reject(NamedTuple):
    position: int  # in the batch
    cause: Cause
    detail: str


class Decoded(Struct):
    """A batch, in order. `records[n]` came from position `starts[n]`; a run of events has no gaps."""

    records: list[Record]
    starts: list[int]
    rejects: list[Reject]


class Checked(NamedTuple):
    events: Events  # with a placeholder in each row that `others` or `faults` has
    others: dict[int, Change | Request]
    faults: Faults

    def in_order(self) -> Decoded:
        """Cuts the columns into runs, around the positions that hold something else."""
        events, others, faults = self
        decoded, start = Decoded([], [], []), 0
        for n in (*sorted(others.keys() | faults.keys()), len(events)):
            if start < n:
                decoded.records.append(events if n - start == len(events) else events[start:n])
                decoded.starts.append(start)
            if n in faults:
                decoded.rejects.append(Reject(n, faults[n].cause, faults[n].detail))
            elif n in others:
                decoded.records.append(others[n])
                decoded.starts.append(n)
            start = n + 1
        return decoded


def rearranged(parts: Sequence[Checked], order: list[int]) -> Checked:
    """One batch of the parts' rows. With those counted end to end, `order` gives the row for each position."""
    merged = Checked(Events.joined([part.events for part in parts]).take(order), {}, {})
    if any(part.others or part.faults for part in parts):
        places, first = {row: position for position, row in enumerate(order)}, 0
        for events, others, faults in parts:
            merged.others.update({places[first + n]: one for n, one in others.items() if first + n in places})
            merged.faults.update({places[first + n]: one for n, one in faults.items() if first + n in places})
            first += len(events)
    return merged
