"""Arithmetic, logic and activations."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.types import is_float, is_integer
from mir.passes.matching import is_quantized, made_only_for_this_use

from .emitter import Emitter, element_type
from .nodes import Tensor

_RENAMED = {"LessEqual": "LessOrEqual", "GreaterEqual": "GreaterOrEqual", "Select": "Where"}


class ElementwiseRules(Emitter):
    def visit_Elementwise(self, op: ops.Elementwise, *operands: Tensor) -> Tensor:
        """Most have an ONNX op of the same name, with the same attributes."""
        return self.node(_RENAMED.get(op.type_name, op.type_name), *operands, **op.attributes)

    def visit_Rsqrt(self, op: ops.Rsqrt, x: Tensor) -> Tensor:
        return self.node("Reciprocal", self.node("Sqrt", x))

    def visit_Expm1(self, op: ops.Expm1, x: Tensor) -> Tensor:
        # tanh(x / 2) * (exp(x) + 1) keeps the digits that exp(x) - 1 loses near 0.
        half = self.node("Tanh", self.node("Mul", x, self.number(0.5, op)))
        return self.node("Mul", half, self.node("Add", self.node("Exp", x), self.number(1, op)))

    def visit_Log1p(self, op: ops.Log1p, x: Tensor) -> Tensor:
        # Near 0, two terms of the series are exact to float32, where 1 + x has lost most of x.
        one = self.number(1, op)
        series = self.node("Mul", x, self.node("Sub", one, self.node("Mul", x, self.number(0.5, op))))
        is_small = self.node("Less", self.node("Abs", x), self.number(3e-3, op))
        return self.node("Where", is_small, series, self.node("Log", self.node("Add", x, one)))

    def visit_Trigonometric(self, op: ops.Trigonometric, x: Tensor) -> Tensor:
        return self.node(op.function.capitalize(), x)

    def visit_Cast(self, op: ops.Cast, x: Tensor) -> Tensor:
        saturate = int(op.saturate) if op.dtype.name.startswith("float8") else None
        return self.node("Cast", x, to=element_type(op.dtype), saturate=saturate)

    def _logical(self, op: ops.Elementwise, *operands: Tensor) -> Tensor:
        if op.inputs[0].known_dtype == np.bool_:
            return self.node(op.type_name, *operands)
        self.require(18, "bitwise logic")
        return self.node(f"Bitwise{op.type_name}", *operands)

    visit_Not = visit_And = visit_Or = visit_Xor = _logical

    def visit_Shift(self, op: ops.Shift, a: Tensor, b: Tensor) -> Tensor:
        dtype = op.a.known_dtype
        if dtype.kind == "u":
            return self.node("BitShift", a, b, direction=op.direction.upper())
        places = self.cast(b, np.uint64)
        if op.direction == "right":
            places = self.node("Min", places, self.constant(62, np.uint64))
        factor = self.cast(
            self.node("BitShift", self.constant(1, np.uint64), places, direction="LEFT"),
            np.int64,
        )
        wide = self.cast(a, np.int64)
        shifted = (
            self.node("Mul", wide, factor) if op.direction == "left" else self._floor_divide(wide, factor)
        )
        return self.cast(shifted, dtype)

    def visit_FloorDiv(self, op: ops.FloorDiv, a: Tensor, b: Tensor) -> Tensor:
        dtype = self.dtype_of(op.a)
        if dtype.kind == "u":
            return self.node("Div", a, b)
        if dtype == np.int64:
            return self._floor_divide(a, b)
        if not is_float(dtype):  # the multiple of b below a may not fit the dtype
            return self.cast(self._floor_divide(self.cast(a, np.int64), self.cast(b, np.int64)), dtype)
        # floor(a / b) is one too many where the quotient rounds up to a whole number, as 1 / 0.1 does.
        remainder = self.node("Mod", a, b, fmod=1)
        truncated = self.node("Round", self.node("Div", self.node("Sub", a, remainder), b))
        floored = self.node("Sub", truncated, self.cast(self._are_opposed(remainder, b, op), dtype))
        return self.node("Where", self.node("Equal", b, self.number(0, op)), self.node("Div", a, b), floored)

    def _are_opposed(self, a: Tensor, b: Tensor, op: ops.Binary) -> Tensor:
        signs = self.node("Mul", self.node("Sign", a), self.node("Sign", b))
        return self.node("Less", signs, self.number(0, op))

    def _floor_divide(self, a: Tensor, b: Tensor) -> Tensor:
        return self.node("Div", self.node("Sub", a, self.node("Mod", a, b)), b)

    def visit_Mod(self, op: ops.Mod, a: Tensor, b: Tensor) -> Tensor:
        if op.sign == "dividend" or not is_float(self.dtype_of(op.a)):
            return self.node("Mod", a, b, fmod=int(op.sign == "dividend"))
        remainder = self.node("Mod", a, b, fmod=1)
        is_opposed = self._are_opposed(remainder, b, op)
        return self.node("Where", is_opposed, self.node("Add", remainder, b), remainder)

    def visit_Atan2(self, op: ops.Atan2, y: Tensor, x: Tensor) -> Tensor:
        zero = self.number(0, op)

        def has_minus_sign(value: Tensor) -> Tensor:
            # The reciprocal tells -0.0 from 0.0.
            return self.node("Less", self.node("Add", value, self.node("Reciprocal", value)), zero)

        at_origin = self.node("And", self.node("Equal", x, zero), self.node("Equal", y, zero))
        angle = self.node("Where", at_origin, zero, self.node("Atan", self.node("Div", y, x)))
        half_turn = self.node("Where", has_minus_sign(y), self.number(-math.pi, op), self.number(math.pi, op))
        return self.node("Where", has_minus_sign(x), self.node("Add", angle, half_turn), angle)

    def visit_Select(self, op: ops.Select, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if op.output.dtype != np.bool_:
            return self.node("Where", condition, a, b)
        # ONNX Runtime has no Where for booleans.
        otherwise = self.node("And", self.node("Not", condition), b)
        return self.node("Or", self.node("And", condition, a), otherwise)

    def _arithmetic(self, op: ops.Binary, a: Tensor, b: Tensor) -> Tensor:
        dtype = op.a.dtype if op.a.quantization is None else None
        if dtype == np.bool_:
            return self.node("Or" if isinstance(op, ops.Add | ops.Max) else "And", a, b)
        if dtype is not None and is_integer(dtype) and dtype.itemsize < 4:
            self.since(14)  # before it, they are widened
        return self.node(op.type_name, a, b)

    visit_Add = visit_Sub = visit_Div = visit_Max = visit_Min = _arithmetic

    def visit_Mul(self, op: ops.Mul, a: Tensor, b: Tensor) -> Tensor:
        for x, gate, tensor in ((op.a, op.b, a), (op.b, op.a, b)):
            tanh = made_only_for_this_use(gate, ops.Tanh)
            softplus = None if tanh is None else made_only_for_this_use(tanh.x, ops.Softplus)
            if softplus is not None and softplus.x is x and not is_quantized(op) and self.since(18):
                return self.node("Mish", tensor)
        return self._arithmetic(op, a, b)

    def visit_Relu(self, op: ops.Relu, x: Tensor) -> Tensor:
        if self.may_be_real(op.x):
            return self.node("Relu", x)
        return self.node("Max", x, self.number(0, op))

    def visit_Clip(self, op: ops.Clip, x: Tensor) -> Tensor:
        dtype = self.dtype_of(op.x)

        def bound(number: float | None) -> Tensor | None:
            if number is not None and is_integer(dtype):
                number = min(max(number, np.iinfo(dtype).min), np.iinfo(dtype).max)
            return None if number is None else self.number(number, op)

        return self.node("Clip", x, bound(op.min), bound(op.max))

    def visit_HardSwish(self, op: ops.HardSwish, x: Tensor) -> Tensor:
        if self.since(14):
            return self.node("HardSwish", x)
        return self.node("Mul", x, self.node("HardSigmoid", x, alpha=1 / 6, beta=0.5))

    def visit_Silu(self, op: ops.Silu, x: Tensor) -> Tensor:
        # Swish does not raise the default opset, since ONNX Runtime runs the two nodes faster.
        if self.opset >= 24:
            return self.node("Swish", x)
        return self.node("Mul", x, self.node("Sigmoid", x))

    def visit_Gelu(self, op: ops.Gelu, x: Tensor) -> Tensor:
        if self.since(20):
            return self.node("Gelu", x, approximate="tanh" if op.approximate else None)
        if op.approximate:
            cubic = self.node("Mul", self.node("Pow", x, self.number(3, op)), self.number(0.044715, op))
            inner = self.node("Mul", self.node("Add", x, cubic), self.number(math.sqrt(2 / math.pi), op))
            gate = self.node("Tanh", inner)
        else:
            gate = self.node("Erf", self.node("Div", x, self.number(math.sqrt(2), op)))
        doubled = self.node("Mul", x, self.node("Add", gate, self.number(1, op)))
        return self.node("Mul", doubled, self.number(0.5, op))

    def visit_PRelu(self, op: ops.PRelu, x: Tensor, slope: Tensor) -> Tensor:
        if self.may_be_real(op.a) and op.output.shape == op.a.shape:  # ONNX broadcasts only the slope
            return self.node("PRelu", x, slope)
        return self.node("Where", self.node("Less", x, self.number(0, op)), self.node("Mul", x, slope), x)
