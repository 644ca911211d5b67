"""Functions that count, group or look for elements."""

from __future__ import annotations

import functools

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError
from mir.importing.vectors import search_sorted

from .builder import Scalar, TorchBuilder, wrap_axis
from .indexing import scatter
from .precision import in_float32
from .promotion import FLOAT32, FLOAT64, INT64, is_narrow_float
from .table import aten


@aten()
def one_hot(b: TorchBuilder, input: Value, num_classes: Integer = -1) -> Value:
    if num_classes == -1:
        num_classes = b.plus(b.add(ops.ReduceMax(input, reduce_all=True)), 1)
    return b.cast(b.binary(ops.Equal, b.unsqueeze(input, [-1]), b.arange(0, num_classes)), INT64)


def _segments(b: TorchBuilder, starts: Value, length: Integer) -> Value:
    """For each position up to `length`, the last segment that starts at or before it."""
    marks = scatter(b, b.full([b.compute(ops.Add, length, 1)], 0, INT64), 0, starts, 1, reduce="add")
    return b.minus(b.add(ops.Cumulative(b.slice(marks, 0, 0, length), axis=0)), 1)


@aten("repeat_interleave.Tensor")
def repeated_positions(b: TorchBuilder, repeats: Value, output_size: Integer | None = None) -> Value:
    counts = b.cast(repeats, INT64)
    total = b.add(ops.ReduceSum(counts, axes=(0,))) if output_size is None else output_size
    positions = _segments(b, b.add(ops.Cumulative(counts, axis=0, exclusive=True)), total)
    return b.as_dtype_of(positions, repeats)


@aten()
def repeat_interleave(
    b: TorchBuilder,
    input: Value,
    repeats: Integer,
    dim: int | None = None,
    output_size: Integer | None = None,
) -> Value:
    x, axis = (b.flatten(input), 0) if dim is None else (input, wrap_axis(dim, input.rank))
    if isinstance(repeats, Value) and set(repeats.dims) - {1}:
        return b.gather(x, repeated_positions(b, repeats, output_size), axis)
    shape: list[Integer] = [repeats, *[1] * (x.rank - axis - 1)]
    return b.flatten(b.broadcast(b.unsqueeze(x, [axis + 1]), shape), axis, axis + 1)


@aten("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    b: TorchBuilder,
    weight: Value,
    indices: Value,
    offsets: Value,
    mode: int = 0,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    wraps: bool = False,
) -> Value:
    if b.needs_all_results:
        raise UnsupportedError("the results that serve its gradient are not supported")
    bags = _segments(b, b.cast(offsets, INT64), b.size(indices, 0))
    count = b.size(offsets, 0)
    if padding_idx is not None and (padding_idx >= 0 or wraps):  # padding goes to a spare bag
        row = b.compute(ops.Mod, padding_idx, b.size(weight, 0))
        bags = b.select(b.binary(ops.Equal, b.cast(indices, INT64), row), count, bags)
    rows = b.gather(weight, indices, 0)
    if is_narrow_float(weight.known_dtype):  # only the rows: the table may be huge
        rows = b.cast(rows, FLOAT32)
    if per_sample_weights is not None:
        rows = b.times(rows, b.unsqueeze(b.as_dtype_of(per_sample_weights, rows), [1]))
    empty = b.full([b.compute(ops.Add, count, 1), b.size(weight, 1)], 0, rows.known_dtype)
    targets = b.expand_like(b.unsqueeze(bags, [1]), rows)
    filled = scatter(b, empty, 0, targets, rows, reduce=("sum", "mean", "amax")[mode], include_self=False)
    return b.as_dtype_of(b.slice(filled, 0, 0, -2 if include_last_offset else -1), weight)


# Here a negative padding_idx counts from the end. In the forms above, -1 stands for none.
aten("embedding_bag")(functools.partial(embedding_bag, wraps=True))


