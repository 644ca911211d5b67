"""Ops on image patches that are rare enough to be spelled with gathers and scatters."""

from __future__ import annotations

from mir import ops
from mir.graph.builder import Builder
from mir.importing import pooling
from mir.importing.patches import Geometry, deformable_conv, tap_positions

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
    pads = node.get("pads", [0] * 2 * rank)
    padded = [b.plus(size, pads[axis] + pads[axis + rank]) for axis, size in enumerate(sizes)]
    cells, area, patch = b.scalar(0), b.scalar(1), b.scalar(1)
    for positions, size, taps in zip(tap_positions(b, _geometry(node, rank), window, sizes), padded, window):
        cells, area, patch = (
            b.plus(b.times(cells, size), positions),
            b.times(area, size),
            b.times(patch, taps),
        )
    planes = [b.size(columns, 0), b.binary(ops.FloorDiv, b.size(columns, 1), patch)]
    updates = b.reshape(columns, [*planes, b.times(patch, b.size(columns, 2))])
    indices = b.broadcast(b.reshape(cells, [-1]), b.shape(updates))
    canvas = b.full([*planes, area], 0, columns.known_dtype)
    image = b.reshape(
        b.add(ops.ScatterElements(canvas, indices, updates, axis=2, combine="add")), [*planes, *padded]
    )
    return b.pad(image, [0, 0, *(-pad for pad in pads[:rank])], [0, 0, *(-pad for pad in pads[rank:])])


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
