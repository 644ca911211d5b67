"""Pooling and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing.pooling import truncating

from .node import MICROSOFT, Lowered, Node, lowers
from .precision import in_float32
from .window import for_rank, geometry

_AVERAGE_POOLS = (ops.AvgPool1D, ops.AvgPool2D, ops.AvgPool3D)
_MAX_POOLS = (ops.MaxPool1D, ops.MaxPool2D, ops.MaxPool3D)


def _pool(node: Node, classes: Sequence[type[ops.WindowPool]], x: Value, **attributes: Any) -> ops.WindowPool:
    window, keywords = node.attributes["kernel_shape"], geometry(node)
    rounding = "ceil" if node.flag("ceil_mode") and keywords["padding"] == "explicit" else "floor"
    op = for_rank(classes, len(window))(x, window_size=window, rounding=rounding, **keywords, **attributes)
    # Real models rely on ONNX Runtime pooling an input that is shorter than the window.
    return truncating(op) if max(op.dilations) == 1 else op


def averaged(node: Node, x: Value, **attributes: Any) -> ops.WindowPool:
    op = _pool(node, _AVERAGE_POOLS, x, include_pad=node.flag("count_include_pad"), **attributes)
    # Until opset 19, ONNX Runtime also counts what overhangs a short input.
    if op.rounding == "truncate" and node.flag("count_include_pad") and node.opset < 19:
        return op.copy_with_inputs(op.inputs, divisor=math.prod(op.window_size))
    return op


@lowers("AveragePool")
def average_pool(b: Builder, node: Node) -> Lowered:
    return averaged(node, node[0])


@lowers("MaxPool")
def max_pool(b: Builder, node: Node) -> Lowered:
    indices = node.attributes.choice("storage_order", {0: "tensor", 1: "tensor_column_major"}, 0)
    return _pool(node, _MAX_POOLS, node[0], indices=indices if node.wants(1) else None)


@lowers("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(b: Builder, node: Node) -> Lowered:
    return _pool(node, _MAX_POOLS, node[0], data_format="NHWC")


@lowers("GlobalAveragePool")
def global_average_pool(b: Builder, node: Node) -> Lowered:
    return ops.GlobalAvgPool(node[0])


@lowers("GlobalMaxPool")
def global_max_pool(b: Builder, node: Node) -> Lowered:
    return ops.GlobalMaxPool(node[0])


@lowers("LpPool", "GlobalLpPool")
@in_float32
def lp_pool(b: Builder, node: Node) -> Lowered:
    p = node.get("p", 2)
    powers = b.binary(ops.Pow, b.add(ops.Abs(node[0])), p)
    if node.op_type == "LpPool":
        sums = b.add(_pool(node, _AVERAGE_POOLS, powers, divisor=1))
    else:
        sums = b.add(ops.ReduceSum(powers, axes=range(2, powers.rank), keep_dims=True))
    return b.binary(ops.Pow, sums, 1 / p)


@lowers("MaxUnpool")
def max_unpool(b: Builder, node: Node) -> Lowered:
    x, window = node[0], node.attributes["kernel_shape"]
    strides, pads = node.get("strides", [1] * len(window)), node.get("pads", [0] * 2 * len(window))
    growth = [size - pads[axis] - pads[axis + len(window)] for axis, size in enumerate(window)]
    shape = node.optional(2) or b.plus(
        b.times(b.minus(b.shape(x), 1), b.ints([1, 1, *strides])), b.ints([1, 1, *growth])
    )
    zeros = b.reshape(b.full(shape, 0, x.known_dtype), [-1])
    return b.reshape(b.add(ops.ScatterElements(zeros, b.reshape(node[1], [-1]), b.reshape(x, [-1]))), shape)
