"""Layers that rescale by statistics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import MirError, Value, ops
from mir.core.weights import MissingArray
from mir.graph.builder import Builder

from .learned import by_channel
from .node import CaffeNode, lowers


def _mean(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.add(ops.ReduceMean(x, axes=axes, keep_dims=True))


@lowers("BatchNorm")
def batch_norm(b: Builder, node: CaffeNode) -> Value:
    """The blobs are the running sums of the mean and the variance, and their total weight."""
    x, epsilon = node.x, node.get("eps", 1e-5)
    node.attributes.expect("scale_bias", False)  # NVIDIA's fork
    if not node.get("use_global_stats", not node.layer.is_training):
        node.blobs.ignore(0, 1, 2)
        axes = [axis for axis in range(x.rank) if axis != 1]
        centered = b.minus(x, _mean(b, x, axes))
        return b.divide(
            centered, b.add(ops.Sqrt(b.plus(_mean(b, b.times(centered, centered), axes), epsilon)))
        )
    sums, total = [node.blobs.take(index, x.dims[1:2]) for index in (0, 1)], node.blobs.take(2, [1])
    if isinstance(total, MissingArray):
        sums = [MissingArray(total.dtype, each.shape, total.reason) for each in sums]
    else:
        factor = 1 / total[0] if total[0] else 0
        sums = [each if isinstance(each, MissingArray) else each * factor for each in sums]
    gain, shift = (np.full(sums[0].shape, number, np.float32) for number in (1, 0))
    return b.add(ops.BatchNorm(x, *map(b.constant, (gain, shift, *sums)), epsilon=epsilon))


@lowers("Normalize")
def normalize(b: Builder, node: CaffeNode) -> Value:
    x = node.x
    axes = range(1, x.rank if node.get("across_spatial", True) else 2)
    squares = b.add(ops.ReduceSum(b.times(x, x), axes=axes, keep_dims=True))
    length = b.add(ops.Sqrt(b.plus(squares, node.get("eps", 1e-10))))
    return b.times(b.divide(x, length), by_channel(b, node, shared_by_default=True))


@lowers("LRN")
def local_response_norm(b: Builder, node: CaffeNode) -> Value:
    parameters, x = node.attributes, node.x
    size, alpha, beta, k = (
        parameters.get(*each) for each in (("local_size", 5), ("alpha", 1.0), ("beta", 0.75), ("k", 1.0))
    )
    if size % 2 == 0:
        raise MirError(f"its local_size is {size}, and Caffe takes only odd ones.")
    if parameters.get("norm_region", "ACROSS_CHANNELS") == "ACROSS_CHANNELS":
        return b.add(ops.LocalResponseNorm(x, size=size, alpha=alpha, beta=beta, bias=k))
    window, reach = (size, size), (size // 2, size // 2)
    mean = b.add(
        ops.AvgPool2D(
            b.times(x, x), window_size=window, padding_before=reach, padding_after=reach, include_pad=True
        )
    )
    return b.times(x, b.binary(ops.Pow, b.plus(b.times(mean, alpha), 1), -beta))  # Caffe ignores k here


@lowers("MVN")
def mean_variance_norm(b: Builder, node: CaffeNode) -> Value:
    x = b.unsqueeze(node.x, range(node.x.rank, 4))
    axes = range(1 if node.get("across_channels", False) else 2, x.rank)
    centered = b.minus(x, _mean(b, x, axes))
    epsilon = node.get("eps", 1e-9)
    if not node.get("normalize_variance", True):
        return centered
    variance = _mean(b, b.times(centered, centered), axes)
    return b.divide(centered, b.plus(b.add(ops.Sqrt(variance)), epsilon))
