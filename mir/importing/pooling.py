"""Kinds of pooling that several formats have, and that are no op of their own."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.graph.loops import scan
from mir.symbolic.dim import bounds


def truncating(op: ops.WindowPool) -> ops.WindowPool:
    """A `floor` pool that is in no graph yet, as `truncate` if its input can be shorter than its window."""
    if op.rounding != "floor" or op.padding != "explicit":
        return op
    shape = op.x.shape
    is_ranked = shape is not None and len(shape) == op.spatial_rank + 2
    sizes = op.split_dims(op.x.dims)[2] if is_ranked else (0,) * op.spatial_rank
    for axis, size in enumerate(sizes):
        padded = bounds(size)[0] + op.padding_before[axis] + op.padding_after[axis]
        if op.strides[axis] > 1 and padded <= (op.window_size[axis] - 1) * op.dilations[axis]:
            return op.copy_with_inputs(op.inputs, rounding="truncate")
    return op


def max_unpool(b: Builder, x: Value, indices: Value, sizes: Sequence[Integer]) -> Value:
    """Zeros whose last dims are `sizes`, with each element of x at its flat index within its own plane."""
    values, targets = (b.add(ops.Flatten(each, first=-len(sizes))) for each in (x, indices))
    planes, area = b.sizes(values)[:-1], functools.reduce(functools.partial(b.calculate, ops.Mul), sizes)
    zeros = b.full([*planes, area], 0, x.known_dtype)
    return b.reshape(b.add(ops.ScatterElements(zeros, targets, values, axis=-1)), [*planes, *sizes])


def max_roi_pool(b: Builder, x: Value, boxes: Value, bins: Sequence[int], scale: float) -> Value:
    """A scan over the boxes (sample, x1, y1, x2, y2), each of which masks its image bin by bin.

    An empty bin gives 0.
    """

    def pool(b: Builder, box: Value, images: Value) -> list[Value]:
        image = b.gather(images, b.cast(b.gather(box, 0, 0), np.int64), 0)
        scaled = b.times(b.cast(box, np.float32), scale)
        corners = b.times(b.add(ops.Sign(scaled)), b.add(ops.Floor(b.plus(b.add(ops.Abs(scaled)), 0.5))))
        rows, columns = bins
        for count, first, last in ((rows, 2, 4), (columns, 1, 3)):
            image = _max_in_bins(b, image, count, b.gather(corners, first, 0), b.gather(corners, last, 0))
        return [b.select(b.binary(ops.Equal, image, -np.inf), 0, image)]

    return scan(b, pool, scanned=[boxes], captured=[x])[0]


def _max_in_bins(b: Builder, image: Value, count: int, first: Value, last: Value) -> Value:
    """(C, A, B) becomes (C, B, count), with the cells of A from `first` to `last` cut into bins."""
    width = b.divide(b.binary(ops.Max, b.plus(b.minus(last, first), 1), 1), count)
    edges = b.times(b.cast(b.arange(0, count + 1), np.float32), width)
    cells = b.minus(b.unsqueeze(b.cast(b.arange(0, b.size(image, 1)), np.float32), [1, 2]), first)
    has_begun = b.binary(ops.GreaterEqual, cells, b.add(ops.Floor(b.slice(edges, 0, 0, -1))))
    is_inside = b.binary(ops.And, has_begun, b.binary(ops.Less, cells, b.add(ops.Ceil(b.slice(edges, 0, 1)))))
    return b.add(ops.ReduceMax(b.select(is_inside, b.unsqueeze(image, [3]), -np.inf), axes=(1,)))
