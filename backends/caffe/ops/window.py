"""Convolution, pooling and resizing."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import END, Builder
from mir.importing.attributes import Attributes, UnsupportedError
from mir.importing.pooling import max_roi_pool
from mir.symbolic.dim import all_static

from .node import CaffeNode, lowers

_POOLS = {"MAX": ops.MaxPool2D, "AVE": ops.AvgPool2D}


def _per_axis(
    parameters: Attributes, name: str, stem: str, rank: int, default: int | None
) -> tuple[int, ...]:
    """A size given once, once for each axis, or as STEM_h and STEM_w."""
    is_planar = f"{stem}_h" in parameters or f"{stem}_w" in parameters
    given = parameters[name] if default is None and not is_planar else parameters.get(name, default or 0)
    sizes = given if isinstance(given, tuple) else (given,)
    sizes = sizes * rank if len(sizes) == 1 else sizes
    if not is_planar:
        return sizes
    planar = parameters.get(f"{stem}_h", 0), parameters.get(f"{stem}_w", 0)
    if sizes not in (planar, (default or 0,) * rank):
        raise MirError(f"its {name} contradicts its {stem}_h and {stem}_w. Keep one or the other.")
    return planar


def _geometry(parameters: Attributes, rank: int) -> dict[str, Any]:
    padding = _per_axis(parameters, "pad", "pad", rank, 0)
    strides = _per_axis(parameters, "stride", "stride", rank, 1)
    return {"strides": strides, "padding_before": padding, "padding_after": padding}


def _convolutions(b: Builder, node: CaffeNode, *, transposed: bool) -> list[Value]:
    parameters, rank = node.attributes, node.x.rank - 2
    if node.axis(1) != 1:
        raise UnsupportedError("a channel axis other than 1 is not supported")
    if rank not in (1, 2, 3):
        raise UnsupportedError(f"a convolution over {rank} axes is not supported")
    window, geometry = _per_axis(parameters, "kernel_size", "kernel", rank, None), _geometry(parameters, rank)
    inputs, outputs, groups = node.x.dims[1], parameters["num_output"], parameters.get("group", 1)
    if node.op_type == "ConvolutionDepthwise" and groups == 1:  # its fork never reads `group`
        groups = outputs
    if groups < 1 or outputs % groups:
        raise MirError(f"its {outputs} outputs cannot form {groups} groups.")
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    weights = [node.weight(b, 0, (*channels, *window))]
    if parameters.get("bias_term", True):
        weights.append(node.weight(b, 1, [outputs]))
    classes = (
        (ops.DeConv1D, ops.DeConv2D, ops.DeConv3D) if transposed else (ops.Conv1D, ops.Conv2D, ops.Conv3D)
    )
    dilations = _per_axis(parameters, "dilation", "dilation", rank, 1)
    return [
        b.add(classes[rank - 1](x, *weights, groups=groups, dilations=dilations, **geometry))
        for x in node.operands()
    ]


@lowers("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution")
def convolution(b: Builder, node: CaffeNode) -> list[Value]:
    return _convolutions(b, node, transposed=False)


@lowers("Deconvolution")
def deconvolution(b: Builder, node: CaffeNode) -> list[Value]:
    return _convolutions(b, node, transposed=True)


def _pool(b: Builder, node: CaffeNode, **attributes: Any) -> tuple[Value, ...]:
    op_class = node.attributes.choice("pool", _POOLS, "MAX")
    if op_class is ops.AvgPool2D:
        return b.add_all(ops.AvgPool2D(node.x, include_pad=True, **attributes))
    if len(node.outputs) == 1:
        return b.add_all(ops.MaxPool2D(node.x, **attributes))
    maxima, mask = b.add_all(ops.MaxPool2D(node.x, indices="plane", **attributes))
    return maxima, b.cast(mask, np.float32)


def _global_pool(b: Builder, node: CaffeNode) -> Value:
    is_max = node.attributes.choice("pool", _POOLS, "MAX") is ops.MaxPool2D
    return b.add(ops.GlobalMaxPool(node.x) if is_max else ops.GlobalAvgPool(node.x))


def _fixed_plane(node: CaffeNode) -> list[int]:
    if (plane := all_static(node.image(0).dims[2:])) is None:
        raise UnsupportedError("its window depends on the height and the width, which must be fixed")
    return plane


@lowers("Pooling")
def pooling(b: Builder, node: CaffeNode) -> Value | tuple[Value, ...]:
    parameters = node.attributes
    rounds_up = all([parameters.get("round_mode", "CEIL") == "CEIL", parameters.get("ceil_mode", True)])
    geometry = _geometry(parameters, 2)
    if not parameters.get("global_pooling", False):
        window = _per_axis(parameters, "kernel_size", "kernel", 2, None)
        return _pool(b, node, window_size=window, rounding="ceil_caffe" if rounds_up else "floor", **geometry)
    for name in ("kernel_size", "kernel_h", "kernel_w"):
        parameters.expect(name, 0)
    if geometry["strides"] != (1, 1) or any(geometry["padding_before"]):
        raise MirError("global_pooling needs a stride of 1 and no padding.")
    return _global_pool(b, node) if len(node.outputs) == 1 else _pool(b, node, window_size=_fixed_plane(node))


@lowers("SPP")
def spatial_pyramid(b: Builder, node: CaffeNode) -> Value:
    """Level n has 2 ** n equal bins a side, over a plane that is padded to fit them."""
    height = node.attributes["pyramid_height"]
    if height == 1:
        return _global_pool(b, node)
    plane, levels = _fixed_plane(node), []
    for level in range(height):
        bins = 2**level
        window = [-(-size // bins) for size in plane]
        padding = [(-size % bins + 1) // 2 for size in plane]
        if any(cells >= extent for cells, extent in zip(padding, window, strict=True)):
            raise MirError(
                f"its bottom of {plane[0]} x {plane[1]} cells is too small for {bins} bins a side."
            )
        geometry = {"strides": window, "padding_before": padding, "padding_after": padding}
        pooled = _pool(b, node, window_size=window, rounding="ceil_caffe", **geometry)[0]
        levels.append(b.add(ops.Flatten(pooled, first=1)))
    return b.concat(levels, 1)


@lowers("ROIPooling")
def roi_pooling(b: Builder, node: CaffeNode) -> Value:
    parameters, boxes = node.attributes, b.reshape(node[1], [-1, 5])
    bins = parameters["pooled_h"], parameters["pooled_w"]
    return max_roi_pool(b, node.image(0), boxes, bins, parameters.get("spatial_scale", 1))


@lowers("Interp")
def interp(b: Builder, node: CaffeNode) -> Value:
    """DeepLab's bilinear resize. Its factors apply to the gaps between pixels, and its padding only crops."""
    parameters, x = node.attributes, node.image(0)
    first, last = -parameters.get("pad_beg", 0), parameters.get("pad_end", 0)
    if first < 0 or last > 0:
        raise MirError("its pad_beg and pad_end must not be positive.")
    if first or last:
        x = b.slice(b.slice(x, 2, first, last or END), 3, first, last or END)
    shrink, zoom = parameters.get("shrink_factor", 1), parameters.get("zoom_factor", 1)
    size = parameters.get("height", 0), parameters.get("width", 0)
    if min(shrink, zoom) < 1:
        raise MirError("its shrink_factor and zoom_factor must be positive.")
    if (len(node.inputs) > 1) + any(size) + ((shrink, zoom) != (1, 1)) > 1:
        raise UnsupportedError("it gives its size in several ways, of which forks take different ones")
    if len(node.inputs) > 1:
        target = b.ints(b.sizes(node.image(1))[2:])
    elif any(size):
        target = b.ints([parameters["height"], parameters["width"]])
    else:
        gaps = b.binary(ops.FloorDiv, b.minus(b.ints(b.sizes(x)[2:]), 1), shrink)
        target = b.plus(b.times(gaps, zoom), 1)
    return b.add(ops.Resize(x, target, axes=(2, 3), mode="linear", coordinates="align_corners"))


@lowers("Upsample")
def upsample(b: Builder, node: CaffeNode) -> Value:
    """That of the Darknet converters, which repeats pixels. SegNet's has the same name, and a mask."""
    scale = node.get("scale", 0)
    if len(node.inputs) > 1 or scale < 1 or scale % 1:
        raise UnsupportedError("only the form with one bottom and a whole scale is supported")
    x = node.image(0)
    target = b.times(b.ints(b.sizes(x)[2:]), min(int(scale), END))
    return b.add(ops.Resize(x, target, axes=(2, 3), coordinates="asymmetric", nearest="floor"))
