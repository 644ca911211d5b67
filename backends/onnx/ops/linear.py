"""Products of matrices."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.core.weights import LazyArray
from mir.graph.builder import Builder

from .node import Lowered, Node, lowers
from .precision import in_float32


@lowers("MatMul")
def matmul(b: Builder, node: Node) -> Lowered:
    return ops.MatMul(node[0], node[1])


@lowers("Gemm")
def scaled_gemm(b: Builder, node: Node) -> Lowered:
    is_scaled = node.get("alpha", 1.0) != 1 or node.get("beta", 1.0) not in (0, 1)
    return in_float32(gemm)(b, node) if is_scaled else gemm(b, node)


def gemm(b: Builder, node: Node) -> Value:
    x, weight, bias = node[0], node[1], node.optional(2)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    if node.flag("transA") and x.rank > 1:
        x = b.move_axis(x, -1, -2)
    if beta == 0:
        bias = None
    if node.flag("transB") or isinstance(weight.producer, ops.Constant):
        weight = weight if node.flag("transB") else _transposed(b, node, weight)
        if bias is not None and alpha == beta == 1 and bias.shape == weight.dims[:1]:
            return b.add(ops.FullyConnected(x, weight, bias))
        product = b.add(ops.FullyConnected(x, weight))
    else:
        product = b.add(ops.MatMul(x, weight))
    if alpha == beta == 1:
        return product if bias is None else b.plus(product, bias)
    total = _scaled(b, product, alpha)
    if bias is not None:
        total = b.plus(total, _scaled(b, bias, beta))
    return b.cast(total, product.known_dtype)


def _scaled(b: Builder, x: Value, factor: float) -> Value:
    return b.scaled(b.cast(x, np.float64) if x.known_dtype.kind in "iu" else x, factor)


def _transposed(b: Builder, node: Node, weight: Value) -> Value:
    """A view of a Constant's array, which takes its place."""
    assert isinstance(weight.producer, ops.Constant)
    data = weight.producer.data
    node.model.replaced_weights.add(weight)
    if isinstance(data, LazyArray):
        return b.constant(node.model.derive(data, data.dtype, data.shape[::-1], np.transpose))
    return b.constant(data.T)


@lowers("Einsum")
def einsum(b: Builder, node: Node) -> Lowered:
    return ops.Einsum(*node.operands(), equation=node.attributes["equation"].replace(" ", ""))


@lowers("Det")
def determinant(b: Builder, node: Node) -> Lowered:
    return ops.Determinant(node[0])
