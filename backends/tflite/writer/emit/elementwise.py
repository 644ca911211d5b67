"""Arithmetic, activations, conversions and reductions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.weights import loaded
from mir.importing.attributes import UnsupportedError
from mir.ops.activation import bounds_of

from ..kernels import FLOAT32, INT32, INT64
from ..model import Tensor
from .base import Emitter
from .tensors import constant

_OPERATORS: dict[type[Operation], str] = {
    ops.Abs: "ABS",
    ops.Add: "ADD",
    ops.And: "LOGICAL_AND",
    ops.Atan2: "ATAN2",
    ops.Ceil: "CEIL",
    ops.Div: "DIV",
    ops.Elu: "ELU",
    ops.Equal: "EQUAL",
    ops.Exp: "EXP",
    ops.Floor: "FLOOR",
    ops.FloorDiv: "FLOOR_DIV",
    ops.Gelu: "GELU",
    ops.Greater: "GREATER",
    ops.GreaterEqual: "GREATER_EQUAL",
    ops.HardSwish: "HARD_SWISH",
    ops.IntegerL2Normalize: "L2_NORMALIZATION",
    ops.IntegerSquaredDifference: "SQUARED_DIFFERENCE",
    ops.LeakyRelu: "LEAKY_RELU",
    ops.Less: "LESS",
    ops.LessEqual: "LESS_EQUAL",
    ops.Log: "LOG",
    ops.LogSoftmax: "LOG_SOFTMAX",
    ops.Max: "MAXIMUM",
    ops.Min: "MINIMUM",
    ops.Mod: "FLOOR_MOD",
    ops.Mul: "MUL",
    ops.Neg: "NEG",
    ops.Not: "LOGICAL_NOT",
    ops.Or: "LOGICAL_OR",
    ops.Pow: "POW",
    ops.PRelu: "PRELU",
    ops.ReduceMax: "REDUCE_MAX",
    ops.ReduceMean: "MEAN",
    ops.ReduceMin: "REDUCE_MIN",
    ops.ReduceProd: "REDUCE_PROD",
    ops.ReduceSum: "SUM",
    ops.Round: "ROUND",
    ops.Rsqrt: "RSQRT",
    ops.Sigmoid: "LOGISTIC",
    ops.Sign: "SIGN",
    ops.Softmax: "SOFTMAX",
    ops.Sqrt: "SQRT",
    ops.Sub: "SUB",
    ops.Tanh: "TANH",
    ops.Xor: "BITWISE_XOR",
}
# RELU_0_TO_1 is left out: XNNPACK and TFLite Micro lack it.
_CLIPS: dict[tuple[float | None, float | None], str] = {
    (0, None): "RELU",
    (0, 6): "RELU6",
    (-1, 1): "RELU_N1_TO_1",
}


def operator_for(op: Operation) -> str | None:
    """The operator that is this op under another name, if there is one."""
    if isinstance(op, ops.Relu | ops.Clip):
        return _CLIPS.get(bounds_of(op))
    if isinstance(op, ops.Trigonometric):
        return op.function.upper() if op.function in ("sin", "cos") else None
    return _OPERATORS.get(type(op))


class ElementwiseEmitter(Emitter):
    def direct(self, op: Operation, *operands: Tensor, **options: object) -> Tensor:
        """`operands` follow those of the op."""
        if (name := operator_for(op)) is None:
            raise UnsupportedError("TFLite has no operator for it")
        return self.apply(name, op, *op.inputs, *operands, **options)

    def visit_Add(self, op: ops.Add | ops.Sub) -> Tensor:
        # That option would choose a kernel which rounds the operands first.
        return self.direct(op, **({"pot_scale_int16": False} if op.a.dtype == np.int16 else {}))

    visit_Sub = visit_Add

    def visit_Mul(self, op: ops.Mul) -> Tensor:
        difference = self.tensors[op.a].made_by("SUB") if op.a is op.b and op.a.use_count == 2 else None
        if difference and op.a.dtype == FLOAT32 and not difference.options.get("fused_activation_function"):
            return self.b.add("SQUARED_DIFFERENCE", difference.inputs, self.result(op.output))
        return self.direct(op)

    def visit_Not(self, op: ops.Not) -> Tensor:
        if equality := self.tensors[op.x].made_by("EQUAL"):
            return self.b.add("NOT_EQUAL", equality.inputs, self.result(op.output))
        return self.direct(op)

    def visit_LeakyRelu(self, op: ops.LeakyRelu) -> Tensor:
        return self.direct(op, alpha=op.alpha)

    def visit_Gelu(self, op: ops.Gelu) -> Tensor:
        return self.direct(op, approximate=op.approximate)

    def visit_Select(self, op: ops.Select) -> Tensor:
        return self.apply("SELECT_V2", op, self.read(op.condition), op.if_true, op.if_false)

    # Conversions

    def visit_Cast(self, op: ops.Cast) -> Tensor:
        x = self.tensors[op.x]
        if is_float(op.dtype) and op.dtype.itemsize < 4:
            return self.b.converted(x, op.dtype)  # It must round, though float32 is to hold the result.
        if op.x.dtype == INT32 and op.dtype == INT64:
            return x  # Whatever needs it wide converts it.
        return self.b.converted(x, self.held_dtype(op.output))

    def visit_Bitcast(self, op: ops.Bitcast) -> Tensor:
        x, scheme = self.exact(op.x), op.output.quantization
        if x.data is not None:
            return replace(x, dtype=op.dtype, quantization=scheme, data=loaded(x.data).view(op.dtype))
        if op.dtype != x.dtype:
            is_wrapping = op.dtype.kind in "iu" and op.x.known_dtype.kind in "iu"
            return self.b.add("CAST" if is_wrapping else "BITCAST", [x], Tensor(op.dtype, x.shape, scheme))
        if x.producer is None or x.producer.name != "CAST" or op.x.use_count > 1:
            return self.b.copy(x, scheme)
        return self.b.add("CAST", x.producer.inputs, Tensor(op.dtype, x.shape, scheme))

    def visit_Quantize(self, op: ops.Quantize | ops.Requantize) -> Tensor:
        x, result = self.read(op.x), self.result(op.output)
        return x if x.quantization == result.quantization else self.b.add("QUANTIZE", [x], result)

    visit_Requantize = visit_Quantize

    def visit_Dequantize(self, op: ops.Dequantize) -> Tensor:
        return self.b.add("DEQUANTIZE", [self.read(op.x)], self.result(op.output))

    # Reductions

    def visit_Reduce(self, op: ops.Reduce) -> Tensor:
        axes = constant(sorted(op.reduced_axes(op.x.rank)))
        if op.x.dtype == np.bool_ and isinstance(op, ops.ReduceMax | ops.ReduceMin):
            name = "REDUCE_ANY" if isinstance(op, ops.ReduceMax) else "REDUCE_ALL"
            return self.apply(name, op, op.x, axes, keep_dims=op.keep_dims)
        return self.direct(op, axes, keep_dims=op.keep_dims)

    def visit_ArgReduce(self, op: ops.ArgReduce) -> Tensor:
        name = "ARG_MAX" if isinstance(op, ops.ArgMax) else "ARG_MIN"
        x = self.b.converted(self.read(op.x), self.working_dtype(name, [op.x]))
        return self.b.add(name, [x, constant([op.axis])], self.result(op.output, INT32), output_type=2)

    def visit_TopK(self, op: ops.TopK) -> list[Tensor]:
        x = self.b.converted(self.read(op.x), self.working_dtype("TOPK_V2", [op.x]))
        results = [self.result(op.output, x.dtype), self.result(op.outputs[1], INT32)]
        self.b.add_all("TOPK_V2", [x, self.b.reshaped(self.int32(op.k), (), None)], results)
        return results

    def visit_Cumulative(self, op: ops.Cumulative) -> Tensor:
        return self.apply("CUMSUM", op, op.x, constant(op.axis), exclusive=op.exclusive, reverse=op.reverse)

    def visit_Softmax(self, op: ops.Softmax) -> Tensor:
        return self.direct(op, beta=1.0)
