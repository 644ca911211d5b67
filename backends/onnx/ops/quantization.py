"""ONNX's quantized tensors are plain integers, with their scales and zero points as further operands.

Where those are constants, a QLinear op becomes one op on quantized types, between Bitcasts that put the types
on and take them off. Scales that a run computes call for its steps to be spelled out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import DType, TensorType, is_float
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.quantized import quantization_from, relabeled
from mir.integer.products import bias_quantization
from mir.passes.constants import computed

from ..file.tensors import dtype_of
from .convolution import convolve
from .node import MICROSOFT, Lowered, Node, as_scalar, lowers
from .window import data_format


def _is_single(parameter: Value) -> bool:
    return all(dim == 1 for dim in parameter.dims)


def _zeros_like(b: Builder, scale: Value, dtype: DType) -> Value:
    return b.constant(0, dtype) if scale.shape == () else b.full(b.shape(scale), 0, dtype)


def _parameters(b: Builder, node: Node, dtype: DType) -> tuple[Value, Value, dict[str, Any]]:
    """The scale, the zero point, and how they lie against the tensor."""
    scale, zero_point = node[1], node.optional(2)
    axis, block_size = node.get("axis", 1), node.get("block_size", 0)
    if _is_single(scale):
        scale, layout = as_scalar(b, scale), {}
        zero_point = None if zero_point is None else as_scalar(b, zero_point)
    else:
        layout = {"axis": axis if node[0].rank > 1 else 0, "block_size": block_size or None}
    return scale, _zeros_like(b, scale, dtype) if zero_point is None else zero_point, layout


@lowers("QuantizeLinear")
@lowers("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(b: Builder, node: Node) -> Lowered:
    scale, zero_point, layout = _parameters(b, node, dtype_of(node.get("output_dtype") or 2))
    if precision := node.get("precision"):
        scale = b.cast(scale, dtype_of(precision))
    elif scale.known_dtype.itemsize == 1 or not is_float(scale.known_dtype):
        scale = b.cast(scale, np.float32)
    return ops.Quantize(node[0], scale, zero_point, saturate=node.flag("saturate", True), **layout)


@lowers("DequantizeLinear")
@lowers("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(b: Builder, node: Node) -> Lowered:
    scale, zero_point, layout = _parameters(b, node, node[0].known_dtype)
    dtype = dtype_of(given) if (given := node.get("output_dtype")) else scale.known_dtype
    if dtype != scale.dtype:
        scale = b.cast(scale, np.float32)
    return b.cast(b.add(ops.Dequantize(node[0], scale, zero_point, **layout)), dtype)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: Builder, node: Node) -> Lowered:
    return ops.DynamicQuantize(node[0])


def per_row(b: Builder, parameter: Value) -> Value:
    """A vector that goes with the left matrix of a product has an entry for each row."""
    if _is_single(parameter):
        return as_scalar(b, parameter)
    return b.unsqueeze(parameter, [1]) if parameter.rank == 1 else parameter


def per_column(b: Builder, parameter: Value) -> Value:
    return as_scalar(b, parameter) if _is_single(parameter) else parameter


def _per_slice(b: Builder, parameter: Value, axis: int, rank: int) -> Value:
    return as_scalar(b, parameter) if _is_single(parameter) else b.along_axis(parameter, axis, rank)


def integer_product(
    b: Builder, left: Value, right: Value, left_zero: Value | None, right_zero: Value | None
) -> Value:
    return b.add(
        ops.IntegerMatMul(
            left,
            right,
            b.like(0, left) if left_zero is None else per_row(b, left_zero),
            b.like(0, right) if right_zero is None else per_column(b, right_zero),
        )
    )


@lowers("MatMulInteger")
def matmul_integer(b: Builder, node: Node) -> Lowered:
    return integer_product(b, node[0], node[1], node.optional(2), node.optional(3))


def static_scales(
    stored: TensorType, scale: Value, zero_point: Value | None, axis: int | None = None
) -> Quantization | None:
    """The type that constant parameters give a tensor, which has one scale unless they lie along `axis`."""
    scales, zero_points = (
        computed(scale),
        np.zeros((), np.int8) if zero_point is None else computed(zero_point),
    )
    if scales is None or zero_points is None or not is_float(scales.dtype):
        return None
    if scales.size == 1 and zero_points.ndim == 1:
        scales = np.broadcast_to(scales.reshape(-1), zero_points.shape)
    return quantization_from(stored, scales.astype(np.float32), zero_points, axis)


def result_scales(scale: Value, zero_point: Value | None, dtype: DType) -> Quantization | None:
    """Likewise for a result, whose dtype is the zero point's, or else the one given."""
    return static_scales(TensorType(dtype if zero_point is None else zero_point.dtype, ()), scale, zero_point)


