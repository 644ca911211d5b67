"""Exact Winograd convolution of bytes: kernels/winograd_int8.h."""

from __future__ import annotations

import numpy as np

from mir.symbolic.dim import ceil_div, product

from ..ir.steps import Field, Kernel
from ..ir.target import Target
from ..ir.views import INT16, INT32, Array, Shape, TensorView, estimate
from . import tiling
from .builder import Builder
from .window import Axes

_LEAST_PATCHES = 32
"""In an image. With fewer, fetching weights that are 3.5 times as large costs more than it saves."""
_MOST_CHANNELS = 2**31 // (4 * 9 * 255 * 128)
_BLOCK_BYTES = 256 << 10
"""Of transformed input."""


def suits_winograd(target: Target, axes: Axes, inputs: int) -> bool:
    is_3x3 = [(axis.window, axis.stride, axis.dilation) for axis in axes] == [(3, 1, 1)] * 2
    if not (is_3x3 and tiling.widens_bytes(target)) or inputs % (2 * target.lanes):
        return False
    return 32 <= inputs <= _MOST_CHANNELS and estimate(axes[0].output * axes[1].output) >= 4 * _LEAST_PATCHES


def winograd_sums(b: Builder, padded: TensorView, weight: Array, size: Shape) -> TensorView:
    """`weight` is int8 (3, 3, inputs, outputs), and `size` the result's height and width."""
    (images, _, _, inputs), outputs = padded.shape, weight.shape[-1]
    in_an_image = ceil_div(size[0], 2) * ceil_div(size[1], 2)
    patches = images * in_an_image
    block = tiling.even_block(
        patches if isinstance(patches, int) else in_an_image, max(_BLOCK_BYTES // (32 * weight.shape[2]), 50)
    )
    tile = tiling.choose_tile(tiling.for_int8(b.target), block, outputs, has_tail=False)
    block = estimate(tiling.round_up(block, tile.rows))
    fields: dict[str, Field] = {
        "images": images,
        "size_y": size[0],
        "size_x": size[1],
        "channels": inputs,
        "columns": outputs,
        "stride_image": padded.strides[0],
        "stride_y": padded.strides[1],
        "tile_rows": tile.rows,
        "width": tile.width,
        "block_patches": block,
    }
    shape = (images, *size, outputs)
    kernel = Kernel(
        "winograd_int8.h",
        "winograd_int8",
        "winograd_int8",
        fields,
        (padded, TensorView.constant(_transformed(weight, tile.width))),
        tasks=ceil_div(patches, block) * ceil_div(outputs, tile.width),
        scratch=16 * (block * (inputs // 2 + tile.width) + 32),
        flops=2 * 9 * inputs * product(shape),
    )
    return b.launch(kernel, shape, INT32)


def _transformed(weight: Array, width: int) -> Array:
    one_axis = np.array(
        [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32
    )  # floats are exact, and quicker
    points = (np.kron(one_axis, one_axis) @ weight.reshape(9, -1).astype(np.float32)).astype(INT16)
    pairs = np.ascontiguousarray(points.reshape(1, -1, 2, weight.shape[-1]).swapaxes(2, 3))
    return tiling.pack_panels(pairs.view(INT32)[..., 0], width).view(INT32)
