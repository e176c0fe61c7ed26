"""The one chain of migrations, for checkpoints, snapshots and journal entries.

Stored bytes carry their format version, and are brought up to date as they are read, one step at a time. A step works
on plain dicts and arrays, and imports nothing that describes today's model, so it goes on meaning the same.

To change what is stored: raise `FORMAT_VERSION`, write the step in a file of its own, and add it to `_STEPS`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from freshrecall.state.storage import format_2
from freshrecall.state.storage.saved import FORMAT_VERSION, Document, LazyArrays, Saved
from freshrecall.state.tables.arrays import Arrays


class _Step(NamedTuple):
    """Each function changes its arguments in place."""

    state: Callable[[Document, LazyArrays], None]  # the header and arrays of a checkpoint or a snapshot
    entry: Callable[[Document], None]  # a journal entry


_STEPS = {2: _Step(format_2.migrate_state, format_2.migrate_entry)}  # by the format that each gives


def _steps_after(version: int) -> list[_Step]:
    return [_STEPS[target] for target in range(version + 1, FORMAT_VERSION + 1)]


def migrated_state(saved: Saved) -> tuple[Document, Arrays]:
    """The header and arrays in today's format. No array is read until it is asked for."""
    header: Document = msgspec.msgpack.decode(saved.header, type=Document)
    arrays: Arrays = saved
    for step in _steps_after(saved.version):
        arrays = LazyArrays(arrays)
        step.state(header, arrays)
    return header, arrays


def migrated_entry(encoded: bytes | memoryview, version: int) -> Document:
    """A journal entry's MessagePack body, in today's format."""
    entry: Document = msgspec.msgpack.decode(encoded, type=Document)
    for step in _steps_after(version):
        step.entry(entry)
    return entry
