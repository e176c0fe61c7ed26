"""The ways into a kernel: a call from Python, and a call by address with arguments that were packed before.

numba's own code to unbox a tuple of arrays takes longer to compile than most kernels do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.callwrapper import PyCallWrapper
from numba.core.pythonapi import NativeValue, PythonAPI
from numba.core.types.containers import BaseTuple
from numba.np.numpy_support import as_dtype

STEP_ARGUMENTS = (types.int64, types.int64)  # the address of what was packed, and the number with which the step is run
_Cleanups = list[Callable[[], None]]
_WORD = ir.IntType(64)
_MISMATCH = "an argument is not of the type that the kernel was compiled for"


def _array_unboxer(context: Any, module: Any) -> Any:
    """A function that describes the array at an index of a tuple, and says whether it failed."""
    kind = types.Array(types.uint8, 0, "C")  # every array's description starts as this one's does
    signature = ir.FunctionType(cgutils.bool_t, [cgutils.voidptr_t, _WORD, cgutils.voidptr_t, _WORD])
    function = cgutils.get_or_insert_function(module, signature, "unbox_array")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        members, index, place, itemsize = function.args
        builder = ir.IRBuilder(function.append_basic_block())
        api = context.get_python_api(builder)
        item = cgutils.get_or_insert_function(module, ir.FunctionType(api.pyobj, [api.pyobj, _WORD]), "PyTuple_GetItem")
        refused = cgutils.is_not_null(builder, api.numba_array_adaptor(builder.call(item, [members, index]), place))
        with builder.if_then(builder.not_(refused)):
            described = builder.bitcast(place, context.get_value_type(kind).as_pointer())
            found = context.make_array(kind)(context, builder, ref=described).itemsize
            with builder.if_then(builder.icmp_signed("==", found, itemsize)):
                builder.ret(cgutils.false_bit)
        api.err_set_string("PyExc_TypeError", _MISMATCH)
        builder.ret(cgutils.true_bit)
    return function


class _Unboxing(PythonAPI):  # type: ignore[misc]
    """Unboxes tuples into memory, which leaves LLVM little to think about."""

    def to_native_value(self, kind: Any, boxed: Any) -> Any:
        if not isinstance(kind, BaseTuple):
            return super().to_native_value(kind, boxed)
        place, cleanups = cgutils.alloca_once(self.builder, self.context.get_value_type(kind)), _Cleanups()
        failed = self.fill(kind, boxed, place, cleanups)
        value = _load(self.context, self.builder, kind, place)
        return NativeValue(value, failed, lambda: [cleanup() for cleanup in reversed(cleanups)])

    def fill(self, kind: Any, boxed: Any, place: Any, cleanups: _Cleanups) -> Any:
        """Gives whether it failed."""
        builder, failed = self.builder, cgutils.false_bit
        with cgutils.if_unlikely(builder, builder.icmp_signed("!=", self.tuple_size(boxed), _WORD(len(kind)))):
            self.err_set_string("PyExc_TypeError", _MISMATCH)
            builder.ret(self.get_null_object())
        for n, member in enumerate(kind):
            at = cgutils.gep_inbounds(builder, place, 0, n)
            if isinstance(member, BaseTuple):
                refused = self.fill(member, self.tuple_getitem(boxed, n), at, cleanups)
            elif isinstance(member, types.Array):
                arguments = boxed, _WORD(n), builder.bitcast(at, self.voidptr), _WORD(as_dtype(member.dtype).itemsize)
                refused = builder.call(_array_unboxer(self.context, self.module), arguments)
            else:
                native = self.to_native_value(member, self.tuple_getitem(boxed, n))
                builder.store(native.value, at)
                cleanups += filter(None, [native.cleanup])
                refused = native.is_error
            failed = builder.or_(failed, refused)
        return failed


def _load(context: Any, builder: Any, kind: Any, place: Any) -> Any:
    """Leaf by leaf, so that LLVM can drop the loads of what a kernel does not use."""
    if not isinstance(kind, BaseTuple):
        return builder.load(place)
    members = (
        _load(context, builder, member, cgutils.gep_inbounds(builder, place, 0, n)) for n, member in enumerate(kind)
    )
    return context.make_tuple(builder, kind, list(members))


class _Wrapper(PyCallWrapper):  # type: ignore[misc]
    def build_wrapper(self, _: Any, builder: Any, *arguments: Any) -> None:
        super().build_wrapper(_Unboxing(self.context, builder), builder, *arguments)


def python_entry(context: Any, module: Any, part: Any, nogil: bool) -> None:
    """Writes the function that Python calls to run the part."""
    callee = context.declare_function(module, part.fndesc)
    _Wrapper(context, module, callee, part.fndesc, part.environment, part.call_helper, nogil).build()


def step_entry(context: Any, module: Any, part: Any, bound: Any, name: str) -> None:
    """Writes the function that Python calls to pack the `bound` arguments.

    It gives bytes. They begin with the address of a function of STEP_ARGUMENTS, which runs the part.
    """
    kind, description = BaseTuple.from_types(bound), part.fndesc
    layout = ir.LiteralStructType([cgutils.voidptr_t, context.get_value_type(kind)])

    run = ir.Function(module, context.call_conv.get_function_type(types.int64, STEP_ARGUMENTS), "run_step")
    run.linkage = "internal"
    builder = ir.IRBuilder(run.append_basic_block())
    result, exception, packed, number = run.args
    place = cgutils.gep_inbounds(builder, builder.inttoptr(packed, layout.as_pointer()), 0, 1)
    values = [*cgutils.unpack_tuple(builder, _load(context, builder, kind, place), len(bound)), number]
    flat = context.get_arg_packer(description.argtypes).as_arguments(builder, values[: len(description.argtypes)])
    callee = context.declare_function(module, description)
    builder.ret(builder.call(callee, [builder.bitcast(result, callee.args[0].type), exception, *flat]))

    signature = ir.FunctionType(cgutils.voidptr_t, [cgutils.voidptr_t] * 3)
    pack = ir.Function(module, signature, name)
    builder = ir.IRBuilder(pack.append_basic_block())
    api, packed = _Unboxing(context, builder), cgutils.alloca_once(builder, layout)
    builder.store(builder.bitcast(run, cgutils.voidptr_t), cgutils.gep_inbounds(builder, packed, 0, 0))
    with cgutils.if_unlikely(builder, api.fill(kind, pack.args[1], cgutils.gep_inbounds(builder, packed, 0, 1), [])):
        builder.ret(api.get_null_object())
    builder.ret(
        api.bytes_from_string_and_size(builder.bitcast(packed, api.cstring), _WORD(context.get_abi_sizeof(layout)))
    )
