"""Pooling and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from mir import MirError, Value, ops
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError
from mir.symbolic.condition import at_least

from ..file import codes
from ..file.param import UNSET
from .convolution import check_same_padding, spatial_rank
from .node import NcnnNode, by_code, lowers

_PAD_MODES = {codes.POOLING_ROUNDS_UP: "ceil_paddle", codes.POOLING_ROUNDS_DOWN: "floor"}
_PAD_MODES |= by_code(codes.POOLING_SAME_MODES)


def pooling(b: Builder, node: NcnnNode) -> Value:
    rank, is_max = spatial_rank(node), node.choice(0, (True, False))
    window, strides, sizes = (node.per_axis(id, rank, default) for id, default in ((1, 0), (2, 1), (8, 0)))
    (before, after), mode = node.padding(codes.POOLING_PADDING_IDS[:rank]), node.choice(5, _PAD_MODES)
    is_global, counts_padding, is_adaptive = node.integer(4), node.integer(6), node.integer(7)
    x = node.blob(0, rank + 1)
    if is_global:
        return b.squeeze(b.add(ops.GlobalMaxPool(x) if is_max else ops.GlobalAvgPool(x)), range(2, x.rank))
    if is_adaptive:
        output_size = [None if size == UNSET else size for size in sizes]
        return b.add((ops.AdaptiveMaxPool if is_max else ops.AdaptiveAvgPool)(x, output_size=output_size))
    attributes: dict[str, Any] = {"window_size": window, "strides": strides}
    if mode.startswith("same"):
        if any(before + after) and not (is_max or counts_padding):
            raise UnsupportedError("an average with both SAME and explicit padding is not supported")
        check_same_padding(mode, window, strides)
        attributes["padding"], counts_padding = mode, True  # ncnn leaves out only explicit padding
    else:
        attributes |= {"rounding": mode, "padding_before": before, "padding_after": after}
        # ncnn's count of windows is unsound where not even one fits.
        for size, extent, first, last in zip(x.dims[2:], window, before, after, strict=True):
            node.require(b, at_least(size + first + last, extent))
    if is_max:
        return b.add((ops.MaxPool1D, ops.MaxPool2D, ops.MaxPool3D)[rank - 1](x, **attributes))
    if counts_padding:  # and also the cells that round the size up
        attributes |= {"divisor": math.prod(window)} if mode == "ceil_paddle" else {"include_pad": True}
    return b.add((ops.AvgPool1D, ops.AvgPool2D, ops.AvgPool3D)[rank - 1](x, **attributes))


for _axes, _suffix in codes.SPATIAL_SUFFIXES.items():
    lowers(f"Pooling{_suffix}", rank=_axes + 1)(pooling)


def _same(b: Builder, x: Value) -> Value:
    return x


_Step = Callable[[Builder, Value], Value]
_ABSOLUTE_SUM: tuple[_Step, type[ops.Reduce], _Step] = (lambda b, x: b.add(ops.Abs(x)), ops.ReduceSum, _same)
_REDUCTIONS: dict[int, tuple[_Step, type[ops.Reduce], _Step]] = {
    **{code: (_same, op_class, _same) for code, op_class in by_code(codes.REDUCTIONS).items()},
    1: _ABSOLUTE_SUM,
    2: (lambda b, x: b.times(x, x), ops.ReduceSum, _same),
    7: _ABSOLUTE_SUM,
    9: (_same, ops.ReduceSum, lambda b, x: b.add(ops.Log(x))),
    10: (_same, ops.ReduceLogSumExp, _same),
}
"""What comes before the reduction, the reduction, and what follows it."""


def check_axes_are_current(node: NcnnNode, id: int, *, has_axes: bool) -> None:
    if not node.integer(id) and has_axes:
        raise MirError(
            "it is from a converter that numbered axes wrongly, and ncnn refuses it. Convert it again."
        )


@lowers("Reduction")
def reduction(b: Builder, node: NcnnNode) -> Value:
    (before, op_class, after), listed = node.choice(0, _REDUCTIONS), node.integers(3)
    check_axes_are_current(node, 5, has_axes=bool(listed))
    is_total = node.integer(1, 1) or node.x.rank == 2
    axes = range(1, node.x.rank) if is_total else sorted(set(map(node.axis, listed)))
    y = after(b, b.add(op_class(before(b, node.x), axes=axes, keep_dims=bool(node.integer(4)))))
    return b.scaled(b.unsqueeze(y, [1]) if y.rank == 1 else y, node.real(2, 1))


@lowers("CumulativeSum", keeps_rank=True)
def cumulative_sum(b: Builder, node: NcnnNode) -> Value:
    return b.add(ops.Cumulative(node.x, axis=node.axis(node.integer(0))))


@lowers("StatisticsPooling", rank=3)
def statistics_pooling(b: Builder, node: NcnnNode) -> Value:
    x = b.add(ops.Flatten(node.blob(0, 3, 4), first=2))
    mean = b.add(ops.ReduceMean(x, axes=(2,)))
    if not node.integer(0):
        return mean
    centred = b.minus(x, b.unsqueeze(mean, [2]))
    return b.concat([mean, b.add(ops.Sqrt(b.add(ops.ReduceMean(b.times(centred, centred), axes=(2,)))))], 1)
