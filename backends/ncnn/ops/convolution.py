"""Convolutions and their transposes, over one, two or three axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import END, Builder
from mir.importing import patches
from mir.importing.attributes import UnsupportedError
from mir.symbolic.condition import at_least
from mir.symbolic.dim import all_static

from ..file.codes import CONVOLUTION_PADDING_IDS, SAME_LOWER, SAME_UPPER, SPATIAL_SUFFIXES, pads_same_as_usual
from .elementwise import activated
from .node import NcnnNode, checked_rank, lowers, quotient
from .quantization import int8_weight, take_steps, to_int8

_REQUANTIZES = 100
"""Added to `int8_scale_term` where the result is int8 too."""


def spatial_rank(node: NcnnNode) -> int:
    return {"1D": 1, "3D": 3}.get(node.op_type[-2:], 2)


def geometry(node: NcnnNode, rank: int) -> dict[str, Any]:
    before, after = node.padding(CONVOLUTION_PADDING_IDS[:rank])
    attributes: dict[str, Any] = {
        "dilations": node.per_axis(2, rank, 1),
        "strides": node.per_axis(3, rank, 1),
    }
    if (pads := {*before, *after}) in ({SAME_UPPER}, {SAME_LOWER}):
        return attributes | {"padding": "same_upper" if SAME_UPPER in pads else "same_lower"}
    if min(pads) < 0:
        raise MirError("its padding is negative.")
    return attributes | {"padding_before": before, "padding_after": after}


def check_same_padding(padding: str, spans: Sequence[int], strides: Sequence[int]) -> None:
    if not pads_same_as_usual(padding, spans, strides):
        raise UnsupportedError("ncnn pads this window otherwise than SAME means. Give it explicit padding")


def _groups(node: NcnnNode) -> int:
    groups = node.integer(7, 1)  # pnnx also writes it where ncnn does not read it
    return groups if "DepthWise" in node.op_type else 1


def _blob_weights(b: Builder, node: NcnnNode, rank: int) -> list[Value]:
    """The weight and the bias of a layer that takes them as bottoms."""
    node.attributes.ignore("0", "1", "11", "6")
    weight = b.squeeze(node.blob(1, rank + 2), [0])
    return [weight, b.reshape(node[2], [-1])] if node.integer(5) else [weight]


def _padded_with(b: Builder, x: Value, fill: float, attributes: dict[str, Any]) -> Value:
    """Pads x with `fill`, and takes that padding out of `attributes`: a convolution pads with zeros."""
    if "padding" in attributes or x.quantization is not None:
        raise UnsupportedError("a padding value is supported only with explicit padding, in floats")
    before, after = attributes.pop("padding_before"), attributes.pop("padding_after")
    return b.pad(x, [0, 0, *before], [0, 0, *after], fill)


def _weight_shape(node: NcnnNode, rank: int) -> tuple[int, ...]:
    """(outputs, inputs of a group, *window)."""
    outputs, window = node.integer(0), node.per_axis(1, rank, 0)
    return outputs, quotient(node.integer(6), outputs, *window), *window


def _bias(b: Builder, node: NcnnNode) -> list[Value]:
    return [node.vector(b, node.integer(0))] if node.integer(5) else []


def _int8_weights(b: Builder, node: NcnnNode, shape: Sequence[int], groups: int) -> list[Value]:
    """The weight and the bias. The weight's scales come after both in the file."""
    data, bias = node.weights.take(shape, tagged=True), _bias(b, node)
    if node.op_type == "Convolution":
        count = shape[0]
    else:
        count = groups if node.integer(8) % _REQUANTIZES == 1 else 1
    quotient(shape[0], count)
    return [int8_weight(b, data, take_steps(node, count)), *bias]


def convolution(b: Builder, node: NcnnNode) -> Value:
    rank, groups, int8_term = spatial_rank(node), _groups(node), node.integer(8)
    attributes, x, result_steps = geometry(node, rank), node.stored(0) if int8_term else node.x, None
    if node.integer(19):
        weights = _blob_weights(b, node, rank)
    elif int8_term:
        weights = _int8_weights(b, node, _weight_shape(node, rank), groups)
        input_steps = take_steps(node, 1)
        result_steps = take_steps(node, 1) if int8_term > _REQUANTIZES else None
        x, attributes["arithmetic"] = to_int8(b, x, input_steps), "onnx"
    else:
        weights = [node.weight(b, *_weight_shape(node, rank)), *_bias(b, node)]
    if "padding" in attributes and (extents := all_static(weights[0].dims[2:])):
        spans = [(size - 1) * step + 1 for size, step in zip(extents, attributes["dilations"], strict=True)]
        check_same_padding(attributes["padding"], spans, attributes["strides"])
    if fill := node.real(18):
        x = _padded_with(b, x, fill, attributes)
    # A 1x1 convolution takes a vector as a single pixel.
    is_vector = x.rank == 2 and node.op_type == "Convolution" and weights[0].dims[2:] == (1, 1)
    x = b.unsqueeze(x, [2, 3]) if is_vector else _as_image(b, x, rank)
    y = b.add((ops.Conv1D, ops.Conv2D, ops.Conv3D)[rank - 1](x, *weights, groups=groups, **attributes))
    y = activated(b, node, b.squeeze(y, [2, 3]) if is_vector else y)
    return y if result_steps is None else to_int8(b, y, result_steps)


