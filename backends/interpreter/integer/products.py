"""Convolutions and matrix products. Their sums go through BLAS, in a float dtype that holds them exactly."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.integer.fixed_point import Scaling, scaling_of
from mir.integer.rescaling import rescaling_of

from ..convolution import convolve, deconvolve
from ..numerics import along_axis, matmul
from ..window import channels_first, in_format_of, output_sizes, patches, taps, window_axes
from .hybrid import RoundedRows

_CACHED_ELEMENTS = 1 << 14


class ProductKernels(Visitor[Any]):
    def visit_Convolution(
        self, op: ops.Convolution, x: Array, weight: Array, bias: Array | None = None
    ) -> Array:
        scheme = _weight_scheme(op, op.weight, axis=1 if isinstance(op, ops.DeConv) else 0)
        if op.x.quantization is None:
            return from_channels_last(op, _hybrid_convolution(op, x, weight, scheme, bias))
        source, result = scaling_of(op.x), scaling_of(op.output)
        sums = convolved(op, *centered(x, source.zero_point, weight, scheme, _depth(op, weight)))
        return from_channels_last(op, _stored(sums, bias, rescaling_of(op).apply, result))

    def visit_FullyConnected(
        self, op: ops.FullyConnected, x: Array, weight: Array, bias: Array | None = None
    ) -> Array:
        blocks = op.weight.quantization
        if isinstance(op, ops.HybridFullyConnected) and blocks and blocks.block_size:
            rounded = RoundedRows.of(x, (-1,), op.asymmetric)
            steps = rounded.integers.astype(np.float32) - rounded.zero_point
            product = matmul(steps, blocks.dequantize(weight, np.float32).T) * rounded.scale
            return np.asarray(product if bias is None else product + bias)
        scheme = _weight_scheme(op, op.weight, axis=0)
        if op.x.quantization is None:
            asymmetric = isinstance(op, ops.HybridFullyConnected) and op.asymmetric
            product = _hybrid_product(x, weight, scheme, asymmetric, lambda rows, w: matmul(rows, w.T))
            return product if bias is None else product + bias
        source, result = scaling_of(op.x), scaling_of(op.output)
        rows, matrix = centered(x, source.zero_point, weight, scheme, x.shape[-1])
        return _stored(matmul(rows, matrix.T), bias, rescaling_of(op).apply, result)

    def visit_MatMul(self, op: ops.MatMul, a: Array, b: Array) -> Array:
        scheme = _weight_scheme(op, op.b, axis=b.ndim - 1)
        if op.a.quantization is None:
            return _hybrid_product(a, b, scheme, isinstance(op, ops.HybridMatMul) and op.asymmetric, matmul)
        source, result = scaling_of(op.a), scaling_of(op.output)
        sums = matmul(*centered(a, source.zero_point, b, scheme, a.shape[-1]))
        return _stored(sums, None, rescaling_of(op).apply, result)


def _weight_scheme(op: Operation, weight: Value, axis: int) -> Quantization:
    scheme = weight.quantization
    if scheme is None or scheme.axis not in (None, axis) or scheme.block_size:
        op.reject(
            f"needs '{weight.name}' to be quantized, per tensor or along axis {axis}. "
            'With arithmetic="onnx" it takes any weight.'
        )
    return scheme


def _depth(op: ops.Convolution, weight: Array) -> int:
    """The most products in one sum."""
    return weight.size // max(weight.shape[1 if isinstance(op, ops.DeConv) else 0], 1)


def centered(
    x: Array, zero_point: Array | int, weight: Array, scheme: Quantization, depth: int
) -> tuple[Array, Array]:
    """Both operands less their zero points, in float32 if no sum of `depth` products can outgrow it."""
    largest_weight = 256**weight.itemsize // (1 if any(scheme.zero_point) or weight.dtype.kind == "u" else 2)
    exact = np.float32 if 256**x.itemsize * largest_weight * depth <= 2**24 else np.float64
    steps: Array = weight.astype(exact)
    if any(scheme.zero_point):
        steps -= along_axis(np.array(scheme.zero_point, exact), scheme.axis or 0, weight.ndim)
    return np.subtract(x, zero_point, dtype=exact), steps


def convolved(op: ops.Convolution, x: Array, weight: Array) -> Array:
    """The sums, channels last. The common cases keep to that order throughout."""
    x = channels_first(op, x)
    axes = window_axes(op, x, weight.shape[2:])
    if isinstance(op, ops.DeConv):
        return np.moveaxis(deconvolve(x, weight, axes, op.groups), 1, -1)
    if op.groups == 1:
        rank, depth = len(axes), _depth(op, weight)
        windows = patches(x, axes).transpose(0, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 1)
        rows = windows.reshape(len(x), *output_sizes(axes), depth)
        return matmul(rows, np.moveaxis(weight, 1, -1).reshape(len(weight), depth).T)
    if op.groups == len(weight) and weight.shape[1] == 1:
        sums = np.zeros((len(x), *output_sizes(axes), len(weight)), x.dtype)
        for seen, tap in zip(taps(x, axes), weight.reshape(len(weight), -1).T, strict=True):
            sums += np.moveaxis(seen, 1, -1) * tap
        return sums
    return np.moveaxis(convolve(x, weight, axes, op.groups), 1, -1)


def from_channels_last(op: ops.Convolution, x: Array) -> Array:
    return in_format_of(op, np.moveaxis(x, -1, 1))


def _stored(sums: Array, bias: Array | None, rescale: Callable[[Array], Array], result: Scaling) -> Array:
    """Add the bias and rescale, a few rows at a time so that the 64-bit steps stay in the cache."""
    rows = sums.reshape(math.prod(sums.shape[:-1]), sums.shape[-1] if sums.ndim else 1)
    stored = np.empty(rows.shape, result.dtype)
    step = _CACHED_ELEMENTS // max(rows.shape[1], 1) + 1
    for start in range(0, len(rows), step):
        part = rows[start : start + step].astype(np.int64)
        if bias is not None:
            part += bias
        stored[start : start + step] = result.store(rescale(part))
    return stored.reshape(sums.shape)


def _hybrid_product(
    x: Array, weight: Array, scheme: Quantization, asymmetric: bool, multiply: Callable[[Array, Array], Array]
) -> Array:
    rows = RoundedRows.of(x, (-1,), asymmetric)
    sums = multiply(*centered(rows.integers, rows.zero_point, weight, scheme, x.shape[-1]))
    scaled: Array = sums.astype(np.float32) * (rows.scale * np.array(scheme.scale, np.float32))
    return scaled


def _hybrid_convolution(
    op: ops.Convolution, x: Array, weight: Array, scheme: Quantization, bias: Array | None
) -> Array:
    """Each sample is rounded as a whole: evenly about zero only in a plain Conv with one scale."""
    asymmetric = (
        len(set(scheme.scale)) > 1 or op.groups > 1 or isinstance(op, ops.DeConv | ops.HybridDepthwiseConv2D)
    )
    samples, scales = (
        RoundedRows.of(x, tuple(range(1, x.ndim)), asymmetric),
        np.array(scheme.scale, np.float32),
    )
    operands = centered(samples.integers, samples.zero_point, weight, scheme, _depth(op, weight))
    sums = convolved(op, *operands).astype(np.float32)
    is_depthwise = op.groups > 1 and weight.shape[1] == 1
    scaled: Array = (
        sums * scales * samples.scale if asymmetric and not is_depthwise else sums * (scales * samples.scale)
    )
    return scaled if bias is None else scaled + bias
