"""How one checkpoint lies in RocksDB.

A checkpoint adds a generation: one column family, made of one ingested table file. That file holds the pages
which no earlier generation has, then the manifest. Ingestion is atomic, so a manifest is never seen without
its pages. Nothing is compacted: space comes back when a whole generation is dropped.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from rocksdict import Options, SstFileWriter
from xxhash import xxh3_128_digest

from freshrecall.state.storage.saved import LINE_BYTES, PAGE_BYTES, ArraySpec, DamagedError, Page, require_version

MANIFEST_KEY = b"manifest"  # sorts after every page's key
UNSYNCED_BYTES = 16 << 20
LINES_PER_PAGE = PAGE_BYTES // LINE_BYTES


class PageRef(Struct, frozen=True, array_like=True, gc=False):
    digest: bytes
    generation: int
    slot: int


class Patch(Struct):
    """What changed between the copying of an array's pages and the moment of the checkpoint."""

    lines: list[PageRef]  # uint32 line numbers, ascending
    data: list[PageRef]  # those lines' bytes
    tail: bytes  # what follows the last whole line


class StoredArray(Struct, rename={"spec": "layout"}):
    spec: ArraySpec
    pages: list[PageRef]
    patch: Patch | None = None


class Generation(Struct, frozen=True):
    written: float  # epoch seconds
    pages: int


class StoredRecords(Struct):
    nbytes: int
    files: dict[str, bytes]  # checksums, by name


class Manifest(Struct):
    header: bytes
    arrays: dict[str, StoredArray]
    generations: dict[int, Generation]  # its own, and those that hold its pages
    version: int = 1  # the format; stored ahead of the rest too, so that any release can read it
    records: StoredRecords | None = None

    def refs(self) -> Iterator[PageRef]:
        for array in self.arrays.values():
            yield from array.pages
            if array.patch:
                yield from array.patch.lines + array.patch.data

    def encode(self) -> bytes:
        body = self.version.to_bytes(4, "big") + msgspec.msgpack.encode(self)
        return body + xxh3_128_digest(body)

    @classmethod
    def decode(cls, value: bytes) -> Manifest:
        body, digest = value[:-16], value[-16:]
        if xxh3_128_digest(body) != digest:
            raise DamagedError("its manifest fails its checksum")
        require_version(int.from_bytes(body[:4], "big"), "The checkpoint")
        return msgspec.msgpack.decode(body[4:], type=cls)


def page_key(slot: int) -> bytes:
    return slot.to_bytes(8, "big")


class GenerationWriter:
    """Writes the table file of a new generation, leaving out every page that is stored already."""

    def __init__(self, path: Path, options: Options, number: int, stored: dict[bytes, PageRef]) -> None:
        self.path = path
        self.number = number
        self.pages = 0
        self.bytes = 0
        self._synced = 0
        self._stored = stored
        self._table = SstFileWriter(options)
        self._table.open(str(path))

    def add(self, page: Page) -> PageRef:
        digest = xxh3_128_digest(page)
        ref = self._stored.get(digest)
        if ref is None:
            self._table[page_key(self.pages)] = bytes(page)
            ref = self._stored[digest] = PageRef(digest, self.number, self.pages)
            self.pages += 1
            self.bytes += len(page)
            self.sync(UNSYNCED_BYTES)
        return ref

    def add_all(self, pages: Iterable[Page]) -> list[PageRef]:
        return [self.add(page) for page in pages]

    def add_patch(self, take: Callable[[], bytes]) -> Patch:
        """`take` gives the pieces of `patch_pieces` one by one."""
        lines, data = self.add_all(iter(take, b"")), self.add_all(iter(take, b""))
        return Patch(lines, data, take())

    def finish(self, manifest: Manifest) -> None:
        self._table[MANIFEST_KEY] = manifest.encode()
        self.sync()
        self._table.finish()

    def sync(self, beyond: int = 0) -> None:
        """Waits for the disk if more than `beyond` bytes are on their way. RocksDB would wait holding the GIL."""
        if self.bytes - self._synced > beyond:
            self._synced = self.bytes
            with self.path.open("r+b") as file:
                os.fsync(file.fileno())


def patch_pieces(raw: NDArray[np.uint8], changed: NDArray[np.uint32]) -> Iterator[bytes]:
    """The fields of a `Patch`, with an empty piece after each of its lists."""
    whole = len(raw) - len(raw) % LINE_BYTES
    lines, numbers = raw[:whole].reshape(-1, LINE_BYTES), changed.tobytes()
    yield from (numbers[at : at + PAGE_BYTES] for at in range(0, len(numbers), PAGE_BYTES))
    yield b""
    yield from (lines[changed[at : at + LINES_PER_PAGE]].tobytes() for at in range(0, len(changed), LINES_PER_PAGE))
    yield b""
    yield raw[whole:].tobytes()


def read_pages(array: StoredArray, fetch: Callable[[PageRef], bytes]) -> Iterator[Page]:
    """The array's bytes as they were at the checkpoint."""
    if array.patch is None:
        yield from map(fetch, array.pages)
        return
    total, patch = array.spec.nbytes, array.patch
    changed = np.frombuffer(b"".join(map(fetch, patch.lines)), np.uint32)
    bounds = np.searchsorted(changed, np.arange(total // PAGE_BYTES + 2) * LINES_PER_PAGE).tolist()
    data, waiting = map(fetch, patch.data), b""
    for number, start in enumerate(range(0, total, PAGE_BYTES)):
        size = min(PAGE_BYTES, total - start)
        page = fetch(array.pages[number]) if number < len(array.pages) else b""
        lines = changed[bounds[number] : bounds[number + 1]]
        if len(lines) == 0 and len(page) == size == PAGE_BYTES:
            yield page
            continue
        patched = bytearray(page[:size].ljust(size, b"\0"))
        whole, needed = size - size % LINE_BYTES, len(lines) * LINE_BYTES
        if len(waiting) < needed:
            waiting += next(data)
        rows = np.frombuffer(patched, np.uint8, whole).reshape(-1, LINE_BYTES)
        rows[lines % LINES_PER_PAGE] = np.frombuffer(waiting, np.uint8, needed).reshape(-1, LINE_BYTES)
        waiting = waiting[needed:]
        if whole < size:
            patched[whole:] = patch.tail
        yield patched
