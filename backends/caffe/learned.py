"""Layers with windows, weights or statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import MirError, Value, ops
from mir.core.dim import product
from mir.core.types import Shape
from mir.core.weights import MissingArray
from mir.importing.attributes import Attributes, UnsupportedError
from mir.importing.builder import Builder

from .layer import Layer, lowers


def _per_axis(
    parameters: Attributes, name: str, stem: str, rank: int, default: int | None
) -> tuple[int, ...]:
    """A size given once, once for each axis, or as STEM_h and STEM_w."""
    if f"{stem}_h" in parameters or f"{stem}_w" in parameters:
        return parameters.get(f"{stem}_h", 0), parameters.get(f"{stem}_w", 0)
    given = parameters[name] if default is None else parameters.get(name, default)
    sizes = given if isinstance(given, tuple) else (given,)
    return sizes * rank if len(sizes) == 1 else sizes


def _window(parameters: Attributes, rank: int) -> tuple[tuple[int, ...], dict[str, Any]]:
    padding = _per_axis(parameters, "pad", "pad", rank, 0)
    strides = _per_axis(parameters, "stride", "stride", rank, 1)
    geometry = {"strides": strides, "padding_before": padding, "padding_after": padding}
    return _per_axis(parameters, "kernel_size", "kernel", rank, None), geometry


def _convolutions(layer: Layer, b: Builder, *, transposed: bool) -> list[Value]:
    parameters, rank = layer.parameters, layer.x.rank - 2
    parameters.expect("axis", 1)
    if rank not in (1, 2, 3):
        raise UnsupportedError(f"a convolution over {rank} axes is not supported")
    window, geometry = _window(parameters, rank)
    inputs, outputs, groups = layer.x.dims[1], parameters["num_output"], parameters.get("group", 1)
    if groups < 1 or outputs % groups:
        raise MirError(f"its {outputs} outputs cannot form {groups} groups.")
    weights = [
        layer.weight(
            0, (inputs, outputs // groups, *window) if transposed else (outputs, inputs // groups, *window)
        )
    ]
    if parameters.get("bias_term", True):
        weights.append(layer.weight(1, [outputs]))
    classes = (
        (ops.DeConv1D, ops.DeConv2D, ops.DeConv3D) if transposed else (ops.Conv1D, ops.Conv2D, ops.Conv3D)
    )
    dilations = _per_axis(parameters, "dilation", "dilation", rank, 1)
    return [
        b.add(classes[rank - 1](x, *weights, groups=groups, dilations=dilations, **geometry))
        for x in layer.bottoms
    ]


@lowers("Convolution", "DepthwiseConvolution", block="convolution")
def convolution(layer: Layer, b: Builder) -> list[Value]:
    return _convolutions(layer, b, transposed=False)


@lowers("Deconvolution", block="convolution")
def deconvolution(layer: Layer, b: Builder) -> list[Value]:
    return _convolutions(layer, b, transposed=True)


@lowers("Pooling")
def pooling(layer: Layer, b: Builder) -> list[Value]:
    parameters, x = layer.parameters, layer.x
    is_max = parameters.choice("pool", {"MAX": True, "AVE": False}, "MAX")
    rounds_up = parameters.get("round_mode", "CEIL") == "CEIL" and parameters.get("ceil_mode", True)
    if parameters.get("global_pooling", False):
        parameters.expect("stride", 1)
        parameters.expect("pad", 0)
        return [b.add(ops.GlobalMaxPool(x) if is_max else ops.GlobalAvgPool(x))]
    window, geometry = _window(parameters, 2)
    geometry |= {"window_size": window, "rounding": "ceil_caffe" if rounds_up else "floor"}
    if not is_max:
        return [b.add(ops.AvgPool2D(x, include_pad=True, **geometry))]
    if layer.top_count == 1:
        return [b.add(ops.MaxPool2D(x, **geometry))]
    maxima, mask = b.add_all(ops.MaxPool2D(x, indices="plane", **geometry))
    return [maxima, b.cast(mask, np.float32)]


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


@lowers("BatchNorm", block="batch_norm")
def batch_norm(layer: Layer, b: Builder) -> Value:
    layer.parameters.expect("use_global_stats", True)
    sums = [layer.blob(index, layer.x.dims[1:2]) for index in (0, 1)]
    # The blobs are running sums, and the third is their total weight.
    total = layer.blob(2, [1])
    factor = np.float32(1) / total[0] if isinstance(total, np.ndarray) and total[0] else np.float32(0)
    if not isinstance(total, np.ndarray):
        sums = [MissingArray(total.dtype, each.shape, total.reason) for each in sums]
    mean, variance = (b.constant(each * factor if isinstance(each, np.ndarray) else each) for each in sums)
    gain, shift = (b.constant(np.full(sums[0].shape, number, np.float32)) for number in (1, 0))
    return b.add(
        ops.BatchNorm(layer.x, gain, shift, mean, variance, epsilon=layer.parameters.get("eps", 1e-5))
    )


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


def _by_channel(layer: Layer, *, shared_by_default: bool) -> Value:
    is_shared = layer.parameters.get("channel_shared", shared_by_default)
    return _aligned(layer, 0, () if is_shared else layer.x.dims[1:2], 1)


@lowers("PReLU")
def prelu(layer: Layer, b: Builder) -> Value:
    return b.add(ops.PRelu(layer.x, _by_channel(layer, shared_by_default=False)))


@lowers("Normalize", block="norm")
def normalize(layer: Layer, b: Builder) -> Value:
    x = layer.x
    axes = range(1, x.rank if layer.parameters.get("across_spatial", True) else 2)
    squares = b.add(ops.ReduceSum(b.times(x, x), axes=axes, keep_dims=True))
    length = b.add(ops.Sqrt(b.plus(squares, layer.parameters.get("eps", 1e-10))))
    return b.times(b.divide(x, length), _by_channel(layer, shared_by_default=True))


@lowers("LRN")
def local_response_norm(layer: Layer, b: Builder) -> Value:
    parameters, x = layer.parameters, layer.x
    size, alpha, beta, k = (
        parameters.get(*each) for each in (("local_size", 5), ("alpha", 1.0), ("beta", 0.75), ("k", 1.0))
    )
    if size % 2 == 0:
        raise MirError(f"its local_size is {size}, and Caffe takes only odd ones.")
    if parameters.get("norm_region", "ACROSS_CHANNELS") == "ACROSS_CHANNELS":
        return b.add(ops.LocalResponseNorm(x, size=size, alpha=alpha, beta=beta, bias=k))
    window, reach = (size, size), (size // 2, size // 2)
    mean = b.add(
        ops.AvgPool2D(
            b.times(x, x), window_size=window, padding_before=reach, padding_after=reach, include_pad=True
        )
    )
    return b.times(x, b.binary(ops.Pow, b.plus(b.times(mean, alpha), 1), -beta))  # Caffe ignores k here


@lowers("MVN")
def mean_variance_norm(layer: Layer, b: Builder) -> Value:
    axes = range(1 if layer.parameters.get("across_channels", False) else 2, layer.x.rank)
    centred = b.minus(layer.x, b.add(ops.ReduceMean(layer.x, axes=axes, keep_dims=True)))
    epsilon = layer.parameters.get("eps", 1e-9)
    if not layer.parameters.get("normalize_variance", True):
        return centred
    variance = b.add(ops.ReduceMean(b.times(centred, centred), axes=axes, keep_dims=True))
    return b.divide(centred, b.plus(b.add(ops.Sqrt(variance)), epsilon))
