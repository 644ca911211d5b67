"""Convolution and pooling. Activations stay NHWC; only the weights are viewed in mir's order."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import all_static

from ..file import damaged
from ..node import Node, lowers, relabeled
from .linear import is_hybrid

_INT32 = 2


def _geometry(node: Node, axes: str = "hw") -> dict[str, Any]:
    return {
        "strides": [node.option(f"stride_{axis}") for axis in axes],
        "dilations": [node.options.get(f"dilation_{axis}_factor", 1) for axis in axes],
        "padding": node.options.choice("padding", {0: "same_upper", 1: "explicit"}, 0),
        "data_format": "NHWC",
    }


def _bias(node: Node, position: int, x: Value, weight: Value, outputs: Integer) -> list[Value]:
    """The bias of an int16 layer tells the accumulator's width, which decides the rounding."""
    is_hybrid(x, weight)  # refuses the mixtures that have no kernel
    is_narrow = node.option("quantized_bias_type") == _INT32
    if is_narrow and x.dtype == np.int16 and not node.has(position):
        return [node.builder.full([outputs], 0, np.int32)]
    return node.optional(position)


def _convolve(node: Node, op_class: type[ops.Conv], permutation: tuple[int, ...], axes: str = "hw") -> Value:
    x, weight = node[0], node.transposed(1, permutation)
    outputs, per_group = weight.dims[:2]
    multiplier = node.option("depth_multiplier")  # Often stale, so the shapes come first.
    channels = x.dims[-1] if x.shape else None
    if isinstance(channels, int) and isinstance(per_group, int) and per_group:
        groups = channels // per_group
    else:
        groups = outputs // multiplier if multiplier and isinstance(outputs, int) else 1
    bias = _bias(node, 2, x, weight, node.builder.size(weight, 0))
    return node.activate(node.compute(op_class, x, weight, *bias, groups=groups, **_geometry(node, axes)))


@lowers("CONV_2D")
def _conv_2d(node: Node) -> Value:
    return _convolve(node, ops.Conv2D, (0, 3, 1, 2))


@lowers("DEPTHWISE_CONV_2D")
def _depthwise_conv_2d(node: Node) -> Value:
    return _convolve(node, ops.Conv2D, (3, 0, 1, 2))


@lowers("CONV_3D")
def _conv_3d(node: Node) -> Value:
    return _convolve(node, ops.Conv3D, (4, 3, 0, 1, 2), "dhw")


@lowers("TRANSPOSE_CONV")
def _transpose_conv(node: Node) -> Value:
    return _deconvolve(node, ops.DeConv2D, (3, 0, 1, 2), "hw")


@lowers("CONV_3D_TRANSPOSE")
def _conv_3d_transpose(node: Node) -> Value:
    return _deconvolve(node, ops.DeConv3D, (4, 3, 0, 1, 2), "dhw")


def _deconvolve(node: Node, op_class: type[ops.DeConv], permutation: tuple[int, ...], axes: str) -> Value:
    """The file gives the result's size. The padding is that of the convolution which starts from it."""
    x, weight, geometry = node[2], node.transposed(1, permutation), _geometry(node, axes)
    operands = [x, weight, *_bias(node, 3, x, weight, node.builder.size(weight, 1))]
    targets, windows = node.items(0)[1:-1], all_static(weight.dims[2:])
    if len(targets) != len(axes) or x.rank != weight.rank or min(geometry["strides"]) < 1:
        damaged("the ranks or the strides of the operator are wrong")
    if windows is None or len(windows) < len(axes):
        raise UnsupportedError("a window of dynamic size is not supported")
    is_same = geometry.pop("padding") == "same_upper"
    before, after, extra = [], [], []
    crops: dict[int, tuple[Integer, Integer]] = {}
    per_axis = zip(targets, windows, geometry["strides"], geometry["dilations"], strict=True)
    for axis, (target, window, stride, dilation) in enumerate(per_axis, start=1):
        span = (window - 1) * dilation + 1
        start = _same_padding(node.builder, target, span, stride) if is_same else 0
        size = x.dims[axis]
        if isinstance(start, int) and isinstance(target, int) and isinstance(size, int):
            surplus = (size - 1) * stride + span - start - target
        else:
            crops[axis] = (start, node.builder.calculate(ops.Add, start, target))
            start, surplus = 0, 1 - stride
        before.append(start)
        after.append(max(surplus, 0))
        extra.append(max(-surplus, 0))
    result = node.compute(
        op_class, *operands, padding_before=before, padding_after=after, output_padding=extra, **geometry
    )
    for axis, bounds in crops.items():
        result = node.builder.slice(result, axis, *bounds)
    return node.activate(result)


def _same_padding(builder: Builder, size: Integer, span: int, stride: int) -> Integer:
    calculate = builder.calculate
    last = calculate(ops.Sub, size, 1)
    last_start = calculate(ops.Mul, calculate(ops.FloorDiv, last, stride), stride)
    total = calculate(ops.Sub, calculate(ops.Add, last_start, span), size)
    return calculate(ops.FloorDiv, calculate(ops.Max, total, 0), 2)


def _pool(node: Node, op_class: type[ops.WindowPool], x: Value) -> Value:
    window = node.option("filter_height"), node.option("filter_width")
    return node.builder.add(op_class(x, window_size=window, quantization=x.quantization, **_geometry(node)))


@lowers("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool_2d(node: Node) -> Value:
    op_class = ops.MaxPool2D if node.op_type == "MAX_POOL_2D" else ops.AvgPool2D
    return node.activate(relabeled(node.builder, _pool(node, op_class, node[0]), node.quantization))


@lowers("L2_POOL_2D")
def _l2_pool_2d(node: Node) -> Value:
    if node[0].quantization:
        raise UnsupportedError("it is not supported on quantized tensors")
    mean_square = _pool(node, ops.AvgPool2D, node.builder.times(node[0], node[0]))
    return node.activate(node.builder.add(ops.Sqrt(mean_square)))
