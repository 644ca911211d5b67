"""Arithmetic, logic and casts."""

from __future__ import annotations

import functools

import numpy as np

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import Builder

from ..file.tensors import dtype_of
from .node import Lowered, Node, lowers
from .precision import in_float32

_SAME_NAME = "Abs Ceil Erf Exp Expm1 Floor IsNaN Log Log1p Neg Not Reciprocal Round Sign Sqrt"
_UNARY = {name: getattr(ops, name) for name in _SAME_NAME.split()} | {"BitwiseNot": ops.Not}
_BINARY = {
    "Add": ops.Add,
    "Sub": ops.Sub,
    "Mul": ops.Mul,
    "Div": ops.Div,
    "Pow": ops.Pow,
    "And": ops.And,
    "Or": ops.Or,
    "Xor": ops.Xor,
    "BitwiseAnd": ops.And,
    "BitwiseOr": ops.Or,
    "BitwiseXor": ops.Xor,
    "Equal": ops.Equal,
    "Less": ops.Less,
    "LessOrEqual": ops.LessEqual,
    "Greater": ops.Greater,
    "GreaterOrEqual": ops.GreaterEqual,
}
_VARIADIC = {"Max": ops.Max, "Min": ops.Min, "Sum": ops.Add, "Mean": ops.Add}


@lowers(*_UNARY)
def unary(b: Builder, node: Node) -> Lowered:
    return b.add(_UNARY[node.op_type](node[0]))


@lowers("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
def trigonometric(b: Builder, node: Node) -> Lowered:
    return ops.Trigonometric(node[0], function=node.op_type.lower())


@lowers(*_BINARY)
def binary(b: Builder, node: Node) -> Lowered:
    return _BINARY[node.op_type](node[0], node[1])


@lowers(*_VARIADIC)
def variadic(b: Builder, node: Node) -> Lowered:
    is_one_op = node.op_type in ("Max", "Min") or (node.op_type == "Sum" and len(node.inputs) <= 2)
    return _combine(b, node) if is_one_op else in_float32(_combine)(b, node)


def _combine(b: Builder, node: Node) -> Value:
    total = functools.reduce(functools.partial(b.binary, _VARIADIC[node.op_type]), node.operands(1), node[0])
    return b.divide(total, len(node.operands())) if node.op_type == "Mean" else total


@lowers("Mod")
def mod(b: Builder, node: Node) -> Lowered:
    return ops.Mod(node[0], node[1], sign=node.attributes.choice("fmod", {0: "divisor", 1: "dividend"}, 0))


@lowers("BitShift")
def bit_shift(b: Builder, node: Node) -> Lowered:
    direction = node.attributes.choice("direction", {"LEFT": "left", "RIGHT": "right"})
    return ops.Shift(node[0], node[1], direction=direction)


@lowers("IsInf")
def is_inf(b: Builder, node: Node) -> Lowered:
    x = node[0] if node[0].known_dtype.itemsize > 1 else b.cast(node[0], np.float32)
    negative, positive = node.flag("detect_negative", True), node.flag("detect_positive", True)
    if negative and positive:
        return b.binary(ops.Equal, b.add(ops.Abs(x)), np.inf)
    return b.binary(ops.Equal, x, np.inf if positive else -np.inf if negative else np.nan)


@lowers("Where")
def where(b: Builder, node: Node) -> Lowered:
    return ops.Select(node[0], node[1], node[2])


@lowers("Cast", "CastLike")
def cast(b: Builder, node: Node) -> Lowered:
    x = node[0]
    dtype = dtype_of(node.attributes["to"]) if node.op_type == "Cast" else node[1].known_dtype
    saturate = node.flag("saturate", True)
    rounding = node.attributes.choice("round_mode", {"up": 0.0, "down": None, "nearest": 0.5}, "up")
    if dtype.name == "float8_e8m0fnu" and x.known_dtype != dtype:
        return _to_power_of_two(b, x, dtype, rounding, saturate)
    return ops.Cast(x, dtype=dtype, saturate=saturate and dtype.name.startswith("float8"))


def _to_power_of_two(
    b: Builder, x: Value, dtype: DType, round_up_from: float | None, saturate: bool
) -> Value:
    """float8e8m0 is a bare exponent: add to a float64's fraction what makes it carry, then drop it."""
    x = b.add(ops.Abs(b.cast(x, np.float64)))
    carry = 0 if round_up_from is None else min(int((1 - round_up_from) * 2**52), 2**52 - 1)
    bits = b.plus(b.add(ops.Bitcast(x, dtype=np.uint64)), carry)
    exponent = b.minus(b.cast(b.binary(ops.Shift, bits, 52, direction="right"), np.int64), 1023 - 127)
    code = b.add(ops.Clip(exponent, min=0, max=254))
    is_valid = b.binary(ops.Equal, x, x) if saturate else b.binary(ops.Equal, code, exponent)
    return b.add(ops.Bitcast(b.cast(b.select(is_valid, code, 255), np.uint8), dtype=dtype))


@lowers("BitCast")
def bit_cast(b: Builder, node: Node) -> Lowered:
    return ops.Bitcast(node[0], dtype=dtype_of(node.attributes["to"]))
