"""Distances, and scaling to a norm."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value

from .arithmetic import clamp
from .builder import TorchBuilder, wrap_axis
from .indexing import index, index_copy
from .layout import broadcast_tensors
from .precision import in_float32
from .reduction import reduce, vector_norm
from .table import aten


@aten("cdist", "_cdist_forward")
@in_float32
def cdist(b: TorchBuilder, x1: Value, x2: Value, p: float = 2, compute_mode: int | None = None) -> Value:
    return vector_norm(b, b.minus(b.unsqueeze(x1, [-2]), b.unsqueeze(x2, [-3])), p, -1)


@aten("pdist", "_pdist_forward")
def pdist(b: TorchBuilder, input: Value, p: float = 2) -> Value:
    distances = cdist(b, input, input, p)
    pairs = index(b, distances, [b.binary(ops.Less, b.positions(distances, 0), b.positions(distances, 1))])
    rows = b.size(input, 0)
    return b.reshape(pairs, [b.compute(ops.FloorDiv, b.product([rows, b.compute(ops.Sub, rows, 1)]), 2)])


aten("dist")(lambda b, input, other, p=2: vector_norm(b, b.minus(*b.promote(input, other)), p))


@aten()
def pairwise_distance(
    b: TorchBuilder, x1: Value, x2: Value, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    return vector_norm(b, b.plus(b.minus(*b.promote(x1, x2, floating=True)), eps), p, -1, keepdim)


def normalize(b: TorchBuilder, input: Value, p: float = 2, dim: int = 1, eps: float = 1e-12) -> Value:
    return b.divide(input, clamp(b, vector_norm(b, input, p, dim, True), eps))


@aten()
@in_float32
def cosine_similarity(b: TorchBuilder, x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    x, y = (normalize(b, each, 2, dim, eps) for each in broadcast_tensors(b, b.promote(x1, x2)))
    return reduce(b, ops.ReduceSum, b.times(x, y), dim, False)


@aten("_weight_norm")
@in_float32
def weight_norm(b: TorchBuilder, v: Value, g: Value, dim: int = 0) -> Value:
    others = [axis for axis in range(v.rank) if dim == -1 or axis != wrap_axis(dim, v.rank)]
    return b.times(v, b.divide(g, b.add(ops.FrobeniusNorm(v, axes=others, keep_dims=True))))


@aten()
@in_float32
def renorm(b: TorchBuilder, input: Value, p: float, dim: int, maxnorm: float) -> Value:
    others = [axis for axis in range(input.rank) if axis != wrap_axis(dim, input.rank)]
    norms = vector_norm(b, input, p, others, True)
    shrunk = b.divide(maxnorm, b.plus(norms, 1e-7))  # PyTorch's own guard against 0
    return b.times(input, b.select(b.binary(ops.Greater, norms, maxnorm), shrunk, 1))


@aten()
def embedding_renorm(
    b: TorchBuilder, input: Value, indices: Value, max_norm: float, norm_type: float
) -> Value:
    rows = b.flatten(indices)
    return index_copy(b, input, 0, rows, renorm(b, b.gather(input, rows, 0), norm_type, 0, max_norm))
