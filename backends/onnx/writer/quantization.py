"""Quantization ops, and QDQ form for the ops whose tensor types are quantized."""

from __future__ import annotations

import numpy as np

from mir import Operation, Quantization, ops
from mir.core.types import DType
from mir.passes.matching import is_quantized

from .emitter import Emitter, Written
from .nodes import Tensor

# These give the same on stored integers as on real numbers.
_ON_STORED_INTEGERS = (
    ops.Constant,
    ops.View,
    ops.Transpose,
    ops.Broadcast,
    ops.Tile,
    ops.Shape,
    ops.Slice,
    ops.Split,
    ops.Gather,
    ops.GatherND,
    ops.Cast,
    ops.Bitcast,
    ops.LinearQuantization,
    ops.ControlFlow,
    ops.Foreign,
)


def computes_on_real_numbers(op: Operation) -> bool:
    return is_quantized(op) and not isinstance(op, _ON_STORED_INTEGERS)


class QuantizationRules(Emitter):
    def dequantized(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        if quantization is None:
            return x
        if quantization.dtype == np.int64:  # the bias of an int16 layer, for which ONNX has no type
            return self.node("Mul", self.cast(x, np.float32), self._parameters(quantization)[0])
        self._note_storage(quantization.dtype, x)
        return self.node("DequantizeLinear", x, *self._parameters(quantization), axis=quantization.axis)

    def quantized(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        if quantization is None:
            return x
        if quantization.dtype.itemsize > 2:
            scale, _ = self._parameters(quantization)
            return self.cast(self.node("Round", self.node("Div", x, scale)), quantization.dtype)
        self._note_storage(quantization.dtype, x)
        return self.node("QuantizeLinear", x, *self._parameters(quantization), axis=quantization.axis)

    def _parameters(self, quantization: Quantization) -> tuple[Tensor, Tensor]:
        shape = () if quantization.axis is None else (-1,)
        return (
            self.constant(np.reshape(quantization.scale, shape), np.float32),
            self.constant(np.reshape(quantization.zero_point, shape), quantization.dtype),
        )

    def _note_storage(self, dtype: DType, x: Tensor) -> None:
        if dtype in (np.int16, np.uint16):
            self.require(21, "16-bit quantization")
        if dtype == np.int8 and x.array is None:
            self.prefer_before(21)  # from there on, ONNX Runtime's own rewrites can break int8 activations

    def visit_Requantize(self, op: ops.Requantize, x: Tensor) -> Tensor:
        return x  # the steps around every quantized op do it all

    def visit_LinearQuantization(self, op: ops.LinearQuantization, *operands: Tensor) -> Tensor:
        if op.scale is None or op.zero_point is None:
            step = self.quantized if isinstance(op, ops.Quantize) else self.dequantized
            return step(operands[0], op.static_quantization)
        storage = op.zero_point.known_dtype
        self._note_storage(storage, operands[0])
        if op.block_size is not None:
            self.require(21, "quantization in blocks")
        if op.scale.dtype != np.float32:
            self.require(19, "scales that are not float32")
        if isinstance(op, ops.Quantize) and op.x.dtype != op.scale.dtype:
            self.require(23, "a scale of another dtype than its tensor")
        saturate = op.attributes.get("saturate") if storage.name.startswith("float8") else None
        op_type = f"{op.type_name}Linear"
        return self.node(op_type, *operands, axis=op.axis, block_size=op.block_size, saturate=saturate)

    def visit_DynamicQuantize(self, op: ops.DynamicQuantize, x: Tensor) -> Written:
        return self.nodes("DynamicQuantizeLinear", 3, x)

    def visit_IntegerMatMul(self, op: ops.IntegerMatMul, *operands: Tensor) -> Tensor:
        if op.a_zero_point.dims in ((), (1,)):
            return self.node("MatMulInteger", *operands)
        # ONNX Runtime takes no zero point for each row.
        a, b, a_zero, b_zero = (self.cast(operand, np.int32) for operand in operands)
        return self.node("MatMul", self.node("Sub", a, a_zero), self.node("Sub", b, b_zero))
