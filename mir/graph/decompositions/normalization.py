"""Normalisation and softmax."""

from __future__ import annotations

from collections.abc import Sequence

from mir import ops
from mir.core.value import Value
from mir.graph.decompositions.base import Decompositions, on_floats


def _channel_axis(op: ops.Spatial, x: Value) -> int:
    return min(1, x.rank - 1) if op.data_format == "NCHW" else x.rank - 1


class NormalizationDecompositions(Decompositions):
    @on_floats
    def visit_BatchNorm(
        self, op: ops.BatchNorm, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
    ) -> Value:
        b = self.b
        gain = b.divide(scale, b.add(ops.Sqrt(b.plus(variance, op.epsilon))))
        return self._affine(op, b.minus(x, b.along_axis(mean, _channel_axis(op, x), x.rank)), gain, bias)

    @on_floats
    def visit_GroupNorm(self, op: ops.GroupNorm, x: Value, scale: Value, bias: Value) -> Value:
        b, axis = self.b, _channel_axis(op, x)
        if op.groups is None:
            y = self._standardised(x, [each for each in range(1, x.rank) if each != axis], op.epsilon)
        else:
            batch, channels, spatial = op.split_dims(b.sizes(x))
            pixels = 1 if not spatial else spatial[0]
            for size in spatial[1:]:
                pixels = b.calculate(ops.Mul, pixels, size)
            groups = [op.groups, b.calculate(ops.FloorDiv, channels, op.groups)]
            shape, axes = ([*groups, pixels], [2, 3]) if axis == 1 else ([pixels, *groups], [1, 3])
            y = b.reshape(self._standardised(b.reshape(x, [batch, *shape]), axes, op.epsilon), b.sizes(x))
        return self._affine(op, y, scale, bias)

    @on_floats
    def visit_LocalResponseNorm(self, op: ops.LocalResponseNorm, x: Value) -> Value:
        b, axis = self.b, _channel_axis(op, x)
        before, after = (
            [n * (each == axis) for each in range(x.rank)] for n in ((op.size - 1) // 2, op.size // 2)
        )
        squares, channels = b.pad(b.times(x, x), before, after), b.size(x, axis)
        total = b.slice(squares, axis, 0, channels)
        for offset in range(1, op.size):
            total = b.plus(total, b.slice(squares, axis, offset, b.calculate(ops.Add, channels, offset)))
        return b.divide(x, b.binary(ops.Pow, b.plus(b.times(total, op.alpha / op.size), op.bias), op.beta))

    @on_floats
    def visit_LayerNorm(self, op: ops.LayerNorm, x: Value, scale: Value, bias: Value | None = None) -> Value:
        y = self.b.times(self._standardised(x, range(op.axis, x.rank), op.epsilon), scale)
        return y if bias is None else self.b.plus(y, bias)

    @on_floats
    def visit_RMSNorm(self, op: ops.RMSNorm, x: Value, scale: Value) -> Value:
        return self.b.times(self._over_rms(x, range(op.axis, x.rank), op.epsilon), scale)

    @on_floats
    def visit_Softmax(self, op: ops.Softmax, x: Value) -> Value:
        powers = self.b.add(ops.Exp(self._below_peak(x, op.axis)))
        return self.b.divide(powers, self.b.add(ops.ReduceSum(powers, axes=(op.axis,), keep_dims=True)))

    @on_floats
    def visit_LogSoftmax(self, op: ops.LogSoftmax, x: Value) -> Value:
        b, shifted = self.b, self._below_peak(x, op.axis)
        total = b.add(ops.ReduceSum(b.add(ops.Exp(shifted)), axes=(op.axis,), keep_dims=True))
        return b.minus(shifted, b.add(ops.Log(total)))

    def _below_peak(self, x: Value, axis: int) -> Value:
        return self.b.minus(x, self.b.add(ops.ReduceMax(x, axes=(axis,), keep_dims=True)))

    def _standardised(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        """The mean goes first: mean(x ** 2) - mean(x) ** 2 would cancel."""
        centred = self.b.minus(x, self.b.add(ops.ReduceMean(x, axes=axes, keep_dims=True)))
        return self._over_rms(centred, axes, epsilon)

    def _over_rms(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        b = self.b
        mean_square = b.add(ops.ReduceMean(b.binary(ops.Pow, x, 2), axes=axes, keep_dims=True))
        return b.divide(x, b.add(ops.Sqrt(b.plus(mean_square, epsilon))))

    def _affine(self, op: ops.Spatial, x: Value, scale: Value, bias: Value) -> Value:
        scale, bias = (self.b.along_axis(each, _channel_axis(op, x), x.rank) for each in (scale, bias))
        return self.b.plus(self.b.times(x, scale), bias)
