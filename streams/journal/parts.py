"""A state on its way through the journal, to every worker."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from freshrecall.state.storage.saved import Saved
from freshrecall.state.storage.snapshots import snapshot_chunks
from freshrecall.streams.journal.entries import Rewind, StatePart
from freshrecall.streams.journal.topic import Journal

PART_BYTES = 800_000  # and at most one page more


def state_parts(writer: str, saved: Saved) -> Iterator[StatePart]:
    data = bytearray()
    for chunk in chain(snapshot_chunks(saved), [None]):
        data += chunk or b""
        if chunk is None or len(data) >= PART_BYTES:
            yield StatePart(writer, bytes(data), last=chunk is None)
            data.clear()


def rewound_bytes(journal: Journal, rewind: Rewind, position: int) -> Iterator[bytes]:
    """The snapshot of the rewind that is at this offset."""
    for read in journal.each(rewind.position, position):
        if isinstance(read.entry, StatePart) and read.entry.writer == rewind.writer:
            yield read.entry.data
