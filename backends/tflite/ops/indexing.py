"""Operators that read or write at computed positions."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.graph.quantized import dequantized
from mir.importing.attributes import UnsupportedError

from .node import RULES, Node, relabeled


@RULES.lowers("GATHER")
def _gather(b: Builder, node: Node) -> Value:
    batch_dims = node.option("batch_dims")
    batch_dims += node.rank(1) if batch_dims < 0 else 0
    return b.add(ops.Gather(node[0], node.raw(1), axis=node.option("axis"), batch_dims=batch_dims))


@RULES.lowers("GATHER_ND")
def _gather_nd(b: Builder, node: Node) -> Value:
    return b.add(ops.GatherND(node[0], node.raw(1)))


@RULES.lowers("EMBEDDING_LOOKUP")
def _embedding_lookup(b: Builder, node: Node) -> Value:
    """A quantized table stays so: only the rows that are read become floats."""
    rows, table = node.raw(0), node[1]
    quantization = table.quantization
    if quantization is None or node.dtype.kind != "f":
        return b.gather(table, rows, 0)
    if quantization.block_size:
        return b.cast(b.add(ops.Gather(table, rows, axis=0, arithmetic="onnx")), node.dtype)
    if table.known_dtype.itemsize > 1 or quantization.axis not in (None, 0):
        raise UnsupportedError("a table must hold bytes, with one scale or one for each row")
    # The kernel reads signed bytes, whatever the type and the zero points say.
    signed = Quantization(np.int8, quantization.scales, 0, quantization.axis)
    if table.quantization != signed:
        table = b.add(ops.Bitcast(table, dtype=np.int8, quantization=signed))
    if quantization.axis is None:
        return b.cast(dequantized(b, b.gather(table, rows, 0)), node.dtype)
    scales = b.gather(b.constant(quantization.scale, np.float32), rows, 0)
    steps = b.cast(b.gather(relabeled(b, table, None), rows, 0), np.float32)
    return b.cast(b.times(steps, b.along_axis(scales, 0, table.rank)), node.dtype)


@RULES.lowers("SCATTER_ND")
def _scatter_nd(b: Builder, node: Node) -> Value:
    zeros = b.full(node.sizes(2), 0, node.dtype)
    combine = "max" if node.dtype == np.bool_ else "add"
    return b.add(ops.ScatterND(zeros, node[0], node.raw(1), combine=combine))


@RULES.lowers("SPARSE_TO_DENSE")
def _sparse_to_dense(b: Builder, node: Node) -> Value:
    node.attributes.ignore("validate_indices")
    indices = node[0] if node.rank(0) == 2 else b.reshape(node[0], [-1, 1])
    updates = b.broadcast(node.raw(2), [b.size(indices, 0)])
    return b.add(ops.ScatterND(b.broadcast(node.raw(3), node.sizes(1)), indices, updates))


@RULES.lowers("SEGMENT_SUM")
def _segment_sum(b: Builder, node: Node) -> Value:
    known = node.known(1)
    last = known[-1] if known else b.gather(b.cast(node[1], np.int64), -1, 0)
    zeros = b.full([b.calculate(ops.Add, last, 1), *b.sizes(node[0])[1:]], 0, node.dtype)
    return b.add(ops.ScatterND(zeros, b.unsqueeze(node[1], [-1]), node[0], combine="add"))


@RULES.lowers("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def _unsorted_segments(b: Builder, node: Node) -> Value:
    """Elements with a negative id are dropped: they go to a spare last segment."""
    x, count = node[0], node.items(2)[0]
    limits = np.finfo(node.dtype) if node.dtype.kind == "f" else np.iinfo(node.dtype)
    starts = {"SUM": ("add", 0), "PROD": ("mul", 1), "MAX": ("max", limits.min), "MIN": ("min", limits.max)}
    combine, start = starts[node.op_type.rpartition("_")[2]]
    shape = [b.calculate(ops.Add, count, 1), *b.sizes(x)[node.rank(1) :]]
    ids = b.unsqueeze(b.binary(ops.Max, node[1], -1), [-1])
    totals = b.add(ops.ScatterND(b.full(shape, start, node.dtype), ids, x, combine=combine))
    return b.slice(totals, 0, 0, -1)


@RULES.lowers("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(b: Builder, node: Node) -> Value:
    """The start is clamped so that the update fits."""
    x, update = node.raw(0), node.raw(1)
    room = b.minus(b.shape(x), b.shape(update))
    before = b.binary(ops.Min, b.binary(ops.Max, b.ints(node.sizes(2)), 0), room)
    after = b.minus(room, before)

    def placed(part: Value) -> Value:
        return b.reshape(b.pad(part, before, after), b.shape(x))

    is_updated = b.cast(placed(b.full(b.shape(update), 1, np.uint8)), np.bool_)
    return b.select(is_updated, placed(update), x)


@RULES.lowers("REVERSE_SEQUENCE")
def _reverse_sequence(b: Builder, node: Node) -> Value:
    x, axis = node[0], node.option("seq_dim")
    lengths = b.along_axis(b.cast(node[1], np.int64), node.option("batch_dim"), x.rank)
    places = _positions(node, b.size(x, axis), axis, x.rank)
    mirrored = b.minus(b.minus(lengths, 1), places)
    sources = b.select(b.binary(ops.Less, places, lengths), mirrored, places)
    return b.add(ops.GatherElements(x, b.broadcast(sources, b.shape(x)), axis=axis))


@RULES.lowers("ONE_HOT")
def _one_hot(b: Builder, node: Node) -> Value:
    axis = node.option("axis")
    indices = b.unsqueeze(b.cast(node[0], np.int64), [axis])
    is_hot = b.binary(ops.Equal, indices, _positions(node, node.items(1)[0], axis, indices.rank))
    return b.select(is_hot, node.raw(2), node.raw(3))


@RULES.lowers("MATRIX_DIAG")
def _matrix_diag(b: Builder, node: Node) -> Value:
    size = b.size(node[0], -1)
    return b.select(_diagonal(node, size, size), b.unsqueeze(node.raw(0), [-1]), 0)


@RULES.lowers("MATRIX_SET_DIAG")
def _matrix_set_diag(b: Builder, node: Node) -> Value:
    x, diagonal = node.raw(0), node.raw(1)
    rows, columns = b.sizes(x)[-2:]
    last = b.calculate(ops.Sub, b.size(diagonal, -1), 1)
    of_row = b.gather(diagonal, b.binary(ops.Min, b.arange(0, rows), last), -1)
    return b.select(_diagonal(node, rows, columns), b.unsqueeze(of_row, [-1]), x)


def _positions(node: Node, count: Integer, axis: int, rank: int) -> Value:
    return node.builder.along_axis(node.builder.arange(0, count), axis, rank)


def _diagonal(node: Node, rows: Integer, columns: Integer) -> Value:
    return node.builder.binary(ops.Equal, _positions(node, rows, 0, 2), _positions(node, columns, 1, 2))


@RULES.lowers("WHERE")
def _where(b: Builder, node: Node) -> Value:
    return b.transpose(b.add(ops.NonZero(node.raw(0))), (1, 0))


@RULES.lowers("UNIQUE")
def _unique(b: Builder, node: Node) -> list[Value]:
    node.attributes.ignore("idx_out_type")
    values, _, inverse, _ = b.add_all(ops.Unique(node.raw(0), sorted=False))
    return [values, inverse]
