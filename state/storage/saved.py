"""A saved state: a small opaque header, named arrays and records, which are read page by page.

Checkpoints, snapshot files and arrays in memory all take this form, so any of them can be written as any other.
"""

from __future__ import annotations

import ast
import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.tables.arrays import Array, Arrays, raw_bytes
from freshrecall.state.tables.inventory import Incoming, SavedRecords, StoredArrays, missing_array, records_of
from freshrecall.state.tables.inventory import Page as Page

FORMAT_VERSION = 2  # of checkpoints, snapshots and journal entries alike
PAGE_BYTES = 64 * 1024  # small enough that storing one holds the GIL for tens of microseconds
LINE_BYTES = 512  # the unit in which a page is corrected if it changes while a checkpoint is written
_BLANK_PAGE = bytes(PAGE_BYTES)

Document = dict[str, Any]  # a header or a journal entry, as plain values


class DamagedError(FreshrecallError):
    """Stored bytes are missing or fail their checksum."""


class ArraySpec(Struct, frozen=True):
    """An array's type, written as in a .npy header, and its shape."""

    descr: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> ArraySpec:
        return cls(repr(dtype_to_descr(array.dtype)), array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = descr_to_dtype(ast.literal_eval(self.descr))
        if dtype.hasobject:
            raise DamagedError("an array holds Python objects, which are never stored")
        return dtype

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


class Saved(StoredArrays):
    """A mapping that reads an array each time that it is asked for one."""

    def __init__(
        self,
        header: bytes,
        specs: dict[str, ArraySpec],
        pages: Callable[[str], Iterator[Page]],
        version: int = FORMAT_VERSION,
        records: SavedRecords | None = None,
    ) -> None:
        self.version = version  # the format of the header and arrays, which a copy keeps
        self.header = header
        self.specs = specs
        self.pages = pages  # an array's bytes; every page but the last has PAGE_BYTES
        self.records = records

    @classmethod
    def of(cls, header: bytes, arrays: Arrays) -> Saved:
        specs = {name: ArraySpec.of(array) for name, array in arrays.items()}
        return cls(header, specs, lambda name: pages_of(raw_bytes(arrays[name])), records=records_of(arrays))

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for spec in self.specs.values()) + (self.records.nbytes if self.records else 0)

    def check(self) -> None:
        """Reads every byte, and so raises `DamagedError` if any is wrong."""
        for pages in (*map(self.pages, self), self.records.pages() if self.records else ()):
            deque(pages, maxlen=0)

    def incoming(self, name: str) -> Incoming:
        return Incoming(self.specs[name].dtype, self.specs[name].shape, partial(self._read_into, name))

    def _read_into(self, name: str, array: Array) -> None:
        for target, page in zip(pages_of(raw_bytes(array)), self.pages(name), strict=True):
            if page != _BLANK_PAGE or np.frombuffer(target, np.uint8).any():  # what is never written takes no memory
                target[:] = page

    def __getitem__(self, name: str) -> Array:
        array = np.empty(self.specs[name].shape, self.specs[name].dtype)
        self._read_into(name, array)
        return array

    def __contains__(self, name: object) -> bool:
        return name in self.specs

    def __iter__(self) -> Iterator[str]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)


class LazyArrays(Arrays):
    """A saved state as migrations reshape it. Arrays are still read one at a time, so memory is not doubled."""

    def __init__(self, saved: Arrays) -> None:
        self._readers: dict[str, Callable[[], Array]] = {name: partial(saved.__getitem__, name) for name in saved}
        self.records = records_of(saved)

    def put(self, name: str, read: Callable[[], Array]) -> None:
        self._readers[name] = read

    def take(self, name: str) -> Callable[[], Array]:
        """Removes an array, and gives the function that reads it."""
        if name not in self._readers:
            raise missing_array(name)
        return self._readers.pop(name)

    def __getitem__(self, name: str) -> Array:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def pages_of(raw: NDArray[np.uint8]) -> Iterator[memoryview]:
    view = raw.data
    return (view[start : start + PAGE_BYTES] for start in range(0, len(view), PAGE_BYTES))


def require_version(version: int, what: str) -> None:
    if not 1 <= version <= FORMAT_VERSION:
        raise FreshrecallError(
            f"{what} has format version {version}, and this release reads versions 1 to {FORMAT_VERSION}. "
            "Use the release that wrote it, or a later one"
        )
