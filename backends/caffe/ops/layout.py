"""Layers that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder, Integer
from mir.symbolic.condition import at_least

from ..layer import Layer, lowers


@lowers("Split", "Silence")
def copies(layer: Layer, b: Builder) -> list[Value]:
    return [layer.x] * layer.top_count


@lowers("Concat")
def concat(layer: Layer, b: Builder) -> Value:
    axis = layer.axis(1, "concat_dim" if "concat_dim" in layer.parameters else "axis")
    return b.concat(layer.bottoms, axis)


@lowers("Slice")
def slice_layer(layer: Layer, b: Builder) -> Sequence[Value]:
    axis = layer.axis(1, "slice_dim" if "slice_dim" in layer.parameters else "axis")
    length, points = b.size(layer.x, axis), (0, *layer.parameters.get("slice_point", ()))
    if len(points) > 1:
        rest = b.calculate(ops.Sub, length, points[-1])
        sizes = [*(stop - start for start, stop in itertools.pairwise(points)), rest]
    else:
        count = max(layer.top_count, 1)
        sizes = [length // count if isinstance(length, int) else b.divide(length, count)] * count
    return b.add_all(ops.Split(layer.x, b.ints(sizes), axis=axis))


@lowers("Flatten")
def flatten(layer: Layer, b: Builder) -> Value:
    return b.add(ops.Flatten(layer.x, first=layer.axis(1), last=layer.axis(-1, "end_axis")))


@lowers("Reshape")
def reshape(layer: Layer, b: Builder) -> Value:
    """The shape replaces `num_axes` axes from `axis` on, and a 0 in it copies a dim."""
    x, parameters = layer.x, layer.parameters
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
def permute(layer: Layer, b: Builder) -> Value:
    order = layer.parameters.get("order", ())
    return b.transpose(layer.x, [*order, *(axis for axis in range(layer.x.rank) if axis not in order)])


@lowers("Tile")
def tile(layer: Layer, b: Builder) -> Value:
    tiled, count = layer.axis(1), layer.parameters["tiles"]
    return b.add(ops.Tile(layer.x, b.ints([count if axis == tiled else 1 for axis in range(layer.x.rank)])))


@lowers("Crop")
def crop(layer: Layer, b: Builder) -> Value:
    x, model, axes = layer.x, layer.bottom(1), range(layer.axis(2), layer.x.rank)
    offsets = layer.parameters.get("offset", (0,))
    offsets = offsets * len(axes) if len(offsets) == 1 else offsets
    if len(offsets) != len(axes) or model.rank != x.rank:
        raise MirError("it needs bottoms of one rank, and one offset, or one for each cropped axis.")
    stops: list[Integer] = []
    for axis, offset in zip(axes, offsets, strict=True):
        # A Slice would stop at the end, where Caffe refuses.
        b.graph.constraint_set.add(at_least(x.dims[axis], offset + model.dims[axis]), f"Crop '{layer.name}'")
        stops.append(b.calculate(ops.Add, b.size(model, axis), offset))
    return b.add(ops.Slice(x, b.ints(offsets), b.ints(stops), b.ints([1] * len(axes)), axes=axes))


@lowers("BatchReindex")
def batch_reindex(layer: Layer, b: Builder) -> Value:
    return b.gather(layer.x, b.cast(layer.bottom(1), np.int64), 0)


@lowers("Filter")
def filter_samples(layer: Layer, b: Builder) -> list[Value]:
    """The last bottom says which samples of the others stay."""
    selector = b.reshape(layer.bottom(max(len(layer.bottoms) - 1, 1)), [b.size(layer.x, 0)])
    kept = b.squeeze(b.add(ops.NonZero(selector)), [0])
    return [b.gather(x, kept, 0) for x in layer.bottoms[:-1]]


@lowers("ShuffleChannel", block="shuffle_channel")
def shuffle_channel(layer: Layer, b: Builder) -> Value:
    x = layer.x
    grouped = b.reshape(x, [b.size(x, 0), layer.parameters.get("group", 1), -1, *b.sizes(x)[2:]])
    return b.add(ops.Flatten(b.move_axis(grouped, 1, 2), first=1, last=2))
