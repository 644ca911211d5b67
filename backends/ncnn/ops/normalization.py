"""Layers that rescale a blob by statistics."""

from __future__ import annotations

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder
from mir.symbolic.condition import equal
from mir.symbolic.dim import product

from .elementwise import by_channel
from .node import NcnnNode, lowers
from .pooling import check_axes_are_current


@lowers("BatchNorm", keeps_rank=True)
def batch_norm(b: Builder, node: NcnnNode) -> Value:
    scale, mean, variance, bias = (node.vector(b, node.integer(0)) for _ in range(4))
    epsilon = node.real(1)
    if (stored := variance.constant) is not None and np.any(is_zero := stored + np.float32(epsilon) == 0):
        variance = b.constant(np.where(is_zero, np.float32(1e-8 - epsilon), stored))  # ncnn divides by 0.0001
    return b.add(ops.BatchNorm(node.x, scale, bias, mean, variance, epsilon=epsilon))


def _group_norm(b: Builder, node: NcnnNode, x: Value, groups: int | None, first_id: int) -> Value:
    channels, epsilon = node.integer(first_id), node.real(first_id + 1, 0.001)
    if node.integer(first_id + 2, 1):
        scale, bias = node.vector(b, channels), node.vector(b, channels)
    else:
        if groups:
            node.require(b, equal(x.dims[1], channels))
        scale, bias = (b.full([b.size(x, 1)], fill, np.float32) for fill in (1, 0))
    return b.add(ops.GroupNorm(x, scale, bias, groups=groups, epsilon=epsilon))


@lowers("GroupNorm", keeps_rank=True)
def group_norm(b: Builder, node: NcnnNode) -> Value:
    return _group_norm(b, node, node.x, node.integer(0, 1), 1)


@lowers("InstanceNorm", keeps_rank=True)
def instance_norm(b: Builder, node: NcnnNode) -> Value:
    return _group_norm(b, node, node.blob(0, 3, 4), None, 0)


@lowers("LayerNorm", "RMSNorm", keeps_rank=True)
def trailing_norm(b: Builder, node: NcnnNode) -> Value:
    """Over the fewest inner axes that hold `size` elements, else over all but the outermost."""
    size, is_layer_norm = node.integer(0), node.op_type == "LayerNorm"
    stored = [node.vector(b, size) for _ in range(1 + is_layer_norm)] if node.integer(2, 1) else []
    x = node.x
    axis = x.rank - 1
    while axis > 2 and not (size and node.are_equal(b, product(x.dims[axis:]), size, guess=True)):
        axis -= 1
    weights = [each if axis == x.rank - 1 else b.reshape(each, b.sizes(x)[axis:]) for each in stored]
    op_class = ops.LayerNorm if is_layer_norm else ops.RMSNorm
    return b.add(op_class(x, *(weights or [b.like(1, x)]), axis=axis, epsilon=node.real(1, 0.001)))


@lowers("Softmax", keeps_rank=True)
def softmax(b: Builder, node: NcnnNode) -> Value:
    axis = node.integer(0)
    check_axes_are_current(node, 1, has_axes=axis != 0)
    return b.add(ops.Softmax(node.x, axis=1 if node.x.rank == 2 else node.axis(axis)))


def _with_channels(b: Builder, x: Value) -> Value:
    """These layers see a vector or a matrix as one channel."""
    return b.unsqueeze(x, range(1, 5 - x.rank))


@lowers("Normalize", keeps_rank=True)
def normalize(b: Builder, node: NcnnNode) -> Value:
    scale, x, epsilon = node.vector(b, node.integer(3)), _with_channels(b, node.x), node.real(2, 0.0001)
    axes = [*([1] if node.integer(4, 1) else []), *(range(2, x.rank) if node.integer(0) else [])]
    mode, is_shared = node.choice(9, ("added", "least norm", "least square")), node.integer(1)
    if not axes:
        return node.x
    squares = b.add(ops.ReduceSum(b.times(x, x), axes=axes, keep_dims=True))
    if mode == "least norm":
        norm = b.binary(ops.Max, b.add(ops.Sqrt(squares)), epsilon)
    else:
        norm = b.add(ops.Sqrt(b.binary(ops.Add if mode == "added" else ops.Max, squares, epsilon)))
    y = b.times(b.divide(x, norm), b.gather(scale, 0, 0) if is_shared else by_channel(b, scale, x))
    return b.squeeze(y, range(1, 1 + x.rank - node.x.rank))


@lowers("MVN", rank=3)
def mean_variance_norm(b: Builder, node: NcnnNode) -> Value:
    x, epsilon = _with_channels(b, node.x), node.real(2, 0.0001)
    axes = range(1 if node.integer(1) else 2, x.rank)
    y = b.minus(x, b.add(ops.ReduceMean(x, axes=axes, keep_dims=True)))
    if not node.integer(0):
        return y
    variance = b.add(ops.ReduceMean(b.times(y, y), axes=axes, keep_dims=True))
    return b.divide(y, b.plus(b.add(ops.Sqrt(variance)), epsilon))


@lowers("LRN", rank=3)
def local_response_norm(b: Builder, node: NcnnNode) -> Value:
    x, size = node.blob(0, 3), node.integer(1, 5)
    alpha, beta, bias = node.real(2, 1), node.real(3, 0.75), node.real(4, 1)
    if size < 1:
        raise MirError("its size must be positive.")
    if not node.choice(0, (False, True)):  # An even size reaches further down, where mir's reaches up.
        ordered = x if size % 2 else b.reverse(x, 1)
        y = b.add(ops.LocalResponseNorm(ordered, size=size, alpha=alpha, beta=beta, bias=bias))
        return y if size % 2 else b.reverse(y, 1)
    before, after = (size // 2,) * 2, ((size - 1) // 2,) * 2
    pool = ops.AvgPool2D(
        b.times(x, x), window_size=(size, size), padding_before=before, padding_after=after, include_pad=True
    )
    return b.times(x, b.binary(ops.Pow, b.plus(b.times(b.add(pool), alpha), bias), -beta))
