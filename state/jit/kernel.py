"""How kernels are compiled, cached and called.

Kernels allocate nothing, so they are compiled without reference counting; scratch space comes in with the state.
Avoid `:=` in them: numba fails to type it.
"""

from __future__ import annotations

import fcntl
import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic as numba_intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

f32 = cast(Callable[[Any], float], np.float32)  # keeps arithmetic in single precision

_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}
_LATE_TYPES = {"int": numba.int64, "float": numba.float64, "bool": numba.boolean, "bytes": numba.typeof(b"")}


@cache
def _source_stamp(module: str) -> str:
    """A hash of the module and of all that it imports from this project."""
    spec = find_spec(module)
    source = Path(spec.origin).read_bytes() if spec and spec.origin else b""
    imported = re.findall(rb"^from (freshrecall\.[\w.]+) import", source, re.MULTILINE)
    return hashlib.sha256(source + "".join(_source_stamp(name.decode()) for name in imported).encode()).hexdigest()


def _one_version(compiled: Any) -> Any:
    """Has callers widen their integers. Otherwise numba compiles a version for each width, and for each literal."""
    parameters = inspect.signature(compiled.py_func).parameters.values()
    template = compiled.get_call_template

    def widened(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        kinds = zip(parameters, map(numba.types.unliteral, args), strict=True)
        return template(tuple(numba.int64 if one.annotation == "int" else kind for one, kind in kinds), keywords)

    compiled.get_call_template = widened
    return compiled


def _locked(action: Callable[..., Any]) -> Callable[..., Any]:
    """numba's cache is an index and numbered files, which processes that compile side by side could mix up."""

    def alone(*args: Any) -> Any:
        with open(__file__, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return action(*args)

    return alone


def long_kernel(function: Function) -> Function:
    """A `kernel` that can run for milliseconds, and so releases the GIL."""
    return kernel(function, nogil=True)


def kernel(function: Function, nogil: bool = False) -> Function:
    """Compiles a function that Python or other kernels call, and caches it on disk.

    It keeps the GIL: getting it back from a busy thread takes far longer than most kernels run.
    """
    compiled = numba.njit(cache=True, nogil=nogil, **_OPTIONS)(function)
    files = compiled._cache._cache_file
    # numba watches only the kernel's own file, and would keep code inlined from an older version of another.
    files._source_stamp = _source_stamp(function.__module__)
    files.load, files.save = _locked(files.load), _locked(files.save)
    return cast(Function, _one_version(compiled))


def inlined(function: Function) -> Function:
    """Compiles a small function into the kernels that call it. Python cannot call it."""
    return cast(Function, _one_version(numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)))


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an LLVM code generator callable from kernels."""
    return cast(Callable[..., Any], numba_intrinsic(function))


def bind(function: Callable[..., Any], *state: object) -> Callable[..., Any]:
    """Fixes a kernel's leading arguments and compiles it. The others must be int, float, bool or bytes.

    Calling the result skips numba's type dispatch, which costs ten times what the call does.
    """
    dispatcher = cast(Any, function)
    late = list(inspect.signature(dispatcher.py_func).parameters.values())[len(state) :]
    signature = (*map(numba.typeof, state), *(_LATE_TYPES[parameter.annotation] for parameter in late))
    return partial(dispatcher.compile(signature), *state)
