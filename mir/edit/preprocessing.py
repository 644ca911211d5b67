"""Making an image's preprocessing part of the model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Array, TensorType, is_float
from mir.core.value import Value
from mir.edit.interface import input_named
from mir.graph.builder import Builder
from mir.graph.copying import with_interface
from mir.graph.graph import Graph, expect_graph
from mir.graph.quantized import quantized
from mir.runtime.media_files import pixel_unit

_CHANNEL_COUNTS = (1, 3, 4)


def bake_preprocessing(
    graph: Graph,
    *,
    input: str | None = None,
    uint8: bool = False,
    nhwc: bool = False,
    bgr: bool = False,
    mean: Sequence[float] | float = 0.0,
    std: Sequence[float] | float = 1.0,
) -> Graph:
    """A model whose image input takes raw pixels, and that gives the old one `(pixels - mean) / std`.

    With `uint8` the input is bytes, which are first divided by 255 unless a mean or std exceeds 1.
    `nhwc` puts its channels last, and `bgr` reverses them. `mean` and `std` are in the old order.
    """
    expect_graph(graph)
    graph = graph.copy()
    old = _image_input(graph, input)
    axis = _channel_axis(old)
    channels = old.dims[axis]
    assert isinstance(channels, int)
    if bgr and channels != 3:
        raise MirError(f"input '{old.name}' has {channels} channels, so it has no BGR order.")
    offset, divisor = _by_channel("mean", mean, channels), _by_channel("std", std, channels)
    if uint8:
        unit = pixel_unit(offset, divisor)
        offset, divisor = unit * offset, unit * divisor
    if not divisor.all():
        raise MirError("std must not be 0.")

    # A quantized input stays one if its pixels only change places.
    only_moves = not (uint8 or offset.any() or (divisor != 1).any())
    quantization = (
        old.quantization if only_moves and old.quantization and old.quantization.is_per_tensor else None
    )
    dtype = np.dtype(np.float32) if old.quantization and not quantization else old.known_dtype
    is_transposed = nhwc and axis == 1
    shape = tuple(old.dims[each] for each in (0, 2, 3, 1)) if is_transposed else old.dims
    name, old.is_named = old.name, False
    new = graph.typed_input(name, TensorType(np.dtype(np.uint8) if uint8 else dtype, shape, quantization))

    b = Builder(graph, before=next(iter(graph.operations), None))
    x = b.cast(b.transpose(new, (0, 3, 1, 2)) if is_transposed else new, dtype)
    layers = _first_layers(old)
    if layers and bgr:
        offset, divisor = offset[::-1], divisor[::-1]
    elif bgr:
        x = b.gather(x, b.constant([2, 1, 0]), axis)
    # Padding stands for normalised zeros, which no bias can make up for at the edges alone.
    folds_offset = bool(layers) and not any(map(_is_padded, layers))

    def along_channels(vector: Array) -> Value:
        return b.constant(vector.reshape(-1, *[1] * (3 - axis)), dtype)

    if offset.any() and not folds_offset:
        x = b.minus(x, along_channels(offset))
    if not layers and (divisor != 1).any():
        x = b.divide(x, along_channels(divisor))
    graph.replace_all_uses(
        old, quantized(b, x, old.quantization) if old.quantization and not quantization else x
    )
    for layer in layers:
        _fold(layer, bgr, offset * folds_offset, divisor)
    return with_interface(graph, [new if x is old else x for x in graph.inputs[:-1]], graph.outputs)


def _image_input(graph: Graph, name: str | None) -> Value:
    candidates = graph.inputs if name is None else [input_named(graph, name)]
    images = [
        x
        for x in candidates
        if x.shape is not None
        and x.rank == 4
        and x.dtype is not None
        and (is_float(x.dtype) or x.quantization)
    ]
    if len(images) != 1:
        listed = ", ".join(f"'{x.name}' {x.type}" for x in candidates)
        remedy = " Name one, with --bake-input or input=." if images else ""
        raise MirError(
            f"preprocessing needs one input of rank 4, of floats or quantized, among {listed}.{remedy}"
        )
    if images[0].is_output:
        raise MirError(f"input '{images[0].name}' is an output too. Drop that output first.")
    return images[0]


def _channel_axis(x: Value) -> int:
    """As a layer reads it, or else the one of axes 1 and 3 that has an image's channels."""
    formats = {op.data_format for op, slot in x.uses if isinstance(op, ops.Spatial) and slot == 0}
    axes = [1 if each == "NCHW" else 3 for each in formats]
    axes = axes or [axis for axis in (1, 3) if x.dims[axis] in _CHANNEL_COUNTS]
    if len(axes) != 1 or not isinstance(x.dims[axes[0]], int):
        raise MirError(f"input '{x.name}' is {x.type}, which does not show its channels. Give it a shape.")
    return axes[0]


def _by_channel(name: str, given: Sequence[float] | float, channels: int) -> Array:
    numbers = np.asarray(given, np.float64).reshape(-1)
    if len(numbers) not in (1, channels) or not np.isfinite(numbers).all():
        raise MirError(f"{name} needs one finite number, or {channels}: one for each channel.")
    return np.broadcast_to(numbers, channels)


def _first_layers(x: Value) -> list[ops.Conv]:
    """The ops that read x, if all are float convolutions whose weights can take the preprocessing."""
    layers = [
        op
        for op, slot in x.uses
        if isinstance(op, ops.Conv)
        and slot == 0
        and op.groups == 1
        and all(each.constant is not None for each in op.inputs[1:])
        # In narrower floats, small weights on large pixels would lose digits.
        and all(each.dtype in (np.float32, np.float64) for each in op.inputs + op.outputs)
    ]
    return layers if len(layers) == len(x.uses) else []


def _is_padded(op: ops.Conv) -> bool:
    axes = op.geometry(op.split_dims(op.x.dims)[2], op.weight.dims[2:])
    return any(axis.before != 0 or axis.after != 0 for axis in axes)


def _fold(op: ops.Conv, reverses: bool, offset: Array, divisor: Array) -> None:
    graph, dtype = op.output.graph, op.output.known_dtype
    weight = np.asarray(op.weight.constant, np.float64)
    weight = (weight[:, ::-1] if reverses else weight) / divisor[:, None, None]
    b = Builder(graph, before=op)
    operands = [op.x, b.constant(weight, dtype), *op.inputs[2:]]
    if offset.any():
        bias = 0 if op.bias is None else op.bias.constant
        operands[2:] = [b.constant(bias - weight.sum((2, 3)) @ offset, dtype)]
    graph.replace_all_uses(op.output, b.add(op.copy_with_inputs(operands)))
    graph.erase_if_unused(op.output)
