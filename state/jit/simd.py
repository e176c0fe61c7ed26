"""SIMD: sixteen float32 lanes as one value inside kernels, and other machine operations that numba lacks.

LLVM maps the lanes to the CPU's vector registers. `+`, `-`, `*` and `/` work on lanes, and on lanes and a number.
Every operation has one exact result, whatever the compiler and the width of the registers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from freshrecall.state.jit.bounds import check_range
from freshrecall.state.jit.kernel import intrinsic

LANES = 16
CACHE_LINE = 64  # bytes
Lanes = Any

_I32 = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_I32, LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, to: Any) -> Any:
    """A pointer to a `to` at element `index`, counted flat from the array's start."""
    fields = context.make_array(kind)(context, builder, array)
    if isinstance(to, ir.VectorType):  # a prefetch may point anywhere
        check_range(context, builder, index, index.type(to.count), fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [index]), to.as_pointer())


def _broadcast(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _lanes:
        return value
    first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), _I32(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _lanewise(generate: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic of two arguments, each lanes or a number."""

    def typed(_: Any, a: Any, b: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return generate(builder, _broadcast(context, builder, a, args[0]), _broadcast(context, builder, b, args[1]))

        return _lanes(a, b), code

    return intrinsic(typed)


def _define(operation: Any, method: str) -> None:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (_broadcast(context, builder, kind, arg) for kind, arg in zip(signature.args, args, strict=True))
        return getattr(builder, method)(a, b)

    type_callable(operation)(lambda context: lambda a, b: _lanes if _lanes in (a, b) else None)
    for sides in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(operation, *sides)(code)


for _operation, _method in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define(getattr(operator, _operation), _method)
    _define(getattr(operator, "i" + _operation), _method)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


maximum = _lanewise(_larger)
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
where_positive = _lanewise(  # b where a > 0, else 0
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, _FLOATS(None)), b, _FLOATS(None))
)


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, "llvm.fma.v16f32", _FLOATS, a, b, c)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c in one instruction, with one rounding. Each is lanes or a number."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fused(builder, *(_broadcast(context, builder, *pair) for pair in zip((a, b, c), args, strict=True)))

    return _lanes(a, b, c), code


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """The number in every lane."""
    return _lanes(value), lambda context, builder, signature, args: _broadcast(context, builder, value, args[0])


@intrinsic
def mask_above(_: Any, values: Any, limit: Any) -> Any:
    """An integer with a bit set for each lane that is above the limit."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], _broadcast(context, builder, limit, args[1]))
        return builder.zext(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_lanes, limit), code


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit. There must be one."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Sixteen float32, int32 or int8 values from a flat index."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(array.dtype, types.Integer):
            whole = ir.VectorType(ir.IntType(array.dtype.bitwidth), LANES)
            return builder.sitofp(
                builder.load(_address(context, builder, array, args[0], args[1], whole), align=1), _FLOATS
            )
        return builder.load(_address(context, builder, array, args[0], args[1], _FLOATS), align=4)

    return (_lanes(array, types.intp), code) if array.dtype in (types.float32, types.int32, types.int8) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Writes the lanes at a flat index, rounded if the array holds integers."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = args[2]
        if isinstance(array.dtype, types.Integer):
            rounded = _call(builder, "llvm.rint.v16f32", _FLOATS, lanes)
            lanes = builder.fptosi(rounded, ir.VectorType(ir.IntType(array.dtype.bitwidth), LANES))
        builder.store(lanes, _address(context, builder, array, args[0], args[1], lanes.type), align=1)

    known = array.dtype in (types.float32, types.int16, types.int8)
    return (types.none(array, types.intp, _lanes), code) if known else None


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """An intrinsic that combines the two halves of the lanes, again and again, until one number is left."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while half := value.type.count // 2:
            masks = (ir.VectorType(_I32, half)(list(range(start, start + half))) for start in (0, half))
            value = combine(builder, *(builder.shuffle_vector(value, value, mask) for mask in masks))
        return builder.extract_element(value, _I32(0))

    return intrinsic(lambda _, value: (types.float32(_lanes), code))


reduce_sum = _reduction(lambda builder, a, b: builder.fadd(a, b))
reduce_max = _reduction(_larger)


def _polynomial(builder: Any, x: Any, *coefficients: float) -> Any:
    result = _FLOATS(coefficients[0])
    for coefficient in coefficients[1:]:
        result = _fused(builder, result, x, _FLOATS(coefficient))
    return result


def _unary(generate: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def typed(_: Any, value: Any) -> Any:
        return _lanes(_lanes), lambda context, builder, signature, args: generate(builder, args[0])

    return intrinsic(typed)


@_unary
def sqrt(builder: Any, x: Any) -> Any:
    """The square root."""
    return _call(builder, "llvm.sqrt.v16f32", _FLOATS, x)


@_unary
def exp2(builder: Any, x: Any) -> Any:
    """2 ** x within 4 parts in a million, for x up to 127. Below -60 it stays at 2 ** -60, far from subnormals."""
    x = _larger(builder, x, _FLOATS(-60.0))
    whole = _call(builder, "llvm.floor.v16f32", _FLOATS, x)
    power = _polynomial(builder, builder.fsub(x, whole), 0.013426684, 0.052242474, 0.241280214, 0.693044845, 1.0)
    exponent = builder.shl(builder.fptosi(whole, _INTS), _INTS(23))
    return builder.bitcast(builder.add(builder.bitcast(power, _INTS), exponent), _FLOATS)


@_unary
def log2(builder: Any, x: Any) -> Any:
    """log2(x) within 0.002, for positive x. Finite for every input."""
    bits = builder.bitcast(x, _INTS)
    exponent = builder.sitofp(builder.sub(builder.lshr(bits, _INTS(23)), _INTS(127)), _FLOATS)
    mantissa = builder.bitcast(builder.or_(builder.and_(bits, _INTS(0x7FFFFF)), _INTS(0x3F800000)), _FLOATS)
    fraction = _polynomial(builder, builder.fsub(mantissa, _FLOATS(1.0)), 0.15638611, -0.57725065, 1.42086454, 0.0)
    return builder.fadd(exponent, fraction)


def _fold(builder: Any, a: Any, b: Any, first: list[int], step: int) -> Any:
    """Adds the elements of a and b at the positions `first` to those `step` further on."""
    masks = (ir.VectorType(_I32, len(first))([at + shift for at in first]) for shift in (0, step))
    return builder.add(*(builder.shuffle_vector(a, b, mask) for mask in masks))


@intrinsic
def integer_dots(_: Any, codes: Any, row: Any, query: Any) -> Any:
    """The dot products of 16 rows of 32 int8 codes, from `row` on, with an int16 query."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def half(kind: Any, array: Any, index: Any, bits: int) -> Any:
            at = _address(context, builder, kind, array, index, ir.VectorType(ir.IntType(bits), LANES))
            return builder.sext(builder.load(at, align=1), _INTS)

        number = args[1].type
        query_halves = [half(query, args[2], number(at), 16) for at in (0, 16)]
        start, sums = builder.mul(args[1], number(32)), []
        for at in range(0, 32 * LANES, 16):
            products = builder.mul(half(codes, args[0], builder.add(start, number(at)), 8), query_halves[at // 16 % 2])
            sums.append(_fold(builder, products, products, list(range(0, 16, 2)), 1))
        sums = [builder.add(a, b) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        # Three rounds turn 16 vectors of partial sums into 2 of totals, in the order that AVX2 shuffles fastest.
        within = [0, 2, 8, 10, 4, 6, 12, 14]
        for first, step in ((within, 1), (within, 1), ([0, 1, 2, 3, 8, 9, 10, 11], 4)):
            sums = [_fold(builder, a, b, first, step) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        return builder.sitofp(builder.shuffle_vector(*sums, _INTS(list(range(LANES)))), _FLOATS)

    return _lanes(codes, types.intp, query), code


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts loading the cache line at a flat index. Any index is safe."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], ir.IntType(8))
        for_reading, into_every_cache, as_data = _I32(0), _I32(3), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_every_cache, as_data)

    return types.none(array, types.intp), code
