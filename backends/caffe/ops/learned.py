"""Layers that multiply by their weights, or add them."""

from __future__ import annotations

import numpy as np

from mir import Value, ops
from mir.core.types import Shape
from mir.graph.builder import Builder
from mir.symbolic.dim import product

from .node import CaffeNode, lowers


@lowers("Parameter")
def parameter(b: Builder, node: CaffeNode) -> Value:
    return node.weight(b, 0, node.get("shape", ()))


@lowers("InnerProduct")
def inner_product(b: Builder, node: CaffeNode) -> Value:
    axis, outputs = node.axis(1), node.attributes["num_output"]
    inputs = product(node.x.dims[axis:])
    x = node.x if axis == node.x.rank - 1 else b.add(ops.Flatten(node.x, first=axis))
    if node.get("transpose", False):
        weights = [b.transpose(node.weight(b, 0, (inputs, outputs)), [1, 0])]
    else:
        weights = [node.weight(b, 0, (outputs, inputs))]
    if node.get("bias_term", True):
        weights.append(node.weight(b, 1, [outputs]))
    return b.add(ops.FullyConnected(x, *weights))


@lowers("Embed")
def embed(b: Builder, node: CaffeNode) -> Value:
    outputs = node.attributes["num_output"]
    y = b.gather(node.weight(b, 0, (node.attributes["input_dim"], outputs)), b.cast(node.x, np.int64), 0)
    return b.plus(y, node.weight(b, 1, [outputs])) if node.get("bias_term", True) else y


def _aligned(b: Builder, node: CaffeNode, index: int, shape: Shape, axis: int) -> Value:
    """A blob whose dims are those of the bottom from `axis` on, ready to broadcast."""
    return node.weight(b, index, (*shape, *[1] * (node.x.rank - axis - len(shape) if shape else 0)))


def _term(b: Builder, node: CaffeNode) -> tuple[Value, Shape, int]:
    """What Scale and Bias apply: a second bottom or a blob. With its own dims, and where they start."""
    axis, count = node.axis(1), node.get("num_axes", 1)
    if len(node.inputs) == 1:
        shape = node.x.dims[axis:] if count == -1 else node.x.dims[axis : axis + count]
        return _aligned(b, node, 0, shape, axis), shape, axis
    term = node[1]
    return b.unsqueeze(term, range(term.rank, node.x.rank - axis if term.rank else 0)), term.dims, axis


@lowers("Scale")
def scale(b: Builder, node: CaffeNode) -> Value:
    factor, shape, axis = _term(b, node)
    y = b.times(node.x, factor)
    if node.get("bias_term", False):
        y = b.plus(y, _aligned(b, node, int(len(node.inputs) == 1), shape, axis))
    return y


@lowers("Bias")
def bias(b: Builder, node: CaffeNode) -> Value:
    return b.plus(node.x, _term(b, node)[0])


def by_channel(b: Builder, node: CaffeNode, *, shared_by_default: bool) -> Value:
    is_shared = node.get("channel_shared", shared_by_default)
    return _aligned(b, node, 0, () if is_shared else node.x.dims[1:2], 1)


@lowers("PReLU")
def prelu(b: Builder, node: CaffeNode) -> Value:
    return b.add(ops.PRelu(node.x, by_channel(b, node, shared_by_default=False)))
