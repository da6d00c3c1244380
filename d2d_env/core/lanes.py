"""`Lanes`: a SIMD vector of sixteen float32 values for numba kernels. LLVM lowers it for any processor.

numba's auto-vectorisation has too much overhead on short rows, and fails on loops that access many arrays. Lanes have
the operators and some methods of a torch tensor, so one formula serves both. Scalar operands are broadcast, and a
comparison gives 1 or 0 in each lane.
"""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, overload_method, register_model

from d2d_env.core import fastmath

WIDTH = 16

Lanes = Any
"""For annotations. Lanes exist only inside kernels."""

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_ROW = types.float32[::1]


class LanesType(types.Type):
    """The numba type of Lanes."""


_LANES = LanesType("Lanes")
register_model(LanesType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _VECTOR))


def _emit_address(context: Any, builder: Any, array: Any, start: Any) -> Any:
    data = context.make_array(_ROW)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())


def _cast_to_vector(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    if value_type == _LANES:
        return value
    first = builder.insert_element(
        _VECTOR(None), context.cast(builder, value, value_type, types.float32), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _call_intrinsic(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    value_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}.v16f32"), args, **options
    )


@intrinsic
def load_lanes(typing: Any, array: Any, start: Any) -> Any:
    """Load array[start : start + WIDTH], without a bounds check."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_address(context, builder, *args), align=4)

    return _LANES(_ROW, types.intp), generate_code


@intrinsic(prefer_literal=True)
def load_rows(typing: Any, array: Any, start: Any, step: Any, count: Any) -> Any:
    """Load a tuple of `count` Lanes with a stride of `step`. `count` must be a compile-time constant."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = [builder.add(args[1], builder.mul(args[2], args[2].type(n))) for n in range(count.literal_value)]
        rows = [builder.load(_emit_address(context, builder, args[0], start), align=4) for start in starts]
        return context.make_tuple(builder, signature.return_type, rows)

    return types.UniTuple(_LANES, count.literal_value)(_ROW, types.intp, types.intp, count), generate_code


@intrinsic
def store_lanes(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """Store `value` in array[start : start + WIDTH], without a bounds check."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_address(context, builder, *args[:2]), align=4)

    return types.none(_ROW, types.intp, _LANES), generate_code


@intrinsic
def broadcast(typing: Any, value: Any) -> Any:
    """Broadcast a scalar to all lanes."""
    return _LANES(types.float32), lambda context, builder, _, args: _cast_to_vector(
        context, builder, types.float32, args[0]
    )


@intrinsic
def select_if_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Select `then` in the lanes where a > b, and `otherwise` in the rest."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, then, otherwise = (
            _cast_to_vector(context, builder, *operand) for operand in zip(signature.args, args, strict=True)
        )
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _LANES(a, b, then, otherwise), generate_code


@intrinsic
def sum_lanes(typing: Any, value: Any) -> Any:
    """Sum the lanes, in any order."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_intrinsic(
            builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(-0.0), *args, fastmath=["reassoc"]
        )

    return types.float32(_LANES), generate_code


@intrinsic
def _sqrt(typing: Any, value: Any) -> Any:
    return _LANES(_LANES), lambda context, builder, _, args: _call_intrinsic(builder, "sqrt", _VECTOR, *args)


@intrinsic
def _split_float(typing: Any, value: Any) -> Any:
    """Split into the exponent and the mantissa, as `fastmath.log` does."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.VectorType(ir.IntType(32), WIDTH)
        shifted = builder.sub(builder.bitcast(args[0], bits), bits(fastmath.SQRT_HALF_BITS))
        mantissa = builder.add(builder.and_(shifted, bits(0x007FFFFF)), bits(fastmath.SQRT_HALF_BITS))
        parts = builder.sitofp(builder.ashr(shifted, bits(23)), _VECTOR), builder.bitcast(mantissa, _VECTOR)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_LANES, 2)(_LANES), generate_code


@intrinsic
def _round_exponent(typing: Any, value: Any) -> Any:
    """Return the nearest integer n, and 2^n."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, rounded = ir.VectorType(ir.IntType(32), WIDTH), _call_intrinsic(builder, "rint", _VECTOR, *args)
        power = builder.shl(builder.add(builder.fptosi(rounded, bits), bits(127)), bits(23))
        return context.make_tuple(builder, signature.return_type, (rounded, builder.bitcast(power, _VECTOR)))

    return types.UniTuple(_LANES, 2)(_LANES), generate_code


def _register_operator(operation: Callable, build: Callable) -> None:
    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, args: tuple, keywords: dict) -> Any:
            numbers = all(isinstance(arg, LanesType | types.Number | types.Boolean) for arg in args)
            return signature(_LANES, *args) if _LANES in args and numbers else None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(
            builder,
            *(_cast_to_vector(context, builder, *operand) for operand in zip(signature.args, args, strict=True)),
        )

    for other in LanesType, types.Number, types.Boolean:
        lower_builtin(operation, LanesType, other)(generate_code)
        if other is not LanesType:
            lower_builtin(operation, other, LanesType)(generate_code)


def _make_arithmetic(instruction: str) -> Callable:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _make_comparison(relation: str) -> Callable:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(relation, a, b), _VECTOR(1.0), _VECTOR(0.0))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operation in getattr(operator, _name), getattr(operator, f"i{_name}"):
        _register_operator(_operation, _make_arithmetic(_instruction))
for _name, _relation in {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}.items():
    _register_operator(getattr(operator, _name), _make_comparison(_relation))


def _register_method(function: Callable) -> None:
    register = overload_method(LanesType, function.__name__, jit_options={"forceinline": True})
    register(wraps(function)(lambda *_: function))


@_register_method
def clamp_min(x: Lanes, minimum: Lanes) -> Lanes:
    return select_if_greater(x, minimum, x, minimum)


@_register_method
def clamp_max(x: Lanes, maximum: Lanes) -> Lanes:
    return select_if_greater(maximum, x, x, maximum)


@_register_method
def abs(x: Lanes) -> Lanes:
    return x.clamp_min(0 - x)


@_register_method
def sqrt(x: Lanes) -> Lanes:
    return _sqrt(x)


@_register_method
def log(x: Lanes) -> Lanes:
    exponent, mantissa = _split_float(x)
    return fastmath.evaluate_log_series(exponent, mantissa)


@_register_method
def exp(x: Lanes) -> Lanes:
    exponent = x.clamp_min(fastmath.MIN_EXPONENT) * fastmath.LOG2_E
    rounded, power = _round_exponent(exponent)
    return fastmath.evaluate_exp2_series(exponent - rounded) * power
