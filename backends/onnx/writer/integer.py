"""Convolutions and products of 8-bit integers, which the importer spells out in int32."""

from __future__ import annotations

import numpy as np

from mir import Value, ops
from mir.core.types import Array, is_float
from mir.passes.matching import made_by, made_only_for_this_use, single_number, with_constant

from .nodes import Tensor
from .quantization import QuantizationRules
from .window import WindowRules

_BYTES = (np.int8, np.uint8)


class IntegerRules(QuantizationRules, WindowRules):
    def visit_Conv(self, op: ops.Conv, x: Tensor, *parameters: Tensor) -> Tensor:
        if is_float(self.dtype_of(op.x)):
            return super().visit_Conv(op, x, *parameters)
        if (operands := self._as_bytes(op)) is None:
            self.refuse("an integer convolution, but of 8-bit tensors less their zero points")
        x, x_zero, weight, weight_zero = operands
        x = self.to_channels_first(op, x)
        y = self.node("ConvInteger", x, weight, x_zero, weight_zero, **self._convolution_attributes(op))
        if op.bias is not None:
            y = self.node("Add", y, self.unsqueeze(parameters[1], range(1, op.x.rank - 1)))
        return self.from_channels_first(op, y)

    def _as_bytes(self, op: ops.Conv) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
        """x and the weight in 8 bits, each followed by its zero point."""
        x, weight = self._uncentred(op.x, 1), self._uncentred(op.weight, op.weight.dims[0])
        return None if x is None or weight is None else (*x, *weight)

    def _uncentred(self, value: Value, channels: object) -> tuple[Tensor, Tensor] | None:
        difference = made_by(value, ops.Sub)
        cast = made_by(value if difference is None else difference.a, ops.Cast)
        if cast is None or cast.x.dtype not in _BYTES or cast.dtype != np.int32 or cast.x.dims != value.dims:
            return None
        stored, dtype = self.tensors[cast.x], cast.x.known_dtype
        if difference is None:
            return stored, self.constant(0, dtype)
        zero = difference.b
        is_single = all(size == 1 for size in zero.dims)
        if not is_single and zero.dims != (channels, *[1] * (value.rank - 1)):
            return None
        shape = [] if is_single else [-1]
        if (array := zero.constant) is not None:
            fits = np.array_equal(array.astype(dtype), array)
            return (stored, self.constant(array.reshape(shape), dtype)) if fits else None
        if (view := made_by(zero, ops.View)) is not None:
            zero = view.x
        if (zero_cast := made_by(zero, ops.Cast)) is None or zero_cast.x.dtype != dtype:
            return None
        narrow = self.tensors[zero_cast.x]
        return stored, narrow if zero.rank == len(shape) else self.reshape(narrow, shape)

    def visit_Quantize(self, op: ops.Quantize, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        """Integer sums that are only scaled and rounded are one QLinearConv or QLinearMatMul."""
        product = made_only_for_this_use(op.x, ops.Mul)
        parts = None if product is None else with_constant(product)
        cast = None if parts is None else made_only_for_this_use(parts[0], ops.Cast)
        y = None
        if parts is not None and cast is not None and _only_rounds(op) and cast.x.use_count == 1:
            y = self._requantized(cast.x, parts[1], op, zero_point)
        return y or self.visit_LinearQuantization(op, x, scale, zero_point)

    def _requantized(
        self, sums: Value, factors: Array, op: ops.Quantize, zero_point: Tensor
    ) -> Tensor | None:
        layer, one = sums.producer, self.constant(1, np.float32)
        if sums.dims != op.x.dims:
            return None
        if isinstance(layer, ops.Conv) and layer.data_format == "NCHW" and (found := self._as_bytes(layer)):
            (x, x_zero, weight, weight_zero), axis = found, 1
            centred = made_by(layer.x, ops.Sub)
            source = made_by(layer.x if centred is None else centred.a, ops.Cast)
            stored = None if source is None else source.x.dtype
            op_type, attributes = "QLinearConv", self._convolution_attributes(layer)
            bias = None if layer.bias is None else self.tensors[layer.bias]
        elif isinstance(layer, ops.IntegerMatMul) and layer.a_zero_point.dims == () and layer.b.rank > 1:
            x, weight, x_zero, weight_zero = (self.tensors[operand] for operand in layer.inputs)
            op_type, attributes, bias, axis, stored = "QLinearMatMul", {}, None, sums.rank - 1, layer.a.dtype
            if factors.size > 1 and layer.b.rank > 2:
                return None
        else:
            return None
        zeros = weight_zero.array
        along_channels = ((1,) * (sums.rank - factors.ndim) + factors.shape)[axis] == factors.size
        if stored != op.zero_point.dtype or not along_channels or zeros is None or len(np.unique(zeros)) != 1:
            return None  # ONNX Runtime takes one dtype in and out, and one zero point for the weight
        shape = () if factors.size == 1 else (factors.size,)
        weight_scale = self.constant(factors.reshape(shape))
        weight_zero = self.constant(np.full(shape, zeros.flat[0]))
        return self.node(
            op_type, x, one, x_zero, weight, weight_scale, weight_zero, one, zero_point, bias, **attributes
        )


def _only_rounds(op: ops.Quantize) -> bool:
    is_plain = op.x.dtype == np.float32 and op.zero_point.dtype in _BYTES and op.rounding == "half_even"
    return is_plain and op.scale.dims == () and single_number(op.scale) == 1
