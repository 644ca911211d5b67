"""Products of matrices."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.matrices import inverse
from mir.importing.vectors import cross
from mir.symbolic.condition import any_of, at_least, equal

from .builder import PaddleBuilder
from .layout import as_matrix
from .node import PaddleNode, in_float32, lowers

_FIRST_AXIS_OF_THREE = 9  # what `cross` holds where no axis was given


def _transposed_if(b: PaddleBuilder, x: Value, wanted: bool) -> Value:
    return b.move_axis(x, -1, -2) if wanted and x.rank > 1 else x


@lowers("matmul", "bmm", "mv")
def matmul(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> Value:
    node.attributes.expect("head_number", 1)
    x = _transposed_if(b, x, node.get("transpose_x", False))
    y = _transposed_if(b, y, node.get("transpose_y", False))
    return b.scaled(b.add(ops.MatMul(x, y)), node.get("alpha", 1))


@lowers("matmul_with_flatten")
def matmul_with_flatten(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> Value:
    rows, depth = node.get("x_num_col_dims", 1), node.get("y_num_col_dims", 1)
    product = b.add(ops.MatMul(as_matrix(b, x, rows), as_matrix(b, y, depth)))
    sizes = [*b.sizes(x)[:rows], *b.sizes(y)[depth:]]
    return product if len(sizes) == 2 else b.reshape(product, sizes)


@lowers("linear_v2")
def linear(b: PaddleBuilder, node: PaddleNode, x: Value, weight: Value, bias: Value) -> Value:
    return b.plus(b.add(ops.MatMul(x, _transposed_if(b, weight, node.get("transpose_weight", False)))), bias)


@lowers("addmm", "baddbmm")
@in_float32
def addmm(b: PaddleBuilder, node: PaddleNode, addend: Value, x: Value, y: Value) -> Value:
    return b.plus(matmul(b, node, x, y), b.scaled(addend, node.get("beta", 1)))


@lowers("dot")
@in_float32
def dot(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> Value:
    return b.add(ops.ReduceSum(b.times(x, y), axes=(-1,)))


@lowers("einsum")
def einsum(b: PaddleBuilder, node: PaddleNode, operands: list[Value]) -> Value:
    return b.add(ops.Einsum(*operands, equation=node.attributes["equation"]))


@lowers("det")
def determinant(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.Determinant(x))


@lowers("inverse")
def matrix_inverse(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return inverse(b, x)


@lowers("cross")
def cross_product(b: PaddleBuilder, node: PaddleNode, x: Value, y: Value) -> Value:
    axis = node.get("axis", _FIRST_AXIS_OF_THREE)
    if axis == _FIRST_AXIS_OF_THREE:
        if 3 not in x.dims:
            raise UnsupportedError("which axis has size 3 is not known until the model runs; give --shape")
        axis = x.dims.index(3)
        for size in x.dims[:axis]:  # at 3, Paddle would take that axis
            b.graph.constraint_set.add(any_of(at_least(2, size), at_least(size, 4)), node.label)
    b.graph.constraint_set.add(equal(x.dims[axis], 3), node.label)
    return cross(b, x, y, axis)
