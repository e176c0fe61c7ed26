"""The decorators that make kernels: functions that numba compiles.

Kernels allocate nothing, so they are compiled without reference counting, and their scratch space is passed in.
Avoid `:=` in them: numba fails to type it.

Each function is lowered once, as a part (`parts.py`). Only a kernel that Python calls, or binds as a step, becomes
machine code: a program, which holds its own copy of all that it calls (`programs.py`).

There is no `fastmath`. If the compiler were free to reorder sums, those copies would round differently, and a result
would depend on which of them computed it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib import import_module
from itertools import count
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic as numba_intrinsic

from freshrecall.state.jit.bounds import CHECKED
from freshrecall.state.jit.cache import KernelCache
from freshrecall.state.jit.parts import PartCompiler
from freshrecall.state.jit.programs import ProgramCompiler, StepCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
_Name = tuple[str, str, bool]  # a kernel's module and name, and whether it is used as a step
Signatures = dict[_Name, list[Any]]  # argument types

f32 = cast(Callable[[Any], float], np.float32)  # keeps arithmetic in single precision

_OPTIONS = {
    "_nrt": False,  # counting references to each array in each call would cost more than most kernels do
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_SCALAR_TYPES = {"int": numba.int64, "float": numba.float64, "bool": numba.boolean}
_CHECKED_CALLS = 101  # typing arguments is slow, so the checked mode does it for this many calls, then one in this many
_entries: dict[_Name, Any] = {}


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


def _part(function: Callable[..., Any], inline: bool = False) -> Any:
    return _widen_integers(numba.njit(forceinline=inline, pipeline_class=PartCompiler, **_OPTIONS)(function))


class _Entry(CPUDispatcher):  # type: ignore[misc]
    """Makes programs of a function's parts, and caches them on disk."""

    def __init__(self, part: Any, compiler: type[ProgramCompiler], nogil: bool = False) -> None:
        options = _OPTIONS | {"nopython": True, "nogil": nogil}
        super().__init__(part.py_func, targetoptions=options, pipeline_class=partial(compiler, part))
        self.part = part
        self._cache = KernelCache(part.py_func, compiler.__name__)  # numba's has one folder, which must be writable
        _entries[self.__module__, self.__qualname__, compiler is StepCompiler] = self

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, self._cache.locked():
            return super().compile(signature)

    @property
    def _numba_type_(self) -> Any:
        """What a kernel calls in this one's place."""
        return numba.typeof(self.part)

    @cached_property
    def as_step(self) -> _Entry:
        return _Entry(self.part, StepCompiler)


def kernel(function: Function, nogil: bool = False) -> Function:
    """Compiles a function that Python or other kernels call, and caches it on disk.

    It keeps the GIL: getting it back from a busy thread takes far longer than most kernels run.
    """
    return cast(Function, _Entry(_part(function), ProgramCompiler, nogil))


def signatures_in_use() -> Signatures:
    """Those that this process has compiled or loaded."""
    return {name: dispatcher.signatures for name, dispatcher in _entries.items() if dispatcher.signatures}


def compile_signatures(signatures: Signatures) -> None:
    """Runs no kernel, so the target may be a CPU that this one is not."""
    for (module, name, is_step), of_kernel in signatures.items():
        import_module(module)
        if dispatcher := _entries.get((module, name, False)):  # not there if a function makes it when called
            for signature in of_kernel:
                (dispatcher.as_step if is_step else dispatcher).compile(signature)


def long_kernel(function: Function) -> Function:
    """A `kernel` that can run for milliseconds, and so releases the GIL."""
    return kernel(function, nogil=True)


def inlined(function: Function) -> Function:
    """Compiles a small function into the kernels that call it. Python cannot call it."""
    # Checked code has so many branches that LLVM would take minutes over an inlined kernel.
    return cast(Function, _part(function, inline=not CHECKED))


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
