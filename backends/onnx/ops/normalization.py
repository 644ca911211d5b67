"""Normalisation and softmax."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError

from ..file.tensors import dtype_of
from .node import Lowered, Node, lowers, wrap_axis
from .precision import in_float32, widened


def moments(b: Builder, x: Value, axes: Sequence[int], keep_dims: bool = True) -> tuple[Value, Value]:
    """The mean and the variance."""
    mean = b.add(ops.ReduceMean(x, axes=axes, keep_dims=True))
    deviation = b.minus(x, mean)
    variance = b.add(ops.ReduceMean(b.times(deviation, deviation), axes=axes, keep_dims=keep_dims))
    return mean if keep_dims else b.squeeze(mean, axes), variance


def statistics(b: Builder, x: Value, axis: int, epsilon: float, *, centred: bool) -> list[Value]:
    """The mean that a norm over the axes from `axis` subtracts, and the factor that it then applies."""
    axes = range(axis, x.rank)
    if centred:
        mean, variance = moments(b, x, axes)
    else:
        variance = b.add(ops.ReduceMean(b.times(x, x), axes=axes, keep_dims=True))
        mean = b.full(b.shape(variance), 0, x.known_dtype)
    return [mean, b.add(ops.Rsqrt(b.plus(variance, epsilon)))]


def _common_dtype(b: Builder, values: Sequence[Value]) -> list[Value]:
    """Parameters may be wider than the data, and then hold numbers that the data's dtype cannot."""
    dtypes = {value.dtype for value in values} - {None}
    if len(dtypes) <= 1:
        return list(values)
    return [b.cast(value, np.float64 if np.dtype(np.float64) in dtypes else np.float32) for value in values]


def _like(b: Builder, result: Value, model: Value) -> Value:
    return result if model.dtype is None else b.cast(result, model.dtype)


@lowers("BatchNormalization")
def batch_norm(b: Builder, node: Node) -> Lowered:
    x, scale, bias, mean, variance = _common_dtype(b, [node[index] for index in range(5)])
    epsilon, momentum = node.get("epsilon", 1e-5), node.get("momentum", 0.9)
    is_per_element = not node.flag("spatial", True) and scale.rank > 1
    if is_per_element or node.flag("training_mode"):
        x, scale, bias, mean, variance = (widened(b, each) for each in (x, scale, bias, mean, variance))
    if is_per_element:
        factor = b.times(scale, b.add(ops.Rsqrt(b.plus(variance, epsilon))))
        return _like(b, b.plus(b.times(b.minus(x, mean), factor), bias), node[0])
    running = []
    if node.flag("training_mode"):
        current = moments(b, x, [0, *range(2, x.rank)], keep_dims=False)
        for old, new in zip((mean, variance), current):
            running.append(_like(b, b.plus(b.times(old, momentum), b.times(new, 1 - momentum)), node[3]))
        mean, variance = current
    return [
        _like(b, b.add(ops.BatchNorm(x, scale, bias, mean, variance, epsilon=epsilon)), node[0]),
        *running,
    ]


@lowers("InstanceNormalization")
def instance_norm(b: Builder, node: Node) -> Lowered:
    return ops.GroupNorm(node[0], node[1], node[2], epsilon=node.get("epsilon", 1e-5))


def _stash_dtype(node: Node) -> DType:
    """Some exporters write 0, which is no element type. ONNX Runtime takes it for float32."""
    return dtype_of(node.get("stash_type") or 1)


def _stashed(b: Builder, node: Node, values: Sequence[Value]) -> list[Value]:
    """Our ops compute their statistics in float32 at least, so only a wider stash type needs casts."""
    if _stash_dtype(node) == np.float64:
        return [b.cast(value, np.float64) for value in values]
    return _common_dtype(b, values)


@lowers("GroupNormalization")
def group_norm(b: Builder, node: Node) -> Lowered:
    x, scale, bias = _stashed(b, node, [node[0], node[1], node[2]])
    groups = node.attributes["num_groups"]
    if node.opset < 21:  # one scale and bias a group
        repeated = b.ints([groups, b.binary(ops.FloorDiv, b.scalar(b.size(x, 1)), groups)])
        scale, bias = (b.reshape(b.broadcast(b.unsqueeze(v, [1]), repeated), [-1]) for v in (scale, bias))
    return _like(
        b, b.add(ops.GroupNorm(x, scale, bias, groups=groups, epsilon=node.get("epsilon", 1e-5))), node[0]
    )


