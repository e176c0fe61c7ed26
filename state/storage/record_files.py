"""The forms that a state's records take: a RocksDB database in use, a folder of links to its files, and a stream."""

from __future__ import annotations

import os
import shutil
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rocksdict import BlockBasedOptions, Checkpoint, DBCompressionType, Options, Rdict, WriteBatch, WriteOptions

from freshrecall.state.errors import DiskError
from freshrecall.state.storage.saved import PAGE_BYTES, DamagedError
from freshrecall.state.tables.inventory import Page, SavedRecords

Pair = tuple[bytes, bytes]  # a key and its value

SIZES = struct.Struct(">II")  # of the key and the value that follow, in a stream
TABLE_SUFFIX = ".sst"  # of the files that RocksDB never changes
_BLOOM_BITS = 10
_MEMORY_TABLE_BYTES = 32 << 20


def _options() -> Options:
    options, tables = Options(raw_mode=True), BlockBasedOptions()
    options.create_if_missing(True)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_write_buffer_size(_MEMORY_TABLE_BYTES)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)
    options.set_max_manifest_file_size(1)  # so it is always written anew, and keeps no key of a deleted file
    options.set_manifest_preallocation_size(0)
    tables.set_bloom_filter(_BLOOM_BITS, False)
    options.set_block_based_table_factory(tables)
    return options


def _discard(db: Rdict, folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        with suppress(Exception):  # closing flushes, which a full disk refuses
            db.close()
        shutil.rmtree(folder, ignore_errors=True)


class WorkingCopy:
    """A database in a new folder under `parent`, or under the system's temporary one. It goes with this object.

    It has no write-ahead log: after a crash the records come from a checkpoint and the journal, as the arrays do.
    """

    def __init__(self, parent: Path | None, saved: SavedRecords | None = None) -> None:
        self.folder = Path(parent or tempfile.gettempdir())
        self._unlogged = WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign,assignment]
        with self.failures():
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.folder = Path(tempfile.mkdtemp(prefix="freshrecall-users-", dir=self.folder))
            try:
                if saved and saved.link:
                    saved.link(self.folder / "db")
                self.db = Rdict(str(self.folder / "db"), _options())
            except BaseException:
                shutil.rmtree(self.folder, ignore_errors=True)
                raise
        self.discard = weakref.finalize(self, _discard, self.db, self.folder, os.getpid())
        if saved and not saved.link:
            for pairs in pairs_in(saved.pages()):
                self.write(pairs)

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if type(error) is not Exception and not isinstance(error, OSError):  # rocksdict raises nothing narrower
                raise
            raise DiskError(
                f"Cannot use the users on disk, in {self.folder}: {error}. Nothing is lost that a checkpoint and the "
                "journal hold. Free some space or replace the volume, and start again"
            ) from error

    def write(self, pairs: Iterable[Pair], deleted: Iterable[bytes] = ()) -> None:
        batch = WriteBatch(raw_mode=True)
        for key in deleted:
            batch.delete(key)
        for key, value in pairs:
            batch.put(key, value)
        with self.failures():
            self.db.write(batch, self._unlogged)

    def scan(self, first: bytes = b"") -> Iterator[Pair]:
        """In the order of the keys."""
        with self.failures():
            cursor = self.db.iter()
            cursor.seek(first)
            while cursor.valid():
                yield cursor.key(), cursor.value()
                cursor.next()
            cursor.status()

    def pages(self) -> Iterator[Page]:
        page = bytearray()
        for key, value in self.scan():
            page += SIZES.pack(len(key), len(value)) + key + value
            if len(page) >= PAGE_BYTES:
                yield page
                page = bytearray()
        if page:
            yield page

    def link(self, folder: Path) -> None:
        """It holds the GIL while it writes what is not yet flushed."""
        Checkpoint(self.db).create_checkpoint(str(folder))


def pairs_in(pages: Iterable[Page]) -> Iterator[list[Pair]]:
    """Reads a stream, however it is cut."""
    data = b""
    for page in pages:
        data, at, pairs = data + page, 0, []
        while (key := at + SIZES.size) <= len(data):
            key_size, value_size = SIZES.unpack_from(data, at)
            if (end := key + key_size + value_size) > len(data):
                break
            pairs.append((data[key : key + key_size], data[key + key_size : end]))
            at = end
        data = data[at:]
        yield pairs
    if data:
        raise DamagedError("the users on disk end in the middle of a record")


def link_files(source: Path, names: Iterable[str], target: Path) -> None:
    """Tables are shared if both folders are on one file system. The other files change, and are copied."""
    target.mkdir()
    shared = source.stat().st_dev == target.stat().st_dev
    for name in names:
        put: Callable[[Path, Path], object] = os.link if shared and name.endswith(TABLE_SUFFIX) else shutil.copyfile
        put(source / name, target / name)
