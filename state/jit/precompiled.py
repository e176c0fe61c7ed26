"""Kernels that `freshrecall compile` has put into the install, and which of them this CPU runs.

numba compiles for the exact CPU that it finds, and no other type may load the result. Precompiled kernels are made for
levels of the instruction set instead, each of which many types can run. This module does not import numba, so that a
process can name its target first.
"""

from __future__ import annotations

import platform
import sys
from collections.abc import Set
from pathlib import Path

from llvmlite.binding import get_host_cpu_features

PRECOMPILED = Path(sys.prefix, "share", "freshrecall", "kernels")  # holds a numba cache folder for each level

_X86_V2 = frozenset({"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"})
_X86_V3 = _X86_V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_X86_V4 = _X86_V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}

# LLVM's name for each level and the features that it needs, fastest first. Kernels rely on FMA, which begins at v3.
LEVELS: dict[str, Set[str]] = (
    {"x86-64-v4": _X86_V4, "x86-64-v3": _X86_V3} if platform.machine() == "x86_64" else {"generic": frozenset()}
)


def runnable_levels() -> list[str]:
    """Fastest first."""
    present = {name for name, has in get_host_cpu_features().items() if has}
    return [level for level, needed in LEVELS.items() if needed <= present]


def chosen_level(named_cpu: str | None) -> str | None:
    """The precompiled level to use: the one that NUMBA_CPU_NAME names, or else the fastest that this CPU runs."""
    if not PRECOMPILED.is_dir():
        return None
    wanted = [named_cpu] if named_cpu else runnable_levels()
    return next((level for level in wanted if (PRECOMPILED / level).is_dir()), None)
