"""Pools and reductions of integers."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from mir import ops
from mir.ops.window import WindowAxis

from ..ir.views import INDEX, INT8, INT16, INT32, TensorView
from ..lowering.builder import NoKernelError
from ..lowering.convolution import static
from ..lowering.layout import channels_last, from_channels_last
from .builder import RoutineBuilder
from .routine import Parameters, c_type, shape_of, short_name
from .windows import UNIT_AXIS, Windows, axes_of

_COMBINE = {
    "sum": "total + each",
    "mean": "total + each",
    "max": "each > total ? each : total",
    "min": "each < total ? each : total",
}


def pool(b: RoutineBuilder, op: ops.WindowPool, x: TensorView, kind: str) -> TensorView:
    x = b.dense_rows(channels_last(op, x))
    return from_channels_last(op, _slide(b, kind, x, axes_of(op, x, op.window_size)))


def reduce(b: RoutineBuilder, x: TensorView, axes: Collection[int], kind: str) -> TensorView:
    """The reduced axes stay, with size 1. A sum is int32."""
    layout = b.reduction_layout(x, axes)
    count = shape_of(layout.matrices)[1]
    return layout.restored(_slide(b, kind, layout.matrices, [UNIT_AXIS._replace(input=count, window=count)]))


def weighted_sums(b: RoutineBuilder, op: ops.ReduceSum) -> TensorView | None:
    """The time filter of an SVDF: int32 sums over the last axes of small integers times constants."""
    product, kept = op.x.producer, op.x.rank - len(op.reduced_axes(op.x.rank))
    product = product.x.producer if isinstance(product, ops.Reshape) else product
    if (
        not isinstance(product, ops.Mul)
        or op.x.dtype != INT32
        or min(op.reduced_axes(op.x.rank), default=0) != kept
    ):
        return None
    cast, weights = product.a.producer, b.views[product.b].array()
    if (
        not isinstance(cast, ops.Cast)
        or cast.x.dtype not in (INT8, INT16)
        or weights is None
        or not weights.size
    ):
        return None
    x, length = b.views[cast.x], math.prod(static(op.x.dims[kept:]))
    largest = max(int(weights.max()), -int(weights.min()))
    if x.shape[x.rank - weights.ndim :] != weights.shape or weights.size % length or largest >= 2**15:
        return None
    weights = weights.astype(INT8 if largest < 128 else INT16)
    fields = {
        "batches": math.prod(shape_of(x)) // weights.size,
        "rows": weights.size // length,
        "length": length,
    }
    function, y = (
        f"weigh_{short_name(x.dtype)}x{short_name(weights.dtype)}",
        TensorView.new(INT32, op.output.dims),
    )
    parameters: Parameters = {"x": c_type(x.dtype), "w": c_type(weights.dtype)}
    b.routine(
        "weigh.h",
        function,
        "weighing",
        fields | {"weights": TensorView.constant(weights)},
        (b.dense(x),),
        y,
        parameters,
    )
    return y


def position(b: RoutineBuilder, op: ops.ArgReduce) -> TensorView:
    x, y = b.dense(b.views[op.x].moved(op.axis, -1)), TensorView.new(INDEX, op.output.dims)
    is_max = isinstance(op, ops.ArgMax)
    function = f"{'last' if op.last else 'first'}_{'max' if is_max else 'min'}_{short_name(x.dtype)}"
    parameters: Parameters = {"x": c_type(x.dtype), "beats": (">" if is_max else "<") + "=" * op.last}
    b.routine("position.h", function, "matrix", {"rows": y.size, "columns": x.shape[-1]}, (x,), y, parameters)
    return y


def _slide(b: RoutineBuilder, kind: str, x: TensorView, axes: Sequence[WindowAxis[int]]) -> TensorView:
    images, *_, channels = shape_of(x)
    largest_sum = math.prod(axis.window for axis in axes) << 8 * x.dtype.itemsize
    if kind in ("sum", "mean") and largest_sum >= 2**31:
        raise NoKernelError("its sums could overflow 32 bits")
    y = TensorView.new(
        INT32 if kind == "sum" else x.dtype, (images, *(axis.output for axis in axes), channels)
    )
    windows, max_of_bytes = Windows.of(x, y, axes), (kind, x.dtype) == ("max", INT8)
    lanes = 16 if max_of_bytes and b.core.helium and channels >= 16 else 4 if channels >= 4 else 1
    function, limits = f"pool_{kind}_{short_name(x.dtype)}_x{lanes}", np.iinfo(x.dtype)
    parameters: Parameters = {
        "x": c_type(x.dtype),
        "y": c_type(y.dtype),
        "lanes": lanes,
        "layer": "pool",
        "pixel": f"{function}_pixel",
        "start": {"max": limits.min, "min": limits.max}.get(kind, 0),
        "combine": _COMBINE[kind],
        "averages": kind == "mean",
        "max_of_bytes": max_of_bytes,
    }
    b.routine(
        "pool.h", function, "pool", {"window": windows.fields(0)}, (windows.x,), y, parameters, windows.lead()
    )
    return y
