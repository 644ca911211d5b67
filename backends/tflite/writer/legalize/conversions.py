"""Between floats and the quantized dtypes, and among those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array, DType, finite_range, is_float
from mir.core.value import Value
from mir.graph.quantized import dequantized, quantized, relabeled
from mir.importing.attributes import UnsupportedError
from mir.integer.fixed_point import scaling_of

from ..emit.tensors import with_shifted_zero_point
from ..kernels import FLOAT32, INT32, has_quantized_kernel
from .base import Legalizer, Replacement

INT8, UINT8, INT16 = (np.dtype(name) for name in ("int8", "uint8", "int16"))
ACTIVATION_DTYPES = (INT8, UINT8, INT16)


def equivalent(scheme: Quantization, dtype: DType) -> Quantization:
    """A quantization in a dtype that is as wide or wider, and has the same real numbers among its own."""
    if dtype == scheme.dtype:
        return scheme
    if dtype.itemsize == 1:
        return with_shifted_zero_point(scheme, dtype)
    return Quantization(dtype, scheme.scales / 128, 0)  # A byte is at most 255 steps from its zero point.


def _without_sigmoid_rescaling(x: Value) -> Value:
    """Skips the Requantize from LiteRT's steps of 1 / 256 after a Sigmoid to ONNX's of 1 / 255."""
    step = x.producer
    if (
        not isinstance(step, ops.Requantize)
        or not isinstance(step.x.producer, ops.Sigmoid)
        or x.dtype != step.x.dtype
    ):
        return x
    old, new = scaling_of(step.x), scaling_of(x)
    return (
        step.x if old.zero_point == new.zero_point and math.isclose(old.scale, new.scale, rel_tol=0.01) else x
    )


def _takes_scales(name: str, operands: Sequence[Quantization], result: Quantization) -> bool:
    """These kernels hold a multiplier in a fixed range, and LiteRT ends the process on one outside it."""
    coarsest = max(each.scale[0] for each in operands)
    if name in ("ADD", "SUB"):
        return 0 < 2 * coarsest < result.scale[0] * 2 ** (15 if result.dtype == INT16 else 20)
    if name == "HARD_SWISH":
        return coarsest < result.scale[0] * 128
    return coarsest > 2**-26 or name not in ("SOFTMAX", "LOG_SOFTMAX") or operands[0].dtype == INT16


class ConversionRules(Legalizer):
    def requantized(self, x: Value, scheme: Quantization) -> Value:
        return x if x.quantization == scheme else self.b.add(ops.Requantize(x, quantization=scheme))

    def in_dtype(self, x: Value, dtype: DType) -> Value:
        assert x.quantization is not None
        return self.requantized(x, equivalent(x.quantization, dtype))

    def kernel_dtype(
        self, name: str, schemes: Sequence[Quantization | None], at_least: DType = INT8
    ) -> DType | None:
        """The one dtype in which an operator takes such tensors, by preference that of the last."""
        known = [each for each in schemes if each and each.is_per_tensor and each.dtype in ACTIVATION_DTYPES]
        if len(known) < len(schemes) or any(each.dtype == INT16 and each.common_zero_point for each in known):
            return None
        is_wide = INT16 in (at_least, *(each.dtype for each in known))
        for dtype in (INT16,) if is_wide else (known[-1].dtype, INT8):
            if has_quantized_kernel(name, INT8 if dtype == UINT8 and self.target.prefers_int8 else dtype):
                return dtype
        return None

    def with_kernel(
        self,
        op: Operation,
        name: str,
        fixed: Callable[[DType], Quantization] | None = None,
        at_least: DType = INT8,
    ) -> Replacement:
        """The op with all its tensors in one dtype. `fixed` gives the only result that the kernel has."""
        result = op.output.quantization
        if (
            op.computes_in_floats
            and (operands := tuple(map(_without_sigmoid_rescaling, op.inputs))) != op.inputs
        ):
            return self.variant(op, *operands)
        schemes = [x.quantization for x in op.inputs] + ([] if isinstance(op, ops.Comparison) else [result])
        if (dtype := self.kernel_dtype(name, schemes, at_least)) is None:
            return self.in_floats(op)
        own = result and (equivalent(result, dtype) if fixed is None else fixed(dtype))
        if own and not _takes_scales(name, [equivalent(each, dtype) for each in schemes[:-1] if each], own):
            return self.in_floats(op)
        if own == result and all(x.dtype == dtype for x in op.inputs) and not op.computes_in_floats:
            return None
        y = self.variant(
            op, *(self.in_dtype(x, dtype) for x in op.inputs), quantization=own, arithmetic="litert"
        )
        return y if result is None else self.requantized(y, result)

    def visit_Requantize(self, op: ops.Requantize) -> Replacement:
        source, result = op.x.quantization, op.output.quantization
        assert result is not None
        if source is None or not (source.is_per_tensor and result.is_per_tensor):
            return self.in_floats(op)
        if self.target.held(source) == self.target.held(result):
            return None
        pair = source.dtype, self.target.held(result).dtype
        is_offset = pair == (INT16, INT16) and (source.common_zero_point or result.common_zero_point)
        is_known = pair[0] in (INT8, UINT8) and pair[1] in ACTIVATION_DTYPES
        is_known |= pair in ((INT16, INT8), (INT16, INT16), (INT16, INT32), (INT32, INT8), (INT32, INT16))
        if pair == (INT16, UINT8):
            return self.requantized(self.requantized(op.x, equivalent(result, INT8)), result)
        return None if is_known and not is_offset else self.in_floats(op)

    def _spread(self, op: ops.LinearQuantization, parameter: Value) -> Value:
        """A scale or a zero point as float32, shaped to broadcast against x."""
        b, parameter = self.b, self.b.cast(parameter, FLOAT32)
        if op.axis is None or not parameter.rank:
            return b.reshape(parameter, [])
        if not op.block_size:
            return b.along_axis(parameter, op.axis, op.x.rank)
        return b.gather(
            parameter, b.binary(ops.FloorDiv, b.arange(0, b.size(op.x, op.axis)), op.block_size), op.axis
        )

    def _with_operands(self, op: ops.LinearQuantization, scheme: Quantization, x: Value) -> Value:
        parameters = self.b.constant(scheme.scales), self.b.constant(scheme.zero_points)
        changes = {"axis": scheme.axis, "block_size": scheme.block_size, "quantization": None}
        if isinstance(op, ops.Dequantize):
            changes["dtype"] = None
        return self.b.add(op.copy_with_inputs([x, *parameters], **changes))

    def visit_Quantize(self, op: ops.Quantize) -> Replacement:
        b, scheme, dtype = self.b, op.static_quantization, op.output.known_dtype
        if scheme is not None:
            if scheme.dtype in ACTIVATION_DTYPES and not scheme.block_size:
                return None if op.x.dtype == FLOAT32 else quantized(b, b.cast(op.x, FLOAT32), scheme)
            return relabeled(b, self._with_operands(op, scheme, op.x), scheme)
        if is_float(dtype) or op.scale is None or op.zero_point is None:
            raise UnsupportedError(f"TFLite cannot quantize to {dtype.name}")
        steps = b.divide(b.cast(op.x, FLOAT32), self._spread(op, op.scale))
        if op.rounding == "half_even":
            steps = b.add(ops.Round(steps))
        else:
            steps = b.times(b.add(ops.Sign(steps)), b.add(ops.Floor(b.plus(b.add(ops.Abs(steps)), 0.5))))
        low, high = finite_range(dtype)
        stored = b.add(ops.Clip(b.plus(steps, self._spread(op, op.zero_point)), min=low, max=high))
        return relabeled(b, b.cast(stored, dtype), op.quantization)

    def visit_Dequantize(self, op: ops.Dequantize) -> Replacement:
        b, scheme, dtype = self.b, op.static_quantization, op.output.known_dtype
        if scheme is None:
            assert op.scale is not None and op.zero_point is not None
            steps = b.minus(b.cast(relabeled(b, op.x, None), FLOAT32), self._spread(op, op.zero_point))
            return b.cast(b.times(steps, self._spread(op, op.scale)), dtype)
        is_symmetric = scheme.is_per_tensor and scheme.common_zero_point == 0
        is_native = scheme.dtype in (INT8, UINT8) or (scheme.dtype == INT16 and is_symmetric)
        if not isinstance(op.x.producer, ops.Constant):
            if is_native and not scheme.block_size:
                return None
            return b.cast(self._with_operands(op, scheme, relabeled(b, op.x, None)), dtype)
        if not scheme.block_size and (is_native or scheme.dtype.name == "int4"):
            return None
        stored = op.x.producer.value
        if scheme.dtype.itemsize > 1:
            return b.constant(scheme.dequantize(stored, dtype))
        return b.cast(self._weights_as_floats(stored, scheme), dtype)

    def _weights_as_floats(self, stored: Array, scheme: Quantization) -> Value:
        """DEQUANTIZE takes no blocks, so each block becomes a row with a scale of its own."""
        b, (low, high) = self.b, finite_range(scheme.dtype)
        dtype, shift = np.dtype("int4") if high - low < 16 else INT8, (high + 1) // 2 if low == 0 else 0
        signed, points = (
            (each.astype(np.int16) - shift).astype(dtype) for each in (stored, scheme.zero_points)
        )
        if scheme.block_size is None or scheme.axis is None:
            return dequantized(
                b, b.constant(signed, quantization=Quantization(dtype, scheme.scales, points, scheme.axis))
            )
        signed, points, scales = (
            np.moveaxis(each, scheme.axis, -1) for each in (signed, points, scheme.scales)
        )
        length = signed.shape[-1]
        padded = math.ceil(length / scheme.block_size) * scheme.block_size
        rows = np.pad(signed, [(0, 0)] * (signed.ndim - 1) + [(0, padded - length)]).reshape(
            -1, scheme.block_size
        )
        scales = scales.astype(FLOAT32).reshape(-1)
        reals = dequantized(
            b, b.constant(rows, quantization=Quantization(dtype, np.abs(scales), points.reshape(-1), 0))
        )
        if (scales < 0).any():
            reals = b.times(reals, b.constant(np.sign(scales)[:, None]))
        reals = b.reshape(reals, [*signed.shape[:-1], padded])
        return b.move_axis(b.slice(reals, -1, 0, length) if padded > length else reals, -1, scheme.axis)

    def visit_DynamicQuantize(self, op: ops.DynamicQuantize) -> Replacement:
        b = self.b
        low = b.add(ops.Clip(b.add(ops.ReduceMin(op.x, reduce_all=True)), max=0))
        high = b.add(ops.Relu(b.add(ops.ReduceMax(op.x, reduce_all=True))))
        scale = b.select(b.binary(ops.Equal, low, high), 1, b.divide(b.minus(high, low), 255))
        point = b.add(ops.Round(b.add(ops.Clip(b.divide(b.add(ops.Neg(low)), scale), min=0, max=255))))
        point = b.cast(point, UINT8)
        return [b.add(ops.Quantize(op.x, scale, point)), scale, point]
