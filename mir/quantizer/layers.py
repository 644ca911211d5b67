"""One view of the weights of convolutions and matrix products."""

from __future__ import annotations

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.integer.products import Layer, layer_of
from mir.quantizer.tensors import is_real

ATTENTIONS = (ops.Attention, ops.BandedAttention)
"""They sum products, but have no weights, and stay in floats."""


def weighted_layer(op: Operation) -> Layer | None:
    """The op's parts, if it applies float32 weights that are constant and have an axis of outputs."""
    layer = layer_of(op) if op.is_builtin else None
    if layer is None or layer.output_axis is None or layer.x.shape is None:
        return None
    if isinstance(op, ops.MatMul) and layer.weight.rank != 2:
        return None
    constants = [layer.weight] if layer.bias is None else [layer.weight, layer.bias]
    are_plain = all(x.dtype == "float32" and isinstance(x.producer, ops.Constant) for x in constants)
    return layer if are_plain and 0 not in layer.weight.dims else None


def is_embedding(op: Operation) -> bool:
    """Whether it looks up entries of a constant table of floats."""
    return isinstance(op, ops.Gather) and is_real(op.x) and isinstance(op.x.producer, ops.Constant)


def channel_axis(op: Operation, rank: int) -> int:
    """Of the operand and of the result of a layer or a pool."""
    return 1 if isinstance(op, ops.Spatial) and op.data_format == "NCHW" else rank - 1


def grouped(op: Operation, weight: Array) -> Array:
    """The weight as (groups, outputs of a group, inputs of a group, taps)."""
    if isinstance(op, ops.DeConv | ops.MatMul):
        weight = weight.swapaxes(0, 1)
    groups = op.groups if isinstance(op, ops.Convolution) else 1
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def ungrouped(op: Operation, weight: Array, shape: tuple[int, ...]) -> Array:
    """Undoes `grouped`."""
    if isinstance(op, ops.DeConv | ops.MatMul):
        return weight.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1)
    return weight.reshape(shape)


def by_channel(x: Array, axis: int) -> Array:
    """x as a matrix with a row for each channel."""
    return x.swapaxes(0, axis).reshape(x.shape[axis], -1)