def _as_image(b: Builder, x: Value, rank: int) -> Value:
    """A blob of (h, w) is an image of one channel."""
    return b.unsqueeze(x, [1]) if (rank, x.rank) == (2, 3) else checked_rank(x, rank + 1)


def deconvolution(b: Builder, node: NcnnNode) -> Value:
    rank, groups = spatial_rank(node), _groups(node)
    if node.integer(28):
        weights = _blob_weights(b, node, rank)
    else:
        outputs, inputs, *window = _weight_shape(node, rank)
        each = quotient(outputs, groups)
        stored = b.transpose(node.weight(b, groups, each, inputs, math.prod(window)), (0, 2, 1, 3))
        weights = [b.reshape(stored, [groups * inputs, each, *window]), *_bias(b, node)]
    attributes, first_size = geometry(node, rank), 25 if rank == 3 else 20
    extra, sizes = (
        [node.integer(first + axis, node.integer(first)) for axis in range(rank)][::-1]
        for first in (18, first_size)
    )
    same = attributes.pop("padding", None)
    op_class = (ops.DeConv1D, ops.DeConv2D, ops.DeConv3D)[rank - 1]
    y = b.add(
        op_class(_as_image(b, node.x, rank), *weights, groups=groups, output_padding=extra, **attributes)
    )
    if min(sizes) > 0 and not any(attributes.get("padding_before", ()) + attributes.get("padding_after", ())):
        if same is None:
            raise UnsupportedError("an output size is supported only with SAME padding")
        for axis, size in enumerate(sizes, 2):
            node.require(b, at_least(y.dims[axis], size))
            excess = b.calculate(ops.Sub, b.size(y, axis), size - (same == "same_lower"))
            y = b.slice(b.slice(y, axis, b.calculate(ops.FloorDiv, excess, 2), END), axis, 0, size)
    return activated(b, node, y)


for _axes, _suffix in SPATIAL_SUFFIXES.items():
    _ranks = _axes + 1, _axes + 2, 1  # of the image, and of weights and a bias that come as bottoms
    lowers(f"Convolution{_suffix}", f"ConvolutionDepthWise{_suffix}", rank=_ranks)(convolution)
    lowers(f"Deconvolution{_suffix}", f"DeconvolutionDepthWise{_suffix}", rank=_ranks)(deconvolution)


def _patch_geometry(node: NcnnNode) -> patches.Geometry:
    attributes = geometry(node, 2)
    if "padding" in attributes:
        raise UnsupportedError("SAME padding is not supported")
    if min(*attributes["strides"], *attributes["dilations"], *node.per_axis(1, 2, 0)) < 1:
        raise MirError("its window, strides and dilations must be positive.")
    pads = attributes["padding_before"] + attributes["padding_after"]
    return patches.Geometry(attributes["strides"], attributes["dilations"], pads)


@lowers("DeformableConv2D", rank=3)
def deformable_convolution(b: Builder, node: NcnnNode) -> Value:
    weight, bias = node.weight(b, *_weight_shape(node, 2)), _bias(b, node)
    x, offsets, mask = node.blob(0, 3), node.blob(1, 3), node.optional(2)
    y = patches.deformable_conv(
        b,
        x,
        weight,
        offsets,
        mask,
        geometry=_patch_geometry(node),
        groups=1,
        offset_groups=1,
        precision=np.float32,
    )
    return activated(b, node, b.plus(y, b.along_axis(bias[0], 1, 4)) if bias else y)


@lowers("Unfold", rank=3)
def unfold(b: Builder, node: NcnnNode) -> Value:
    x, window, layout = node.blob(0, 3), node.per_axis(1, 2, 0), _patch_geometry(node)
    rows, columns = patches.tap_positions(b, layout, window, b.sizes(x)[2:])
    x = b.pad(x, [0, 0, *layout.pads[:2]], [0, 0, *layout.pads[2:]], node.real(18))
    cells = b.plus(b.times(rows, b.scalar(b.size(x, 3))), columns)
    taps = b.gather(b.add(ops.Flatten(x, first=2)), cells, 2)
    return b.add(ops.Flatten(b.add(ops.Flatten(taps, first=4)), first=1, last=3))


@lowers("Fold", rank=2)
def fold(b: Builder, node: NcnnNode) -> Value:
    sizes = node.integer(21, node.integer(20)), node.integer(20)
    return patches.fold(b, node.blob(0, 2), sizes, node.per_axis(1, 2, 0), _patch_geometry(node))
