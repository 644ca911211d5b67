"""Convolution and pooling. Activations stay NHWC; only the weights are viewed in mir's order."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import all_static

from ..file import damaged
from .linear import is_hybrid, layer_bias, require_symmetric
from .node import RULES, Node, relabeled

_INT32 = 2


def _geometry(node: Node, axes: str = "hw") -> dict[str, Any]:
    return {
        "strides": [node.option(f"stride_{axis}") for axis in axes],
        "dilations": [node.attributes.get(f"dilation_{axis}_factor", 1) for axis in axes],
        "padding": node.attributes.choice("padding", {0: "same_upper", 1: "explicit"}, 0),
        "data_format": "NHWC",
    }


def _bias(node: Node, position: int, x: Value, weight: Value, outputs: Integer) -> list[Value]:
    """The bias of an int16 layer tells the accumulator's width, which decides the rounding."""
    is_hybrid(x, weight)  # refuses the mixtures that have no kernel
    require_symmetric(weight)
    is_narrow = node.option("quantized_bias_type") == _INT32
    if is_narrow and x.dtype == np.int16 and not node.has(position):
        return [node.builder.full([outputs], 0, np.int32)]
    return layer_bias(node, position, x, weight)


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


@RULES.lowers("CONV_2D")
def _conv_2d(b: Builder, node: Node) -> Value:
    return _convolve(node, ops.Conv2D, (0, 3, 1, 2))


@RULES.lowers("DEPTHWISE_CONV_2D")
def _depthwise_conv_2d(b: Builder, node: Node) -> Value:
    x = node[0]
    is_plain = x.shape is None or x.dims[-1] != 1 or not is_hybrid(x, node.transposed(1, (3, 0, 1, 2)))
    return _convolve(node, ops.Conv2D if is_plain else ops.HybridDepthwiseConv2D, (3, 0, 1, 2))


@RULES.lowers("CONV_3D")
def _conv_3d(b: Builder, node: Node) -> Value:
    return _convolve(node, ops.Conv3D, (4, 3, 0, 1, 2), "dhw")


@RULES.lowers("TRANSPOSE_CONV")
def _transpose_conv(b: Builder, node: Node) -> Value:
    return _deconvolve(node, ops.DeConv2D, (3, 0, 1, 2), "hw")


@RULES.lowers("CONV_3D_TRANSPOSE")
def _conv_3d_transpose(b: Builder, node: Node) -> Value:
    return _deconvolve(node, ops.DeConv3D, (4, 3, 0, 1, 2), "dhw")


def _deconvolve(node: Node, op_class: type[ops.DeConv], permutation: tuple[int, ...], axes: str) -> Value:
    x, weight = node[2], node.transposed(1, permutation)
    operands = [x, weight, *_bias(node, 3, x, weight, node.builder.size(weight, 1))]
    return _deconvolved(node, op_class, operands, node.items(0)[1:-1], _geometry(node, axes))


@RULES.lowers("custom:Convolution2DTransposeBias")
def _mediapipe_transpose_conv(b: Builder, node: Node) -> Value:
    """MediaPipe's options are three int32: the padding (1 is SAME), then the strides across and down."""
    stored = node.option("custom_options") or b""
    if len(stored) < 12 or any(stored[12:]) or node.dtype != np.float32:
        raise UnsupportedError("it is supported on floats, with a padding and two strides as its options")
    padding, across, down = struct.unpack_from("<3i", stored)
    if padding not in (1, 2):
        raise UnsupportedError(f"padding={padding} is not supported")
    x, weight = node[0], node.transposed(1, (3, 0, 1, 2))
    targets: list[Integer] = []
    # XNNPACK takes the result's size from the file.
    declared = node.importer.declared_dims(node.results[0])
    for axis, stride in ((1, down), (2, across)):
        size = b.calculate(ops.Mul, b.size(x, axis), stride)
        if padding == 2:
            size = b.calculate(ops.Add, size, b.calculate(ops.Sub, b.size(weight, axis + 1), stride))
        targets.append((declared[axis] if len(declared) == 4 else None) or size)
    geometry = {
        "strides": [down, across],
        "dilations": [1, 1],
        "padding": "same_upper" if padding == 1 else "explicit",
        "data_format": "NHWC",
    }
    return _deconvolved(node, ops.DeConv2D, [x, weight, node[2]], targets, geometry)


def _deconvolved(
    node: Node,
    op_class: type[ops.DeConv],
    operands: list[Value],
    targets: list[Integer],
    geometry: dict[str, Any],
) -> Value:
    """The file gives the result's size. The padding is that of the convolution which starts from it."""
    x, weight = operands[:2]
    windows = all_static(weight.dims[2:])
    if len(targets) != op_class.spatial_rank or x.rank != weight.rank or min(geometry["strides"]) < 1:
        damaged("the ranks or the strides of the operator are wrong")
    if windows is None or len(windows) < len(targets):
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


def _same_padding(b: Builder, size: Integer, span: int, stride: int) -> Integer:
    calculate = b.calculate
    last = calculate(ops.Sub, size, 1)
    last_start = calculate(ops.Mul, calculate(ops.FloorDiv, last, stride), stride)
    total = calculate(ops.Sub, calculate(ops.Add, last_start, span), size)
    return calculate(ops.FloorDiv, calculate(ops.Max, total, 0), 2)


def _pool(node: Node, op_class: type[ops.WindowPool], x: Value) -> Value:
    window = node.option("filter_height"), node.option("filter_width")
    return node.builder.add(op_class(x, window_size=window, quantization=x.quantization, **_geometry(node)))


@RULES.lowers("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool_2d(b: Builder, node: Node) -> Value:
    op_class = ops.MaxPool2D if node.op_type == "MAX_POOL_2D" else ops.AvgPool2D
    return node.activate(relabeled(b, _pool(node, op_class, node[0]), node.quantization))


@RULES.lowers("L2_POOL_2D")
def _l2_pool_2d(b: Builder, node: Node) -> Value:
    if node[0].quantization:
        raise UnsupportedError("it is not supported on quantized tensors")
    mean_square = _pool(node, ops.AvgPool2D, b.times(node[0], node[0]))
    return node.activate(b.add(ops.Sqrt(mean_square)))
