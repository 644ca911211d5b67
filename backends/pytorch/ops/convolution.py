"""Convolution, and cutting images into patches."""

from __future__ import annotations

import functools
from typing import Any

from mir import ops
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.patches import Geometry, fold

from .builder import Ints, TorchBuilder, listed
from .layout import window_indices
from .table import aten

_CONV = {1: ops.Conv1D, 2: ops.Conv2D, 3: ops.Conv3D}
_DECONV = {1: ops.DeConv1D, 2: ops.DeConv2D, 3: ops.DeConv3D}


@aten("convolution", "conv1d", "conv2d", "conv3d", "_convolution_mode")
def convolution(
    b: TorchBuilder,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Ints = 0,
) -> Value:
    rank = weight.rank - 2
    if rank not in _CONV:
        raise UnsupportedError(f"a weight of rank {weight.rank} is not supported")
    attributes: dict[str, Any] = {
        "strides": b.per_axis(stride, rank, "stride"),
        "dilations": b.per_axis(dilation, rank, "dilation"),
        "groups": b.static(groups, "number of groups"),
    }
    if padding == "same":
        attributes["padding"] = "same_upper"
    elif not isinstance(padding, str):
        attributes["padding_before"] = attributes["padding_after"] = b.per_axis(padding, rank, "padding")
    elif padding != "valid":
        raise UnsupportedError(f"padding={padding!r} is not supported")
    if transposed:
        attributes["output_padding"] = b.per_axis(output_padding, rank, "output padding")
    make = functools.partial((_DECONV if transposed else _CONV)[rank], **attributes)
    weights = [weight] if bias is None else [weight, bias]
    return b.batched(input, rank, lambda x: b.add_all(make(x, *weights)))[0]


@aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    b: TorchBuilder,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Value:
    return convolution(b, input, weight, bias, stride, padding, dilation, groups, True, output_padding)


@aten()
def im2col(
    b: TorchBuilder, input: Value, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Value:
    sizes, dilations, pads, strides = (
        b.per_axis(x, 2, "window") for x in (kernel_size, dilation, padding, stride)
    )

    def patches(x: Value) -> list[Value]:
        if any(pads):
            x = b.pad(x, [0, 0, *pads], [0, 0, *pads])
        for axis in (1, 0):
            taps = window_indices(b, b.size(x, 2 + axis), sizes[axis], strides[axis], dilations[axis])
            x = b.gather(x, taps, 2 + axis)
        # From (batch, channel, row, tap row, column, tap column).
        return [b.flatten(b.flatten(b.transpose(x, (0, 1, 3, 5, 2, 4)), 4, 5), 1, 3)]

    return b.batched(input, 2, patches)[0]


@aten()
def col2im(
    b: TorchBuilder,
    input: Value,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Value:
    sizes, dilations, pads, strides = (
        b.per_axis(x, 2, "window") for x in (kernel_size, dilation, padding, stride)
    )
    return fold(b, input, (listed(output_size) * 2)[:2], sizes, Geometry(strides, dilations, [*pads, *pads]))
