"""The few operations that rules need beyond arithmetic, for scalars and vectors on either device.

Each has a plain Python body, which says what it does and is what the CUDA simulator runs.
Above it stands its compiled form: given Numba types, the result's type and a code emitter.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable

from ebm.kernels.compiler.jit import Function, Value
from ebm.kernels.compiler.vector import Vector, convert, element_type, shaped_like, shuffle


def primitive(compiled: Function) -> Callable[[Function], Function]:
    """Give a function its compiled form. This compiles far faster than Numba's `overload`."""

    def register(function: Function) -> Function:
        def result(*arguments: Any) -> Any:
            form = compiled(*arguments)
            return form and form[0]

        result.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        type_callable(function)(lambda _: result)

        @lower_builtin(function, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitted = compiled(*signature.args)[1](context, builder, *values)
            return context.get_dummy_value() if signature.return_type == types.none else emitted

        return function

    return register


def address(context: Any, builder: Any, array: Any, values: Any, index: Any, target: Any) -> Any:
    """Emit a pointer to a `target` at an intp `index` of a flat array."""
    record = context.make_array(array)(context, builder, values)
    if context.enable_boundscheck:
        for reach in {0, getattr(target, "width", 1) - 1}:
            cgutils.do_boundscheck(context, builder, builder.add(index, index.type(reach)), record.nitems)
    return builder.bitcast(builder.gep(record.data, [index]), context.get_value_type(target).as_pointer())


def _lanes(width: Any) -> Any:
    if isinstance(width, types.IntegerLiteral):
        result = Vector(types.uint32, width.literal_value)
        return result, lambda context, *_: context.get_value_type(result)(list(range(result.width)))
    return None


@primitive(_lanes)
def lanes(width: int) -> Value:
    """The uint32 vector 0, 1, 2, and so on. `width` is a constant."""
    return np.arange(width, dtype=np.uint32)


def _cast(value: Any, dtype: Any) -> Any:
    result = shaped_like(value, dtype.dtype)
    return result, lambda context, builder, x, _: convert(context, builder, x, value, result)


@primitive(_cast)
def cast(value: Value, dtype: Any) -> Value:
    """Convert to `dtype`. Numba widens scalar integers in arithmetic, and this wraps them back."""
    return np.asarray(value).astype(dtype)[()]


def _reinterpret(value: Any, dtype: Any) -> Any:
    result = shaped_like(value, dtype.dtype)
    return result, lambda context, builder, x, _: builder.bitcast(x, context.get_value_type(result))


@primitive(_reinterpret)
def reinterpret(value: Value, dtype: Any) -> Value:
    """The same bits, read as another type of their size."""
    return value.view(dtype)


def _fill(value: Any, like: Any) -> Any:
    result = shaped_like(like, element_type(value))
    return result, lambda context, builder, x, _: convert(context, builder, x, value, result)


@primitive(_fill)
def fill(value: Value, like: Value) -> Value:
    """The scalar `value` in every lane of a value as wide as `like`."""
    return value


def _where(mask: Any, chosen: Any, otherwise: Any) -> Any:
    result = shaped_like(mask, element_type(otherwise if isinstance(otherwise, Vector) else chosen))

    def emit(context: Any, builder: Any, condition: Any, yes: Any, no: Any) -> Any:
        yes = convert(context, builder, yes, chosen, result)
        no = convert(context, builder, no, otherwise, result)
        return builder.select(condition, yes, no)

    return result, emit


@primitive(_where)
def where(mask: Value, chosen: Value, otherwise: Value) -> Value:
    """Select lane by lane, without a branch. The two choices should be of one type."""
    return np.asarray(np.where(mask, chosen, otherwise))[()]


def _lane_bits(mask: Any) -> Any:
    def emit(context: Any, builder: Any, x: Any) -> Any:
        return builder.zext(builder.bitcast(x, ir.IntType(mask.width)), ir.IntType(64))

    return types.int64, emit


@primitive(_lane_bits)
def lane_bits(mask: Value) -> int:
    """A vector of truth values as the bits of an integer, lane 0 lowest."""
    return sum(1 << int(lane) for lane in np.flatnonzero(mask))


def _lane_count(like: Any) -> Any:
    return types.intp, lambda context, *_: context.get_constant(types.intp, getattr(like, "width", 1))


@primitive(_lane_count)
def lane_count(like: Value) -> int:
    return np.size(like)


def _lane_sum(value: Any) -> Any:
    def emit(context: Any, builder: Any, x: Any) -> Any:
        if not isinstance(value, Vector):
            return x
        while (half := x.type.count // 2) > 0:
            x = builder.fadd(*(shuffle(builder, x, x, list(range(at, at + half))) for at in (0, half)))
        return builder.extract_element(x, ir.IntType(32)(0))

    return element_type(value), emit


@primitive(_lane_sum)
def lane_sum(value: Value) -> Value:
    """The sum of the lanes of floats, added in a fixed order."""
    return np.sum(value)


def _square_root(value: Any) -> Any:
    def emit(context: Any, builder: Any, x: Any) -> Any:
        prefix = f"v{value.width}" if isinstance(value, Vector) else ""
        name = f"llvm.sqrt.{prefix}f{element_type(value).bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type]), name)
        return builder.call(function, [x])

    return value, emit


@primitive(_square_root)
def square_root(value: Value) -> Value:
    return np.sqrt(value)


def _load(array: Any, index: Any, like: Any) -> Any:
    result = shaped_like(like, array.dtype)

    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any) -> Any:
        at = context.cast(builder, at, index, types.intp)
        pointer = address(context, builder, array, values, at, result)
        return builder.load(pointer, align=array.dtype.bitwidth // 8)

    return result, emit


@primitive(_load)
def load(array: Any, index: int, like: Value) -> Value:
    """As many consecutive entries of a flat array as `like` has lanes."""
    return array[index]


def _store(array: Any, index: Any, value: Any) -> Any:
    stored = shaped_like(value, array.dtype)

    def emit(context: Any, builder: Any, values: Any, at: Any, x: Any) -> None:
        at = context.cast(builder, at, index, types.intp)
        pointer = address(context, builder, array, values, at, stored)
        builder.store(convert(context, builder, x, value, stored), pointer, align=array.dtype.bitwidth // 8)

    return types.none, emit


@primitive(_store)
def store(array: Any, index: int, value: Value) -> None:
    """The inverse of `load`."""
    array[index] = value


def _gather(array: Any, indices: Any) -> Any:
    result = shaped_like(indices, array.dtype)

    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        def entry(index: Any) -> Any:
            index = context.cast(builder, index, element_type(indices), types.intp)
            return builder.load(address(context, builder, array, values, index, array.dtype))

        if not isinstance(result, Vector):
            return entry(at)
        entries = ir.Constant(context.get_value_type(result), None)
        for lane in map(ir.IntType(32), range(result.width)):
            entries = builder.insert_element(entries, entry(builder.extract_element(at, lane)), lane)
        return entries

    return result, emit


@primitive(_gather)
def gather(array: Any, indices: Value) -> Value:
    """One entry of a flat array for each lane. Unlike indexing, it never wraps a negative index."""
    return array[indices]


def _local_array(size: Any, dtype: Any) -> Any:
    if not isinstance(size, types.IntegerLiteral):
        return None
    result = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: Any, length: Any, _: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(result.dtype), size=size.literal_value)
        data.align = 64
        step = context.get_constant(types.intp, result.dtype.bitwidth // 8)
        record = context.make_array(result)(context, builder)
        context.populate_array(record, data=data, shape=[length], strides=[step], itemsize=step, meminfo=None)
        return record._getvalue()

    return result, emit


@primitive(_local_array)
def local_array(size: int, dtype: Any) -> Any:
    """An array on the calling thread's stack. `size` is a constant."""
    return np.empty(size, dtype)
