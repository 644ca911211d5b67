"""Ops on int16 activations, in the fixed point of LiteRT's reference kernels.

A sum over int16 is taken as two over bytes, by the kernels for those, and joined in 64 bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.integer import fixed_point
from mir.integer.fixed_point import Multiplier, Scaling, scaling_of
from mir.integer.rescaling import rescaling_of
from mir.integer.tables import wide_softmax_tables
from mir.symbolic.dim import product

from ..ir import functions as f
from ..ir.formula import Formula, apply
from ..ir.steps import Kernel
from ..ir.views import DOUBLE, INDEX, INT8, INT16, INT32, UINT8, Array, TensorView
from .builder import NoKernelError
from .convolution import static
from .elementwise import cast
from .integer import integers
from .layout import channels_last, from_channels_last
from .litert_arithmetic import LitertArithmetic

_MOST_EXACT_CELLS = 256
"""A float32 sum of this many int16 is exact, and their mean rounds to the right integer."""


def has_int16(op: Operation) -> bool:
    return any(value.dtype == INT16 for value in (*op.data_operands, *op.outputs))


class Int16Arithmetic(LitertArithmetic):
    def _scaling(self, value: Value) -> Scaling:
        if value.quantization is None or value.dtype not in (INT8, UINT8, INT16):
            raise NoKernelError("its C kernel takes activations of 8 or 16 bits")
        if (scaling := scaling_of(value)).dtype == INT16 and scaling.zero_point:
            raise NoKernelError("its C kernel takes int16 with a zero point of 0")
        return scaling

    def _bytes(self, x: TensorView, zero_point: int) -> list[tuple[TensorView, TensorView]]:
        """The high and the low byte of each element, each with its part of the zero point."""
        if x.dtype != INT16:
            raise NoKernelError("its C kernel gives int16 only from int16")
        high = self.plain.compute(lambda each: apply(f.INT_FLOOR_SHIFT, cast(each, INT32), 8, dtype=INT8), x)
        low = self.plain.compute(lambda each: apply(f.INT_AND, cast(each, INT32), 255, dtype=UINT8), x)
        return [(high, integers(zero_point >> 8)), (low, integers(zero_point & 255))]

    def _summed(
        self, x: TensorView, zero_point: int, sums: Callable[[TensorView, TensorView], TensorView]
    ) -> TensorView:
        """`sums` of the int16 tensor less its zero point, in int64. It must be linear, and take bytes."""
        return self.plain.compute(_joined, *(sums(*part) for part in self._bytes(x, zero_point)))

    def _layer_result(self, op: Operation, sums: TensorView, bias: Value | None) -> TensorView:
        compute, (method, factors) = self.plain.compute, rescaling_of(op)
        if bias is not None:
            offsets = TensorView.constant(self.plain.constant(bias).astype(INDEX))
            sums = compute(lambda *terms: apply(f.wrapping("+"), *terms), sums, offsets)
        if method == "double":
            scale = TensorView.constant(factors.astype(DOUBLE))
            steps = compute(lambda x, by: apply(f.SCALE_IN_DOUBLE, x, by, dtype=INT32), sums, scale)
        else:
            steps = self._rescaled_wide(sums, Multiplier.of(factors), rounds_once=method == "once")
        return self._stored(steps, op.output)

    def _rescaled_wide(self, x: TensorView, multiplier: Multiplier, *, rounds_once: bool) -> TensorView:
        if multiplier.shift.max() > 14:
            raise NoKernelError("its multiplier is huge")
        function = f.RESCALE_INT64_ONCE if rounds_once else f.RESCALE_INT64_TWICE
        parts = (
            integers(multiplier.short_mantissa if rounds_once else multiplier.mantissa),
            integers(multiplier.shift),
        )
        return self.plain.compute(lambda *operands: apply(function, *operands), x, *parts)

    def _matrix(self, weight: Value, axis: int) -> tuple[Array, Array]:
        data, scheme, _, _ = self._weights(weight, None, axis)
        return data, np.array(scheme.zero_point)

    def visit_Convolution(self, op: ops.Convolution) -> TensorView:
        source, x = self._scaling(op.x), channels_last(op, self.views[op.x])
        weight, weight_zero = self._matrix(op.weight, int(isinstance(op, ops.DeConv)))
        x, weight, axes = self._as_convolution(op, x, weight)
        sums = self._summed(
            x,
            source.zero_point,
            lambda part, zero: self.plain.int8_convolution(
                part, zero, weight, weight_zero, 0, axes, op.groups
            ),
        )
        return from_channels_last(op, self._layer_result(op, sums, op.bias))

    def _times_matrix(self, x: Value, matrix: Array, matrix_zero: Array) -> TensorView:
        zero_point = self._scaling(x).zero_point
        return self._summed(
            self.views[x],
            zero_point,
            lambda part, zero: self.plain.int8_matmul(part, zero, matrix, matrix_zero),
        )

    def visit_FullyConnected(self, op: ops.FullyConnected) -> TensorView:
        weight, weight_zero = self._matrix(op.weight, 0)
        return self._layer_result(op, self._times_matrix(op.x, weight.T, weight_zero), op.bias)

    def visit_MatMul(self, op: ops.MatMul) -> TensorView:
        if op.b.rank == 2 and op.b.dtype != INT16 and self.views[op.b].array() is not None:
            return self._layer_result(op, self._times_matrix(op.a, *self._matrix(op.b, 1)), None)
        a, b, b_zero = self.views[op.a], self.views[op.b], self._scaling(op.b).zero_point

        def times_b(*left: TensorView) -> TensorView:
            def times(right: TensorView, zero: TensorView) -> TensorView:
                return self.plain.batched_int8_matmul(left[0], left[1], right, zero, op.output.dims)

            return self._summed(b, b_zero, times) if b.dtype == INT16 else times(b, integers(b_zero))

        return self._layer_result(op, self._summed(a, self._scaling(op.a).zero_point, times_b), None)

    def visit_ReduceMean(self, op: ops.ReduceMean | ops.ReduceSum) -> TensorView:
        source, axes = self._scaling(op.x), op.reduced_axes(op.x.rank)
        count = math.prod(static(tuple(op.x.dims[axis] for axis in axes)))
        if not 0 < count * 255 < 2**24:
            raise NoKernelError("it sums nothing, or very many elements")

        def total(part: TensorView, zero: TensorView) -> TensorView:
            return self.plain.converted(
                self.plain.reduce("REDUCE_SUM", self.plain.centred(part, zero), axes), INT32
            )

        divisor = count if isinstance(op, ops.ReduceMean) else 1
        multiplier = fixed_point.mean_multiplier(source, self._scaling(op.output), divisor)
        sums = self._summed(self.views[op.x], source.zero_point, total)
        steps = self._rescaled_wide(sums, multiplier, rounds_once=False)
        return self.plain.reshape(self._stored(steps, op.output), op.output.dims)

    visit_ReduceSum = visit_ReduceMean

    def visit_AvgPool(self, op: ops.AvgPool) -> TensorView:
        if math.prod(op.window_size) > _MOST_EXACT_CELLS:
            raise NoKernelError("its window is large")
        return super().visit_AvgPool(op)

    def visit_Softmax(self, op: ops.Softmax) -> TensorView:
        source, result = self._scaling(op.x), self._scaling(op.output)
        is_known = math.isclose(result.scale, 2**-15, rel_tol=1e-2) and not result.zero_point
        if not (is_known and source.dtype == result.dtype == INT16):
            raise NoKernelError("its C kernel takes int16, and gives int16 from 0 to 1")
        exp, inverses = wide_softmax_tables(op.arithmetic == "tflite_micro")
        scaled = Multiplier.of(float(source.scale) / (10 / 65535)).apply(-np.arange(1 << 16))
        tables = [
            TensorView.constant(each.astype(INT16)) for each in (exp[np.maximum(scaled + 65535, 0)], inverses)
        ]
        x = self.plain.dense(self.views[op.x].moved(op.axis, -1))
        shares, fields = TensorView.new(INT16, x.shape), {"columns": x.shape[-1]}
        kernel = Kernel(
            "int16.h", "softmax_int16", "softmax_int16", fields, (x, *tables), product(x.shape[:-1])
        )
        self.plain.call(kernel, shares)
        return shares.moved(-1, op.axis)


def _joined(high: Formula, low: Formula) -> Formula:
    return apply(f.ADD, apply(f.MUL, cast(high, INDEX), 256), cast(low, INDEX))
