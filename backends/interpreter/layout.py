"""Ops that move elements. Where numpy can, the result is a view."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import integers, slice_axis
from .window import channels_first, in_format_of


def split(op: ops.Split | ops.SplitToSequence, x: Array, sizes: list[int]) -> list[Array]:
    if min(sizes, default=0) < 0 or sum(sizes) != x.shape[op.axis]:
        op.reject(f"cannot cut an axis of {x.shape[op.axis]} into pieces of {sizes}.")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [slice_axis(x, op.axis, slice(start, stop)) for start, stop in bounds]


def _crop(x: Array, margins: list[tuple[int, int]]) -> Array:
    """Removes the cells that negative margins stand for."""
    for axis, (before, after) in enumerate(margins):
        x = slice_axis(x, axis, slice(max(-before, 0), after if after < 0 else None))
    return x


class LayoutKernels(Visitor[Any]):
    def visit_Identity(self, op: ops.Identity, x: Array) -> Array:
        return x

    def visit_Reshape(self, op: ops.Reshape, x: Array, shape: Array) -> Array:
        sizes = integers(shape)
        if op.zero_copies:
            sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
        if min(sizes, default=0) < -1:
            op.reject(f"cannot take the shape {tuple(sizes)}: only -1 stands for what is left.")
        return x.reshape(sizes)

    def visit_Flatten(self, op: ops.Flatten, x: Array) -> Array:
        merged = math.prod(x.shape[op.first : op.last + 1])
        return x.reshape(*x.shape[: op.first], merged, *x.shape[op.last + 1 :])

    def visit_Squeeze(self, op: ops.Squeeze, x: Array) -> Array:
        return x.squeeze(op.axes)

    def visit_Unsqueeze(self, op: ops.Unsqueeze, x: Array) -> Array:
        return np.expand_dims(x, op.axes)

    def visit_Bitcast(self, op: ops.Bitcast, x: Array) -> Array:
        return x.view(op.dtype)

    def visit_Transpose(self, op: ops.Transpose, x: Array) -> Array:
        return x.transpose(op.permutation)

    def visit_Broadcast(self, op: ops.Broadcast, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape))))

    def visit_Tile(self, op: ops.Tile, x: Array, repeats: Array) -> Array:
        return np.tile(x, integers(repeats))

    def visit_Concat(self, op: ops.Concat, *values: Array) -> Array:
        return np.concatenate(values, op.axis)

    def visit_Split(self, op: ops.Split, x: Array, sizes: Array) -> tuple[Array, ...]:
        return tuple(split(op, x, integers(sizes)))

    def visit_Slice(self, op: ops.Slice, x: Array, starts: Array, stops: Array, steps: Array) -> Array:
        for axis, *bounds in zip(op.axes, integers(starts), integers(stops), integers(steps), strict=True):
            x = slice_axis(x, axis, slice(*bounds))
        return x

    def visit_Pad(
        self, op: ops.Pad, x: Array, before: Array, after: Array, fill: Array | None = None
    ) -> Array:
        margins = list(zip(integers(before), integers(after), strict=True))
        if any(size + sum(margin) < 0 for size, margin in zip(x.shape, margins, strict=True)):
            op.reject(f"cannot remove more cells than a tensor of shape {x.shape} has.")
        added = [(max(first, 0), max(last, 0)) for first, last in margins]
        if not any(map(any, added)):
            return _crop(x, margins)
        if op.mode != "constant":
            return np.pad(_crop(x, margins), added, op.mode)
        sizes = [size + sum(margin) for size, margin in zip(x.shape, added, strict=True)]
        result = np.full(sizes, 0 if fill is None else fill.reshape(()), x.dtype)
        result[tuple(slice(first, first + size) for (first, _), size in zip(added, x.shape, strict=True))] = x
        return _crop(result, margins)

    def visit_PixelUnshuffle(self, op: ops.PixelUnshuffle, x: Array) -> Array:
        x, factor = channels_first(op, x), op.factor
        batch, channels, height, width = x.shape
        if height % factor or width % factor:
            op.reject(f"needs a height and width that {factor} divides, but they are {height} and {width}.")
        height, width = height // factor, width // factor
        blocks = x.reshape(batch, channels, height, factor, width, factor)
        blocks = blocks.transpose((0, 1, 3, 5, 2, 4) if op.order == "channel_major" else (0, 3, 5, 1, 2, 4))
        return in_format_of(op, blocks.reshape(batch, channels * factor**2, height, width))

    def visit_PixelShuffle(self, op: ops.PixelShuffle, x: Array) -> Array:
        x, factor = channels_first(op, x), op.factor
        batch, channels, height, width = x.shape
        channels //= factor**2
        if op.order == "channel_major":
            blocks = x.reshape(batch, channels, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
        else:
            blocks = x.reshape(batch, factor, factor, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
        return in_format_of(op, blocks.reshape(batch, channels, height * factor, width * factor))
