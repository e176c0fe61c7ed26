"""How a checkpoint holds a state's records: as a folder of hard links to their database's files, with checksums."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from xxhash import xxh3_128

from freshrecall.state.storage.generations import Manifest, StoredRecords
from freshrecall.state.storage.record_files import TABLE_SUFFIX, WorkingCopy, link_files
from freshrecall.state.storage.saved import DamagedError
from freshrecall.state.tables.inventory import Page, SavedRecords


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).digest()


class RecordLinks:
    """Those of one folder of checkpoints, by the checkpoint's number."""

    def __init__(self, checkpoints: Path) -> None:
        self._root = checkpoints / "users"
        self._copies = self._root / "reading"
        shutil.rmtree(self._copies, ignore_errors=True)

    def add(self, number: int, records: SavedRecords | None) -> int:
        """Gives their size. If they are a database, none is read."""
        shutil.rmtree(folder := self._root / str(number), ignore_errors=True)  # of an attempt that failed
        if not (records and records.nbytes):
            return 0
        self._root.mkdir(exist_ok=True)
        if records.link:
            records.link(folder)
        else:
            WorkingCopy(self._copies, records).link(folder)
        return records.nbytes

    def described(self, number: int, nbytes: int, earlier: dict[int, Manifest]) -> StoredRecords | None:
        """For the manifest. A table that an earlier checkpoint shares is not read again."""
        if not nbytes:
            return None
        known = {}
        for before, manifest in earlier.items():
            for name, checksum in manifest.records.files.items() if manifest.records else ():
                if name.endswith(TABLE_SUFFIX) and (path := self._root / str(before) / name).exists():
                    known[path.stat().st_ino] = checksum
        paths = sorted((self._root / str(number)).iterdir())
        return StoredRecords(nbytes, {path.name: known.get(path.stat().st_ino) or _checksum(path) for path in paths})

    def saved(self, number: int, stored: StoredRecords | None) -> SavedRecords | None:
        if stored is None:
            return None
        link = partial(self._link, self._root / str(number), stored)

        def pages() -> Iterator[Page]:
            yield from WorkingCopy(self._copies, records).pages()

        records = SavedRecords(stored.nbytes, pages, link)
        return records

    def keep_only(self, numbers: Collection[int]) -> None:
        for folder in self._root.glob("[0-9]*"):
            if int(folder.name) not in numbers:
                shutil.rmtree(folder)

    @staticmethod
    def _link(source: Path, stored: StoredRecords, target: Path) -> None:
        for name, checksum in stored.files.items():
            if not (source / name).is_file() or _checksum(source / name) != checksum:
                raise DamagedError(f"the file {name} of its users on disk is missing or fails its checksum")
        link_files(source, stored.files, target)
