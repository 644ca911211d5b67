"""Reductions, norms, running totals and sorting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.node import wrap_axis
from mir.importing.vectors import search_sorted

from .builder import IntArray, PaddleBuilder
from .node import PaddleNode, in_float32, lowers, scalar_as_vector

_REDUCTIONS: dict[str, type[ops.Reduce]] = {
    "all": ops.ReduceMin,
    "amax": ops.ReduceMax,
    "amin": ops.ReduceMin,
    "any": ops.ReduceMax,
    "frobenius_norm": ops.FrobeniusNorm,
    "logsumexp": ops.ReduceLogSumExp,
    "max": ops.ReduceMax,
    "mean": ops.ReduceMean,
    "mean_all": ops.ReduceMean,
    "min": ops.ReduceMin,
    "prod": ops.ReduceProd,
    "sum": ops.ReduceSum,
}


def _extent(b: PaddleBuilder, node: PaddleNode, x: Value, axes: IntArray | None) -> dict[str, Any]:
    """A Reduce's attributes. No axes mean all of them."""
    listed = b.fixed_ints(node.get("axis") if axes is None else axes, "axis")
    is_whole = node.get("reduce_all", False) or not listed or x.shape == ()
    keep_dims = node.get("keepdim", node.get("keep_dim", False))
    return {"axes": () if is_whole else listed, "reduce_all": is_whole, "keep_dims": keep_dims}


@lowers(*_REDUCTIONS)
def reduce(b: PaddleBuilder, node: PaddleNode, x: Value, axes: IntArray | None = None) -> Value:
    dtype = x.known_dtype
    if node.op_type in ("all", "any"):
        dtype = np.dtype(bool)
    elif node.op_type == "mean" and dtype == np.bool_:
        raise UnsupportedError("it takes the mean of booleans")
    elif node.op_type == "sum" and dtype in (np.bool_, np.int32):
        dtype = node.declared[0].dtype or np.dtype(np.int64)
    return b.add(_REDUCTIONS[node.op_type](b.cast(x, node.dtype(dtype)), **_extent(b, node, x, axes)))


