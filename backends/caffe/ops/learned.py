"""Layers that multiply by their weights, or add them."""

from __future__ import annotations

import numpy as np

from mir import Value, ops
from mir.core.types import Shape
from mir.graph.builder import Builder
from mir.symbolic.dim import product

from ..layer import Layer, lowers


@lowers("Parameter")
def parameter(layer: Layer, b: Builder) -> Value:
    return layer.weight(0, layer.parameters.get("shape", ()))


@lowers("InnerProduct", block="inner_product")
def inner_product(layer: Layer, b: Builder) -> Value:
    axis, outputs = layer.axis(1), layer.parameters["num_output"]
    inputs = product(layer.x.dims[axis:])
    x = layer.x if axis == layer.x.rank - 1 else b.add(ops.Flatten(layer.x, first=axis))
    if layer.parameters.get("transpose", False):
        weights = [b.transpose(layer.weight(0, (inputs, outputs)), [1, 0])]
    else:
        weights = [layer.weight(0, (outputs, inputs))]
    if layer.parameters.get("bias_term", True):
        weights.append(layer.weight(1, [outputs]))
    return b.add(ops.FullyConnected(x, *weights))


@lowers("Embed")
def embed(layer: Layer, b: Builder) -> Value:
    outputs = layer.parameters["num_output"]
    y = b.gather(layer.weight(0, (layer.parameters["input_dim"], outputs)), b.cast(layer.x, np.int64), 0)
    return b.plus(y, layer.weight(1, [outputs])) if layer.parameters.get("bias_term", True) else y


def _aligned(layer: Layer, index: int, shape: Shape, axis: int) -> Value:
    """A blob whose dims are those of the bottom from `axis` on, ready to broadcast."""
    return layer.weight(index, (*shape, *[1] * (layer.x.rank - axis - len(shape) if shape else 0)))


def _term(layer: Layer, b: Builder) -> tuple[Value, Shape, int]:
    """What Scale and Bias apply: a second bottom or a blob. With its own dims, and where they start."""
    axis, count = layer.axis(1), layer.parameters.get("num_axes", 1)
    if len(layer.bottoms) == 1:
        shape = layer.x.dims[axis:] if count == -1 else layer.x.dims[axis : axis + count]
        return _aligned(layer, 0, shape, axis), shape, axis
    term = layer.bottoms[1]
    return b.unsqueeze(term, range(term.rank, layer.x.rank - axis if term.rank else 0)), term.dims, axis


@lowers("Scale")
def scale(layer: Layer, b: Builder) -> Value:
    factor, shape, axis = _term(layer, b)
    y = b.times(layer.x, factor)
    if layer.parameters.get("bias_term", False):
        y = b.plus(y, _aligned(layer, int(len(layer.bottoms) == 1), shape, axis))
    return y


@lowers("Bias")
def bias(layer: Layer, b: Builder) -> Value:
    return b.plus(layer.x, _term(layer, b)[0])


def by_channel(layer: Layer, *, shared_by_default: bool) -> Value:
    is_shared = layer.parameters.get("channel_shared", shared_by_default)
    return _aligned(layer, 0, () if is_shared else layer.x.dims[1:2], 1)


@lowers("PReLU")
def prelu(layer: Layer, b: Builder) -> Value:
    return b.add(ops.PRelu(layer.x, by_channel(layer, shared_by_default=False)))
