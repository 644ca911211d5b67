"""Layers of float activations and int8 weights. As in TFLite, each row is first rounded to int8."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.value import Value

from ..ir import functions as f
from ..ir.formula import Formula, apply
from ..ir.views import BOOL, DOUBLE, FLOAT, INT8, Array, TensorView
from .builder import NoKernelError
from .elementwise import cast, clamp
from .integer import IntegerLowering, integers
from .layout import channels_last, from_channels_last
from .quantize import quantized
from .window import geometry

_NO_ZERO_POINT = np.zeros(1, np.int64)


class _Rounded(NamedTuple):
    stored: TensorView
    scale: TensorView
    zero_point: TensorView


class HybridLowering(NamedTuple):
    plain: IntegerLowering

    def fully_connected(self, op: ops.FullyConnected) -> TensorView:
        weight, scales = self._weights(op.weight)
        x = self.plain.floats(op.x)
        rows = self.plain.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
        rounded = self._rounded(rows, [1], isinstance(op, ops.HybridFullyConnected) and op.asymmetric)
        sums = self.plain.int8_matmul(rounded.stored, rounded.zero_point, weight.T, _NO_ZERO_POINT)
        return self.plain.reshape(self._real(sums, rounded, scales, op.bias), op.output.dims)

    def convolution(self, op: ops.Conv) -> TensorView:
        """Each sample is rounded as a whole: evenly about zero only in a plain Conv with one scale."""
        weight, scales = self._weights(op.weight)
        x = channels_last(op, self.plain.floats(op.x))
        asymmetric = len(np.unique(scales)) > 1 or op.groups > 1 or isinstance(op, ops.HybridDepthwiseConv2D)
        rounded = self._rounded(x, range(1, x.rank), asymmetric)
        axes = geometry(op, x, weight.shape[2:])
        sums = self.plain.int8_convolution(
            rounded.stored, rounded.zero_point, weight, _NO_ZERO_POINT, 0, axes, op.groups
        )
        is_depthwise = op.groups > 1 and weight.shape[1] == 1
        real = self._real(sums, rounded, scales, op.bias, scales_in_turn=asymmetric and not is_depthwise)
        return from_channels_last(op, real)

    def _weights(self, weight: Value) -> tuple[Array, Array]:
        scheme, data = weight.quantization, self.plain.constant(weight)
        is_by_output = scheme is not None and scheme.axis in (None, 0) and not scheme.block_size
        if scheme is None or not is_by_output or scheme.common_zero_point != 0 or not data.size:
            raise NoKernelError(
                "its C kernel takes weights that are symmetric, and quantized along the outputs"
            )
        return data, np.array(scheme.scale, FLOAT)

    def _real(
        self,
        sums: TensorView,
        rounded: _Rounded,
        scales: Array,
        bias: Value | None,
        *,
        scales_in_turn: bool = False,
    ) -> TensorView:
        """The sums times both scales, plus the bias. The order matters, since the next layer rounds this."""

        def scaled(total: Formula, row: Formula, column: Formula) -> Formula:
            if scales_in_turn:
                return apply(f.MUL, apply(f.MUL, cast(total, FLOAT), column), row)
            return apply(f.MUL, cast(total, FLOAT), apply(f.MUL, row, column))

        return self.plain.add_bias(
            self.plain.compute(scaled, sums, rounded.scale, TensorView.constant(scales)), bias
        )

    def _rounded(self, x: TensorView, axes: Collection[int], asymmetric: bool) -> _Rounded:
        compute = self.plain.compute
        low = compute(lambda least: clamp(least, None, 0), self.plain.reduce("REDUCE_MIN", x, axes))
        high = compute(lambda greatest: clamp(greatest, 0, None), self.plain.reduce("REDUCE_MAX", x, axes))
        if not asymmetric:
            reach = compute(lambda a, b: _unless_zero(apply(f.MAX, apply(f.NEG, a), b), 127), low, high)
            inverse = compute(lambda most: apply(f.DIV, 127, most), reach)
            stored = compute(lambda real, by: _nearest(apply(f.MUL, real, by)), x, inverse)
            return _Rounded(stored, compute(lambda most: apply(f.DIV, most, 127), reach), integers(0))

        def step(low: Formula, high: Formula) -> Formula:
            return _unless_zero(apply(f.DIV, apply(f.SUB, cast(high, DOUBLE), cast(low, DOUBLE)), 255), 1)

        def zero(low: Formula, high: Formula, step: Formula) -> Formula:
            """It is reckoned from the end that loses less precision."""
            below, above = (apply(f.DIV, cast(end, DOUBLE), step) for end in (low, high))
            from_low = apply(f.LESS, apply(f.SUB, 128, below), apply(f.ADD, 127, above), dtype=BOOL)
            return _nearest(
                apply(f.SELECT_SCALAR, from_low, apply(f.SUB, -128, below), apply(f.SUB, 127, above))
            )

        exact = compute(step, low, high)
        scale, zero_point = compute(lambda s: cast(s, FLOAT), exact), compute(zero, low, high, exact)
        inverse = compute(lambda s: apply(f.DIV, 1, s), scale)

        def store(real: Formula, by: Formula, zero_point: Formula) -> Formula:
            return quantized(apply(f.MUL, real, by), zero_point, INT8, ties_away=True)

        return _Rounded(compute(store, x, inverse, zero_point), scale, zero_point)


def _unless_zero(x: Formula, replacement: int) -> Formula:
    return apply(f.SELECT, apply(f.EQUAL, x, 0, dtype=BOOL), replacement, x)


def _nearest(x: Formula) -> Formula:
    return quantized(x, 0, INT8, ties_away=True)
