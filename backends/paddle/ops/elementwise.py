"""Arithmetic, comparison and logic."""

from __future__ import annotations

import functools
import math
from typing import Any, get_args, get_type_hints

import numpy as np

from mir import ops
from mir.analysis.signs import may_be_nan
from mir.core.types import is_float
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .builder import PaddleBuilder, Scalar
from .complexes import join_parts, parts_of
from .node import IN_TRAINING_MODE, PaddleNode, in_float32, lowers

_UNARY: dict[str, type[ops.Unary]] = {
    "abs": ops.Abs,
    "bitwise_not": ops.Not,
    "sign": ops.Sign,
}
_REAL: dict[str, type[ops.Unary]] = {
    "erf": ops.Erf,
    "exp": ops.Exp,
    "expm1": ops.Expm1,
    "lgamma": ops.Lgamma,
    "log": ops.Log,
    "log2": ops.Log2,
    "log10": ops.Log10,
    "log1p": ops.Log1p,
    "reciprocal": ops.Reciprocal,
    "rsqrt": ops.Rsqrt,
    "sigmoid": ops.Sigmoid,
    "silu": ops.Silu,
    "sqrt": ops.Sqrt,
    "tanh": ops.Tanh,
}
_ROUNDING: dict[str, type[ops.Unary]] = {"ceil": ops.Ceil, "floor": ops.Floor, "rint": ops.Round}
_BINARY: dict[str, type[ops.Binary]] = {
    "add": ops.Add,
    "atan2": ops.Atan2,
    "bitwise_and": ops.And,
    "bitwise_or": ops.Or,
    "bitwise_xor": ops.Xor,
    "divide": ops.Div,
    "elementwise_pow": ops.Pow,
    "equal": ops.Equal,
    "floor_divide": ops.FloorDiv,
    "greater_equal": ops.GreaterEqual,
    "greater_than": ops.Greater,
    "less_equal": ops.LessEqual,
    "less_than": ops.Less,
    "maximum": ops.Max,
    "minimum": ops.Min,
    "multiply": ops.Mul,
    "remainder": ops.Mod,
    "subtract": ops.Sub,
}
_LOGICAL: dict[str, type[ops.Binary]] = {"logical_and": ops.And, "logical_or": ops.Or, "logical_xor": ops.Xor}


def _real(b: PaddleBuilder, x: Value) -> Value:
    return x if is_float(x.known_dtype) else b.cast(x, np.float32)


