"""The diagonals and triangles of matrices."""

from __future__ import annotations

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import Integer

from .builder import TorchBuilder
from .layout import movedim
from .promotion import INT64
from .table import Lowering, aten


@aten("diagonal")
def diagonal_of(b: TorchBuilder, input: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    x = movedim(b, input, (dim1, dim2), (-2, -1))
    rows, columns = b.size(x, -2), b.size(x, -1)
    row, column = max(-offset, 0), max(offset, 0)
    length = b.compute(ops.Min, b.compute(ops.Sub, rows, row), b.compute(ops.Sub, columns, column))
    first = b.compute(ops.Add, b.compute(ops.Mul, columns, row), column)
    positions = b.plus(b.times(b.arange(0, length), b.compute(ops.Add, columns, 1)), first)
    return b.gather(b.flatten(x, -2, -1), positions, -1)


@aten()
def diag_embed(b: TorchBuilder, input: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    others = [0] * (input.rank - 1)
    columns = b.unsqueeze(b.pad(input, [*others, max(offset, 0)], [*others, max(-offset, 0)]), [-2])
    square = b.select(b.binary(ops.Equal, _offsets(b, columns, -1), offset), columns, 0)
    return movedim(b, square, (-2, -1), (dim1, dim2))


@aten()
def diag(b: TorchBuilder, input: Value, diagonal: int = 0) -> Value:
    return diagonal_of(b, input, diagonal) if input.rank == 2 else diag_embed(b, input, diagonal)


def _offsets(b: TorchBuilder, x: Value, row_axis: int = -2) -> Value:
    """The diagonal that each element of a matrix lies on."""
    return b.minus(b.arange(0, b.size(x, -1)), b.unsqueeze(b.arange(0, b.size(x, row_axis)), [1]))


@aten()
def tril(b: TorchBuilder, input: Value, diagonal: Integer = 0) -> Value:
    return b.select(b.binary(ops.LessEqual, _offsets(b, input), diagonal), input, 0)


@aten()
def triu(b: TorchBuilder, input: Value, diagonal: Integer = 0) -> Value:
    return b.select(b.binary(ops.GreaterEqual, _offsets(b, input), diagonal), input, 0)


def _triangle_indices(triangle: Lowering) -> Lowering:
    def lowering(
        b: TorchBuilder, row: Integer, col: Integer, offset: Integer = 0, dtype: DType | None = INT64
    ) -> Value:
        return b.tensor(b.add(ops.NonZero(triangle(b, b.full([row, col], 1, INT64), offset))), dtype)

    return lowering


aten("tril_indices")(_triangle_indices(tril))
aten("triu_indices")(_triangle_indices(triu))
aten("linalg_diagonal")(lambda b, A, offset=0, dim1=-2, dim2=-1: diagonal_of(b, A, offset, dim1, dim2))  # noqa: N803
aten("diagflat")(lambda b, input, offset=0: diag_embed(b, b.flatten(input), offset))
