"""Reductions, running totals and TopK."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder

from .node import Lowered, Node, as_scalar, lowers
from .precision import in_float32

_REDUCTIONS = {
    "ReduceSum": ops.ReduceSum,
    "ReduceMean": ops.ReduceMean,
    "ReduceProd": ops.ReduceProd,
    "ReduceMax": ops.ReduceMax,
    "ReduceMin": ops.ReduceMin,
    "ReduceLogSumExp": ops.ReduceLogSumExp,
    "ReduceL2": ops.FrobeniusNorm,
    "ReduceL1": ops.ReduceSum,
}


def _reduced(b: Builder, node: Node, op_class: type[ops.Reduce], x: Value) -> Value:
    axes = node.axes(1, since=13 if node.op_type == "ReduceSum" else 18) or []
    reduce_all = not node.flag("noop_with_empty_axes") and not axes
    return b.add(op_class(x, axes=axes, keep_dims=node.flag("keepdims", True), reduce_all=reduce_all))


@lowers(*_REDUCTIONS)
def reduce(b: Builder, node: Node) -> Lowered:
    x = b.add(ops.Abs(node[0])) if node.op_type == "ReduceL1" else node[0]
    return _reduced(b, node, _REDUCTIONS[node.op_type], x)


@lowers("ReduceSumSquare")
@in_float32
def sum_of_squares(b: Builder, node: Node) -> Lowered:
    return _reduced(b, node, ops.ReduceSum, b.times(node[0], node[0]))


@lowers("ReduceLogSum")
@in_float32
def log_of_sum(b: Builder, node: Node) -> Lowered:
    dtype = node[0].known_dtype
    x = b.cast(node[0], np.float64) if dtype.kind in "iu" else node[0]
    return b.cast(b.add(ops.Log(_reduced(b, node, ops.ReduceSum, x))), dtype)


@lowers("ArgMax", "ArgMin")
def arg_reduce(b: Builder, node: Node) -> Lowered:
    return (ops.ArgMax if node.op_type == "ArgMax" else ops.ArgMin)(
        node[0],
        axis=node.get("axis", 0),
        keep_dims=node.flag("keepdims", True),
        last=node.flag("select_last_index"),
    )


@lowers("CumSum", "CumProd")
def cumulative(b: Builder, node: Node) -> Lowered:
    return ops.Cumulative(
        node[0],
        axis=node.array(1).item(),
        function="sum" if node.op_type == "CumSum" else "prod",
        exclusive=node.flag("exclusive"),
        reverse=node.flag("reverse"),
    )


@lowers("TopK")
def top_k(b: Builder, node: Node) -> Lowered:
    k = b.scalar(node.attributes["k"]) if node.opset < 10 else as_scalar(b, node[1])
    node.attributes.ignore("sorted")  # Unsorted results may come in any order, so in this one too.
    return ops.TopK(node[0], k, axis=node.get("axis", -1), largest=node.flag("largest", True))
