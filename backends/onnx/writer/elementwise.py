"""Arithmetic, logic and activations."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.operation import declared_attributes
from mir.core.types import is_float, is_integer
from mir.passes.matching import made_only_for_this_use

from .emitter import Emitter, Written, element_type
from .node_types import NODE_TYPES, builtin_class, node_type
from .nodes import Tensor


class ElementwiseRules(Emitter):
    def visit_Elementwise(self, op: ops.Elementwise, *operands: Tensor) -> Written:
        """One that ONNX has takes the same attributes there."""
        if (op_class := builtin_class(op)) not in NODE_TYPES:
            return self.decomposed(op, *operands)
        attributes = {name: getattr(op, name) for name in declared_attributes(op_class)}
        return self.node(NODE_TYPES[op_class], *operands, **attributes)

    def visit_Trigonometric(self, op: ops.Trigonometric, x: Tensor) -> Tensor:
        return self.node(op.function.capitalize(), x)

    def visit_Cast(self, op: ops.Cast, x: Tensor) -> Tensor:
        saturate = int(op.saturate) if op.dtype.name.startswith("float8") else None
        return self.node("Cast", x, to=element_type(op.dtype), saturate=saturate)

    def _logical(self, op: ops.Elementwise, *operands: Tensor) -> Tensor:
        if op.inputs[0].known_dtype == np.bool_:
            return self.node(node_type(op), *operands)
        self.require(18, "bitwise logic")
        return self.node(f"Bitwise{node_type(op)}", *operands)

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
        if op.direction == "left":
            return self.cast(self.node("Mul", wide, factor), dtype)
        multiple = self.node("Sub", wide, self.node("Mod", wide, factor))  # so that Div rounds down
        return self.cast(self.node("Div", multiple, factor), dtype)

    def visit_Mod(self, op: ops.Mod, a: Tensor, b: Tensor) -> Tensor:
        if op.sign == "dividend" or not is_float(op.a.known_dtype):
            return self.node("Mod", a, b, fmod=int(op.sign == "dividend"))
        remainder = self.node("Mod", a, b, fmod=1)
        signs = self.node("Mul", self.node("Sign", remainder), self.node("Sign", b))
        is_opposed = self.node("Less", signs, self.number(0, op))
        return self.node("Where", is_opposed, self.node("Add", remainder, b), remainder)

    def visit_Select(self, op: ops.Select, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if op.output.dtype != np.bool_:
            return self.node("Where", condition, a, b)
        # ONNX Runtime has no Where for booleans.
        otherwise = self.node("And", self.node("Not", condition), b)
        return self.node("Or", self.node("And", condition, a), otherwise)

    def _arithmetic(self, op: ops.Binary, a: Tensor, b: Tensor) -> Tensor:
        dtype = op.a.dtype
        if dtype == np.bool_:
            return self.node("Or" if isinstance(op, ops.Add | ops.Max) else "And", a, b)
        if dtype is not None and is_integer(dtype) and dtype.itemsize < 4:
            self.since(14)  # before it, they are widened
        return self.node(node_type(op), a, b)

    visit_Add = visit_Sub = visit_Div = visit_Max = visit_Min = _arithmetic

    def visit_Mul(self, op: ops.Mul, a: Tensor, b: Tensor) -> Tensor:
        for x, gate, tensor in ((op.a, op.b, a), (op.b, op.a, b)):
            tanh = made_only_for_this_use(gate, ops.Tanh)
            softplus = None if tanh is None else made_only_for_this_use(tanh.x, ops.Softplus)
            if softplus is not None and softplus.x is x and self.since(18):
                return self.node("Mish", tensor)
        return self._arithmetic(op, a, b)

    def visit_Relu(self, op: ops.Relu, x: Tensor) -> Written:
        return self.node("Relu", x) if self.may_be_real(op.x) else self.decomposed(op, x)

    def visit_Clip(self, op: ops.Clip, x: Tensor) -> Tensor:
        dtype = op.x.known_dtype

        def bound(number: float | None) -> Tensor | None:
            if number is not None and is_integer(dtype):
                number = min(max(number, np.iinfo(dtype).min), np.iinfo(dtype).max)
            return None if number is None else self.number(number, op)

        return self.node("Clip", x, bound(op.min), bound(op.max))

    def visit_HardSwish(self, op: ops.HardSwish, x: Tensor) -> Written:
        return self.node("HardSwish", x) if self.since(14) else self.decomposed(op, x)

    def visit_Silu(self, op: ops.Silu, x: Tensor) -> Written:
        # Swish does not raise the default opset, since ONNX Runtime runs the two nodes faster,
        # and past opset 24 not at all.
        return self.node("Swish", x) if self.opset == 24 else self.decomposed(op, x)

    def visit_Gelu(self, op: ops.Gelu, x: Tensor) -> Written:
        if not self.since(20):
            return self.decomposed(op, x)
        return self.node("Gelu", x, approximate="tanh" if op.approximate else None)

    def visit_PRelu(self, op: ops.PRelu, x: Tensor, slope: Tensor) -> Written:
        is_native = self.may_be_real(op.a) and op.output.shape == op.a.shape  # ONNX broadcasts only the slope
        return self.node("PRelu", x, slope) if is_native else self.decomposed(op, x, slope)
