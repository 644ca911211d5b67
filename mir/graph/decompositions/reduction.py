"""Reductions in terms of sums and maxima."""

from __future__ import annotations

from mir import ops
from mir.core.types import finite_range
from mir.core.value import Value
from mir.graph.decompositions.base import Decompositions, on_floats


class ReductionDecompositions(Decompositions):
    @on_floats
    def visit_ReduceLogSumExp(self, op: ops.ReduceLogSumExp, x: Value) -> Value:
        b, axes = self.b, op.reduced_axes(x.rank)
        lowest, highest = finite_range(x.known_dtype)
        # An infinite peak would give inf - inf.
        peak = b.add(ops.Clip(b.add(ops.ReduceMax(x, axes=axes, keep_dims=True)), min=lowest, max=highest))
        total = b.add(ops.ReduceSum(b.add(ops.Exp(b.minus(x, peak))), axes=axes, keep_dims=True))
        y = b.plus(b.add(ops.Log(total)), peak)
        return y if op.keep_dims else b.squeeze(y, axes)

    @on_floats
    def visit_FrobeniusNorm(self, op: ops.FrobeniusNorm, x: Value) -> Value:
        return self.b.add(ops.Sqrt(self.b.add(ops.ReduceSum(self.b.times(x, x), **op.attributes))))

    def visit_GlobalPool(self, op: ops.GlobalPool, x: Value) -> Value:
        op_class = ops.ReduceMax if isinstance(op, ops.GlobalMaxPool) else ops.ReduceMean
        return self.b.add(op_class(x, axes=op.split_dims(range(x.rank))[2], keep_dims=True))
