"""Reductions and normalisations."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError

from .layout import distinct_axes
from .node import RULES, Node, relabeled

_REDUCTIONS = {
    "MEAN": ops.ReduceMean,
    "SUM": ops.ReduceSum,
    "REDUCE_PROD": ops.ReduceProd,
    "REDUCE_MAX": ops.ReduceMax,
    "REDUCE_MIN": ops.ReduceMin,
    "REDUCE_ANY": ops.ReduceMax,
    "REDUCE_ALL": ops.ReduceMin,
}


@RULES.lowers(*_REDUCTIONS)
def _reduce(b: Builder, node: Node) -> Value:
    axes = distinct_axes(node.ints(1), node[0]) if node.rank(0) else []
    return node.compute(_REDUCTIONS[node.op_type], node[0], axes=axes, keep_dims=node.option("keep_dims"))


@RULES.lowers("ARG_MAX", "ARG_MIN")
def _arg_extreme(b: Builder, node: Node) -> Value:
    node.attributes.ignore("output_type")  # The result's own type says the same.
    op_class = ops.ArgMax if node.op_type == "ARG_MAX" else ops.ArgMin
    return b.add(op_class(node[0], axis=node.axis(1)))


@RULES.lowers("TOPK_V2")
def _top_k(b: Builder, node: Node) -> tuple[Value, ...]:
    return b.add_all(ops.TopK(node[0], b.ints(node.items(1)), axis=-1))


@RULES.lowers("CUMSUM")
def _cumsum(b: Builder, node: Node) -> Value:
    exclusive, reverse = node.option("exclusive"), node.option("reverse")
    return node.compute(ops.Cumulative, node[0], axis=node.axis(1), exclusive=exclusive, reverse=reverse)


@RULES.lowers("SOFTMAX")
def _softmax(b: Builder, node: Node) -> Value:
    x, beta = node[0], node.option("beta")
    if beta != 1 and x.quantization is None:
        x = b.times(x, beta)
    elif beta != 1 and x.quantization is not None:
        if not 0 < beta < np.inf:
            raise UnsupportedError(f"beta={beta} is not supported on quantized tensors")
        own = x.quantization
        x = relabeled(b, x, Quantization(own.dtype, own.scale[0] * beta, own.zero_point[0]))
    return node.compute(ops.Softmax, x)


@RULES.lowers("LOG_SOFTMAX")
def _log_softmax(b: Builder, node: Node) -> Value:
    return node.compute(ops.LogSoftmax, node[0])


@RULES.lowers("L2_NORMALIZATION")
def _l2_normalization(b: Builder, node: Node) -> Value:
    node.attributes.expect("fused_activation_function", 0)
    if node[0].quantization:
        return node.compute(ops.IntegerL2Normalize, node[0])
    norm = b.add(ops.FrobeniusNorm(node[0], axes=(-1,), keep_dims=True))
    return b.divide(node[0], b.add(ops.Clip(norm, min=1e-6)))


@RULES.lowers("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(b: Builder, node: Node) -> Value:
    """TFLite's alpha is not divided by the size."""
    size = 2 * node.option("radius") + 1
    constants = {
        "alpha": node.option("alpha") * size,
        "beta": node.option("beta"),
        "bias": node.option("bias"),
    }
    return node.compute(ops.LocalResponseNorm, node[0], size=size, data_format="NHWC", **constants)


@RULES.lowers("INSTANCE_NORM")
def _instance_norm(b: Builder, node: Node) -> Value:
    """Circle has channels last in images, and first in tensors of rank 3."""
    x = node[0]
    data_format, axis = ("NCHW", 1) if x.rank == 3 else ("NHWC", -1)
    vectors = [b.reshape(each, [-1]) if each.rank != 1 else each for each in node.operands(1)]
    vectors = [b.broadcast(each, [b.size(x, axis)]) if each.dims == (1,) else each for each in vectors]
    epsilon = node.option("epsilon")
    return node.activate(node.compute(ops.GroupNorm, x, *vectors, epsilon=epsilon, data_format=data_format))


@RULES.lowers("RMS_NORM")
def _rms_norm(b: Builder, node: Node) -> Value:
    """Early Circle files add a bias."""
    result = node.compute(ops.RMSNorm, node[0], node[1], epsilon=node.option("epsilon"))
    return node.compute(ops.Add, result, node[2]) if node.has(2) else result
