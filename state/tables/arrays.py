"""The named arrays that make up a state.

Each array reserves address space for its cap once, and takes memory only as it is written. So arrays never move, and
kernels can be bound to them. Zero always means empty, and row 0 of a table stands for "none".
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.saved import digest_of, missing_array

Array = NDArray[Any]

_HUGE_PAGE = 2 << 20
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which Python names only from 3.13


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """A page-aligned array of zeros that takes no memory until it is written.

    A large one lies on huge pages: kernels jump about in many arrays, and missing the TLB cost a ninth of their time.
    """
    shape = (shape,) if isinstance(shape, int) else shape
    size = prod(shape) * np.dtype(dtype).itemsize
    huge = sys.platform == "linux" and size > _HUGE_PAGE // 2
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    memory, start = mmap.mmap(-1, size + 2 * _HUGE_PAGE if huge else max(size, 1), flags=flags), 0
    if sys.platform == "linux" and huge:
        start = -np.frombuffer(memory, np.uint8).ctypes.data % _HUGE_PAGE
        with suppress(OSError):  # a kernel built without huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, prod(shape), start).reshape(shape)


def record(**fields: str) -> np.dtype[Any]:
    """A structured dtype. Kernels read its fields as attributes."""
    return np.dtype(list(fields.items()), align=True)


class Arrays:
    """Creates arrays, fills them from a saved state, and lists the parts in use.

    An array's owner is its name up to the first dot. A saved state must hold every array that is created, and no
    other, except those of owners that are named to `restart`.
    """

    def __init__(self, saved: Mapping[str, Array] | None = None) -> None:
        self._saved = saved
        self._restarted: set[str] = set()
        self._arrays: dict[str, tuple[Array, Callable[[], int] | None]] = {}

    def restart(self, *owners: str) -> None:
        """These owners' arrays start empty, and whatever was saved under their names is left out."""
        self._restarted.update(owners)

    def is_restored(self, name: str) -> bool:
        """Whether an array, or an owner's arrays, come from the saved state."""
        return self._saved is not None and name.partition(".")[0] not in self._restarted

    def saved(self, name: str) -> Array:
        if self._saved is None or name not in self._saved:
            raise missing_array(name)
        return self._saved[name]

    def finish(self) -> None:
        """Call it once all arrays are created. Lets go of the saved state."""
        unexpected = [name for name in self._saved or () if self.is_restored(name) and name not in self._arrays]
        if unexpected:
            raise FreshrecallError(
                f"The saved state holds arrays that this build does not know: {', '.join(sorted(unexpected))}. "
                "Open it with the build that wrote it"
            )
        self._saved = None

    def add(
        self,
        name: str,
        shape: int | tuple[int, ...],
        dtype: DTypeLike = np.float32,
        used: Callable[[], int] | None = None,
    ) -> Array:
        """A new array. `used` tells how many leading rows hold anything; a saved one may exceed `shape`."""
        shape = (shape,) if isinstance(shape, int) else shape
        saved = self.saved(name) if self.is_restored(name) else None
        # When a cap was lowered, the saved rows keep their numbers and the cap's room comes on top.
        extra = len(saved) if saved is not None and used else 0
        return self._keep(name, zeros((shape[0] + extra, *shape[1:]), dtype), used, saved)

    def adopt(self, name: str, array: Array, used: Callable[[], int] | None = None) -> Array:
        """Makes an existing array part of the state. Saved values replace its own."""
        return self._keep(name, array, used, self.saved(name) if self.is_restored(name) else None)

    def _keep(self, name: str, array: Array, used: Callable[[], int] | None, saved: Array | None) -> Array:
        if name in self._arrays:
            raise ValueError(f"two arrays are named {name}")
        if saved is not None:
            fits = len(saved) <= len(array) if used else len(saved) == len(array)
            if (saved.dtype, saved.shape[1:]) != (array.dtype, array.shape[1:]) or not fits:
                raise FreshrecallError(
                    f"the stored array {name} ({saved.dtype}, {saved.shape}) does not fit this version of freshrecall; "
                    "open it with the version that wrote it"
                )
            array[: len(saved)].view(np.uint8)[:] = saved.view(np.uint8)
        self._arrays[name] = array, used
        return array

    def views(self) -> dict[str, Array]:
        return {name: array[: used()] if used else array for name, (array, used) in self._arrays.items()}

    def digest(self) -> str:
        return digest_of(self.views())
