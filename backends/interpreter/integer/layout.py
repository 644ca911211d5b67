"""Ops that move quantized elements, but must know what they stand for."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.integer.fixed_point import round_half_away, scaling_of, shift_right

from ..layout import LayoutKernels
from ..numerics import along_axis, integers
from ..resize import resize

_FRACTION_BITS = 10


class QuantizedLayoutKernels(Visitor[Any]):
    def visit_Pad(
        self, op: ops.Pad, x: Array, before: Array, after: Array, fill: Array | None = None
    ) -> Array:
        fill = np.array(scaling_of(op.x).zero_point, x.dtype) if fill is None else fill
        return LayoutKernels().visit_Pad(op, x, before, after, fill)

    def visit_Concat(self, op: ops.Concat, *parts: Array) -> Array:
        pairs = zip(op.values, parts, strict=True)
        return np.concatenate([_rescaled(value, part, op.output) for value, part in pairs], op.axis)

    def visit_Resize(self, op: ops.Resize, x: Array, target: Array, region: Array | None = None) -> Array:
        if op.x.quantization != op.output.quantization or region is not None:
            op.reject("can resize a quantized tensor only as a whole, under one quantization.")
        if op.mode == "nearest":
            return resize(op, x, target)
        is_plain = op.mode == "linear" and not op.antialias and op.aspect_ratio == "stretch"
        is_known = op.coordinates in ("asymmetric", "half_pixel", "align_corners")
        if not (is_plain and is_known and len(op.axes) == 2 and target.dtype.kind == "i"):
            op.reject("has no kernel for quantized tensors in this mode. Run the `dequantize` pass first.")
        return (_bilinear_in_floats if x.dtype == np.uint8 else _bilinear)(op, x, integers(target))


def _rescaled(value: Value, part: Array, output: Value) -> Array:
    if value.quantization == output.quantization:
        return part
    source, result = scaling_of(value), scaling_of(output)
    scale = source.scale * (1 / result.scale)
    return result.store(round_half_away(part.astype(np.float32) * scale + -source.zero_point * scale))


def _ratio(op: ops.Resize, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if op.coordinates == "align_corners" and new > 1 else (old, max(new, 1))


def _bilinear(op: ops.Resize, x: Array, sizes: list[int]) -> Array:
    one, total = 1 << _FRACTION_BITS, x.astype(np.int64)
    for axis, new in zip(op.axes, sizes, strict=True):
        span, steps = _ratio(op, x.shape[axis], new)
        step = (one * span + steps // 2) // steps
        places = np.arange(new) * step + (step // 2 - one // 2 if op.coordinates == "half_pixel" else 0)
        low, high = places // one, -(-places // one)
        weight = along_axis(places - low * one, axis, x.ndim)
        total = (
            total.take(low, axis, mode="clip") * (one - weight) + total.take(high, axis, mode="clip") * weight
        )
    return shift_right(total, 2 * _FRACTION_BITS).astype(x.dtype)


def _bilinear_in_floats(op: ops.Resize, x: Array, sizes: list[int]) -> Array:
    """The order of the float32 products and sums decides ties."""
    neighbours = []
    for axis, new in zip(op.axes, sizes, strict=True):
        span, steps = _ratio(op, x.shape[axis], new)
        offset = 0.5 if op.coordinates == "half_pixel" else 0
        places = (np.arange(new, dtype=np.float32) + offset) * (np.float32(span) / np.float32(steps)) - offset
        low = np.maximum(np.floor(places), 0)
        weight = along_axis(places - low, axis, x.ndim)
        neighbours.append([(low.astype(np.intp), 1 - weight), (np.ceil(places).astype(np.intp), weight)])
    total = sum(
        x.take(rows, op.axes[0], mode="clip").take(columns, op.axes[1], mode="clip") * down * across
        for columns, across in neighbours[1]
        for rows, down in neighbours[0]
    )
    return np.asarray(total + 0.5).astype(x.dtype)
