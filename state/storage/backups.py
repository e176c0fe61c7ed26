"""Backups: snapshots in a folder or an object store, of which the newest few are kept."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.saved import Saved
from freshrecall.state.storage.snapshots import read_snapshot, snapshot_chunks, write_chunks, write_snapshot

TIME_FORMAT = "%Y%m%dT%H%M%S%z"
NAME = re.compile(r"(\d{8}T\d{6}Z)-(\d+)-(\w+)\.snapshot")
TRANSFER_BYTES = 8 << 20
ABANDONED_SECONDS = 3600  # a partial file that has not grown for this long was left by a crash


class BackupError(FreshrecallError):
    """The place of the backups cannot be read or written."""


class Backup(NamedTuple):
    time: float  # epoch seconds
    position: int  # the journal offset to apply next
    lineage: str  # the same for states that follow from each other by the journal alone
    name: str


class Backups:
    """The backups of one deployment, in a folder of its name. Several workers may use them at once."""

    def __init__(self, location: str, deployment: str) -> None:
        self._location, self._deployment = location, deployment
        self.shown = re.sub(r"//.*@", "//", location).partition("?")[0].rstrip("/") + f"/{deployment}"

    @cached_property
    def _place(self) -> tuple[Any, str]:
        """The file system, and the folder in it."""
        from pyarrow import fs

        if "://" in self._location:
            system, root = fs.FileSystem.from_uri(self._location)
        else:
            system, root = fs.LocalFileSystem(), os.path.abspath(self._location)
        return system, f"{root.rstrip('/')}/{self._deployment}"

    @contextmanager
    def _using(self, action: str) -> Iterator[tuple[Any, str]]:
        from pyarrow import ArrowException

        try:
            yield self._place
        except (OSError, ArrowException) as error:
            cause = str(error).replace(self._location, self.shown)  # a URI can hold a key
            raise BackupError(f"Cannot {action} the backups in {self.shown}: {cause}") from None

    def _files(self) -> list[Any]:
        from pyarrow import fs

        with self._using("list") as (system, folder):
            return list(system.get_file_info(fs.FileSelector(folder, allow_not_found=True)))

    def newest_first(self) -> list[Backup]:
        names = filter(None, (NAME.fullmatch(file.base_name) for file in self._files()))
        backups = (Backup(datetime.strptime(n[1], TIME_FORMAT).timestamp(), int(n[2]), n[3], n[0]) for n in names)
        return sorted(backups, reverse=True)

    def write(self, saved: Saved, position: int, lineage: str) -> Backup:
        """It has its name only once it is whole."""
        now = datetime.now(UTC).replace(microsecond=0)
        name = f"{now:%Y%m%dT%H%M%SZ}-{position}-{lineage}.snapshot"
        with self._using("write") as (system, folder):
            if system.type_name == "local":
                Path(folder).mkdir(parents=True, exist_ok=True, mode=0o700)
                write_snapshot(Path(folder, name), saved)
            else:
                _upload(system, f"{folder}/{name}", saved)
        return Backup(now.timestamp(), position, lineage, name)

    def prune(self, keep: int) -> None:
        """Leaves alone any file that is not a backup."""
        unwanted = [backup.name for backup in self.newest_first()[keep:]]
        unwanted += [
            file.base_name
            for file in self._files()
            if file.extension == "partial"
            and NAME.search(file.base_name)
            and time.time() - file.mtime_ns / 1e9 > ABANDONED_SECONDS
        ]
        with self._using("prune") as (system, folder):
            for name in unwanted:
                with suppress(FileNotFoundError):  # another worker was first
                    system.delete_file(f"{folder}/{name}")

    @contextmanager
    def opened(self, backup: Backup, scratch: Path) -> Iterator[Saved]:
        """From an object store, it is first copied to the file `scratch`."""
        try:
            with self._using("read") as (system, folder):
                path = Path(folder, backup.name) if system.type_name == "local" else scratch
                if path == scratch:
                    with system.open_input_stream(f"{folder}/{backup.name}", compression=None) as stream:
                        write_chunks(scratch, iter(partial(stream.read, TRANSFER_BYTES), b""))
                saved = read_snapshot(path, f"{self.shown}/{backup.name}")
            yield saved
        finally:
            scratch.unlink(missing_ok=True)


def _upload(system: Any, path: str, saved: Saved) -> None:
    """An object appears when its stream is closed, which a failure does too."""
    try:
        with system.open_output_stream(path, compression=None, buffer_size=TRANSFER_BYTES) as stream:
            for chunk in snapshot_chunks(saved):
                stream.write(chunk)
    except BaseException:
        with suppress(OSError):
            system.delete_file(path)
        raise
