"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from ml_dtypes import finfo

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .builder import Scalar, TorchBuilder
from .precision import in_float32
from .promotion import BOOL, FLOAT32, is_narrow_float
from .table import ATEN, Lowering, aten


def _rounding(op_class: type[ops.Unary]) -> Lowering:
    return lambda b, input: b.add(op_class(input)) if is_float(input.known_dtype) else input


def _promoted(op_class: type[ops.Binary], **attributes: Any) -> Lowering:
    return lambda b, input, other: b.add(op_class(*b.promote(input, other), **attributes))


def _logical(op_class: type[ops.Binary]) -> Lowering:
    return lambda b, input, other: b.add(op_class(b.tensor(input, BOOL), b.tensor(other, BOOL)))


def _register(lowering: Lowering, names: str) -> None:
    aten(*names.split())(lowering)


_register(_rounding(ops.Floor), "floor")
_register(_rounding(ops.Ceil), "ceil")
_register(lambda b, input: b.add(ops.Abs(input)), "abs absolute")
_register(lambda b, input: b.add(ops.Neg(input)), "neg negative")
_register(lambda b, input: b.add(ops.Not(input)), "bitwise_not __invert__")
_register(lambda b, input: b.add(ops.Not(b.cast(input, BOOL))), "logical_not")

_register(_promoted(ops.Equal), "eq")
_register(_promoted(ops.Less), "lt less")
_register(_promoted(ops.LessEqual), "le less_equal")
_register(_promoted(ops.Greater), "gt greater")
_register(_promoted(ops.GreaterEqual), "ge greater_equal")
_register(lambda b, input, other: b.add(ops.Not(ATEN["eq"](b, input, other))), "ne not_equal")
_register(_promoted(ops.And), "bitwise_and __and__")
_register(_promoted(ops.Or), "bitwise_or __or__")
_register(_promoted(ops.Xor), "bitwise_xor __xor__")
_register(_promoted(ops.Shift, direction="left"), "bitwise_left_shift __lshift__")
_register(_promoted(ops.Shift, direction="right"), "bitwise_right_shift __rshift__")
_register(_logical(ops.And), "logical_and")
_register(_logical(ops.Or), "logical_or")
_register(_logical(ops.Xor), "logical_xor")
_register(_promoted(ops.FloorDiv), "floor_divide")
_register(_promoted(ops.Mod, sign="divisor"), "remainder")
_register(_promoted(ops.Mod, sign="dividend"), "fmod")

_ON_BOOLEANS: dict[type[ops.Binary], type[ops.Binary]] = {
    ops.Add: ops.Or,
    ops.Max: ops.Or,
    ops.Mul: ops.And,
    ops.Min: ops.And,
}


def _arithmetic(
    b: TorchBuilder, op_class: type[ops.Binary], x: Scalar, y: Scalar, floating: bool = False
) -> Value:
    dtype = b.result_type(x, y, floating=floating)
    if dtype == BOOL:
        op_class = _ON_BOOLEANS.get(op_class, op_class)
    # A half-precision product keeps a number in float32: 1e5 and 1e-8 are infinite and zero in float16.
    widens = is_narrow_float(dtype) and op_class in (ops.Mul, ops.Div) and not _fits(x, y, dtype=dtype)
    working = FLOAT32 if widens else dtype
    return b.cast(b.add(op_class(b.tensor(x, working), b.tensor(y, working))), dtype)


def _fits(*operands: Scalar, dtype: np.dtype[Any]) -> bool:
    with np.errstate(all="ignore"):
        return all(
            (x.shape != () or x.dtype == dtype)
            if isinstance(x, Value)
            else float(np.asarray(x).astype(dtype)) == x
            for x in operands
        )


def _weighted(b: TorchBuilder, op_class: type[ops.Binary], x: Scalar, y: Scalar, alpha: Scalar) -> Value:
    if alpha == 1:
        return _arithmetic(b, op_class, x, y)
    x, y = b.promote(x, y)
    return _with_scaled(b, op_class, x, y, alpha)


@in_float32
def _with_scaled(b: TorchBuilder, op_class: type[ops.Binary], x: Value, y: Value, alpha: Scalar) -> Value:
    return _arithmetic(b, op_class, x, mul(b, y, alpha))


