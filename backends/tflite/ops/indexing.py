"""Operators that read or write at computed positions."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.graph.quantized import dequantized
from mir.importing.attributes import UnsupportedError

from ..node import Node, lowers, relabeled


@lowers("GATHER")
def _gather(node: Node) -> Value:
    batch_dims = node.option("batch_dims")
    batch_dims += node.rank(1) if batch_dims < 0 else 0
    return node.builder.add(ops.Gather(node[0], node.raw(1), axis=node.option("axis"), batch_dims=batch_dims))


@lowers("GATHER_ND")
def _gather_nd(node: Node) -> Value:
    return node.builder.add(ops.GatherND(node[0], node.raw(1)))


@lowers("EMBEDDING_LOOKUP")
def _embedding_lookup(node: Node) -> Value:
    """A quantized table stays so: only the rows that are read become floats."""
    builder, rows, table = node.builder, node.raw(0), node[1]
    quantization = table.quantization
    if quantization is None or node.dtype.kind != "f":
        return builder.gather(table, rows, 0)
    if table.known_dtype.itemsize > 1 or quantization.axis not in (None, 0):
        raise UnsupportedError("a table must hold bytes, with one scale or one for each row")
    # The kernel reads signed bytes, whatever the type and the zero points say.
    signed = Quantization(np.int8, quantization.scales, 0, quantization.axis)
    if table.quantization != signed:
        table = builder.add(ops.Bitcast(table, dtype=np.int8, quantization=signed))
    if quantization.axis is None:
        return builder.cast(dequantized(builder, builder.gather(table, rows, 0)), node.dtype)
    scales = builder.gather(builder.constant(quantization.scale, np.float32), rows, 0)
    steps = builder.cast(builder.gather(relabeled(builder, table, None), rows, 0), np.float32)
    return builder.cast(builder.times(steps, builder.along_axis(scales, 0, table.rank)), node.dtype)


@lowers("SCATTER_ND")
def _scatter_nd(node: Node) -> Value:
    zeros = node.builder.full(node.sizes(2), 0, node.dtype)
    combine = "max" if node.dtype == np.bool_ else "add"
    return node.builder.add(ops.ScatterND(zeros, node[0], node.raw(1), combine=combine))


@lowers("SPARSE_TO_DENSE")
def _sparse_to_dense(node: Node) -> Value:
    node.options.ignore("validate_indices")
    builder = node.builder
    indices = node[0] if node.rank(0) == 2 else builder.reshape(node[0], [-1, 1])
    updates = builder.broadcast(node.raw(2), [builder.size(indices, 0)])
    return builder.add(ops.ScatterND(builder.broadcast(node.raw(3), node.sizes(1)), indices, updates))


@lowers("SEGMENT_SUM")
def _segment_sum(node: Node) -> Value:
    builder = node.builder
    known = node.known(1)
    last = known[-1] if known else builder.gather(builder.cast(node[1], np.int64), -1, 0)
    zeros = builder.full([builder.calculate(ops.Add, last, 1), *builder.sizes(node[0])[1:]], 0, node.dtype)
    return builder.add(ops.ScatterND(zeros, builder.unsqueeze(node[1], [-1]), node[0], combine="add"))


@lowers("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def _unsorted_segments(node: Node) -> Value:
    """Elements with a negative id are dropped: they go to a spare last segment."""
    builder, x, count = node.builder, node[0], node.items(2)[0]
    limits = np.finfo(node.dtype) if node.dtype.kind == "f" else np.iinfo(node.dtype)
    starts = {"SUM": ("add", 0), "PROD": ("mul", 1), "MAX": ("max", limits.min), "MIN": ("min", limits.max)}
    combine, start = starts[node.op_type.rpartition("_")[2]]
    shape = [builder.calculate(ops.Add, count, 1), *builder.sizes(x)[node.rank(1) :]]
    ids = builder.unsqueeze(builder.binary(ops.Max, node[1], -1), [-1])
    totals = builder.add(ops.ScatterND(builder.full(shape, start, node.dtype), ids, x, combine=combine))
    return builder.slice(totals, 0, 0, -1)


@lowers("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(node: Node) -> Value:
    """The start is clamped so that the update fits."""
    builder, x, update = node.builder, node.raw(0), node.raw(1)
    room = builder.minus(builder.shape(x), builder.shape(update))
    before = builder.binary(ops.Min, builder.binary(ops.Max, builder.ints(node.sizes(2)), 0), room)
    after = builder.minus(room, before)

    def placed(part: Value) -> Value:
        return builder.reshape(builder.pad(part, before, after), builder.shape(x))

    is_updated = builder.cast(placed(builder.full(builder.shape(update), 1, np.uint8)), np.bool_)
    return builder.select(is_updated, placed(update), x)


@lowers("REVERSE_SEQUENCE")
def _reverse_sequence(node: Node) -> Value:
    builder, x, axis = node.builder, node[0], node.option("seq_dim")
    lengths = builder.along_axis(builder.cast(node[1], np.int64), node.option("batch_dim"), x.rank)
    places = _positions(node, builder.size(x, axis), axis, x.rank)
    mirrored = builder.minus(builder.minus(lengths, 1), places)
    sources = builder.select(builder.binary(ops.Less, places, lengths), mirrored, places)
    return builder.add(ops.GatherElements(x, builder.broadcast(sources, builder.shape(x)), axis=axis))


@lowers("ONE_HOT")
def _one_hot(node: Node) -> Value:
    builder, axis = node.builder, node.option("axis")
    indices = builder.unsqueeze(builder.cast(node[0], np.int64), [axis])
    is_hot = builder.binary(ops.Equal, indices, _positions(node, node.items(1)[0], axis, indices.rank))
    return builder.select(is_hot, node.raw(2), node.raw(3))


@lowers("MATRIX_DIAG")
def _matrix_diag(node: Node) -> Value:
    size = node.builder.size(node[0], -1)
    return node.builder.select(_diagonal(node, size, size), node.builder.unsqueeze(node.raw(0), [-1]), 0)


@lowers("MATRIX_SET_DIAG")
def _matrix_set_diag(node: Node) -> Value:
    builder, x, diagonal = node.builder, node.raw(0), node.raw(1)
    rows, columns = builder.sizes(x)[-2:]
    last = builder.calculate(ops.Sub, builder.size(diagonal, -1), 1)
    of_row = builder.gather(diagonal, builder.binary(ops.Min, builder.arange(0, rows), last), -1)
    return builder.select(_diagonal(node, rows, columns), builder.unsqueeze(of_row, [-1]), x)


def _positions(node: Node, count: Integer, axis: int, rank: int) -> Value:
    return node.builder.along_axis(node.builder.arange(0, count), axis, rank)


def _diagonal(node: Node, rows: Integer, columns: Integer) -> Value:
    return node.builder.binary(ops.Equal, _positions(node, rows, 0, 2), _positions(node, columns, 1, 2))


@lowers("WHERE")
def _where(node: Node) -> Value:
    return node.builder.transpose(node.builder.add(ops.NonZero(node.raw(0))), (1, 0))


@lowers("UNIQUE")
def _unique(node: Node) -> list[Value]:
    node.options.ignore("idx_out_type")
    values, _, inverse, _ = node.builder.add_all(ops.Unique(node.raw(0), sorted=False))
    return [values, inverse]
