"""Calls that are bound to their arguments once, and that kernels then make by address.

So one kernel can run whichever channels are on, without the GIL and without unboxing their arrays for every call. A
step may also be a Python function, for which the GIL is taken.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import callconv, cgutils, types
from numpy.typing import NDArray

from freshrecall.state.jit.entries import STEP_ARGUMENTS
from freshrecall.state.jit.kernel import intrinsic, kernel, pinned

T = TypeVar("T")
Array = NDArray[Any]

# Addresses, of which a Python step has only `entry`.
_CALL = np.dtype([("entry", "i8"), ("arguments", "i8"), ("finished", "?")], align=True)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_WORD = ir.IntType(64)


class Bound:
    """A kernel with its arguments. If it has one more parameter, that gets the number with which the step is run."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        kinds, packer = tuple(map(numba.typeof, arguments)), function.as_step
        if kinds not in packer.overloads:  # `compile` would take the compiler's lock even so
            packer.compile(kinds)
        self._arguments = arguments  # keeps the arrays alive
        self._packed = np.frombuffer(packer.overloads[kinds].entry_point(*arguments), np.int64)
        self.call = self._packed[0], self._packed.ctypes.data, False


Step = Bound | Callable[[int], object]


class StepTable(NamedTuple):
    """What a kernel needs to run the stages."""

    calls: Array
    starts: Array  # by stage, its first call


class StepFailed(Exception):
    """Carries a Python step's failure up through the kernels."""


class Stages:
    """Numbered lists of steps, for one thread. No step may refer to its owner, or neither is ever freed."""

    def __init__(self, stages: Sequence[Sequence[Step]]) -> None:
        self._steps: list[Any] = list(chain.from_iterable(stages))
        self._errors: list[BaseException] = []
        calls = np.zeros(len(self._steps), _CALL)
        for n, step in enumerate(self._steps):
            if isinstance(step, Bound):
                calls[n] = step.call
            else:
                self._steps[n] = callback = _callback(step, calls["finished"][n:], self._errors)
                calls["entry"][n] = ctypes.c_int64.from_buffer(callback).value
        self.table = StepTable(calls, np.array(list(accumulate(map(len, stages), initial=0))))

    def run(self, stage: int, number: int = 0) -> None:
        self.within(_run_from_python, self.table, stage, number)

    def within(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a kernel that runs these stages. What a Python step raises comes out here."""
        try:
            return function(*arguments)
        except StepFailed:
            # Ctrl-C can strike before the callback's `try`, and ctypes then swallows it.
            raise (self._errors.pop() if self._errors else KeyboardInterrupt()) from None


def _callback(step: Callable[[int], object], finished: Array, errors: list[BaseException]) -> Any:
    def call(number: int) -> None:
        try:
            step(number)
            finished[0] = True
        except BaseException as error:
            errors.append(error)

    return _CALLBACK(call)


@intrinsic
def _call_kernel(_: Any, entry: Any, arguments: Any, number: Any) -> Any:
    """An exception of the kernel becomes the caller's."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entry_type = context.call_conv.get_function_type(types.int64, STEP_ARGUMENTS)
        result, exception = cgutils.alloca_once(builder, _WORD), builder.function.args[1]
        code = builder.call(builder.inttoptr(values[0], entry_type.as_pointer()), [result, exception, *values[1:]])
        failed = [builder.icmp_signed("!=", code, fine) for fine in (callconv.RETCODE_OK, callconv.RETCODE_NONE)]
        with cgutils.if_unlikely(builder, builder.and_(*failed)):
            builder.ret(code)
        return context.get_dummy_value()

    return types.none(types.int64, *STEP_ARGUMENTS), generate


@intrinsic
def _call_python(_: Any, entry: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), [_WORD]).as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate


@kernel
def run_stage(table: StepTable, stage: int, number: int) -> None:
    for call in table.calls[table.starts[stage] : table.starts[stage + 1]]:
        if call.arguments:
            _call_kernel(call.entry, call.arguments, number)
        else:
            call.finished = False
            _call_python(call.entry, number)
            if not call.finished:
                raise StepFailed


_run_from_python = pinned(run_stage)
