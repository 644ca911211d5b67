"""Ops that move quantized elements, but must know what they stand for."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.integer.fixed_point import round_half_away, scaling_of, shift_right
from mir.integer.resizing import FRACTION_BITS, bilinear_taps, is_plain_bilinear

from ..layout import LayoutKernels
from ..numerics import along_axis, integers
from ..resize import resize


class QuantizedLayoutKernels(Visitor[Any]):
    def visit_Pad(
        self, op: ops.Pad, x: Array, before: Array, after: Array, fill: Array | None = None
    ) -> Array:
        if any(value.quantization not in (None, op.output.quantization) for value in op.inputs):
            op.reject("needs one quantization for its operands and its result. Requantize them first.")
        if fill is None:
            scheme = op.x.quantization
            if scheme is None or not scheme.is_per_tensor:
                op.reject("can pad a quantized tensor only if it has one scale. Dequantize it first.")
            fill = np.array(scheme.zero_point[0], x.dtype)
        return LayoutKernels().visit_Pad(op, x, before, after, fill)

    def visit_Concat(self, op: ops.Concat, *parts: Array) -> Array:
        pairs = zip(op.values, parts, strict=True)
        return np.concatenate([_rescaled(value, part, op.output) for value, part in pairs], op.axis)

    def visit_Resize(self, op: ops.Resize, x: Array, target: Array, region: Array | None = None) -> Array:
        if op.x.quantization != op.output.quantization or region is not None:
            op.reject("can resize a quantized tensor only as a whole, under one quantization.")
        if op.mode == "nearest":
            return resize(op, x, target)
        if not is_plain_bilinear(op):
            op.reject("has no kernel for quantized tensors in this mode. Run the `dequantize` pass first.")
        return _bilinear(op, x, integers(target))


def _rescaled(value: Value, part: Array, output: Value) -> Array:
    if value.quantization == output.quantization:
        return part
    source, result = scaling_of(value), scaling_of(output)
    scale = source.scale * (1 / result.scale)
    return result.store(round_half_away(part.astype(np.float32) * scale + -source.zero_point * scale))


def _bilinear(op: ops.Resize, x: Array, sizes: list[int]) -> Array:
    """For uint8, the order of the float32 products and sums decides ties."""
    in_floats = x.dtype == np.uint8
    neighbours = [
        [
            (cells, along_axis(weights, axis, x.ndim))
            for cells, weights in bilinear_taps(op.coordinates, in_floats, x.shape[axis], new)
        ]
        for axis, new in zip(op.axes, sizes, strict=True)
    ]
    total = np.asarray(
        sum(
            x.take(rows, op.axes[0]).take(columns, op.axes[1]) * down * across
            for columns, across in neighbours[1]
            for rows, down in neighbours[0]
        )
    )
    return (total + 0.5 if in_floats else shift_right(total, 2 * FRACTION_BITS)).astype(x.dtype)
