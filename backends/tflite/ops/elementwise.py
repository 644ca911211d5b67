"""Arithmetic, activations and conversions."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.quantized import dequantized, quantized
from mir.importing.attributes import UnsupportedError
from mir.integer.fixed_point import round_half_away

from ..node import Entry, Node, lowers, relabeled
from ..tensors import Stored
from .linear import require_symmetric

Spelling = tuple[type[Operation], dict[str, Any]]

_DIRECT: dict[str, Spelling] = {
    "ABS": (ops.Abs, {}),
    "ATAN2": (ops.Atan2, {}),
    "CEIL": (ops.Ceil, {}),
    "COS": (ops.Trigonometric, {"function": "cos"}),
    "ELU": (ops.Elu, {}),
    "EQUAL": (ops.Equal, {}),
    "EXP": (ops.Exp, {}),
    "FLOOR": (ops.Floor, {}),
    "HARD_SWISH": (ops.HardSwish, {}),
    "LOG": (ops.Log, {}),
    "LOGICAL_AND": (ops.And, {}),
    "LOGICAL_NOT": (ops.Not, {}),
    "LOGICAL_OR": (ops.Or, {}),
    "LOGISTIC": (ops.Sigmoid, {}),
    "NEG": (ops.Neg, {}),
    "POW": (ops.Pow, {}),
    "PRELU": (ops.PRelu, {}),
    "ROUND": (ops.Round, {}),
    "RSQRT": (ops.Rsqrt, {}),
    "SIGN": (ops.Sign, {}),
    "SIN": (ops.Trigonometric, {"function": "sin"}),
    "SQRT": (ops.Sqrt, {}),
    "TANH": (ops.Tanh, {}),
}
_ORDERINGS = {
    "LESS": ops.Less,
    "LESS_EQUAL": ops.LessEqual,
    "GREATER": ops.Greater,
    "GREATER_EQUAL": ops.GreaterEqual,
}
_ON_STORED_INTEGERS: dict[str, Spelling] = {
    "BITWISE_XOR": (ops.Xor, {}),
    "FLOOR_DIV": (ops.FloorDiv, {}),
    "FLOOR_MOD": (ops.Mod, {}),
    "RIGHT_SHIFT": (ops.Shift, {"direction": "right"}),
}


@lowers(*_DIRECT)
def _direct(node: Node) -> Value:
    op_class, attributes = _DIRECT[node.op_type]
    return node.compute(op_class, *node.all(), **attributes)


@lowers(*_ON_STORED_INTEGERS)
def _on_stored_integers(node: Node) -> Value:
    op_class, attributes = _ON_STORED_INTEGERS[node.op_type]
    return node.compute(op_class, node.raw(0), node.raw(1), **attributes)


@lowers("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def _relu(node: Node) -> Value:
    return node.activate(node[0], node.op_type)


@lowers("LEAKY_RELU")
def _leaky_relu(node: Node) -> Value:
    return node.compute(ops.LeakyRelu, node[0], alpha=node.option("alpha"))


@lowers("GELU")
def _gelu(node: Node) -> Value:
    result = node.compute(ops.Gelu, node[0], approximate=node.option("approximate"))
    if result.dtype == np.int16:
        require_symmetric(node[0], result)
    return result


@lowers("ADD", "SUB", "MUL", "DIV")
def _arithmetic(node: Node) -> Value:
    op_class = {"ADD": ops.Add, "SUB": ops.Sub, "MUL": ops.Mul, "DIV": ops.Div}[node.op_type]
    operands = [node[0], node[1]]
    if operands[0].dtype in (np.int32, np.int64):
        operands = [node.raw(0), node.raw(1)]
    if node.option("pot_scale_int16") and (result := _shared_power_of_two(node, operands)):
        # This kernel rounds the finer operand before it adds, where the general one rounds the sum.
        operands = [
            x if x.quantization == result else quantized(node.builder, dequantized(node.builder, x), result)
            for x in operands
        ]
    return node.activate(node.compute(op_class, *operands))


def _shared_power_of_two(node: Node, operands: list[Value]) -> Quantization | None:
    """The result's quantization, if it and the operands are int16 with powers of two as their scales."""
    for quantization in (node.quantization, *(operand.quantization for operand in operands)):
        if (
            quantization is None
            or quantization.dtype != np.int16
            or math.frexp(quantization.scale[0])[0] != 0.5
        ):
            return None
    return node.quantization


@lowers("ADD_N")
def _add_n(node: Node) -> Value:
    return functools.reduce(node.builder.plus, map(node.raw, range(len(node.inputs))))


