"""Convolutions of 8-bit integers whose zero points a run computes, which the importer spells out in int32."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir import Value, ops
from mir.core.types import DType, is_float
from mir.passes.constants import computed
from mir.passes.matching import made_by, same_shape
from mir.symbolic.dim import Size, all_static

from .convolution import ConvolutionRules
from .nodes import Tensor
from .quantization import QuantizationRules

_BYTES = (np.int8, np.uint8)


class _Bytes(NamedTuple):
    """A tensor in 8 bits, less its zero point."""

    stored: Tensor
    zero_point: Tensor
    dtype: DType
    is_single: bool = True
    """Whether a zero point that is no constant is one number."""


class IntegerRules(QuantizationRules, ConvolutionRules):
    def visit_Conv(self, op: ops.Conv, x: Tensor, *parameters: Tensor) -> Tensor:
        if is_float(op.x.known_dtype):
            return super().visit_Conv(op, x, *parameters)
        if (operands := self._as_bytes(op)) is None:
            self.refuse("an integer convolution, but of 8-bit tensors less their zero points")
        image, weight = operands
        x, attributes = self.convolution_input(op, image.stored, image.zero_point)
        zeros, shape = weight.zero_point.array, all_static(op.weight.dims)
        if shape is None or (weight.is_single if zeros is None else zeros.size == 1):
            y = self.node("ConvInteger", x, weight.stored, image.zero_point, weight.zero_point, **attributes)
        else:  # ONNX Runtime takes one zero point, so each channel's is multiplied by the sums of its windows
            y, sums = (
                self.node("ConvInteger", x, taps, image.zero_point, **attributes)
                for taps in (weight.stored, self.constant(np.ones(shape, weight.dtype)))
            )
            offsets = self.unsqueeze(self.cast(weight.zero_point, np.int32), range(1, op.spatial_rank + 1))
            y = self.node("Sub", y, self.node("Mul", sums, offsets))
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
        return _Bytes(
            stored, narrow if zero.rank == len(shape) else self.reshape(narrow, shape), dtype, is_single
        )
