"""ONNX's ConvInteger, whose zero point is computed during the run and so cannot be part of a type.

It is imported as an int32 Conv of widened bytes. This finds the bytes again.
"""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value

from ..ir.views import INT8, INT32, UINT8, Array, DType, TensorView
from .builder import NoKernelError
from .integer import IntegerLowering, integers
from .layout import channels_last, from_channels_last
from .window import geometry


class ConvIntegerLowering(IntegerLowering):
    def visit_Conv(self, op: ops.Conv) -> TensorView:
        if op.x.dtype != INT32:
            return super().visit_Conv(op)
        stored, zero_point = self._before_widening(op.x)
        weight, weight_zero_points = _narrowed(self.constant(op.weight))
        x = channels_last(op, stored)
        axes = geometry(op, x, weight.shape[2:])
        sums = self.int8_convolution(x, zero_point, weight, weight_zero_points, 0, axes, op.groups)
        return from_channels_last(op, self.plus(sums, self.views[op.bias]) if op.bias else sums)

    def _before_widening(self, value: Value) -> tuple[TensorView, TensorView]:
        """The bytes behind a Cast to int32, and the zero point that may then be subtracted."""
        op, zero = value.producer, None
        if isinstance(op, ops.Sub) and op.b.dims == ():
            zero = op.b
            op = op.a.producer
        if not isinstance(op, ops.Cast) or op.x.dtype not in (INT8, UINT8) or op.x not in self.views:
            raise NoKernelError("its operands are not made of bytes")
        if zero is not None and not _fits(zero, op.x.known_dtype):
            raise NoKernelError("its zero point could not pad the bytes")
        return self.views[op.x], integers(0) if zero is None else self.views[zero]


def _narrowed(weight: Array) -> tuple[Array, Array]:
    """int32 weights as int8, and the zero point of each output."""
    wide, inner = weight.astype(np.int64), tuple(range(1, weight.ndim))
    low, high = (extreme(wide, inner, keepdims=True, initial=0) for extreme in (np.min, np.max))
    if not wide.size or np.any(high - low > 255):
        raise NoKernelError("its weights are not bytes")
    zero_points = np.clip(0, -128 - low, 127 - high)
    return (wide + zero_points).astype(INT8), zero_points.reshape(-1)


def _fits(number: Value, dtype: DType) -> bool:
    if number.constant is not None:
        return bool(number.constant.astype(dtype) == number.constant)
    return isinstance(number.producer, ops.Cast) and number.producer.x.dtype == dtype
