"""Ops on image patches that are rare enough to be spelled with gathers and scatters."""

from __future__ import annotations

from mir.graph.builder import Builder
from mir.importing import pooling
from mir.importing.patches import Geometry, deformable_conv, fold

from .node import Lowered, Node, lowers, static_dim
from .precision import in_float32


def _geometry(node: Node, rank: int) -> Geometry:
    return Geometry(
        node.get("strides", [1] * rank), node.get("dilations", [1] * rank), node.get("pads", [0] * 2 * rank)
    )


@lowers("Col2Im")
@in_float32
def col2im(b: Builder, node: Node) -> Lowered:
    columns, rank = node[0], static_dim(node[1], 0)
    sizes, window = ([b.gather(node[index], axis, 0) for axis in range(rank)] for index in (1, 2))
    return fold(b, columns, sizes, window, _geometry(node, rank))


@lowers("DeformConv")
@in_float32
def deform_conv(b: Builder, node: Node) -> Lowered:
    x, weight, offsets, bias, mask = node[0], node[1], node[2], node.optional(3), node.optional(4)
    node.attributes.expect("kernel_shape", tuple(static_dim(weight, axis) for axis in range(2, weight.rank)))
    groups = {"groups": node.get("group", 1), "offset_groups": node.get("offset_group", 1)}
    result = deformable_conv(b, x, weight, offsets, mask, geometry=_geometry(node, x.rank - 2), **groups)
    return result if bias is None else b.plus(result, b.along_axis(bias, 1, x.rank))


@lowers("MaxRoiPool")
@in_float32
def max_roi_pool(b: Builder, node: Node) -> Lowered:
    bins, scale = node.attributes["pooled_shape"], node.get("spatial_scale", 1.0)
    return pooling.max_roi_pool(b, node[0], node[1], bins, scale)
