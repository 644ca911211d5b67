"""Between real numbers and the narrow types that stand for them."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import DType, TensorType, is_float
from mir.core.value import Value
from mir.shapes.linear import LinearRules
from mir.shapes.rules import Types, replaced
from mir.symbolic.dim import ceil_div

_UINT8 = np.dtype(np.uint8)


def real_dtype_of(op: Operation) -> DType:
    """What an op that computes in floats dequantizes to: a float first operand's dtype, else the scales'."""
    for value in op.inputs:
        if value.quantization is not None:
            return value.quantization.real_dtype
        if value is op.inputs[0] and value.dtype is not None and is_float(value.dtype):
            return value.dtype
    return np.dtype(np.float32)


def on_real_operands(op: Operation) -> Operation:
    """A stand-in for shape rules, outside the graph, whose quantized operands are floats."""

    def real(value: Value) -> Value:
        stand_in = Value(value.graph, replace(value.type, dtype=real_dtype_of(op), quantization=None), None)
        stand_in._name = value.name
        return stand_in

    twin = copy.copy(op)
    twin._inputs = [value if value.quantization is None else real(value) for value in op.inputs]
    return twin


def with_quantizations(op: Operation, types: list[TensorType]) -> list[TensorType]:
    """The inferred types, with the quantizations that the op gives its results."""
    if len(op.quantizations) > len(types):
        op.reject(f"has {len(types)} results, but was given {len(op.quantizations)} quantizations.")
    for index, quantization in enumerate(op.quantizations):
        if quantization is not None:
            types[index] = TensorType(quantization.dtype, types[index].shape, quantization)
            types[index].check_quantization()
    return types


class QuantizationRules(LinearRules):
    def visit_Quantize(self, op: ops.Quantize) -> Types:
        self._check_parameters(op)
        return [TensorType(None if op.zero_point is None else op.zero_point.dtype, op.x.shape)]

    def visit_Dequantize(self, op: ops.Dequantize) -> Types:
        self._check_parameters(op)
        if op.scale is not None:
            dtype = op.scale.dtype
        elif op.x.quantization is not None:
            dtype = op.x.quantization.real_dtype
        elif op.x.dtype is None:  # the input of a subgraph that has no type yet
            dtype = None
        else:
            self.refuse("its operand has no quantization. Give it a scale and a zero point")
        return [TensorType(dtype if op.dtype is None else op.dtype, op.x.shape)]

    def _check_parameters(self, op: ops.LinearQuantization) -> None:
        if op.block_size is not None and (op.block_size < 1 or op.axis is None):
            self.refuse("blocks need an axis, and a size of 1 or more")
        for parameter in op.inputs[1:]:
            if op.axis is None:
                self.require_single(parameter)
            elif op.x.shape is not None and parameter.shape not in ((), (1,)):
                dims = self.check_axes(op.x, op.axis)
                if op.block_size is None:
                    self.expect(parameter, dims[op.axis])
                else:
                    blocks = ceil_div(dims[op.axis], op.block_size)
                    self.expect(parameter, *replaced(dims, op.axis, blocks))

    def visit_Requantize(self, op: ops.Requantize) -> Types:
        return [TensorType(op.x.dtype, op.x.shape)]

    def visit_DynamicQuantize(self, op: ops.DynamicQuantize) -> Types:
        return [TensorType(_UINT8, op.x.shape), TensorType(op.x.dtype, ()), TensorType(_UINT8, ())]

    def visit_IntegerMatMul(self, op: ops.IntegerMatMul) -> Types:
        is_ranked = op.a.shape is not None and op.b.shape is not None
        return [TensorType(np.dtype(np.int32), self.product_shape(op.a, op.b) if is_ranked else None)]
