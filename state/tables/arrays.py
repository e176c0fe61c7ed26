"""Arrays that never move.

Each reserves address space for its cap once, and takes memory only as it is written. Zero always means empty, and
row 0 of a table stands for "none".
"""

from __future__ import annotations

import errno
import mmap
import resource
import sys
from collections.abc import Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from freshrecall.state.errors import FreshrecallError

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Shape = int | tuple[int, ...]

HUGE_PAGE = 2 << 20
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which Python names only from 3.13


def zeros(shape: Shape, dtype: DTypeLike = np.float32) -> Array:
    """A page-aligned array of zeros that takes no memory until it is written.

    A large one lies on huge pages: kernels jump about in many arrays, and missing the TLB cost a ninth of their time.
    """
    shape = (shape,) if isinstance(shape, int) else shape
    size = prod(shape) * np.dtype(dtype).itemsize
    huge = sys.platform == "linux" and size > HUGE_PAGE // 2
    memory, start = _reserve(size + 2 * HUGE_PAGE if huge else max(size, 1)), 0
    if sys.platform == "linux" and huge:
        start = -np.frombuffer(memory, np.uint8).ctypes.data % HUGE_PAGE
        with suppress(OSError):  # a Linux built without huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, prod(shape), start).reshape(shape)


def _reserve(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
    cause = "The system refuses, as Linux does when vm.overcommit_memory is 2"
    for flag, kind in (("-d", resource.RLIMIT_DATA), ("-v", resource.RLIMIT_AS)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            cause = f"`ulimit {flag}` allows {limit / 1e9:,.1f} GB in all"
    raise FreshrecallError(
        f"Cannot reserve {size / 1e6:,.0f} MB more of address space. {cause}. Each table reserves room for its cap, "
        "and takes memory only as it fills. Lift that limit and cap the memory in use instead, as a container does, "
        "or lower the model.max_* settings"
    )


def record(**fields: DTypeLike) -> np.dtype[Any]:
    """A structured dtype. Kernels read its fields as attributes."""
    return np.dtype(list(fields.items()), align=True)


def raw_bytes(array: Array) -> NDArray[np.uint8]:
    """A view, never a copy."""
    if not array.flags.c_contiguous or array.dtype.hasobject:
        raise ValueError("only contiguous arrays of plain values can be stored")
    return array.reshape(-1).view(np.uint8)