@lowers("MAXIMUM", "MINIMUM")
def _extreme(node: Node) -> Value:
    operands = [relabeled(node.builder, x, node.quantization) for x in node.all()]
    return node.compute(ops.Max if node.op_type == "MAXIMUM" else ops.Min, *operands)


@lowers("SQUARE")
def _square(node: Node) -> Value:
    return node.compute(ops.Mul, node[0], node[0])


@lowers("SQUARED_DIFFERENCE")
def _squared_difference(node: Node) -> Value:
    if node[0].quantization:
        return node.compute(ops.IntegerSquaredDifference, node[0], node[1])
    difference = node.builder.minus(node[0], node[1])
    return node.builder.times(difference, difference)


@lowers(*_ORDERINGS)
def _ordering(node: Node) -> Value:
    operands = [node.raw(0), node.raw(1)] if node[0].dtype == np.int16 else node.all()  # as LiteRT does
    return node.compute(_ORDERINGS[node.op_type], *operands)


@lowers("NOT_EQUAL")
def _not_equal(node: Node) -> Value:
    return node.builder.add(ops.Not(node.compute(ops.Equal, *node.all())))


@lowers("SELECT", "SELECT_V2")
def _select(node: Node) -> Value:
    condition = node[0]
    if node.op_type == "SELECT" and condition.rank == 1 and node.rank(1) > 1:
        condition = node.builder.along_axis(condition, 0, node.rank(1))
    branches = [relabeled(node.builder, x, node.quantization) for x in node.all(1)]
    return node.compute(ops.Select, condition, *branches)


@lowers("CAST")
def _cast(node: Node) -> Value:
    node.options.ignore("in_data_type", "out_data_type")  # LiteRT goes by the tensors' types too
    if node.dtype.kind == "c":
        raise UnsupportedError("a cast to complex numbers is not supported")
    return node.builder.cast(node.raw(0), node.dtype)


@lowers("BITCAST")
def _bitcast(node: Node) -> Value:
    if node[0].known_dtype.itemsize != node.dtype.itemsize:
        raise UnsupportedError("a bitcast to another width is not supported")
    return node.builder.add(ops.Bitcast(node[0], dtype=node.dtype))


@lowers("QUANTIZE")
def _quantize(node: Node) -> Value:
    if node.quantization is None:
        raise UnsupportedError("its result has no scale")
    if node[0].quantization:
        return node.compute(ops.Requantize, node[0])
    return quantized(node.builder, node[0], node.quantization)


@lowers("DEQUANTIZE")
def _dequantize(node: Node) -> Entry:
    entry = node.entry(0)
    source = entry if isinstance(entry, Stored) else node[0]
    dtype = source.array.dtype if isinstance(source, Stored) else source.known_dtype
    if node.dtype != np.float32 or (source.quantization is None and not is_float(dtype)):
        raise UnsupportedError("its operand must have a scale or be a float, and its result be float32")
    return (
        replace(source, is_widened=True) if isinstance(source, Stored) else dequantized(node.builder, source)
    )


@lowers("DENSIFY")
def _densify(node: Node) -> Entry:
    return node.entry(0) or node[0]  # Sparse tensors are expanded as they are read.


@lowers("FAKE_QUANT")
def _fake_quant(node: Node) -> Value:
    node.options.expect("narrow_range", False)
    low, high = np.float32(node.option("min")), np.float32(node.option("max"))
    if not 2 <= (bits := node.option("num_bits")) <= 16 or not -np.inf < low < high < np.inf:
        raise UnsupportedError("it needs 2 to 16 bits, and min below max")
    steps = np.float32(2**bits - 1)
    scale = (high - low) / steps
    zero_point = np.clip(round_half_away(np.asarray(-low / scale)), 0, steps)
    low, high = -zero_point * scale, (steps - zero_point) * scale
    builder = node.builder
    shifted = builder.minus(builder.add(ops.Clip(node[0], min=float(low), max=float(high))), float(low))
    rounded = builder.add(ops.Floor(builder.plus(builder.times(shifted, float(1 / scale)), 0.5)))
    return builder.plus(builder.times(rounded, float(scale)), float(low))


@lowers("BUCKETIZE")
def _bucketize(node: Node) -> Value:
    builder, boundaries = node.builder, node.builder.constant(node.option("boundaries") or (), np.float64)
    x = builder.unsqueeze(builder.cast(node[0], np.float64), [-1])
    is_reached = builder.add(ops.Not(builder.add(ops.Less(x, boundaries))))
    return builder.add(ops.ReduceSum(builder.cast(is_reached, np.int32), axes=(-1,)))