@aten()
def searchsorted(
    b: TorchBuilder,
    sorted_sequence: Value,
    input: Scalar,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,  # counting needs no order
) -> Value:
    bounds, x = b.promote(sorted_sequence, input)
    return search_sorted(
        b, bounds, x, is_right=right or side == "right", dtype=np.int32 if out_int32 else INT64
    )


@aten()
def bucketize(
    b: TorchBuilder, input: Scalar, boundaries: Value, out_int32: bool = False, right: bool = False
) -> Value:
    return searchsorted(b, boundaries, input, out_int32, right)


@aten()
def isin(
    b: TorchBuilder, elements: Value, test_elements: Value, assume_unique: bool = False, invert: bool = False
) -> Value:
    x, tests = b.promote(elements, test_elements)
    found = b.add(ops.ReduceMax(b.binary(ops.Equal, b.unsqueeze(x, [-1]), b.flatten(tests)), axes=(-1,)))
    return b.add(ops.Not(found)) if invert else found


@aten("_unique2", "unique_dim")
def unique(
    b: TorchBuilder,
    input: Value,
    dim: int | None = None,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> list[Value]:
    values, _, inverse, counts = b.add_all(
        ops.Unique(b.flatten(input) if dim is None else input, axis=dim or 0)
    )
    if not b.needs_all_results:
        return [values]
    if dim is not None:
        return [values, inverse, counts]
    return [values, *_if_wanted(b, (b.reshape_like(inverse, input), return_inverse), (counts, return_counts))]


@aten()
def unique_consecutive(
    b: TorchBuilder,
    input: Value,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> list[Value]:
    x, axis = (b.flatten(input), 0) if dim is None else (input, wrap_axis(dim, input.rank))
    repeats = b.binary(ops.Equal, b.slice(x, axis, 1), b.slice(x, axis, 0, -1))
    repeats = b.add(ops.ReduceMin(repeats, axes=[each for each in range(x.rank) if each != axis]))
    is_first = b.add(ops.Not(b.concat([b.constant([False]), repeats], 0)))
    is_first = b.slice(is_first, 0, 0, b.size(x, axis))  # nothing has no first
    starts = b.flatten(b.add(ops.NonZero(is_first)))
    values = b.gather(x, starts, axis)
    if not b.needs_all_results:
        return [values]
    inverse = b.minus(b.add(ops.Cumulative(b.cast(is_first, INT64), axis=0)), 1)
    counts = b.minus(b.slice(b.ints([starts, b.size(x, axis)]), 0, 1), starts)
    if dim is not None:
        return [values, inverse, counts]
    return [values, *_if_wanted(b, (b.reshape_like(inverse, input), return_inverse), (counts, return_counts))]


def _if_wanted(b: TorchBuilder, *results: tuple[Value, bool]) -> list[Value]:
    return [result if is_wanted else b.constant([], INT64) for result, is_wanted in results]


@aten()
def bincount(b: TorchBuilder, input: Value, weights: Value | None = None, minlength: Integer = 0) -> Value:
    bins = b.cast(input, INT64)
    length = b.add(ops.ReduceMax(b.ints([b.plus(bins, 1), minlength]), axes=(0,)))
    dtype = INT64 if weights is None else FLOAT32 if weights.dtype == FLOAT32 else FLOAT64
    return scatter(b, b.full([length], 0, dtype), 0, bins, weights, 1, reduce="add")


@aten()
@in_float32
def histc(b: TorchBuilder, input: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    if min == max:
        raise UnsupportedError("it takes its range from the data")
    x = b.flatten(b.floating(input))
    is_inside = b.binary(ops.And, b.binary(ops.GreaterEqual, x, min), b.binary(ops.LessEqual, x, max))
    places = b.divide(b.times(b.minus(b.select(is_inside, x, min), min), bins), max - min)
    places = b.binary(ops.Min, b.cast(places, INT64), bins - 1)
    return scatter(b, b.full([bins], 0, input.known_dtype), 0, places, is_inside, reduce="add")
