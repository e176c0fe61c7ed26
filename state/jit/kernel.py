"""The decorators that make kernels: functions that numba compiles.

Kernels allocate nothing, so they are compiled without reference counting, and their scratch space is passed in.
Avoid `:=` in them: numba fails to type it.

There is no `fastmath`. A kernel's caller holds a copy of it that was optimised again, and which copy runs depends on
what a process compiled and what it loaded. If the compiler were free to reorder sums, workers would drift apart.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic as numba_intrinsic

from freshrecall.state.jit.bounds import CHECKED
from freshrecall.state.jit.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])
Signatures = dict[tuple[str, str], list[Any]]  # argument types, by a kernel's module and name

f32 = cast(Callable[[Any], float], np.float32)  # keeps arithmetic in single precision

_OPTIONS = {
    "_nrt": False,  # counting references to each array in each call would cost more than most kernels do
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_SCALAR_TYPES = {"int": numba.int64, "float": numba.float64, "bool": numba.boolean}
_CHECKED_CALLS = 101  # typing arguments is slow, so the checked mode does it for this many calls, then one in this many
_kernels: dict[tuple[str, str], Any] = {}  # by module and name


def _annotations(dispatcher: Any) -> list[str]:
    parameters = inspect.signature(dispatcher.py_func).parameters.values()
    return [getattr(parameter.annotation, "__name__", str(parameter.annotation)) for parameter in parameters]


def _widen_integers(dispatcher: Any) -> Any:
    """Has kernels that call this one pass every `int` as int64.

    Otherwise numba compiles a version for each width and for each literal, which multiplies the time to compile. It
    has no setting for this, so the method that types a call is wrapped.
    """
    annotations, type_call = _annotations(dispatcher), dispatcher.get_call_template

    def type_widened_call(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        pairs = zip(annotations, map(numba.types.unliteral, args), strict=True)
        return type_call(tuple(numba.int64 if annotation == "int" else kind for annotation, kind in pairs), keywords)

    dispatcher.get_call_template = type_widened_call
    return dispatcher


def kernel(function: Function, nogil: bool = False) -> Function:
    """Compiles a function that Python or other kernels call, and caches it on disk.

    It keeps the GIL: getting it back from a busy thread takes far longer than most kernels run.
    """
    dispatcher = _widen_integers(numba.njit(nogil=nogil, **_OPTIONS)(function))
    dispatcher._cache = KernelCache(function)  # private: numba's own cache has one folder, which must be writable
    _kernels[function.__module__, function.__qualname__] = dispatcher
    return cast(Function, dispatcher)


def signatures_in_use() -> Signatures:
    """Those that this process has compiled or loaded."""
    return {name: dispatcher.signatures for name, dispatcher in _kernels.items() if dispatcher.signatures}


def compile_signatures(signatures: Signatures) -> None:
    """Runs no kernel, so the target may be a CPU that this one is not."""
    for (module, name), of_kernel in signatures.items():
        import_module(module)
        if dispatcher := _kernels.get((module, name)):  # not there if a function makes it when called
            for signature in of_kernel:
                dispatcher.compile(signature)


def long_kernel(function: Function) -> Function:
    """A `kernel` that can run for milliseconds, and so releases the GIL."""
    return kernel(function, nogil=True)


def inlined(function: Function) -> Function:
    """Compiles a small function into the kernels that call it. Python cannot call it."""
    # Checked code has so many branches that LLVM would take minutes over an inlined kernel.
    compile_inline = numba.njit(forceinline=not CHECKED, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Function, _widen_integers(compile_inline(function)))


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an LLVM code generator callable from kernels."""
    return cast(Callable[..., Any], numba_intrinsic(function))


def pinned(dispatcher: Function) -> Function:
    """Pins a kernel to the argument types of its first call, for Python to call on a hot path.

    Later calls skip numba's type dispatch, which for tuples of arrays costs ten times what the call does. They must
    pass the same types, and only the checked mode verifies that. Other kernels cannot call the result.
    """
    annotations = _annotations(dispatcher)

    def signature(args: Sequence[Any]) -> tuple[Any, ...]:
        pairs = zip(annotations, args, strict=True)
        return tuple(_SCALAR_TYPES.get(annotation) or numba.typeof(arg) for annotation, arg in pairs)

    def first_call(*args: Any) -> Any:
        first = signature(args)
        compiled, calls = cast(Any, dispatcher).compile(first), count()

        def checked(*args: Any) -> Any:
            number = next(calls)
            if (number < _CHECKED_CALLS or number % _CHECKED_CALLS == 0) and signature(args) != first:
                raise TypeError(f"{dispatcher.__name__} is pinned to {first}, and was called with {signature(args)}")
            return compiled(*args)

        call.__setstate__((checked if CHECKED else compiled, (), None, None))
        return compiled(*args)

    call: Any = partial(first_call)  # a partial can be pointed at another function, and costs no Python frame
    return cast(Function, call)
