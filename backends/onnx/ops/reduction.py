"""Reductions, running totals and TopK."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.graph.builder import Builder

from .node import Lowered, Node, as_scalar, lowers

_REDUCTIONS = {
    "ReduceSum": ops.ReduceSum,
    "ReduceMean": ops.ReduceMean,
    "ReduceProd": ops.ReduceProd,
    "ReduceMax": ops.ReduceMax,
    "ReduceMin": ops.ReduceMin,
    "ReduceLogSumExp": ops.ReduceLogSumExp,
    "ReduceL2": ops.FrobeniusNorm,
    "ReduceL1": ops.ReduceSum,
    "ReduceSumSquare": ops.ReduceSum,
    "ReduceLogSum": ops.ReduceSum,
}


@lowers(*_REDUCTIONS)
def reduce(b: Builder, node: Node) -> Lowered:
    x = node[0]
    axes = node.axes(1, since=13 if node.op_type == "ReduceSum" else 18) or []
    reduce_all = not node.flag("noop_with_empty_axes") and not axes
    if node.op_type == "ReduceL1":
        x = b.add(ops.Abs(x))
    elif node.op_type == "ReduceSumSquare":
        x = b.times(x, x)
    op = _REDUCTIONS[node.op_type](x, axes=axes, keep_dims=node.flag("keepdims", True), reduce_all=reduce_all)
    if node.op_type != "ReduceLogSum":
        return op
    if x.known_dtype.kind in "iu":
        return b.cast(b.add(ops.Log(b.cast(b.add(op), np.float64))), x.known_dtype)
    return ops.Log(b.add(op))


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
