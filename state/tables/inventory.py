"""The list of the named arrays that make up a state. What is in it is stored and digested; all else is scratch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from xxhash import xxh3_128

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.tables.arrays import Array, Arrays, Shape, raw_bytes, zeros

RowsInUse = Callable[[], int]  # how many leading rows of an array hold anything
Page = bytes | bytearray | memoryview

_REMEDY = "Open it with the build, and the channel packages, that wrote it"


class Incoming(NamedTuple):
    """A saved array on its way into a state."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    copy_to: Callable[[Array], None]  # takes an array of that type and shape


class SavedRecords(NamedTuple):
    """The keys and values that a state holds beside its arrays. See `storage/records.py`."""

    nbytes: int
    pages: Callable[[], Iterator[Page]]  # all of them as a stream, of that length
    link: Callable[[Path], None] | None = None  # makes a new folder a database of them, which shares their files
    settle: Callable[[], None] | None = None  # makes `link` quick. It may run while they change


class LiveArrays(dict[str, Array]):
    """Views of a state that is in use."""

    records: SavedRecords | None = None


def records_of(arrays: Arrays | None) -> SavedRecords | None:
    return getattr(arrays, "records", None)


class StoredArrays(Arrays):
    """Arrays on disk. They are read straight into place: a copy in between would double the page faults of a start."""

    @abstractmethod
    def incoming(self, name: str) -> Incoming: ...


def owner_of(name: str) -> str:
    """An array's name up to its first dot."""
    return name.partition(".")[0]


def missing_array(name: str) -> FreshrecallError:
    return FreshrecallError(f"The saved state lacks the array {name}. {_REMEDY}")


def digest_of(arrays: Arrays) -> str:
    """A hash of every name and byte."""
    digest = xxh3_128()
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name}:{len(array)}:".encode())
        digest.update(raw_bytes(array).data)
    return digest.hexdigest()


class Inventory:
    """Creates a state's arrays, and fills them from a saved state if there is one.

    The saved state must hold every array that is created, and no other, except for owners named to `start_empty`.
    """

    def __init__(self, saved: Arrays | None = None) -> None:
        self._saved = saved
        self._empty_owners: set[str] = set()
        self._arrays: dict[str, tuple[Array, RowsInUse | None]] = {}

    def start_empty(self, *owners: str) -> None:
        """These owners' arrays are not filled, and whatever was saved under their names is left out."""
        self._empty_owners.update(owners)

    def is_restored(self, name: str) -> bool:
        """Whether an array, or an owner's arrays, come from the saved state."""
        return self._saved is not None and owner_of(name) not in self._empty_owners

    def saved(self, name: str) -> Array:
        if self._saved is None or name not in self._saved:
            raise missing_array(name)
        return self._saved[name]

    def saved_records(self) -> SavedRecords | None:
        return records_of(self._saved)

    def add(self, name: str, shape: Shape, dtype: DTypeLike = np.float32, used: RowsInUse | None = None) -> Array:
        """A new array of zeros. If it has `used`, a saved one may have more rows than `shape`."""
        shape = (shape,) if isinstance(shape, int) else shape
        saved = self._incoming(name)
        # When a cap was lowered, the saved rows keep their numbers and the cap's room comes on top.
        extra = saved.shape[0] if saved is not None and used else 0
        return self._keep(name, zeros((shape[0] + extra, *shape[1:]), dtype), used, saved)

    def adopt(self, name: str, array: Array, used: RowsInUse | None = None) -> Array:
        """Makes an existing array part of the state. Saved values replace its own."""
        return self._keep(name, array, used, self._incoming(name))

    def finish(self) -> None:
        """Call it once all arrays are created. Refuses saved ones that are left over, and lets go of the rest."""
        unexpected = [name for name in self._saved or () if self.is_restored(name) and name not in self._arrays]
        if unexpected:
            names = ", ".join(sorted(unexpected))
            raise FreshrecallError(f"The saved state holds arrays that this build does not know: {names}. {_REMEDY}")
        self._saved = None

    def views(self) -> LiveArrays:
        """The rows in use of every array."""
        return LiveArrays((name, array[: used()] if used else array) for name, (array, used) in self._arrays.items())

    def _incoming(self, name: str) -> Incoming | None:
        if not self.is_restored(name):
            return None
        if isinstance(self._saved, StoredArrays) and name in self._saved:
            return self._saved.incoming(name)
        saved = self.saved(name)
        return Incoming(saved.dtype, saved.shape, lambda target: np.copyto(raw_bytes(target), raw_bytes(saved)))

    def _keep(self, name: str, array: Array, used: RowsInUse | None, saved: Incoming | None) -> Array:
        if name in self._arrays:
            raise FreshrecallError(f"Two arrays are named {name}")
        if saved is not None:
            rows = saved.shape[0]
            rows_fit = rows <= len(array) if used else rows == len(array)
            if (saved.dtype, saved.shape[1:]) != (array.dtype, array.shape[1:]) or not rows_fit:
                raise FreshrecallError(
                    f"The saved array {name} ({saved.dtype}, {saved.shape}) does not fit this build's "
                    f"({array.dtype}, {array.shape}). {_REMEDY}"
                )
            saved.copy_to(array[:rows])
        self._arrays[name] = array, used
        return array
