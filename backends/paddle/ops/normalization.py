"""Ops that rescale a tensor by statistics."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.node import wrap_axis

from .builder import PaddleBuilder
from .node import PaddleNode, in_float32, lowers


def _affine(b: PaddleBuilder, x: Value, sizes: list[Integer], *given: Value | None) -> list[Value]:
    """The scale and the bias, in the dtype of x. Paddle stores them flat, or leaves them out."""
    dtype = x.known_dtype
    return [
        b.full(sizes, neutral, dtype)
        if value is None
        else b.cast(value if value.rank == len(sizes) else b.reshape(value, sizes), dtype)
        for value, neutral in zip(given, (1, 0))
    ]


def _channels(b: PaddleBuilder, node: PaddleNode, x: Value) -> list[Integer]:
    return [b.size(x, 1 if node.data_format() == "NCHW" else -1)]


@lowers("batch_norm", "sync_batch_norm")
@in_float32
def batch_norm(
    b: PaddleBuilder,
    node: PaddleNode,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
) -> Value:
    node.attributes.ignore("momentum", "is_test", "trainable_statistics")
    is_frozen = node.get("is_test", False) and not node.get("trainable_statistics", False)
    if not (node.get("use_global_stats", False) or is_frozen):
        channel = 1 if node.data_format() == "NCHW" else x.rank - 1
        axes = [axis for axis in range(x.rank) if axis != channel]
        mean = b.add(ops.ReduceMean(x, axes=axes))
        deviation = b.minus(x, b.along_axis(mean, channel, x.rank))
        variance = b.add(ops.ReduceMean(b.times(deviation, deviation), axes=axes))
    statistics = [b.cast(each, x.known_dtype) for each in (mean, variance)]
    operands = [*_affine(b, x, _channels(b, node, x), scale, bias), *statistics]
    return b.add(
        ops.BatchNorm(x, *operands, epsilon=node.get("epsilon", 1e-5), data_format=node.data_format())
    )


@lowers("group_norm", "instance_norm")
@in_float32
def group_norm(
    b: PaddleBuilder, node: PaddleNode, x: Value, scale: Value | None, bias: Value | None
) -> Value:
    node.attributes.ignore("momentum")
    return b.add(
        ops.GroupNorm(
            x,
            *_affine(b, x, _channels(b, node, x), scale, bias),
            groups=node.attributes["groups"] if node.op_type == "group_norm" else None,
            epsilon=node.get("epsilon", 1e-5),
            data_format=node.data_format(),
        )
    )


@lowers("layer_norm")
@in_float32
def layer_norm(
    b: PaddleBuilder, node: PaddleNode, x: Value, scale: Value | None, bias: Value | None
) -> Value:
    axis = wrap_axis(node.get("begin_norm_axis", 1), x.rank)
    operands = _affine(b, x, b.sizes(x)[axis:], scale, bias)
    return b.add(ops.LayerNorm(x, *operands, axis=axis, epsilon=node.get("epsilon", 1e-5)))


@lowers("affine_channel")
@in_float32
def affine_channel(b: PaddleBuilder, node: PaddleNode, x: Value, scale: Value, bias: Value) -> Value:
    axis = 1 if node.data_format("data_layout") == "NCHW" else -1
    return b.plus(b.times(x, b.along_axis(scale, axis, x.rank)), b.along_axis(bias, axis, x.rank))


@lowers("lrn")
def lrn(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    size = node.get("n", 5)  # Paddle does not divide alpha by it
    options = {
        "alpha": node.get("alpha", 1e-4) * size,
        "beta": node.get("beta", 0.75),
        "bias": node.get("k", 2.0),
    }
    return b.add(ops.LocalResponseNorm(x, size=size, data_format=node.data_format(), **options))
