"""Ops on image patches that are rare enough to be spelled with gathers and scatters."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.importing.builder import Builder
from mir.importing.patches import Geometry, deformable_conv, tap_positions

from .node import Lowered, Node, lowers, static_dim


def _geometry(node: Node, rank: int) -> Geometry:
    return Geometry(
        node.get("strides", [1] * rank), node.get("dilations", [1] * rank), node.get("pads", [0] * 2 * rank)
    )


@lowers("Col2Im")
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
def deform_conv(b: Builder, node: Node) -> Lowered:
    x, weight, offsets, bias, mask = node[0], node[1], node[2], node.optional(3), node.optional(4)
    node.attributes.expect("kernel_shape", tuple(static_dim(weight, axis) for axis in range(2, weight.rank)))
    groups = {"groups": node.get("group", 1), "offset_groups": node.get("offset_group", 1)}
    result = deformable_conv(b, x, weight, offsets, mask, geometry=_geometry(node, x.rank - 2), **groups)
    return result if bias is None else b.plus(result, b.along_axis(bias, 1, x.rank))


@lowers("MaxRoiPool")
def max_roi_pool(b: Builder, node: Node) -> Lowered:
    """A scan over the boxes, each of which masks the image bin by bin. An empty bin gives 0."""
    inner = Builder(b.graph.subgraph(), origin=b.origin)
    box = inner.graph.typed_input(None, TensorType(node[1].dtype, (5,)))
    images = inner.graph.typed_input(None, node[0].type)
    image = inner.gather(images, inner.cast(inner.gather(box, 0, 0), np.int64), 0)
    scaled = inner.times(inner.cast(box, np.float32), node.get("spatial_scale", 1.0))
    corners = inner.times(
        inner.add(ops.Sign(scaled)), inner.add(ops.Floor(inner.plus(inner.add(ops.Abs(scaled)), 0.5)))
    )
    rows, columns = node.attributes["pooled_shape"]
    for count, first, last in ((rows, 2, 4), (columns, 1, 3)):
        image = _max_in_bins(
            inner, image, count, inner.gather(corners, first, 0), inner.gather(corners, last, 0)
        )
    inner.graph.output(inner.select(inner.binary(ops.Equal, image, -np.inf), 0, image))
    return ops.Scan(node[1], node[0], body=inner.graph, carried_count=0, scanned_count=1)


def _max_in_bins(b: Builder, image: Value, count: int, first: Value, last: Value) -> Value:
    """(C, A, B) becomes (C, B, count), with the cells of A from `first` to `last` cut into bins."""
    width = b.divide(b.binary(ops.Max, b.plus(b.minus(last, first), 1), 1), count)
    edges = b.times(b.cast(b.arange(0, count + 1), np.float32), width)
    cells = b.minus(b.unsqueeze(b.cast(b.arange(0, b.size(image, 1)), np.float32), [1, 2]), first)
    has_begun = b.binary(ops.GreaterEqual, cells, b.add(ops.Floor(b.slice(edges, 0, 0, -1))))
    is_inside = b.binary(ops.And, has_begun, b.binary(ops.Less, cells, b.add(ops.Ceil(b.slice(edges, 0, 1)))))
    return b.add(ops.ReduceMax(b.select(is_inside, b.unsqueeze(image, [3]), -np.inf), axes=(1,)))
