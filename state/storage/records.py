"""The part of a state that is not in memory: keys and values in RocksDB. The engine keeps its idle users there."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rocksdict import BottommostLevelCompaction, CompactOptions
from xxhash import xxh3_64_intdigest

from freshrecall.state.storage.record_files import SIZES, Pair, WorkingCopy
from freshrecall.state.storage.saved import DamagedError
from freshrecall.state.tables.arrays import record
from freshrecall.state.tables.inventory import Inventory, SavedRecords

PURGE_SECONDS = 20 * 60  # the least time between two rewrites of all files, to be rid of erased records
_TOTALS = record(count="i8", bytes="i8", digest="u8")  # the length of their stream, and the sum of their hashes
_NONE: Mapping[bytes, bytes] = {}


def _totals(pairs: Mapping[bytes, bytes]) -> tuple[int, int, int]:
    size = SIZES.size * len(pairs) + sum(map(len, pairs)) + sum(map(len, pairs.values()))
    return len(pairs), size, sum(map(xxh3_64_intdigest, pairs.values(), map(xxh3_64_intdigest, pairs)))


class Records:
    """Their totals are an array of the state, so a digest of the arrays covers them without reading any.

    Any number of threads may read at once, while none writes. No file is made before the first record.
    """

    workplace: Path | None = None  # where this process keeps working copies

    @classmethod
    def work_in(cls, folder: Path) -> None:
        """The folder must be this process's alone. What an earlier one left there is deleted."""
        shutil.rmtree(folder, ignore_errors=True)
        cls.workplace = folder.absolute()

    def __init__(self, inventory: Inventory, name: str) -> None:
        self._totals, saved = inventory.add(name, 1, _TOTALS), inventory.saved_records()
        if (found := saved.nbytes if saved else 0) != self.nbytes:
            raise DamagedError(f"The saved state should have {self.nbytes:,} bytes of users on disk, not {found:,}")
        self._copy = WorkingCopy(self.workplace, saved) if found else None
        self._erased = bool(saved and saved.link)  # the files may hold what was erased
        self._purged = time.monotonic()

    @property
    def nbytes(self) -> int:
        """Before compression."""
        return int(self._totals["bytes"][0])

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those that are held, in the order given."""
        if self._copy is None:
            return {}
        with self._copy.failures():
            values = self._copy.db.get(list(keys))
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}  # type: ignore[arg-type]

    def scan(self, first: bytes) -> Iterator[Pair]:
        """From this key on, in order."""
        return self._copy.scan(first) if self._copy else iter(())

    def change(self, removed: Mapping[bytes, bytes] = _NONE, added: Mapping[bytes, bytes] = _NONE) -> None:
        """`removed` must be as `get` gave them. A key may be added only if it is not held, or is removed too."""
        if removed or added:
            self._copy = self._copy or WorkingCopy(self.workplace)
            self._copy.write(sorted(added.items()), sorted(removed))  # RocksDB takes keys in order three times as fast
            count, size, digest = (
                held - less + more
                for held, less, more in zip(self._totals[0].item(), _totals(removed), _totals(added), strict=True)
            )
            self._totals[0] = count, size, digest % (1 << 64)

    def erase(self) -> None:
        """Has the bytes of all that is removed by now leave the files, at a checkpoint soon."""
        self._erased = True

    def saved(self) -> SavedRecords | None:
        """Like a view of an array, it is right only while nothing is written."""
        if self._copy is None or not self.nbytes:
            return SavedRecords(0, lambda: iter(()), None, self._settle) if self._copy else None
        return SavedRecords(self.nbytes, self._copy.pages, self._copy.link, self._settle)

    def _settle(self) -> None:
        """Neither call holds the GIL."""
        assert self._copy is not None
        if self._erased and time.monotonic() - self._purged >= PURGE_SECONDS:
            self._erased, self._purged, options = False, time.monotonic(), CompactOptions()
            options.set_bottommost_level_compaction(BottommostLevelCompaction.force_optimized())
            self._copy.db.compact_range(None, None, options)
            self._copy.write((), [b""])  # no record's key. The flush then rewrites the manifest, which quotes keys
        self._copy.db.flush()
