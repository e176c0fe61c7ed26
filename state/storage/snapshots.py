"""Snapshots: a saved state as one file, which can be streamed.

The file holds a magic line, the format version, the length of the index, the index (MessagePack) and its
checksum, then each array's bytes followed by their checksum, and then the stream of records likewise, if any.
"""

from __future__ import annotations

import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, chain
from pathlib import Path

import msgspec
from xxhash import xxh3_128, xxh3_128_digest

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.saved import PAGE_BYTES, ArraySpec, DamagedError, Page, Saved, require_version
from freshrecall.state.tables.inventory import SavedRecords

MAGIC = b"freshrecall snapshot\n"
_PREFIX = struct.Struct(f">{len(MAGIC)}sII")
_DIGEST_BYTES = 16
_RECORDS = "of users on disk"  # in place of an array's name


class _Index(msgspec.Struct, omit_defaults=True):
    header: bytes
    specs: dict[str, ArraySpec] = msgspec.field(name="layouts")
    records: int = 0  # the length of their stream


def snapshot_chunks(saved: Saved) -> Iterator[Page]:
    """The bytes of a snapshot file."""
    records = saved.records if saved.records and saved.records.nbytes else None
    index = msgspec.msgpack.encode(_Index(saved.header, saved.specs, records.nbytes if records else 0))
    yield _PREFIX.pack(MAGIC, saved.version, len(index)) + index + xxh3_128_digest(index)
    for pages in chain(map(saved.pages, saved), [records.pages()] if records else ()):
        digest = xxh3_128()
        for page in pages:
            digest.update(page)
            yield page
        yield digest.digest()


def write_snapshot(path: Path, saved: Saved) -> None:
    """Replaces `path` only once the whole snapshot is on disk."""
    with replacing(path) as partial:
        write_chunks(partial, snapshot_chunks(saved))


def write_chunks(path: Path, chunks: Iterable[Page]) -> None:
    with path.open("wb", buffering=1 << 20) as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file beside `path`, readable by its owner alone, which takes that name if the block succeeds."""
    path = Path(path)
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise FreshrecallError(f"Cannot write {path}: name a file in a folder that exists")
    handle, partial = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
    os.close(handle)
    try:
        yield Path(partial)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def read_snapshot(path: Path, name: str | None = None) -> Saved:
    """Checks the index and the length now, and each array as it is read. `name` stands for the file in messages."""
    path, name = Path(path), name or str(path)

    def damaged(cause: str) -> DamagedError:
        return DamagedError(f"The snapshot {name} is damaged: {cause}. Copy it again, or take a new one")

    size = path.stat().st_size
    with path.open("rb") as file:
        prefix = file.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size or not prefix.startswith(MAGIC):
            raise FreshrecallError(f"{name} is not a freshrecall snapshot")
        _, version, length = _PREFIX.unpack(prefix)
        require_version(version, f"The snapshot {name}")
        encoded = file.read(min(length, size))
        if xxh3_128_digest(encoded) != file.read(_DIGEST_BYTES):
            raise damaged("its index fails its checksum")
        first = file.tell()
    try:
        index = msgspec.msgpack.decode(encoded, type=_Index)
        sizes = {array: spec.nbytes for array, spec in index.specs.items()}
        sizes |= {_RECORDS: index.records} if index.records else {}
    except (ValueError, TypeError, SyntaxError) as error:
        raise damaged(f"its index cannot be read ({error})") from error
    *offsets, end = accumulate((nbytes + _DIGEST_BYTES for nbytes in sizes.values()), initial=first)
    if end != size:
        raise damaged(f"it has {size:,} bytes and should have {end:,}")
    starts = dict(zip(sizes, offsets, strict=True))

    def pages(array: str) -> Iterator[Page]:
        digest = xxh3_128()
        with path.open("rb") as file:
            file.seek(starts[array])
            for left in range(sizes[array], 0, -PAGE_BYTES):
                page = file.read(min(left, PAGE_BYTES))
                digest.update(page)
                yield page
            if digest.digest() != file.read(_DIGEST_BYTES):
                raise damaged(f"the array {array} fails its checksum")

    records = SavedRecords(index.records, lambda: pages(_RECORDS)) if index.records else None
    return Saved(index.header, index.specs, pages, version, records)
