"""Pooling, as Paddle's CPU kernels compute it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.pooling import max_unpool, truncating

from .builder import IntArray, PaddleBuilder
from .node import PaddleNode, lowers
from .window import spatial_axes, window_of, with_explicit_padding

_AVERAGE = {2: ops.AvgPool2D, 3: ops.AvgPool3D}
_MAXIMUM = {2: ops.MaxPool2D, 3: ops.MaxPool3D}


def _pool_window(node: PaddleNode, x: Value, kernel: list[int]) -> dict[str, Any]:
    window, is_ceil = window_of(node, len(kernel)), node.get("ceil_mode", False)
    if "padding" in window:
        if not is_ceil or all(size >= stride for size, stride in zip(kernel, window["strides"])):
            return window | {"window_size": kernel}
        window = with_explicit_padding(window, x, kernel)  # cells are left over, and make one more window
    return window | {"window_size": kernel, "rounding": "ceil_paddle" if is_ceil else "floor"}


@lowers("pool2d", "pool3d")
def pool(b: PaddleBuilder, node: PaddleNode, x: Value, size: IntArray | None = None) -> Value:
    is_average = node.attributes.choice("pooling_type", {"avg": True, "max": False})
    is_adaptive, is_global = node.get("adaptive", False), node.get("global_pooling", False)
    is_exclusive, data_format = node.get("exclusive", True), node.data_format()
    kernel = b.fixed_ints(node.attributes["kernel_size"] if size is None else size, "kernel size")
    if is_adaptive or is_global:
        node.attributes.ignore("strides", "paddings", "padding_algorithm", "ceil_mode")
    if is_adaptive and not is_average:
        raise UnsupportedError(
            "Paddle's CPU kernel ignores `adaptive` for a maximum; use adaptive_max_pool2d"
        )
    if is_adaptive and is_global:
        return x  # the input's size takes the kernel's place, and is then read as the output's
    if is_global or (is_adaptive and set(kernel) == {1}):
        return b.add((ops.GlobalAvgPool if is_average else ops.GlobalMaxPool)(x, data_format=data_format))
    if is_adaptive:
        return b.add(ops.AdaptiveAvgPool(x, output_size=kernel, data_format=data_format))
    window = _pool_window(node, x, kernel)
    if not is_average:
        return b.add(truncating(_MAXIMUM[len(kernel)](x, **window)))
    average = _AVERAGE[len(kernel)](x, include_pad=not is_exclusive, **window)
    if _counts_like_paddle(average):
        return b.add(truncating(average))
    dtype = np.promote_types(x.known_dtype, np.float32)  # a sum can overflow float16
    sums = truncating(_AVERAGE[len(kernel)](b.cast(x, dtype), divisor=1, **window))
    result = b.add(sums)
    for index, axis in enumerate(spatial_axes(x, data_format)):
        counts = _cell_counts(b, sums, index, axis, is_exclusive)
        result = b.divide(result, b.along_axis(b.cast(counts, dtype), axis, x.rank))
    return b.cast(result, x.known_dtype)


def _counts_like_paddle(op: ops.AvgPool) -> bool:
    if op.padding != "explicit":
        return not op.include_pad
    for axis, (size, before, after) in enumerate(zip(op.window_size, op.padding_before, op.padding_after)):
        if op.include_pad and before != after:
            return False
        # A window that lies clear of what counts has a negative count in Paddle, so it gives 0, not NaN.
        gap = op.overhang_allowed(axis) - size + (0 if op.include_pad else max(before, after))
        if gap > 0:
            return False
    return True


def _cell_counts(b: PaddleBuilder, sums: ops.WindowPool, index: int, axis: int, is_exclusive: bool) -> Value:
    """Paddle's divisor along one axis. Where padding counts, it takes that after to equal that before."""
    size, stride = sums.window_size[index], sums.strides[index]
    length = b.scalar(b.size(sums.x, axis))
    before = b.scalar(sums.padding_before[index])
    if sums.padding != "explicit":
        total = b.minus(size - 1, b.binary(ops.Mod, b.minus(length, 1), stride))
        before = b.binary(ops.FloorDiv, b.binary(ops.Max, total, 0), 2)
    starts = b.minus(b.times(b.arange(0, b.size(sums.output, axis)), stride), before)
    stops = b.binary(ops.Min, b.plus(starts, size), length if is_exclusive else b.plus(length, before))
    return b.minus(stops, b.binary(ops.Max, starts, 0) if is_exclusive else starts)


@lowers("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(b: PaddleBuilder, node: PaddleNode, x: Value) -> tuple[Value, ...]:
    kernel, indices = list(node.attributes["kernel_size"]), "plane" if node.wants(1) else None
    is_adaptive, is_global = node.get("adaptive", False), node.get("global_pooling", False)
    options: dict[str, Any] = {"indices": indices}
    op: ops.Pool
    if is_adaptive and is_global:
        raise UnsupportedError("it is both adaptive and global")
    if is_adaptive or is_global:
        node.attributes.ignore("strides", "paddings", "ceil_mode", "dilations")
        op = ops.AdaptiveMaxPool(x, output_size=kernel if is_adaptive else [1] * len(kernel), **options)
    else:
        op = truncating(_MAXIMUM[len(kernel)](x, **_pool_window(node, x, kernel), **options))
    maxima, *positions = b.add_all(op)
    return maxima, *(b.cast(each, np.int32) for each in positions)


@lowers("unpool", "unpool3d")
def unpool(
    b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value, size: IntArray | None = None
) -> Value:
    node.attributes.ignore("ksize", "strides", "paddings", "padding")  # the output's size follows from them
    node.attributes.expect("unpooling_type", "max")
    if node.data_format() != "NCHW":
        raise UnsupportedError("channels last is not supported")
    return max_unpool(b, x, indices, b.items(node.attributes["output_size"] if size is None else size))