@lowers(*_UNARY)
def unary(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(_UNARY[node.op_type](x))


@lowers(*_REAL)
def real_function(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(_REAL[node.op_type](_real(b, x)))


@lowers(*get_args(get_type_hints(ops.Trigonometric)["function"]))
def trigonometric(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    function: Any = node.op_type
    return b.add(ops.Trigonometric(_real(b, x), function=function))


@lowers(*_ROUNDING)
def rounding(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(_ROUNDING[node.op_type](x)) if is_float(x.known_dtype) else x


@lowers("round")
@in_float32
def round_(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    decimals = node.get("decimals", 0)
    if not is_float(x.known_dtype):
        node.attributes.expect("decimals", 0)
        return x
    factor, (there, back) = 10.0 ** abs(decimals), (b.times, b.divide)[:: 1 if decimals > 0 else -1]
    scaled = there(x, factor) if decimals else x
    nearest = b.add(ops.Round(scaled))
    if node.version < (3, 1):  # ties went away from zero
        is_tie = b.binary(ops.Equal, b.add(ops.Abs(b.minus(scaled, nearest))), 0.5)
        nearest = b.select(is_tie, b.plus(scaled, b.times(b.add(ops.Sign(scaled)), 0.5)), nearest)
    return back(nearest, factor) if decimals else nearest


@lowers("square")
def square(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.times(x, x)


@lowers("isnan")
def isnan(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.IsNaN(_real(b, x)))


@lowers("isinf", "isfinite")
def against_infinity(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.binary(ops.Equal if node.op_type == "isinf" else ops.Less, b.add(ops.Abs(_real(b, x))), math.inf)


@lowers("cast")
def cast(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    dtype = node.dtype(None)
    if dtype.kind == "c":
        return join_parts(b, *parts_of(b, b.cast(x, np.finfo(dtype).dtype)))
    return b.cast(x, dtype)


@lowers("assign", "assign_out", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d")
def copy(b: PaddleBuilder, node: PaddleNode, x: Value, target: Value | None = None) -> Value:
    node.attributes.ignore("dst_place_type")
    return x


@lowers("dropout")
def dropout(
    b: PaddleBuilder, node: PaddleNode, x: Value, seed: Value | None = None, rate: Any = None
) -> Value:
    node.attributes.ignore("seed", "fix_seed")
    rate = b.number(node.get("p", 0.5) if rate is None else rate)
    if not node.get("is_test", False) and rate != 0:
        raise UnsupportedError(IN_TRAINING_MODE)
    modes = {"upscale_in_train": False, "downgrade_in_infer": True, "downscale_in_infer": True}
    if not node.attributes.choice("mode", modes, "downgrade_in_infer"):
        return x
    return b.times(x, b.typed(b.minus(1, rate) if isinstance(rate, Value) else 1 - rate, x.known_dtype))


@lowers("scale")
def scale(b: PaddleBuilder, node: PaddleNode, x: Value, factor: Scalar) -> Value:
    factor, bias, dtype = b.number(factor), node.get("bias", 0), x.known_dtype
    steps = [(ops.Mul, factor, 1), (ops.Add, bias, 0)]
    for op_class, number, neutral in steps if node.get("bias_after_scale", True) else steps[::-1]:
        if number != neutral:
            x = b.add(op_class(x, b.typed(number, dtype)))
    return x


@lowers("increment")
def increment(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.plus(x, b.typed(node.get("value", node.get("step", 1)), x.known_dtype))


@lowers("pow")
def power(b: PaddleBuilder, node: PaddleNode, x: Value, exponent: Scalar | None = None) -> Value:
    return b.add(ops.Pow(x, b.typed(node.attributes["y"] if exponent is None else exponent, x.known_dtype)))


def _aligned(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> tuple[Value, Value]:
    """A legacy `axis` says where the dims of the shorter operand start among the other's."""
    if (axis := node.get("axis", -1)) != -1 and x.rank != y.rank:
        missing = abs(x.rank - y.rank) - axis
        if axis < 0 or missing < 0:
            raise UnsupportedError(f"axis={axis} is not supported on ranks {x.rank} and {y.rank}")
        if x.rank > y.rank:
            y = b.unsqueeze(y, range(y.rank, y.rank + missing))
        else:
            x = b.unsqueeze(x, range(x.rank, x.rank + missing))
    if x.dtype is None or y.dtype is None or x.dtype == y.dtype:
        return x, y
    dtype = max(x.dtype, y.dtype, key=lambda each: (is_float(each), each.itemsize, each.kind != "b"))
    return b.cast(x, dtype), b.cast(y, dtype)


@lowers(*_BINARY)
def binary(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> Value:
    x, y = _aligned(b, node, x, y)
    declared = node.declared[0].dtype
    if node.op_type == "divide" and declared is not None and is_float(declared):
        x, y = _real(b, x), _real(b, y)  # older versions divide integers as C does
    if node.op_type == "atan2" and not is_float(x.known_dtype):
        x, y = b.cast(x, np.float64), b.cast(y, np.float64)
    if node.op_type in ("maximum", "minimum") and node.version < (3, 0) and (may_be_nan(x) or may_be_nan(y)):
        # A NaN makes Paddle 2 take the second operand, after it has put the one of higher rank first.
        x, y = (y, x) if x.rank < y.rank else (x, y)
        return b.select(b.binary(ops.Greater if node.op_type == "maximum" else ops.Less, x, y), x, y)
    return b.add(_BINARY[node.op_type](x, y))


@lowers("fmax", "fmin")
def extreme_of_numbers(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> Value:
    x, y = _aligned(b, node, x, y)
    numbers = (b.select(isnan(b, node, own), other, own) for own, other in ((x, y), (y, x)))
    return b.binary(ops.Max if node.op_type == "fmax" else ops.Min, *numbers)


@lowers("bitwise_left_shift", "bitwise_right_shift")
def shift(b: PaddleBuilder, node: PaddleNode, x: Value, places: Value) -> Value:
    node.attributes.expect("is_arithmetic", True)
    return b.add(ops.Shift(x, places, direction="left" if "left" in node.op_type else "right"))


@lowers("not_equal")
def not_equal(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> Value:
    return b.add(ops.Not(b.add(ops.Equal(*_aligned(b, node, x, y)))))


@lowers(*_LOGICAL)
def logical(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> Value:
    return b.add(_LOGICAL[node.op_type](b.cast(x, bool), b.cast(y, bool)))


@lowers("logical_not")
def logical_not(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.Not(b.cast(x, bool)))


@lowers("add_n")
def add_n(b: PaddleBuilder, node: PaddleNode, terms: list[Value]) -> Value:
    return functools.reduce(b.plus, terms)


@lowers("where")
def where(b: PaddleBuilder, node: PaddleNode, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y)


@lowers("masked_fill")
def masked_fill(b: PaddleBuilder, node: PaddleNode, x: Value, mask: Value, fill: Value) -> Value:
    return b.select(mask, b.cast(fill, x.known_dtype), x)


@lowers("lerp")
@in_float32
def lerp(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value, weight: Value) -> Value:
    return b.plus(x, b.times(weight, b.minus(y, x)))


@lowers("trunc")
def trunc(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    if not is_float(x.known_dtype):
        return x
    return b.select(b.binary(ops.Less, x, 0), b.add(ops.Ceil(x)), b.add(ops.Floor(x)))


@lowers("logit")
@in_float32
def logit(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    if margin := node.get("eps", 1e-6):
        x = b.add(ops.Clip(x, min=margin, max=1 - margin))
    return b.add(ops.Log(b.divide(x, b.minus(1, x))))
