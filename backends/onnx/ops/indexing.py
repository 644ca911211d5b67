"""Reading and writing at computed positions."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder

from .node import Lowered, Node, as_scalar, lowers, wrap_axis

_COMBINATIONS = {"none": "replace", "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "mean"}


@lowers("Gather", "GatherElements")
def gather(b: Builder, node: Node) -> Lowered:
    op_class = ops.Gather if node.op_type == "Gather" else ops.GatherElements
    return op_class(node[0], node[1], axis=node.get("axis", 0))


@lowers("GatherND")
def gather_nd(b: Builder, node: Node) -> Lowered:
    return ops.GatherND(node[0], node[1], batch_dims=node.get("batch_dims", 0))


@lowers("Scatter", "ScatterElements", "ScatterND")
def scatter(b: Builder, node: Node) -> Lowered:
    def write(x: Value, updates: Value, combine: str) -> Value:
        if node.op_type == "ScatterND":
            return b.add(ops.ScatterND(x, node[1], updates, combine=combine))
        return b.add(ops.ScatterElements(x, node[1], updates, combine=combine, axis=node.get("axis", 0)))

    x, updates = node[0], node[2]
    combine = node.attributes.choice("reduction", _COMBINATIONS, "none")
    if combine != "mean":
        return write(x, updates, combine)
    wide = np.int64 if x.known_dtype.kind in "iu" else np.float64
    counts = write(b.full(b.shape(x), 1, wide), b.full(b.shape(updates), 1, wide), "add")
    sums = write(b.cast(x, wide), b.cast(updates, wide), "add")
    return b.cast(b.binary(ops.FloorDiv if wide is np.int64 else ops.Div, sums, counts), x.known_dtype)


@lowers("TensorScatter")
def tensor_scatter(b: Builder, node: Node) -> Lowered:
    cache, update, starts = node[0], node[1], node.optional(2)
    axis = wrap_axis(node.get("axis", -2), cache.rank)
    positions = b.along_axis(b.arange(0, b.size(update, axis)), axis, cache.rank)
    if starts is not None:
        positions = b.plus(positions, b.along_axis(starts, 0, cache.rank))
    if node.attributes.choice("mode", {"linear": False, "circular": True}, "linear"):
        positions = b.binary(ops.Mod, positions, b.size(cache, axis))
    return ops.ScatterElements(cache, b.broadcast(positions, b.shape(update)), update, axis=axis)


@lowers("NonZero")
def non_zero(b: Builder, node: Node) -> Lowered:
    return ops.NonZero(node[0])


@lowers("Compress")
def compress(b: Builder, node: Node) -> Lowered:
    x = node[0] if "axis" in node.attributes else b.reshape(node[0], [-1])
    return ops.Gather(x, b.squeeze(b.add(ops.NonZero(node[1])), [0]), axis=node.get("axis", 0))


@lowers("Unique")
def unique(b: Builder, node: Node) -> Lowered:
    x = node[0] if "axis" in node.attributes else b.reshape(node[0], [-1])
    return ops.Unique(x, axis=node.get("axis", 0), sorted=node.flag("sorted", True))


@lowers("OneHot")
def one_hot(b: Builder, node: Node) -> Lowered:
    indices, depth = b.cast(node[0], np.int64), b.cast(as_scalar(b, node[1]), np.int64)
    axis = wrap_axis(node.get("axis", -1), indices.rank + 1)
    if (known := node.known(depth)) is not None:
        depth = b.constant(known)
    if node.opset >= 11:
        indices = b.select(b.binary(ops.Less, indices, 0), b.plus(indices, depth), indices)
    classes = b.along_axis(b.arange(0, depth), axis, indices.rank + 1)
    is_hot = b.binary(ops.Equal, b.unsqueeze(indices, [axis]), classes)
    return ops.Select(is_hot, b.gather(node[2], 1, 0), b.gather(node[2], 0, 0))
