"""Reading and writing at slices and indices."""

from __future__ import annotations

from typing import Literal

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import END, Integer
from mir.importing.attributes import UnsupportedError
from mir.importing.node import wrap_axis

from .builder import IntArray, PaddleBuilder, converted
from .layout import broadcast_tensors
from .node import PaddleNode, lowers

_COMBINE: dict[str, Literal["replace", "add", "mul", "max", "min"]] = {
    "assign": "replace",
    "add": "add",
    "mul": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def _sliced(b: PaddleBuilder, x: Value, axes: tuple[int, ...], *bounds: IntArray) -> Value:
    return b.add(ops.Slice(x, *(b.vector(bound) for bound in bounds), axes=axes)) if axes else x


def _python_bounds(
    b: PaddleBuilder, node: PaddleNode, x: Value, axis: int, start: Integer, stop: Integer, step: Integer
) -> tuple[Integer, Integer, Integer]:
    """The bounds that select the same elements in Python. Only Paddle 2's backward slices differ.

    There a stop of -1 means "to the beginning", and a bound before it stands for the first element.
    """
    if node.version >= (3, 0) or (isinstance(step, int) and step > 0):
        return start, stop, step

    def clamped(bound: Integer) -> Integer:
        if isinstance(bound, int) and bound >= -1:
            return bound
        return b.calculate(ops.Max, bound, b.calculate(ops.Sub, 0, b.size(x, axis)))

    # Builds between 2.6 and 3.0 state no version, and write the least int32 for "to the beginning".
    is_kept = node.op_type != "strided_slice" or (isinstance(stop, int) and stop <= -(2**31))
    last = stop if is_kept else clamped(stop)
    if isinstance(stop, int) and isinstance(step, int):
        return clamped(start), -END if stop == -1 else last, step
    is_open = b.binary(
        ops.And, b.binary(ops.Equal, b.scalar(stop), -1), b.binary(ops.Less, b.scalar(step), 0)
    )
    return clamped(start), b.select(is_open, -END, b.scalar(last)), step


@lowers("slice", "strided_slice")
def slice_(
    b: PaddleBuilder,
    node: PaddleNode,
    x: Value,
    starts: IntArray,
    stops: IntArray,
    steps: IntArray | None = None,
) -> Value:
    node.attributes.ignore("infer_flags")
    axes, dropped = node.attributes["axes"], node.get("decrease_axis", ())
    if steps is None and not dropped:
        return _sliced(b, x, axes, starts, stops, [1] * len(axes))
    strides = [1] * len(axes) if steps is None else b.items(steps)
    ranges = dict(zip(axes, zip(b.items(starts), b.items(stops), strides, strict=True), strict=True))
    indices = {wrap_axis(axis, x.rank): ranges.pop(axis)[0] for axis in dropped}  # x[-1] has a stop of 0
    bounds = (_python_bounds(b, node, x, axis, *each) for axis, each in ranges.items())
    x = _sliced(b, x, tuple(ranges), *zip(*bounds))
    for axis in sorted(indices, reverse=True):
        x = b.gather(x, indices[axis], axis)
    return x


@lowers("set_value")
def set_value(
    b: PaddleBuilder, node: PaddleNode, x: Value, starts: IntArray, stops: IntArray, steps: IntArray
) -> Value:
    return set_value_with_tensor(b, node, x, None, starts, stops, steps)


@lowers("set_value_with_tensor")
def set_value_with_tensor(
    b: PaddleBuilder,
    node: PaddleNode,
    x: Value,
    new: Value | None,
    starts: IntArray,
    stops: IntArray,
    steps: IntArray,
) -> Value:
    """Slices the positions of x's elements, to find where the new ones go."""
    node.attributes.ignore("dtype", "shape", "values")
    if new is None:
        values = converted(node.attributes["values"], x.known_dtype)
        new = b.constant(values.reshape(node.attributes["shape"] if values.size > 1 else ()))
    flat = b.reshape(x, [-1])
    positions = b.reshape(b.arange(0, b.size(flat, 0)), b.shape(x))
    ranges = zip(node.attributes["axes"], b.items(starts), b.items(stops), b.items(steps))
    positions = _sliced(
        b, positions, node.attributes["axes"], *zip(*(_python_bounds(b, node, x, *each) for each in ranges))
    )
    positions = b.squeeze(positions, node.get("decrease_axes", ()))
    if node.get("none_axes", ()) and new.rank:
        raise UnsupportedError("an index of None is supported only where one number is assigned")
    updates = b.reshape(b.broadcast(b.cast(new, x.known_dtype), b.shape(positions)), [-1])
    return b.reshape(b.add(ops.ScatterElements(flat, b.reshape(positions, [-1]), updates)), b.shape(x))


@lowers("crop")
def crop(b: PaddleBuilder, node: PaddleNode, x: Value, sizes: IntArray, offsets: IntArray) -> Value:
    starts, lengths = b.vector(offsets), b.vector(sizes)
    stops = b.select(b.binary(ops.Less, lengths, 0), END, b.plus(starts, lengths))
    return _sliced(b, x, tuple(range(x.rank)), starts, stops, [1] * x.rank)


def _index_vector(b: PaddleBuilder, indices: Value) -> Value:
    return b.squeeze(indices, [1]) if indices.rank == 2 else indices


@lowers("gather")
def gather(
    b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value, axis: IntArray | None = None
) -> Value:
    return b.gather(x, _index_vector(b, indices), 0 if axis is None else b.axis(axis))


@lowers("index_select")
def index_select(b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value) -> Value:
    return b.gather(x, _index_vector(b, indices) if indices.rank else b.ints(indices), node.get("axis", 0))


@lowers("embedding")
def embedding(b: PaddleBuilder, node: PaddleNode, ids: Value, table: Value) -> Value:
    node.attributes.ignore("sparse")
    rows, padding = b.gather(table, ids, 0), node.get("padding_idx", -1)
    if padding == -1:
        return rows
    return b.select(b.unsqueeze(b.binary(ops.Equal, ids, padding), [-1]), 0, rows)


@lowers("gather_nd")
def gather_nd(b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value) -> Value:
    return b.add(ops.GatherND(x, indices))


@lowers("take_along_axis", "index_sample")
def take_along_axis(b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value) -> Value:
    return b.add(ops.GatherElements(x, indices, axis=node.get("axis", 1)))


@lowers("put_along_axis")
def put_along_axis(b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value, updates: Value) -> Value:
    node.attributes.expect("include_self", True)
    combine = node.attributes.choice("reduce", _COMBINE, "assign")
    return b.add(
        ops.ScatterElements(
            x, indices, updates, axis=wrap_axis(node.attributes["axis"], x.rank), combine=combine
        )
    )


@lowers("scatter")
def scatter(b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value, updates: Value) -> Value:
    rows = b.unsqueeze(_index_vector(b, indices), [-1])
    if node.get("overwrite", True):
        return b.add(ops.ScatterND(x, rows, updates))
    cleared = b.add(ops.ScatterND(x, rows, b.full(b.shape(updates), 0, x.known_dtype)))
    return b.add(ops.ScatterND(cleared, rows, updates, combine="add"))


@lowers("scatter_nd_add")
def scatter_nd_add(b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value, updates: Value) -> Value:
    return b.add(ops.ScatterND(x, indices, updates, combine="add"))


@lowers("index_add")
def index_add(b: PaddleBuilder, node: PaddleNode, x: Value, indices: Value, updates: Value) -> Value:
    axis = wrap_axis(node.get("axis", 0), x.rank)
    places = b.broadcast(b.along_axis(indices, axis, x.rank), b.shape(updates))
    return b.add(ops.ScatterElements(x, places, updates, axis=axis, combine="add"))


@lowers("nonzero")
def nonzero(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.transpose(b.add(ops.NonZero(x)), (1, 0))


@lowers("masked_select")
def masked_select(b: PaddleBuilder, node: PaddleNode, x: Value, mask: Value) -> Value:
    if x.shape != mask.shape:
        x, mask = b.broadcast(x, b.shape(mask)), b.broadcast(mask, b.shape(x))
    return b.add(ops.GatherND(x, nonzero(b, node, b.cast(mask, np.bool_))))


@lowers("lookup_table")
def lookup_table(b: PaddleBuilder, node: PaddleNode, ids: Value, table: Value) -> Value:
    node.attributes.ignore("entry", "entry_config", "table_class")
    return embedding(b, node, b.squeeze(ids, [-1]), table)


@lowers("index_put")
def index_put(b: PaddleBuilder, node: PaddleNode, x: Value, indices: list[Value], new: Value) -> Value:
    columns: list[Value] = []
    for index in indices:
        if index.dtype == np.bool_:
            coordinates = b.add(ops.NonZero(index))
            columns += (b.gather(coordinates, axis, 0) for axis in range(index.rank))
        else:
            columns.append(b.cast(index, np.int64))
    columns = broadcast_tensors(b, node, columns)
    updates = b.broadcast(new, [*b.sizes(columns[0]), *b.sizes(x)[len(columns) :]])
    combine = _COMBINE["add" if node.get("accumulate", False) else "assign"]
    return b.add(ops.ScatterND(x, b.stack(columns, -1), updates, combine=combine))