def add_typed(b: Builder, op: Operation, result: Quantization | None) -> Value:
    """Adds an op on quantized operands, in ONNX's arithmetic. Gives its result as the file has it."""
    return relabeled(b, b.add(op.copy_with_inputs(op.inputs, quantization=result, arithmetic="onnx")), None)


def typed_bias(b: Builder, bias: Sequence[Value], x: Quantization, weight: Quantization) -> list[Value]:
    return [relabeled(b, each, bias_quantization(x, weight, np.int32)) for each in bias]


def requantize(b: Builder, sums: Value, sum_scale: Value, scale: Value, zero_point: Value) -> Value:
    """Integer sums in units of `sum_scale`, as integers under another scale."""
    real = b.times(b.cast(sums, np.float32), b.divide(sum_scale, as_scalar(b, scale)))
    return b.add(ops.Quantize(real, b.constant(1, np.float32), as_scalar(b, zero_point)))


@lowers("QLinearMatMul")
def qlinear_matmul(b: Builder, node: Node) -> Lowered:
    rank = len(node[3].shape or ())
    rows = static_scales(node[0].type, node[1], node[2])
    columns = static_scales(node[3].type, node[4], node[5], rank - 1 if rank > 1 else None)
    if rows and columns and (result := result_scales(node[6], node[7], rows.dtype)):
        return add_typed(b, ops.MatMul(relabeled(b, node[0], rows), relabeled(b, node[3], columns)), result)
    left_scale, right_scale, scale = (b.cast(node[index], np.float32) for index in (1, 4, 6))
    if is_float(node[0].known_dtype) or is_float(node[3].known_dtype):
        left = b.minus(b.cast(node[0], np.float32), per_row(b, b.cast(node[2], np.float32)))
        right = b.minus(b.cast(node[3], np.float32), per_column(b, b.cast(node[5], np.float32)))
        sums = b.add(ops.MatMul(left, right))
    else:
        sums = integer_product(b, node[0], node[3], node[2], node[5])
    return requantize(b, sums, b.times(per_row(b, left_scale), per_column(b, right_scale)), scale, node[7])


def _centred(b: Builder, x: Value, zero_point: Value | None) -> Value:
    wide = b.cast(x, np.int32)
    return (
        wide if zero_point is None else b.minus(wide, _per_slice(b, b.cast(zero_point, np.int32), 0, x.rank))
    )


@lowers("ConvInteger")
def conv_integer(b: Builder, node: Node) -> Lowered:
    return convolve(b, node, _centred(b, node[0], node.optional(2)), _centred(b, node[1], node.optional(3)))


@lowers("QLinearConv")
@lowers("QLinearConv", domain=MICROSOFT)
def qlinear_conv(b: Builder, node: Node) -> Lowered:
    image, taps = (
        static_scales(node[0].type, node[1], node[2]),
        static_scales(node[3].type, node[4], node[5], 0),
    )
    if image and taps and (result := result_scales(node[6], node[7], image.dtype)):
        operands = (
            relabeled(b, node[0], image),
            relabeled(b, node[3], taps),
            *typed_bias(b, node.operands(8), image, taps),
        )
        keywords: dict[str, Any] = {
            "data_format": data_format(node),
            "quantization": result,
            "arithmetic": "onnx",
        }
        return relabeled(b, convolve(b, node, *operands, **keywords), None)
    x, weight, layout = _centred(b, node[0], node[2]), _centred(b, node[3], node[5]), data_format(node)
    sums = convolve(b, node, x, weight, *node.operands(8), data_format=layout)
    sum_scale = b.times(
        as_scalar(b, node[1]), _per_slice(b, node[4], 1 if layout == "NCHW" else -1, sums.rank)
    )
    return requantize(b, sums, sum_scale, node[6], node[7])