@lowers("var", "std")
@in_float32
def variance(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    node.attributes.ignore("unbiased")  # `correction` restates it
    extent = _extent(b, node, x, None)
    axes = extent["axes"] or range(x.rank)
    deviation = b.minus(x, b.add(ops.ReduceMean(x, axes=axes, keep_dims=True)))
    total = b.add(ops.ReduceSum(b.times(deviation, deviation), **extent))
    sizes = b.ints([b.size(x, axis) for axis in axes])
    count = b.cast(b.add(ops.ReduceProd(sizes, axes=(0,))), x.known_dtype)
    result = b.divide(total, b.minus(count, node.attributes["correction"]))
    return result if node.op_type == "var" else b.add(ops.Sqrt(result))


@lowers("p_norm")
@in_float32
def p_norm(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    node.attributes.ignore("epsilon", "axis")  # only the gradient has the first
    order, extent = node.get("porder", 2), _extent(b, node, x, () if node.get("asvector", False) else None)
    if order == 2:
        return b.add(ops.FrobeniusNorm(x, **extent))
    if order == 0:
        return b.add(ops.ReduceSum(b.cast(b.cast(x, bool), x.known_dtype), **extent))
    magnitude = b.add(ops.Abs(x))
    if op_class := {1: ops.ReduceSum, math.inf: ops.ReduceMax, -math.inf: ops.ReduceMin}.get(order):
        return b.add(op_class(magnitude, **extent))
    return b.binary(ops.Pow, b.add(ops.ReduceSum(b.binary(ops.Pow, magnitude, order), **extent)), 1 / order)


@lowers("norm")
@in_float32
def l2_normalize(b: PaddleBuilder, node: PaddleNode, x: Value) -> tuple[Value, Value]:
    node.attributes.ignore("is_test")
    squares = b.add(ops.ReduceSum(b.times(x, x), axes=(node.attributes["axis"],), keep_dims=True))
    length = b.add(ops.Sqrt(b.plus(squares, node.get("epsilon", 1e-10))))
    return b.divide(x, length), length


@lowers("argmax", "argmin")
@scalar_as_vector
def arg_extreme(b: PaddleBuilder, node: PaddleNode, x: Value, axis: IntArray) -> Value:
    op_class, keep_dims = ops.ArgMax if node.op_type == "argmax" else ops.ArgMin, node.get("keepdims", False)
    if node.get("flatten", False):
        position = b.add(op_class(b.reshape(x, [-1]), axis=0))
        position = b.unsqueeze(position, range(x.rank if keep_dims else 0))
    else:
        position = b.add(op_class(x, axis=b.axis(axis), keep_dims=keep_dims))
    return b.cast(position, node.dtype("int64"))


@lowers("cumsum", "cumprod")
@scalar_as_vector
def cumulative(b: PaddleBuilder, node: PaddleNode, x: Value, axis: IntArray | None = None) -> Value:
    along = node.get("dim", -1) if axis is None else b.axis(axis)
    if node.get("flatten", False):
        x, along = b.reshape(x, [-1]), 0
    if not is_float(x.known_dtype):
        x = b.cast(x, node.declared[0].dtype or x.known_dtype)
    options = {name: node.get(name, False) for name in ("exclusive", "reverse")}
    return b.add(
        ops.Cumulative(x, axis=along, function="sum" if node.op_type == "cumsum" else "prod", **options)
    )


@lowers("topk")
@scalar_as_vector
def topk(b: PaddleBuilder, node: PaddleNode, x: Value, k: IntArray) -> tuple[Value, ...]:
    node.attributes.ignore("sorted")  # without it any order will do
    count = b.scalar(b.items(k)[0])
    return b.add_all(ops.TopK(x, count, axis=node.get("axis", -1), largest=node.get("largest", True)))


@lowers("argsort")
@scalar_as_vector
def argsort(b: PaddleBuilder, node: PaddleNode, x: Value) -> tuple[Value, ...]:
    node.attributes.ignore("stable")
    axis = node.get("axis", -1)
    return b.add_all(ops.TopK(x, b.scalar(b.size(x, axis)), axis=axis, largest=node.get("descending", False)))


@lowers("unique")
def unique(b: PaddleBuilder, node: PaddleNode, x: Value) -> tuple[Value, ...]:
    """The values, where each first occurs, which each element is, and their counts."""
    node.attributes.ignore("return_index", "return_inverse", "return_counts")
    node.attributes.expect("is_sorted", True)
    if axis := node.get("axis", ()):  # Slices are compared with that axis and the first swapped.
        order = list(range(x.rank))
        order[0], order[axis[0]] = wrap_axis(axis[0], x.rank), 0
    else:
        x, order = b.reshape(x, [-1]), [0]
    values, *numbers = b.add_all(ops.Unique(b.transpose(x, order), axis=0))
    values = b.transpose(values, order)
    return values, *(b.cast(each, node.dtype("int64")) for each in numbers)


@lowers("searchsorted")
def searchsorted(b: PaddleBuilder, node: PaddleNode, bounds: Value, x: Value) -> Value:
    if is_float(x.known_dtype):  # Paddle puts both infinities last, with NaN
        x = b.select(b.binary(ops.Equal, b.add(ops.Abs(x)), math.inf), math.nan, x)
    floats = [each.known_dtype for each in (bounds, x) if is_float(each.known_dtype)]
    common = max(floats or [bounds.known_dtype, x.known_dtype], key=lambda dtype: dtype.itemsize)  # as in C
    dtype = np.int32 if node.get("out_int32", False) else np.int64
    return search_sorted(
        b, b.cast(bounds, common), b.cast(x, common), is_right=node.flag("right"), dtype=dtype
    )
