"""Leaves word of the journal entries that the engine last began, in case one of them kills or hangs the process."""

from __future__ import annotations

import logging
import os
import struct
from contextlib import suppress
from pathlib import Path

from freshrecall.streams.journal.replica import shown_range

log = logging.getLogger(__name__)

_OFFSETS = struct.Struct("<qq")


class Trail:
    """A full disk only costs the word."""

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "last-entries"
        self._file: int | None = None
        with suppress(OSError, struct.error):
            offsets = shown_range(*_OFFSETS.unpack(self._path.read_bytes()))
            log.warning(
                "the last run was cut off at journal offset %s. If it always ends there, see `freshrecall skip %s`",
                offsets,
                offsets,
            )
        with suppress(OSError):
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)

    def note(self, first: int, last: int) -> None:
        if self._file is not None:
            with suppress(OSError):
                os.pwrite(self._file, _OFFSETS.pack(first, last), 0)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
