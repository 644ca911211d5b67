"""Convolution and its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder

from .node import Lowered, Node, lowers, static_dim
from .window import for_rank, geometry


def _check_kernel_shape(node: Node, weight: Value) -> None:
    stated, actual = node.get("kernel_shape"), weight.dims[2:]
    if stated and all(isinstance(dim, int) for dim in actual) and stated != actual:
        raise MirError(f"its kernel_shape is {stated}, but its weight's is {actual}. Export the model again.")


def convolve(b: Builder, node: Node, x: Value, weight: Value, *bias: Value, **keywords: Any) -> Value:
    _check_kernel_shape(node, weight)
    op_class = for_rank([ops.Conv1D, ops.Conv2D, ops.Conv3D], weight.rank - 2)
    return b.add(op_class(x, weight, *bias, groups=node.get("group", 1), **geometry(node), **keywords))


@lowers("Conv")
def conv(b: Builder, node: Node) -> Lowered:
    return convolve(b, node, node[0], node[1], *node.operands(2))


@lowers("ConvTranspose")
def conv_transpose(b: Builder, node: Node) -> Lowered:
    weight = node[1]
    _check_kernel_shape(node, weight)
    op = for_rank([ops.DeConv1D, ops.DeConv2D, ops.DeConv3D], weight.rank - 2)(
        node[0],
        weight,
        *node.operands(2),
        groups=node.get("group", 1),
        output_padding=node.get("output_padding", ()),
        **geometry(node),
    )
    if output_shape := node.get("output_shape"):
        return _with_output_shape(op, output_shape[-op.spatial_rank :])  # Some files list N and C too.
    return op


def _with_output_shape(op: ops.DeConv, output_shape: Sequence[int]) -> ops.DeConv:
    """Crop to the shape, with an odd cell at the start unless SAME_UPPER; or extend at the end."""
    uncropped = op.copy_with_inputs(op.inputs, padding="explicit", padding_before=(), padding_after=())
    sizes, window = ([static_dim(each, axis) for axis in range(2, each.rank)] for each in (op.x, op.weight))
    excess = [
        axis.output - size
        for axis, size in zip(uncropped.static_geometry(sizes, window), output_shape, strict=True)
    ]
    smaller = [max(cells, 0) // 2 for cells in excess]
    larger = [max(cells, 0) - half for cells, half in zip(excess, smaller)]
    before, after = (smaller, larger) if op.padding == "same_upper" else (larger, smaller)
    extension = [given + max(-cells, 0) for given, cells in zip(op.output_padding, excess)]
    return uncropped.copy_with_inputs(
        op.inputs, padding_before=before, padding_after=after, output_padding=extension
    )
