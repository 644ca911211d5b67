"""The diagonals and triangles of matrices."""

from __future__ import annotations

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing import diagonals

from .builder import TorchBuilder
from .promotion import INT64
from .table import Lowering, aten


@aten("diagonal")
def diagonal_of(b: TorchBuilder, input: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return diagonals.diagonal(b, input, offset, dim1, dim2)


@aten()
def diag_embed(b: TorchBuilder, input: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    return diagonals.diagonal_matrix(b, input, offset, dim1, dim2)


@aten()
def diag(b: TorchBuilder, input: Value, diagonal: int = 0) -> Value:
    return diagonal_of(b, input, diagonal) if input.rank == 2 else diag_embed(b, input, diagonal)


@aten()
def tril(b: TorchBuilder, input: Value, diagonal: Integer = 0) -> Value:
    return b.select(b.binary(ops.LessEqual, diagonals.diagonal_offsets(b, input), diagonal), input, 0)


@aten()
def triu(b: TorchBuilder, input: Value, diagonal: Integer = 0) -> Value:
    return b.select(b.binary(ops.GreaterEqual, diagonals.diagonal_offsets(b, input), diagonal), input, 0)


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
