"""Layers that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder, Integer
from mir.symbolic.condition import at_least

from .node import CaffeNode, lowers


@lowers("Split", "Silence")
def copies(b: Builder, node: CaffeNode) -> list[Value]:
    return node.operands()[:1] * len(node.outputs)


@lowers("Concat")
def concat(b: Builder, node: CaffeNode) -> Value:
    axis = node.axis(1, "concat_dim" if "concat_dim" in node.attributes else "axis")
    return b.concat(node.operands(), axis)


@lowers("Slice")
def slice_layer(b: Builder, node: CaffeNode) -> Sequence[Value]:
    axis = node.axis(1, "slice_dim" if "slice_dim" in node.attributes else "axis")
    length, points = b.size(node.x, axis), (0, *node.get("slice_point", ()))
    if len(points) > 1:
        rest = b.calculate(ops.Sub, length, points[-1])
        sizes = [*(stop - start for start, stop in itertools.pairwise(points)), rest]
    else:
        count = max(len(node.outputs), 1)
        sizes = [length // count if isinstance(length, int) else b.divide(length, count)] * count
    return b.add_all(ops.Split(node.x, b.ints(sizes), axis=axis))


@lowers("Flatten")
def flatten(b: Builder, node: CaffeNode) -> Value:
    return b.add(ops.Flatten(node.x, first=node.axis(1), last=node.axis(-1, "end_axis")))


@lowers("Reshape")
def reshape(b: Builder, node: CaffeNode) -> Value:
    """The shape replaces `num_axes` axes from `axis` on, and a 0 in it copies a dim."""
    x, parameters = node.x, node.attributes
    start, count = parameters.get("axis", 0), parameters.get("num_axes", -1)
    start += x.rank + 1 if start < 0 else 0
    stop = x.rank if count == -1 else start + count
    if not 0 <= start <= stop <= x.rank:
        raise MirError(f"its axis and num_axes lie outside the {x.rank} dims of its bottom.")
    target: list[Integer] = [
        *[0] * start,
        *parameters.get("shape", ()),
        *(b.size(x, axis) for axis in range(stop, x.rank)),
    ]
    return b.add(ops.Reshape(x, b.ints(target), zero_copies=True))


@lowers("Permute")
def permute(b: Builder, node: CaffeNode) -> Value:
    order = node.get("order", ())
    return b.transpose(node.x, [*order, *(axis for axis in range(node.x.rank) if axis not in order)])


@lowers("Tile")
def tile(b: Builder, node: CaffeNode) -> Value:
    tiled, count = node.axis(1), node.attributes["tiles"]
    return b.add(ops.Tile(node.x, b.ints([count if axis == tiled else 1 for axis in range(node.x.rank)])))


@lowers("Crop")
def crop(b: Builder, node: CaffeNode) -> Value:
    x, model, axes = node.x, node[1], range(node.axis(2), node.x.rank)
    offsets = node.get("offset", (0,))
    offsets = offsets * len(axes) if len(offsets) == 1 else offsets
    if len(offsets) != len(axes) or model.rank != x.rank:
        raise MirError("it needs bottoms of one rank, and one offset, or one for each cropped axis.")
    stops: list[Integer] = []
    for axis, offset in zip(axes, offsets, strict=True):
        # A Slice would stop at the end, where Caffe refuses.
        b.graph.constraint_set.add(
            at_least(x.dims[axis], offset + model.dims[axis]), f"Crop '{node.origin.name}'"
        )
        stops.append(b.calculate(ops.Add, b.size(model, axis), offset))
    return b.add(ops.Slice(x, b.ints(offsets), b.ints(stops), b.ints([1] * len(axes)), axes=axes))


@lowers("BatchReindex")
def batch_reindex(b: Builder, node: CaffeNode) -> Value:
    return b.gather(node.x, b.cast(node[1], np.int64), 0)


@lowers("Filter")
def filter_samples(b: Builder, node: CaffeNode) -> list[Value]:
    """The last bottom says which samples of the others stay."""
    selector = b.reshape(node[max(len(node.inputs) - 1, 1)], [b.size(node.x, 0)])
    kept = b.squeeze(b.add(ops.NonZero(selector)), [0])
    return [b.gather(x, kept, 0) for x in node.operands()[:-1]]


@lowers("ShuffleChannel")
def shuffle_channel(b: Builder, node: CaffeNode) -> Value:
    x = node.x
    grouped = b.reshape(x, [b.size(x, 0), node.get("group", 1), -1, *b.sizes(x)[2:]])
    return b.add(ops.Flatten(b.move_axis(grouped, 1, 2), first=1, last=2))
