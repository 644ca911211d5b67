"""The diagonals of matrices. Diagonal 0 is the main one, and positive offsets lie above it."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing.node import wrap_axis


def diagonal_offsets(b: Builder, x: Value, row_axis: int = -2) -> Value:
    """Column minus row, for each cell of the matrices in the last two axes."""
    return b.minus(b.arange(0, b.size(x, -1)), b.unsqueeze(b.arange(0, b.size(x, row_axis)), [1]))


def diagonal(b: Builder, x: Value, offset: int, row_axis: int, column_axis: int) -> Value:
    """x without the two axes, and with a diagonal of theirs as its last."""
    x = b.transpose(x, _with_last(x.rank, row_axis, column_axis))
    rows, columns = b.size(x, -2), b.size(x, -1)
    row, column = max(-offset, 0), max(offset, 0)
    length = b.calculate(ops.Min, b.calculate(ops.Sub, rows, row), b.calculate(ops.Sub, columns, column))
    first = b.calculate(ops.Add, b.calculate(ops.Mul, columns, row), column)
    positions = b.plus(b.times(b.arange(0, length), b.calculate(ops.Add, columns, 1)), first)
    return b.gather(b.add(ops.Flatten(x, first=-2)), positions, -1)


def diagonal_matrix(
    b: Builder, x: Value, offset: int, row_axis: int = -2, column_axis: int = -1, fill: Value | float = 0
) -> Value:
    """Square matrices in those axes, with x's last axis on a diagonal and `fill` elsewhere."""
    others = [0] * (x.rank - 1)
    columns = b.unsqueeze(b.pad(x, [*others, max(offset, 0)], [*others, max(-offset, 0)]), [-2])
    square = b.select(b.binary(ops.Equal, diagonal_offsets(b, columns, -1), offset), columns, fill)
    order = _with_last(square.rank, row_axis, column_axis)
    return b.transpose(square, [order.index(axis) for axis in range(square.rank)])


def _with_last(rank: int, *axes: int) -> list[int]:
    """The permutation that moves these axes to the end."""
    last = [wrap_axis(axis, rank) for axis in axes]
    return [axis for axis in range(rank) if axis not in last] + last
