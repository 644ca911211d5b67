"""Layers of ONNX's quantized models. Their operands are bytes made wider, so the bytes are multiplied."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.value import Value

from ..ir import functions as f
from ..ir.formula import apply
from ..ir.views import FLOAT, INT8, INT32, UINT8, Array, DType, TensorView
from .builder import NoKernelError, known
from .elementwise import cast
from .integer import IntegerLowering, integers
from .layout import channels_last, from_channels_last
from .window import geometry


class _Bytes(NamedTuple):
    """Stands for (stored - zero_point) * scale. Weights may have the two for each output."""

    stored: TensorView
    zero_point: TensorView
    scale: Array = np.ones(1, FLOAT)


class QdqLowering(IntegerLowering):
    """Each op tries bytes first, and else takes its usual form."""

    def visit_Conv(self, op: ops.Conv) -> TensorView:
        with suppress(NoKernelError):
            is_real = op.x.dtype != INT32
            x = self._dequantized(op.x) if is_real else self._centred(op.x)
            weight = self._dequantized(op.weight, output_axis=0) if is_real else self._narrowed(op.weight)
            image, taps = channels_last(op, x.stored), known(weight.stored)
            axes = geometry(op, image, taps.shape[2:])
            zero_points = known(weight.zero_point).reshape(-1)
            sums = self.int8_convolution(image, x.zero_point, taps, zero_points, 0, axes, op.groups)
            if is_real:
                return from_channels_last(op, self.add_bias(self._real(sums, x, weight), op.bias))
            return from_channels_last(op, self.plus(sums, self.views[op.bias]) if op.bias else sums)
        return super().visit_Conv(op)

    def visit_MatMul(self, op: ops.MatMul) -> TensorView:
        with suppress(NoKernelError):
            return self._layer(op.a, op.b, output_axis=1)
        return super().visit_MatMul(op)

    def visit_FullyConnected(self, op: ops.FullyConnected) -> TensorView:
        with suppress(NoKernelError):
            return self.add_bias(self._layer(op.x, op.weight, output_axis=0), op.bias)
        return super().visit_FullyConnected(op)

    def _layer(self, rows: Value, matrix: Value, output_axis: int) -> TensorView:
        if matrix.rank != 2:
            raise NoKernelError("its weights are not one matrix")
        x, weight = self._dequantized(rows), self._dequantized(matrix, output_axis)
        columns = np.moveaxis(known(weight.stored), output_axis, 1)
        sums = self.int8_matmul(x.stored, x.zero_point, columns, known(weight.zero_point).reshape(-1))
        return self._real(sums, x, weight)

    def _real(self, sums: TensorView, x: _Bytes, weight: _Bytes) -> TensorView:
        scale = TensorView.constant(x.scale * weight.scale)
        return self.compute(lambda total, step: apply(f.MUL, cast(total, FLOAT), step), sums, scale)

    def _dequantized(self, value: Value, output_axis: int | None = None) -> _Bytes:
        op = value.producer
        if not isinstance(op, ops.Dequantize) or value.dtype != FLOAT or op.block_size:
            raise NoKernelError("its operands are not dequantized")
        if op.scale is None or op.zero_point is None:
            static = op.static_quantization
            if static is None or static.block_size or static.axis not in (None, output_axis):
                raise NoKernelError("its scales vary along the sums")
            return _Bytes(
                self._stored(op.x), integers(static.zero_points), static.scales.astype(FLOAT).reshape(-1)
            )
        zero_point = self.views[op.zero_point]
        if zero_point.size == 1:
            zero_point = self.reshape(zero_point, ())
        elif output_axis is None or op.axis != output_axis:
            raise NoKernelError("its scales vary along the sums")
        return _Bytes(self._stored(op.x), zero_point, self.constant(op.scale).reshape(-1))

    def _centred(self, value: Value) -> _Bytes:
        """Looks through a Cast to int32, and the Sub of a zero point that may follow it."""
        op, zero = value.producer, None
        if isinstance(op, ops.Sub) and op.b.dims == ():
            zero = op.b
            op = op.a.producer
        if not isinstance(op, ops.Cast):
            raise NoKernelError("its operands are not made of bytes")
        if zero is not None and not _fits(zero, op.x.known_dtype):
            raise NoKernelError("its zero point could not pad the bytes")
        return _Bytes(self._stored(op.x), integers(0) if zero is None else self.views[zero])

    def _narrowed(self, weight: Value) -> _Bytes:
        """Constant int32 weights as int8, with a zero point for each output that needs one."""
        wide = self.constant(weight).astype(np.int64)
        low, high = (
            extreme(wide, tuple(range(1, wide.ndim)), keepdims=True, initial=0)
            for extreme in (np.min, np.max)
        )
        if not wide.size or np.any(high - low > 255):
            raise NoKernelError("its weights are not bytes")
        zero_point = np.clip(0, -128 - low, 127 - high)
        return _Bytes(TensorView.constant((wide + zero_point).astype(INT8)), TensorView.constant(zero_point))

    def _stored(self, value: Value) -> TensorView:
        if value.dtype not in (INT8, UINT8) or value not in self.views or 0 in value.dims:
            raise NoKernelError("its operands are not made of bytes")
        return self.views[value]


def _fits(number: Value, dtype: DType) -> bool:
    if number.constant is not None:
        return bool(number.constant.astype(dtype) == number.constant)
    return isinstance(number.producer, ops.Cast) and number.producer.x.dtype == dtype
