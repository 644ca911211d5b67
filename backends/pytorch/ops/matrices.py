"""Determinants, inverses and linear systems, and matrices built from others."""

from __future__ import annotations

from collections.abc import Sequence

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.matrices import inverse

from .arithmetic import mul
from .builder import TorchBuilder
from .creation import eye
from .diagonals import diagonal_of, tril, triu
from .layout import transpose
from .linear import matmul
from .table import ATEN, aten

aten("trace")(lambda b, input: ATEN["sum"](b, diagonal_of(b, input)))
aten("linalg_det", "_linalg_det")(lambda b, A: b.add(ops.Determinant(A)))  # noqa: N803
aten("det")(lambda b, input: b.add(ops.Determinant(input)))
aten("linalg_inv")(lambda b, A: inverse(b, A))  # noqa: N803
aten("inverse")(lambda b, input: inverse(b, input))


def _no_failures(b: TorchBuilder, matrices: Value) -> Value:
    """LAPACK's status for each matrix. Solve refuses a singular one, so none that remains has failed."""
    return b.full(b.sizes(matrices)[:-2], 0, "int32")


@aten()
def linalg_inv_ex(b: TorchBuilder, A: Value, check_errors: bool = False) -> list[Value]:  # noqa: N803
    return [inverse(b, A), _no_failures(b, A)]


@aten()
def linalg_solve(b: TorchBuilder, A: Value, B: Value, left: bool = True) -> Value:  # noqa: N803
    if B.rank == 1 or B.dims == A.dims[:-1]:
        return b.squeeze(b.add(ops.Solve(A, b.unsqueeze(B, [-1]))), [-1])
    return _solve(b, A, B, left)


def _solve(b: TorchBuilder, matrices: Value, sides: Value, left: bool) -> Value:
    if left:
        return b.add(ops.Solve(matrices, sides))
    return transpose(b, _solve(b, transpose(b, matrices, -2, -1), transpose(b, sides, -2, -1), True), -2, -1)


@aten()
def linalg_solve_ex(
    b: TorchBuilder,
    A: Value,  # noqa: N803
    B: Value,  # noqa: N803
    left: bool = True,
    check_errors: bool = False,
) -> list[Value]:
    return [linalg_solve(b, A, B, left), _no_failures(b, A)]


@aten("_linalg_solve_ex")
def solve_with_factors(
    b: TorchBuilder,
    A: Value,  # noqa: N803
    B: Value,  # noqa: N803
    left: bool = True,
    check_errors: bool = False,
) -> list[Value | None]:
    """The LU factors and pivots serve only the gradient."""
    return [linalg_solve(b, A, B, left), None, None, _no_failures(b, A)]


@aten()
def linalg_solve_triangular(
    b: TorchBuilder,
    input: Value,
    B: Value,  # noqa: N803
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Value:
    matrices = triu(b, input, int(unitriangular)) if upper else tril(b, input, -int(unitriangular))
    if unitriangular:
        matrices = b.plus(matrices, eye(b, b.size(input, -1), dtype=input.known_dtype))
    return _solve(b, matrices, B, left)


@aten("linalg_matrix_power", "matrix_power")
def matrix_power(b: TorchBuilder, input: Value, n: int) -> Value:
    if n == 0:
        return b.expand_like(eye(b, b.size(input, -1), dtype=input.known_dtype), input)
    if n < 0:
        return matrix_power(b, inverse(b, input), -n)
    if n == 1:
        return input
    even = matrix_power(b, matmul(b, input, input), n // 2)
    return matmul(b, even, input) if n % 2 else even


@aten()
def kron(b: TorchBuilder, input: Value, other: Value) -> Value:
    rank = max(input.rank, other.rank)
    x, y = (b.unsqueeze(each, range(rank - each.rank)) for each in (input, other))
    product = mul(b, b.unsqueeze(x, range(1, 2 * rank, 2)), b.unsqueeze(y, range(0, 2 * rank, 2)))
    return b.reshape(product, [b.product(pair) for pair in zip(b.sizes(x), b.sizes(y))])


@aten()
def block_diag(b: TorchBuilder, tensors: Sequence[Value]) -> Value:
    blocks = b.promote(*(b.unsqueeze(x, range(2 - x.rank)) for x in tensors))
    edges: list[Integer] = [0]
    for block in blocks:
        edges.append(b.compute(ops.Add, edges[-1], b.size(block, 1)))
    rows = [
        b.pad(block, [0, start], [0, b.compute(ops.Sub, edges[-1], end)])
        for block, start, end in zip(blocks, edges, edges[1:])
    ]
    return b.concat(rows, 0)
