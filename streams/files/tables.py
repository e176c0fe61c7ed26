"""What passes between the steps: a table is read in chunks, and each chunk becomes a batch of records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from freshrecall.streams.files.columns import Role
from freshrecall.streams.wire.checked import Record, Reject

CHUNK_ROWS = 8192
SHOWN_COLUMNS = 12  # in a description


class Batch(NamedTuple):
    records: list[Record]
    rejects: list[Reject]  # `position` is the line or row in the file
    progress: float


class Chunk(NamedTuple):
    columns: list[list[Any]]  # None is an empty cell
    positions: Sequence[int]  # each row's line or row in the file, counted from 1
    progress: float  # the share of the file that has been read
    rejects: Sequence[Reject] = ()  # rows that could not be split into cells

    def batch(self, records: list[Record], rejects: list[Reject]) -> Batch:
        """Takes `rejects` numbered by their row in this chunk, and numbers them as in the file."""
        renumbered = [reject._replace(position=self.positions[reject.position]) for reject in rejects]
        return Batch(records, sorted([*renumbered, *self.rejects]), self.progress)


class Table(NamedTuple):
    names: list[str]
    chunks: Callable[[Sequence[int]], Iterator[Chunk]]  # reads those columns, from the first row at each call
    unit: str  # what positions count: "line" or "row"
    separator: str | None = None  # None if cells have types of their own, and are not all text


class RecordStream(NamedTuple):
    """A file or a frame whose columns are understood, and whose rows are still to be read."""

    role: Role | None  # None for JSON records, which say for themselves what they are
    unit: str
    description: str  # how the columns were understood, for people
    batches: Iterator[Batch]
    notes: Callable[[], list[str]] = list  # what was assumed, for people, once the batches are read


def listed(lead: str, names: Sequence[str]) -> str:
    more = f" and {len(names) - SHOWN_COLUMNS} more" if len(names) > SHOWN_COLUMNS else ""
    return lead + ", ".join(names[:SHOWN_COLUMNS]) + more if names else ""
