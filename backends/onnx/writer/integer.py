"""Convolutions and products of 8-bit integers, which the importer spells out in int32."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir import Value, ops
from mir.core.types import Array, DType, is_float
from mir.passes.constants import computed
from mir.passes.matching import made_by, made_only_for_this_use, same_shape, single_number
from mir.symbolic.dim import Size

from .convolution import ConvolutionRules
from .nodes import Tensor
from .quantization import QuantizationRules

_BYTES = (np.int8, np.uint8)


class _Bytes(NamedTuple):
    """A tensor in 8 bits, less its zero point."""

    stored: Tensor
    zero_point: Tensor
    dtype: DType


class IntegerRules(QuantizationRules, ConvolutionRules):
    def visit_Conv(self, op: ops.Conv, x: Tensor, *parameters: Tensor) -> Tensor:
        if is_float(self.dtype_of(op.x)):
            return super().visit_Conv(op, x, *parameters)
        if (operands := self._as_bytes(op)) is None:
            self.refuse("an integer convolution, but of 8-bit tensors less their zero points")
        image, weight = operands
        x, attributes = self.convolution_input(op, image.stored, image.zero_point)
        y = self.node("ConvInteger", x, weight.stored, image.zero_point, weight.zero_point, **attributes)
        return self.from_channels_first(
            op, y if op.bias is None else self.add_along_channels(op, y, parameters[1])
        )

    def _as_bytes(self, op: ops.Conv) -> tuple[_Bytes, _Bytes] | None:
        if (x := self._uncentred(op.x, 1)) is None:
            return None
        weight = self._uncentred(op.weight, op.weight.dims[0]) or self._narrowed(op.weight, x.dtype)
        return None if weight is None else (x, weight)

    def _narrowed(self, value: Value, dtype: DType) -> _Bytes | None:
        """A folded weight in 8 bits again, with one zero point if that serves every channel."""
        if (array := value.constant) is None or array.dtype != np.int32:
            return None
        limits = np.iinfo(dtype)
        for axes in (None, tuple(range(1, array.ndim))):
            low, high = array.min(axes, keepdims=True, initial=0), array.max(axes, keepdims=True, initial=0)
            if np.all(high.astype(np.int64) - low <= limits.max - limits.min):
                zero = np.clip(0, limits.min - low, limits.max - high)
                stored = Tensor(value.name, (array + zero).astype(dtype))
                return _Bytes(stored, self.constant(zero.squeeze(), dtype), dtype)
        return None

    def _uncentred(self, value: Value, channels: Size) -> _Bytes | None:
        if (transpose := made_by(value, ops.Transpose)) is not None:  # one that was sunk to here
            inner = self._uncentred(transpose.x, 1)
            return inner and inner._replace(stored=self.transpose(inner.stored, transpose.permutation))
        difference = made_by(value, ops.Sub)
        cast = made_by(value if difference is None else difference.a, ops.Cast)
        if (
            cast is None
            or cast.x.dtype not in _BYTES
            or cast.dtype != np.int32
            or not same_shape(cast.x, value)
        ):
            return None
        stored, dtype = self.tensors[cast.x], cast.x.known_dtype
        if difference is None:
            return _Bytes(stored, self.constant(0, dtype), dtype)
        zero = difference.b
        is_single = all(size == 1 for size in zero.dims)
        if not is_single and zero.dims != (channels, *[1] * (value.rank - 1)):
            return None
        if (array := computed(zero)) is not None:
            zeros = array.flat[0] if len(np.unique(array)) == 1 else array.reshape(-1)
            fits = np.array_equal(array.astype(dtype), array)
            return _Bytes(stored, self.constant(zeros, dtype), dtype) if fits else None
        shape = [] if is_single else [-1]
        if (view := made_by(zero, ops.View)) is not None:
            zero = view.x
        if (zero_cast := made_by(zero, ops.Cast)) is None or zero_cast.x.dtype != dtype:
            return None
        narrow = self.tensors[zero_cast.x]
        return _Bytes(stored, narrow if zero.rank == len(shape) else self.reshape(narrow, shape), dtype)

    def visit_Quantize(self, op: ops.Quantize, x: Tensor, *parameters: Tensor) -> Tensor:
        """Integer sums that are only scaled and rounded are one QLinearConv or QLinearMatMul."""
        y, product = None, made_only_for_this_use(op.x, ops.Mul)
        cast = None if product is None else made_only_for_this_use(product.a, ops.Cast)
        if product is not None and cast is not None and _only_rounds(op) and same_shape(cast.x, op.x):
            factors = computed(product.b) if cast.x.dtype == np.int32 and cast.x.use_count == 1 else None
            y = None if factors is None else self.requantized(cast.x, factors, op, parameters[1])
        return y or self.visit_LinearQuantization(op, x, *parameters)

    def requantized(self, sums: Value, factors: Array, op: ops.Quantize, zero_point: Tensor) -> Tensor | None:
        layer, one = sums.producer, self.constant(1, np.float32)
        if isinstance(layer, ops.Conv) and layer.data_format == "NCHW" and (found := self._as_bytes(layer)):
            (stored, x_zero, dtype), (weight, weight_zero, _) = found
            x, attributes = self.convolution_input(layer, stored, x_zero)
            op_type, axis = "QLinearConv", 1
            bias = None if layer.bias is None else self.tensors[layer.bias]
        elif isinstance(layer, ops.IntegerMatMul) and layer.a_zero_point.dims == () and layer.b.rank > 1:
            x, weight, x_zero, weight_zero = (self.tensors[operand] for operand in layer.inputs)
            op_type, attributes, bias, axis, dtype = "QLinearMatMul", {}, None, -1, layer.a.known_dtype
            if factors.size > 1 and layer.b.rank > 2:
                return None
        else:
            return None
        zeros = weight_zero.array
        along_channels = ((1,) * (sums.rank - factors.ndim) + factors.shape)[axis] == factors.size
        if dtype != op.output.dtype or not along_channels or zeros is None or len(np.unique(zeros)) != 1:
            return None  # ONNX Runtime takes one dtype in and out, and one zero point for the weight
        shape = () if factors.size == 1 else (factors.size,)
        weight_scale = self.constant(factors.reshape(shape))
        weight_zero = self.constant(np.full(shape, zeros.flat[0]))
        return self.node(
            op_type, x, one, x_zero, weight, weight_scale, weight_zero, one, zero_point, bias, **attributes
        )


def _only_rounds(op: ops.Quantize) -> bool:
    is_plain = op.x.dtype == np.float32 and op.output.dtype in _BYTES and op.rounding == "half_even"
    return is_plain and op.scale is not None and op.scale.dims == () and single_number(op.scale) == 1