@aten()
def add(b: TorchBuilder, input: Scalar, other: Scalar, alpha: Scalar = 1) -> Value:
    return _weighted(b, ops.Add, input, other, alpha)


@aten("sub", "subtract")
def sub(b: TorchBuilder, input: Scalar, other: Scalar, alpha: Scalar = 1) -> Value:
    return _weighted(b, ops.Sub, input, other, alpha)


@aten()
def rsub(b: TorchBuilder, input: Scalar, other: Scalar, alpha: Scalar = 1) -> Value:
    return sub(b, other, input, alpha)


@aten("mul", "multiply")
def mul(b: TorchBuilder, input: Scalar, other: Scalar) -> Value:
    return _arithmetic(b, ops.Mul, input, other)


@aten()
def square(b: TorchBuilder, input: Value) -> Value:
    x = b.tensor(input, b.result_type(input, 2))
    return b.times(x, x)


@aten("div", "divide", "true_divide")
def div(b: TorchBuilder, input: Scalar, other: Scalar, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return _arithmetic(b, ops.Div, input, other, floating=True)
    if rounding_mode == "floor":
        return b.add(ops.FloorDiv(*b.promote(input, other)))
    if rounding_mode == "trunc":
        return trunc(b, _arithmetic(b, ops.Div, input, other))
    raise UnsupportedError(f"rounding_mode={rounding_mode!r} is not supported")


@aten("maximum", "max.other")
def maximum(b: TorchBuilder, input: Scalar, other: Scalar) -> Value:
    return _arithmetic(b, ops.Max, input, other)


@aten("minimum", "min.other")
def minimum(b: TorchBuilder, input: Scalar, other: Scalar) -> Value:
    return _arithmetic(b, ops.Min, input, other)


def _ignoring_nan(extreme: Callable[[TorchBuilder, Scalar, Scalar], Value]) -> Lowering:
    return lambda b, input, other: extreme(
        b, where(b, isnan(b, input), other, input), where(b, isnan(b, other), input, other)
    )


_register(_ignoring_nan(maximum), "fmax")
_register(_ignoring_nan(minimum), "fmin")


@aten("pow")
def power(b: TorchBuilder, input: Scalar, exponent: Scalar) -> Value:
    return b.add(ops.Pow(*b.promote(input, exponent)))


@aten("trunc", "fix")
def trunc(b: TorchBuilder, input: Value) -> Value:
    if not is_float(input.known_dtype):
        return input
    return b.select(b.binary(ops.Less, input, 0), b.add(ops.Ceil(input)), b.add(ops.Floor(input)))


@aten("round")
def round_(b: TorchBuilder, input: Value, decimals: int = 0) -> Value:
    if not is_float(input.known_dtype):
        return input
    if decimals == 0:
        return b.add(ops.Round(input))
    return _round_to_decimals(b, input, decimals)


@in_float32
def _round_to_decimals(b: TorchBuilder, input: Value, decimals: int) -> Value:
    scale, undo = (b.times, b.divide) if decimals > 0 else (b.divide, b.times)
    factor = 10.0 ** abs(decimals)
    return undo(b.add(ops.Round(scale(input, factor))), factor)


@aten("sign", "sgn")
def sign(b: TorchBuilder, input: Value) -> Value:
    if input.dtype == BOOL:
        return input
    signs = b.add(ops.Sign(input))
    return b.select(isnan(b, input), 0, signs) if is_float(input.known_dtype) else signs


@aten()
def signbit(b: TorchBuilder, input: Value) -> Value:
    x = b.floating(input)
    # Only its reciprocal tells -0.0 from 0.0.
    return b.binary(ops.Less, b.binary(ops.Min, x, b.add(ops.Reciprocal(x))), 0)


@aten()
def copysign(b: TorchBuilder, input: Value, other: Scalar) -> Value:
    x, y = b.promote(input, other, floating=True)
    magnitude = b.add(ops.Abs(x))
    return b.select(signbit(b, y), b.add(ops.Neg(magnitude)), magnitude)


@aten()
def isnan(b: TorchBuilder, input: Value) -> Value:
    return b.add(ops.IsNaN(b.floating(input)))


@aten()
def isinf(b: TorchBuilder, input: Value) -> Value:
    return b.binary(ops.Equal, b.add(ops.Abs(b.floating(input))), math.inf)


_register(lambda b, input: b.binary(ops.Equal, b.floating(input), math.inf), "isposinf")
_register(lambda b, input: b.binary(ops.Equal, b.floating(input), -math.inf), "isneginf")


@aten()
def isfinite(b: TorchBuilder, input: Value) -> Value:
    return b.binary(ops.Less, b.add(ops.Abs(b.floating(input))), math.inf)


@aten()
def isclose(
    b: TorchBuilder,
    input: Value,
    other: Value,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Value:
    x, y = b.promote(input, other, floating=True)
    error = b.add(ops.Abs(b.minus(x, y)))
    within = b.binary(ops.LessEqual, error, b.plus(b.times(b.add(ops.Abs(y)), rtol), atol))
    close = b.binary(ops.Or, b.binary(ops.Equal, x, y), b.binary(ops.And, within, isfinite(b, error)))
    return b.binary(ops.Or, close, b.binary(ops.And, isnan(b, x), isnan(b, y))) if equal_nan else close


@aten()
def nan_to_num(
    b: TorchBuilder,
    input: Value,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Value:
    if not is_float(input.known_dtype):
        return input
    largest = float(finfo(input.known_dtype).max)
    x = b.select(isnan(b, input), nan or 0, input)
    x = b.select(b.binary(ops.Equal, input, math.inf), largest if posinf is None else posinf, x)
    return b.select(b.binary(ops.Equal, input, -math.inf), -largest if neginf is None else neginf, x)


@aten("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(b: TorchBuilder, condition: Value, input: Scalar, other: Scalar) -> Value:
    return b.select(b.cast(condition, BOOL), *b.promote(input, other))


@aten()
def masked_fill(b: TorchBuilder, input: Value, mask: Value, value: Scalar) -> Value:
    return b.select(b.cast(mask, BOOL), b.as_dtype_of(value, input), input)


@aten("clamp", "clip")
def clamp(b: TorchBuilder, input: Value, min: Scalar | None = None, max: Scalar | None = None) -> Value:
    x = b.cast(input, b.result_type(input, *(bound for bound in (min, max) if bound is not None)))
    if not isinstance(min, Value) and not isinstance(max, Value):
        return b.add(ops.Clip(x, min=min, max=max))
    if min is not None:
        x = b.binary(ops.Max, x, b.as_dtype_of(min, x))
    return x if max is None else b.binary(ops.Min, x, b.as_dtype_of(max, x))


_register(lambda b, input, min: clamp(b, input, min=min), "clamp_min")
_register(lambda b, input, max: clamp(b, input, max=max), "clamp_max")


@aten()
@in_float32
def addcmul(b: TorchBuilder, input: Value, tensor1: Value, tensor2: Value, value: Scalar = 1) -> Value:
    return add(b, input, mul(b, tensor1, tensor2), value)


@aten()
@in_float32
def addcdiv(b: TorchBuilder, input: Value, tensor1: Value, tensor2: Value, value: Scalar = 1) -> Value:
    return add(b, input, div(b, tensor1, tensor2), value)


@aten()
@in_float32
def lerp(b: TorchBuilder, input: Value, end: Value, weight: Scalar) -> Value:
    """Counts from the nearer end, so that a weight of 0 or 1 gives that end exactly."""
    start, end = b.promote(input, end)
    share = b.as_dtype_of(weight, start)
    if not isinstance(weight, Value):
        base, share = (start, share) if abs(weight) < 0.5 else (end, b.minus(share, 1))
    else:
        is_near = b.binary(ops.Less, b.add(ops.Abs(share)), 0.5)
        base, share = b.select(is_near, start, end), b.select(is_near, share, b.minus(share, 1))
    return b.plus(base, b.times(b.minus(end, start), share))


@aten()
def heaviside(b: TorchBuilder, input: Value, values: Value) -> Value:
    return b.select(
        b.binary(ops.Equal, input, 0), values, b.as_dtype_of(b.binary(ops.Greater, input, 0), input)
    )


_register(lambda b, input: b.minus(input, trunc(b, input)), "frac")
