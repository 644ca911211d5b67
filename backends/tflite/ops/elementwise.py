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
from mir.graph.builder import Builder
from mir.graph.quantized import dequantized, quantized
from mir.importing.attributes import UnsupportedError
from mir.integer.fixed_point import round_half_away

from ..tensors import Stored
from .linear import require_symmetric
from .node import RULES, Entry, Node, relabeled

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


@RULES.lowers(*_DIRECT)
def _direct(b: Builder, node: Node) -> Value:
    op_class, attributes = _DIRECT[node.op_type]
    return node.compute(op_class, *node.operands(), **attributes)


@RULES.lowers(*_ON_STORED_INTEGERS)
def _on_stored_integers(b: Builder, node: Node) -> Value:
    op_class, attributes = _ON_STORED_INTEGERS[node.op_type]
    return node.compute(op_class, node.raw(0), node.raw(1), **attributes)


@RULES.lowers("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def _relu(b: Builder, node: Node) -> Value:
    return node.activate(node[0], node.op_type)


@RULES.lowers("LEAKY_RELU")
def _leaky_relu(b: Builder, node: Node) -> Value:
    return node.compute(ops.LeakyRelu, node[0], alpha=node.option("alpha"))


@RULES.lowers("GELU")
def _gelu(b: Builder, node: Node) -> Value:
    result = node.compute(ops.Gelu, node[0], approximate=node.option("approximate"))
    if result.dtype == np.int16:
        require_symmetric(node[0], result)
    return result


@RULES.lowers("ADD", "SUB", "MUL", "DIV")
def _arithmetic(b: Builder, node: Node) -> Value:
    op_class = {"ADD": ops.Add, "SUB": ops.Sub, "MUL": ops.Mul, "DIV": ops.Div}[node.op_type]
    operands = [node[0], node[1]]
    if operands[0].dtype in (np.int32, np.int64):
        operands = [node.raw(0), node.raw(1)]
    if node.option("pot_scale_int16") and (result := _shared_power_of_two(node, operands)):
        # This kernel rounds the finer operand before it adds, where the general one rounds the sum.
        operands = [
            x if x.quantization == result else quantized(b, dequantized(b, x), result) for x in operands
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


@RULES.lowers("ADD_N")
def _add_n(b: Builder, node: Node) -> Value:
    return functools.reduce(b.plus, map(node.raw, range(len(node.inputs))))


@RULES.lowers("MAXIMUM", "MINIMUM")
def _extreme(b: Builder, node: Node) -> Value:
    operands = [relabeled(b, x, node.quantization) for x in node.operands()]
    return node.compute(ops.Max if node.op_type == "MAXIMUM" else ops.Min, *operands)


@RULES.lowers("SQUARE")
def _square(b: Builder, node: Node) -> Value:
    return node.compute(ops.Mul, node[0], node[0])


@RULES.lowers("SQUARED_DIFFERENCE")
def _squared_difference(b: Builder, node: Node) -> Value:
    if node[0].quantization:
        return node.compute(ops.IntegerSquaredDifference, node[0], node[1])
    difference = b.minus(node[0], node[1])
    return b.times(difference, difference)


@RULES.lowers(*_ORDERINGS)
def _ordering(b: Builder, node: Node) -> Value:
    operands = [node.raw(0), node.raw(1)] if node[0].dtype == np.int16 else node.operands()  # as LiteRT does
    return node.compute(_ORDERINGS[node.op_type], *operands)


@RULES.lowers("NOT_EQUAL")
def _not_equal(b: Builder, node: Node) -> Value:
    return b.add(ops.Not(node.compute(ops.Equal, *node.operands())))


@RULES.lowers("SELECT", "SELECT_V2")
def _select(b: Builder, node: Node) -> Value:
    condition = node[0]
    if node.op_type == "SELECT" and condition.rank == 1 and node.rank(1) > 1:
        condition = b.along_axis(condition, 0, node.rank(1))
    branches = [relabeled(b, x, node.quantization) for x in node.operands(1)]
    return node.compute(ops.Select, condition, *branches)


@RULES.lowers("CAST")
def _cast(b: Builder, node: Node) -> Value:
    node.attributes.ignore("in_data_type", "out_data_type")  # LiteRT goes by the tensors' types too
    if node.dtype.kind == "c":
        raise UnsupportedError("a cast to complex numbers is not supported")
    return b.cast(node.raw(0), node.dtype)


@RULES.lowers("BITCAST")
def _bitcast(b: Builder, node: Node) -> Value:
    if node[0].known_dtype.itemsize != node.dtype.itemsize:
        raise UnsupportedError("a bitcast to another width is not supported")
    return b.add(ops.Bitcast(node[0], dtype=node.dtype))


@RULES.lowers("QUANTIZE")
def _quantize(b: Builder, node: Node) -> Value:
    if node.quantization is None:
        raise UnsupportedError("its result has no scale")
    if node[0].quantization:
        return node.compute(ops.Requantize, node[0])
    return quantized(b, node[0], node.quantization)


@RULES.lowers("DEQUANTIZE")
def _dequantize(b: Builder, node: Node) -> Entry:
    entry = node.entry(0)
    source = entry if isinstance(entry, Stored) else node[0]
    dtype = source.array.dtype if isinstance(source, Stored) else source.known_dtype
    if node.dtype != np.float32 or (source.quantization is None and not is_float(dtype)):
        raise UnsupportedError("its operand must have a scale or be a float, and its result be float32")
    return replace(source, is_widened=True) if isinstance(source, Stored) else dequantized(b, source)


@RULES.lowers("DENSIFY")
def _densify(b: Builder, node: Node) -> Entry:
    return node.entry(0) or node[0]  # Sparse tensors are expanded as they are read.


@RULES.lowers("FAKE_QUANT")
def _fake_quant(b: Builder, node: Node) -> Value:
    node.attributes.expect("narrow_range", False)
    low, high = np.float32(node.option("min")), np.float32(node.option("max"))
    if not 2 <= (bits := node.option("num_bits")) <= 16 or not -np.inf < low < high < np.inf:
        raise UnsupportedError("it needs 2 to 16 bits, and min below max")
    steps = np.float32(2**bits - 1)
    scale = (high - low) / steps
    zero_point = np.clip(round_half_away(np.asarray(-low / scale)), 0, steps)
    low, high = -zero_point * scale, (steps - zero_point) * scale
    shifted = b.minus(b.add(ops.Clip(node[0], min=float(low), max=float(high))), float(low))
    rounded = b.add(ops.Floor(b.plus(b.times(shifted, float(1 / scale)), 0.5)))
    return b.plus(b.times(rounded, float(scale)), float(low))


@RULES.lowers("BUCKETIZE")
def _bucketize(b: Builder, node: Node) -> Value:
    boundaries = b.constant(node.option("boundaries") or (), np.float64)
    x = b.unsqueeze(b.cast(node[0], np.float64), [-1])
    is_reached = b.add(ops.Not(b.add(ops.Less(x, boundaries))))
    return b.add(ops.ReduceSum(b.cast(is_reached, np.int32), axes=(-1,)))