@lowers("LayerNormalization")
def layer_norm(b: Builder, node: Node) -> Lowered:
    operands = _stashed(b, node, [node[0], node[1], *node.operands(2)])
    op = ops.LayerNorm(*operands, axis=node.get("axis", -1), epsilon=node.get("epsilon", 1e-5))
    result = _like(b, b.add(op), node[0])
    if not (node.wants(1) or node.wants(2)):
        return result
    extras = statistics(b, widened(b, operands[0]), op.axis, op.epsilon, centred=True)
    return [result, *(b.cast(each, _stash_dtype(node)) for each in extras)]


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(b: Builder, node: Node) -> Lowered:
    operands = _stashed(b, node, [node[0], node[1]])
    op = ops.RMSNorm(*operands, axis=node.get("axis", -1), epsilon=node.get("epsilon", 1e-5))
    result = _like(b, b.add(op), node[1])
    if not node.wants(1):
        return result
    _, factor = statistics(b, widened(b, operands[0]), op.axis, op.epsilon, centred=False)
    return [result, b.cast(factor, _stash_dtype(node))]


@lowers("MeanVarianceNormalization")
@in_float32
def mean_variance_norm(b: Builder, node: Node) -> Lowered:
    """The spec's body takes E[x^2] - E[x]^2 for the variance, which cancels on data far from zero."""
    x, divides = node[0], True
    if node.opset < 9:
        axes = [0, *range(1 if node.flag("across_channels") else 2, x.rank)]
        divides = node.flag("normalize_variance", True)
    else:
        axes = list(node.get("axes", (0, 2, 3)) or range(x.rank))
    mean, variance = moments(b, x, axes)
    centred, deviation = b.minus(x, mean), b.plus(b.add(ops.Sqrt(variance)), node.get("epsilon", 1e-9))
    return b.divide(centred, deviation) if divides else centred


@lowers("ImageScaler")
@in_float32
def image_scaler(b: Builder, node: Node) -> Lowered:
    """ONNX dropped it, but models converted from Core ML begin with it."""
    x = b.scaled(node[0], node.get("scale", 1.0))
    bias = node.get("bias")
    return b.plus(x, b.along_axis(b.constant(bias, x.known_dtype), 1, x.rank)) if bias else x


@lowers("LRN")
def local_response_norm(b: Builder, node: Node) -> Lowered:
    return ops.LocalResponseNorm(
        node[0],
        size=node.attributes["size"],
        alpha=node.get("alpha", 1e-4),
        beta=node.get("beta", 0.75),
        bias=node.get("bias", 1.0),
    )


@lowers("LpNormalization")
@in_float32
def lp_normalization(b: Builder, node: Node) -> Lowered:
    x, axes, p = node[0], [node.get("axis", -1)], node.get("p", 2)
    if p not in (1, 2):
        raise UnsupportedError(f"p={p} is not supported")
    op_class, terms = (ops.FrobeniusNorm, x) if p == 2 else (ops.ReduceSum, b.add(ops.Abs(x)))
    norm = b.add(op_class(terms, axes=axes, keep_dims=True))
    return b.divide(x, b.select(b.binary(ops.Equal, norm, 0), 1, norm))


@lowers("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Builder, node: Node) -> Lowered:
    def along(x: Value, axis: int) -> Value:
        if node.op_type != "Hardmax":
            return b.add((ops.Softmax if node.op_type == "Softmax" else ops.LogSoftmax)(x, axis=axis))
        positions = b.along_axis(b.arange(0, b.size(x, axis)), axis, x.rank)
        winners = b.add(ops.ArgMax(x, axis=axis, keep_dims=True))
        return b.cast(b.binary(ops.Equal, positions, winners), x.known_dtype)

    x = node[0]
    if node.opset >= 13:
        return along(x, node.get("axis", -1))
    # Until opset 13, the axis and all after it count as one.
    axis = wrap_axis(node.get("axis", 1), x.rank)
    if all(dim == 1 for dim in x.dims[axis + 1 :]):
        return along(x, axis)
    return b.reshape(along(b.add(ops.Flatten(x, first=axis)), axis), b.shape(x))
