"""A fixed-width vector value for Numba, which LLVM maps onto whatever registers the CPU has.

Numba does not vectorise a loop over chains by itself. With this type, a rule written for one
number runs on many at once. A scalar operand is converted to the vector's type and broadcast.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import binding, ir
from numba.core import config, types
from numba.extending import lower_builtin, models, register_model, type_callable

_HAS_AVX512 = config.CPU_NAME is None and binding.get_host_cpu_features().get("avx512f", False)
WORKING_BYTES = 16 * 64 if _HAS_AVX512 else 8 * 32
"""Half of the CPU's vector registers: the widest value that leaves room to work on it."""


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def element_type(value: Any) -> Any:
    return value.dtype if isinstance(value, Vector) else types.unliteral(value)


def shaped_like(value: Any, dtype: Any) -> Any:
    """The type with `value`'s width and the given elements."""
    return Vector(dtype, value.width) if isinstance(value, Vector) else dtype


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
    return builder.shuffle_vector(first, second, mask)


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit the conversion of a scalar or vector to the type `target`."""
    if source == target:
        return value
    if not isinstance(target, Vector):
        return context.cast(builder, value, source, target)
    lowered = context.get_value_type(target)
    if not isinstance(source, Vector):
        scalar = context.cast(builder, value, source, target.dtype)
        single = builder.insert_element(ir.Constant(lowered, None), scalar, ir.IntType(32)(0))
        return shuffle(builder, single, single, [0] * target.width)
    old, new = source.dtype, target.dtype
    if isinstance(old, types.Float) != isinstance(new, types.Float):
        return (builder.sitofp if isinstance(new, types.Float) else builder.fptosi)(value, lowered)
    if old.bitwidth == new.bitwidth:
        return value
    if isinstance(old, types.Float):
        return (builder.fpext if old.bitwidth < new.bitwidth else builder.fptrunc)(value, lowered)
    widen = builder.sext if old.signed else builder.zext
    return (widen if old.bitwidth < new.bitwidth else builder.trunc)(value, lowered)


def _operand_type(left: Any, right: Any) -> Vector | None:
    vectors = {operand for operand in (left, right) if isinstance(operand, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _define(operation: Any, emit: Any, *, compares: bool = False) -> None:
    @type_callable(operation)
    def typing(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            vector = _operand_type(left, right)
            return Vector(types.boolean, vector.width) if vector and compares else vector

        return result

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _operand_type(*signature.args)
        assert vector is not None
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, vector.dtype, *(convert(context, builder, *pair, vector) for pair in pairs))

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *operands)(lower)


def _arithmetic(name: str) -> Any:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, f"f{name}")(left, right, flags=("contract",))
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Any:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(dtype, types.Float) else builder.icmp_signed
        return compare(symbol, left, right)

    return emit


def _shift_right(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    return (builder.ashr if dtype.signed else builder.lshr)(left, right)


for _operation, _name in {
    operator.add: "add",
    operator.iadd: "add",
    operator.sub: "sub",
    operator.isub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lshift: "shl",
}.items():
    _define(_operation, _arithmetic(_name))
_define(operator.rshift, _shift_right)
for _operation, _name in {operator.lt: "<", operator.gt: ">", operator.eq: "==", operator.ne: "!="}.items():
    _define(_operation, _comparison(_name), compares=True)
