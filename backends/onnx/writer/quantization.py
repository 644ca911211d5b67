"""The steps between floats and stored integers. By now every other quantized op has them around it."""

from __future__ import annotations

import numpy as np

from mir import Operation, Quantization, ops
from mir.core.types import DType, finite_range
from mir.integer.stored import works_on_stored_integers
from mir.symbolic.dim import all_static

from .emitter import Emitter, Written
from .nodes import Tensor


def moves_stored_integers(op: Operation, in_qdq_model: bool) -> bool:
    """Whether it needs no QDQ form. Those that compare or join get it: engines lack some integer types."""
    is_indexing = isinstance(op, ops.Gather | ops.GatherND | ops.Tile)
    if not (op.is_strided_view or is_indexing) or not works_on_stored_integers(op):
        return False
    # On x86, ONNX Runtime fuses a layer only if its int8 neighbours are a Quantize and a Dequantize in a row.
    x = op.inputs[0]
    scheme = x.quantization
    is_int8 = scheme is not None and scheme.dtype == np.int8 and scheme.is_per_tensor and scheme.scale[0] > 0
    is_inside = (
        x.producer is not None and not isinstance(x.producer, ops.Constant) and not op.output.is_output
    )
    return not (in_qdq_model and is_int8 and is_inside)


class QuantizationRules(Emitter):
    def parameters(self, scheme: Quantization) -> list[Tensor]:
        """The scale and the zero point."""
        return [self.constant(scheme.scales, scheme.real_dtype), self.constant(scheme.zero_points)]

    def _note_storage(self, dtype: DType, x: Tensor) -> None:
        if dtype in (np.int16, np.uint16):
            self.require(21, "16-bit quantization")
        if dtype == np.int8 and x.array is None:
            self.prefer_before(21)  # from there on, ONNX Runtime's own rewrites can break int8 activations

    def visit_LinearQuantization(self, op: ops.LinearQuantization, x: Tensor, *parameters: Tensor) -> Tensor:
        is_quantize = isinstance(op, ops.Quantize)
        storage = (op.output if is_quantize else op.x).known_dtype
        if (scheme := op.static_quantization) is None:
            assert op.scale is not None
            axis, block_size, real = op.axis, op.block_size, op.scale.dtype
        elif storage.itemsize > 2 and (is_quantize or storage != np.int32 or scheme.common_zero_point != 0):
            return self._in_float_ops(op, scheme, x)
        else:
            axis, block_size, real = scheme.axis, scheme.block_size, scheme.real_dtype
            parameters = tuple(self.parameters(scheme))
            if block_size and not is_quantize and scheme.common_zero_point == 0:
                parameters = parameters[:1]
            if real != np.float32 and not is_quantize and op.output.dtype != real:
                parameters, real = (
                    (self.cast(parameters[0], np.float32), *parameters[1:]),
                    np.dtype(np.float32),
                )
        self._note_storage(storage, x)
        if block_size is not None:
            self.require(21, "quantization in blocks")
        if real != np.float32:
            self.require(19, "scales that are not float32")
        if is_quantize and op.x.dtype != real:
            self.require(23, "a scale of another dtype than its tensor")
        saturate = op.attributes.get("saturate") if storage.name.startswith("float8") else None
        y = self.node(
            f"{op.type_name}Linear", x, *parameters, axis=axis, block_size=block_size, saturate=saturate
        )
        return y if is_quantize or op.output.dtype == real else self.cast(y, op.output.known_dtype)

    def _in_float_ops(self, op: ops.LinearQuantization, scheme: Quantization, x: Tensor) -> Tensor:
        """For the wide integers that ONNX's ops lack, such as the int64 bias of an int16 layer."""
        shape = all_static(op.x.dims) if scheme.block_size else [1] * op.x.rank
        if shape is None:
            self.refuse(f"{scheme.dtype} in blocks of a tensor whose shape is not fixed")
        scales, zero_points = scheme.spread(shape)
        scale, offset = self.constant(scales, np.float32), self.constant(zero_points, np.float64)
        if isinstance(op, ops.Quantize):
            steps = self.cast(
                self.node("Round", self.node("Div", self.cast(x, np.float32), scale)), np.float64
            )
            low, high = (self.constant(end, np.float64) for end in finite_range(scheme.dtype))
            bounded = self.node("Max", self.node("Min", self.node("Add", steps, offset), high), low)
            return self.cast(bounded, scheme.dtype)
        if zero_points.any():
            x = self.node("Sub", self.cast(x, np.float64), offset)
        y = self.node("Mul", self.cast(x, np.float32), scale)
        return y if op.output.dtype == np.float32 else self.cast(y, op.output.known_dtype)

    def visit_DynamicQuantize(self, op: ops.DynamicQuantize, x: Tensor) -> Written:
        return self.nodes("DynamicQuantizeLinear", 3, x)

    def visit_IntegerMatMul(self, op: ops.IntegerMatMul, *operands: Tensor) -> Tensor:
        if op.a_zero_point.dims in ((), (1,)):
            return self.node("MatMulInteger", *operands)
        # ONNX Runtime takes no zero point for each row.
        a, b, a_zero, b_zero = (self.cast(operand, np.int32) for operand in operands)
        return self.node("MatMul", self.node("Sub", a, a_zero), self.node("Sub", b, b_zero))
