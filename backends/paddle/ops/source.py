"""Ops that make tensors from sizes and numbers."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.importing.ranges import float_range

from .builder import IntArray, PaddleBuilder, Scalar, converted
from .node import PaddleNode, lowers

_SMALL = 64
"""Up to this many equal elements make a Constant, which can serve as an attribute."""

_UNDEFINED = 1.77113e27
"""What Paddle 2 puts in a variable that a loop or a branch will define, whatever type that gives it."""


def _filled(b: PaddleBuilder, shape: IntArray, fill: Scalar, dtype: DType) -> Value:
    sizes, fill = b.items(shape), b.number(fill)
    fixed = [size for size in sizes if isinstance(size, int) and 0 <= size <= _SMALL]
    if len(fixed) == len(sizes) and math.prod(fixed) <= _SMALL and not isinstance(fill, Value):
        return b.constant(np.full(fixed, converted(fill, dtype)))
    return b.broadcast(b.typed(fill, dtype), b.vector(shape))


@lowers("full")
def full(b: PaddleBuilder, node: PaddleNode, target: Value | None = None) -> Value:
    return _filled(b, node.attributes["shape"], node.attributes["value"], node.dtype())


@lowers("full_with_tensor")
def full_with_tensor(b: PaddleBuilder, node: PaddleNode, fill: Scalar, shape: IntArray) -> Value:
    return _filled(b, shape, fill, node.dtype())


@lowers("full_like")
def full_like(b: PaddleBuilder, node: PaddleNode, x: Value, fill: Scalar = 0) -> Value:
    return b.broadcast(b.typed(fill, node.dtype(x.dtype)), b.shape(x))


@lowers("full_batch_size_like")
def full_batch_size_like(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    sizes = list(node.attributes["shape"])
    sizes[node.get("output_dim_idx", 0)] = b.size(x, node.get("input_dim_idx", 0))
    return _filled(b, sizes, node.get("value", 0), node.dtype())


@lowers("empty")
def empty(b: PaddleBuilder, node: PaddleNode, shape: IntArray) -> Value:
    return _filled(b, shape, 0, node.dtype())


@lowers("full_int_array")
def full_int_array(b: PaddleBuilder, node: PaddleNode) -> Value:
    return b.constant(converted(node.attributes["value"], node.dtype("int64")))


@lowers("assign_value")
def assign_value(b: PaddleBuilder, node: PaddleNode, target: Value | None = None) -> Value:
    values = converted(node.get("values", ()), node.dtype()).reshape(node.attributes["shape"])
    _, dtype, dims = node.declared[0]
    if (
        values.size == 1
        and math.isclose(values.item(), _UNDEFINED, rel_tol=1e-6)
        and dtype is not None
        and dims is not None
    ):
        return _filled(b, [abs(dim) for dim in dims], 0, dtype)
    return b.constant(values)


@lowers("shape", "shape64")
def shape(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.cast(b.shape(x), np.int32 if node.op_type == "shape" else np.int64)


@lowers("numel")
def numel(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.ReduceProd(b.shape(x), axes=(0,)))


@lowers("arange")
def arange(b: PaddleBuilder, node: PaddleNode, start: Value, stop: Value, step: Value) -> Value:
    dtype = node.dtype(start.dtype)
    is_narrow = is_float(dtype) and dtype.itemsize < 4
    bounds = (b.typed(each, np.dtype(np.float32) if is_narrow else dtype) for each in (start, stop, step))
    return b.cast(float_range(b, *bounds), dtype)


@lowers("linspace")
def linspace(b: PaddleBuilder, node: PaddleNode, start: Value, stop: Value, count: Value) -> Value:
    dtype, wide = node.dtype(), np.dtype(np.float64)
    first, last = (b.cast(b.typed(each, dtype), wide) for each in (start, stop))
    (length,) = b.items(count)
    gaps = b.binary(ops.Max, b.minus(b.typed(length, wide), 1), 1)
    step, indices = b.divide(b.minus(last, first), gaps), b.cast(b.arange(0, length), wide)
    # The second half is counted from the end, which decides how an integer result is truncated.
    is_early = b.binary(ops.Less, b.times(indices, 2), gaps)
    early, late = b.plus(first, b.times(step, indices)), b.minus(last, b.times(step, b.minus(gaps, indices)))
    return b.cast(b.select(is_early, early, late), dtype)


@lowers("eye")
def eye(b: PaddleBuilder, node: PaddleNode, rows: IntArray, columns: IntArray) -> Value:
    (height,), (width,) = b.items(rows), b.items(columns)
    across = b.arange(0, height if width == -1 else width)
    return b.cast(b.add(ops.Equal(b.unsqueeze(b.arange(0, height), [1]), across)), node.dtype())


@lowers("one_hot")
def one_hot(b: PaddleBuilder, node: PaddleNode, x: Value, depth: IntArray) -> Value:
    node.attributes.expect("allow_out_of_range", False)
    (count,) = b.items(depth)
    return b.cast(b.add(ops.Equal(b.unsqueeze(b.cast(x, np.int64), [-1]), b.arange(0, count))), node.dtype())


@lowers("sequence_mask")
def sequence_mask(b: PaddleBuilder, node: PaddleNode, lengths: Value, most: IntArray) -> Value:
    lengths, (width,) = b.cast(lengths, np.int64), b.items(most)
    if isinstance(width, int) and width < 0:
        width = b.add(ops.ReduceMax(lengths, reduce_all=True))
    mask = b.add(ops.Less(b.arange(0, width), b.unsqueeze(lengths, [-1])))
    return b.cast(mask, node.dtype("int64", "out_dtype"))


@lowers("uniform")
def uniform(b: PaddleBuilder, node: PaddleNode, shape: IntArray, low: Scalar, high: Scalar) -> Value:
    dtype = node.dtype()
    draws = b.add(
        ops.Random(b.vector(shape), distribution="uniform", dtype=dtype, seed=node.get("seed") or None)
    )
    start = b.typed(low, dtype)
    return b.plus(b.times(draws, b.minus(b.typed(high, dtype), start)), start)


@lowers("gaussian")
def gaussian(b: PaddleBuilder, node: PaddleNode, shape: IntArray) -> Value:
    draws = ops.Random(
        b.vector(shape), distribution="normal", dtype=node.dtype(), seed=node.get("seed") or None
    )
    return b.plus(b.times(b.add(draws), node.get("std", 1)), node.get("mean", 0))
