"""Elementwise ops: each is a formula, and fusion joins them."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.visitor import Visitor

from ..ir import functions as f
from ..ir.formula import Formula, Function, Literal, apply
from ..ir.views import BOOL, FLOAT, HALVES, INT8, INT16, INT32, UINT8, DType, TensorView
from .builder import Builder, NoKernelError

_ANY_TYPE: dict[type[Operation], Function] = {ops.And: f.AND, ops.Or: f.OR, ops.Xor: f.XOR}
_NUMBERS: dict[type[Operation], Function] = {ops.Add: f.ADD, ops.Sub: f.SUB, ops.Mul: f.MUL, ops.Neg: f.NEG}
_WRAPPING: dict[type[Operation], Function] = {
    ops.Add: f.wrapping("+"),
    ops.Sub: f.wrapping("-"),
    ops.Mul: f.wrapping("*"),
    ops.Neg: Function("({type})(0 - (uint64_t){0})"),
}
_COMPARISONS: dict[type[Operation], Function] = {
    ops.Equal: f.EQUAL,
    ops.Less: f.LESS,
    ops.LessEqual: f.LESS_EQUAL,
    ops.Greater: f.GREATER,
    ops.GreaterEqual: f.GREATER_EQUAL,
}
_FLOATS: dict[type[Operation], Function] = {
    ops.Abs: f.ABS,
    ops.Atan2: f.ATAN2,
    ops.Ceil: f.CEIL,
    ops.Div: f.DIV,
    ops.Erf: f.ERF,
    ops.Exp: f.EXP,
    ops.Expm1: f.EXPM1,
    ops.Floor: f.FLOOR,
    ops.Log: f.LOG,
    ops.Log1p: f.libm("log1p"),
    ops.Max: f.MAX,
    ops.Min: f.MIN,
    ops.Round: f.ROUND,
    ops.Sigmoid: f.SIGMOID,
    ops.Softplus: f.SOFTPLUS,
    ops.Sqrt: f.SQRT,
    ops.Tanh: f.TANH,
}
_SIGNED: dict[type[Operation], Function] = {
    ops.Abs: Function("{0} < 0 ? ({type})(0 - (uint64_t){0}) : {0}"),
    ops.Div: f.INTEGER_DIV,
    ops.FloorDiv: f.INTEGER_FLOOR_DIV,
    ops.Max: f.AT_LEAST,
    ops.Min: f.AT_MOST,
}
_BY_KIND = {
    "b": _ANY_TYPE,
    "u": _ANY_TYPE | _WRAPPING | {ops.Max: f.AT_LEAST, ops.Min: f.AT_MOST},
    "i": _ANY_TYPE | _WRAPPING | _SIGNED,
    "f": _NUMBERS | _FLOATS,
}


def _require(x: Formula, kinds: str) -> None:
    if x.dtype.kind not in kinds:
        raise NoKernelError(f"its C kernel does not take {x.dtype}")


def clamp(x: Formula, low: float | None, high: float | None) -> Formula:
    x = x if low is None else apply(f.AT_LEAST, x, low)
    return x if high is None else apply(f.AT_MOST, x, high)


def cast(x: Formula, dtype: DType) -> Formula:
    if x.dtype == dtype:
        return x
    if x.dtype in HALVES:
        return cast(apply(f.FROM_HALF[x.dtype.name], x, dtype=FLOAT), dtype)
    if dtype in HALVES:
        return apply(f.TO_HALF[dtype.name], cast(x, FLOAT), dtype=dtype)
    if dtype == BOOL:
        return apply(f.NONZERO, x, dtype=BOOL)
    if x.dtype in (INT8, UINT8, INT16, INT32) and dtype in (FLOAT, INT32):
        return apply(f.TO_FLOAT if dtype == FLOAT else f.SAME_NUMBER, x, dtype=dtype)
    return apply(f.FLAG_TO_FLOAT if (x.dtype, dtype) == (BOOL, FLOAT) else f.CAST, x, dtype=dtype)


class Formulas(Visitor[Formula]):
    """The formula of an op, given those of its operands."""

    def visit_Operation(self, op: Operation, *operands: Any) -> Formula:
        function = _BY_KIND[operands[0].dtype.kind].get(type(op))
        if function is None:
            raise NoKernelError(f"it has no C kernel for {operands[0].dtype}")
        return apply(function, *operands)

    def visit_Comparison(self, op: ops.Comparison, a: Formula, b: Formula) -> Formula:
        function = _COMPARISONS[type(op)]
        # True is -1 in a vector, which would turn the order of booleans around.
        return apply(Function(function.scalar) if a.dtype == BOOL else function, a, b, dtype=BOOL)

    def visit_Select(self, op: ops.Select, condition: Formula, a: Formula, b: Formula) -> Formula:
        return apply(f.SELECT if a.dtype == FLOAT else f.SELECT_SCALAR, condition, a, b)

    def visit_Not(self, op: ops.Not, x: Formula) -> Formula:
        _require(x, "biu")
        return apply(f.NOT if x.dtype == BOOL else f.INVERT, x)

    def visit_IsNaN(self, op: ops.IsNaN, x: Formula) -> Formula:
        _require(x, "f")
        return apply(f.IS_NAN, x, dtype=BOOL)

    def visit_Cast(self, op: ops.Cast, x: Formula) -> Formula:
        if x.dtype == np.float64 and op.dtype in HALVES:
            raise NoKernelError("by way of float32 it would round twice")
        if x.dtype in HALVES and op.dtype != x.dtype:
            x = cast(x, FLOAT)
        if x.dtype.kind == "f" and op.dtype.kind in "iu" and op.dtype.itemsize < 8:
            x = cast(x, np.dtype(np.int64))  # so that it wraps, as in the interpreter
        return cast(x, op.dtype)

    def visit_Sign(self, op: ops.Sign, x: Formula) -> Formula:
        _require(x, "fi")
        return apply(Function("{0} > 0 ? 1 : {0} < 0 ? -1 : {0}"), x)

    def visit_Trigonometric(self, op: ops.Trigonometric, x: Formula) -> Formula:
        _require(x, "f")
        return apply(f.WAVES.get(op.function) or f.libm(op.function), x)

    def visit_Mod(self, op: ops.Mod, a: Formula, b: Formula) -> Formula:
        _require(a, "fi")
        if a.dtype.kind == "f":
            return apply(f.FLOOR_MOD if op.sign == "divisor" else f.FMOD, a, b)
        return apply(f.INTEGER_FLOOR_MOD if op.sign == "divisor" else f.INTEGER_REST, a, b)

    def visit_Pow(self, op: ops.Pow, a: Formula, b: Formula) -> Formula:
        _require(a, "f")
        if isinstance(b, Literal) and b.value in (1, 2, 3, 4):
            power = a
            for _ in range(int(b.value) - 1):  # type: ignore[arg-type]
                power = apply(f.MUL, power, a)
            return power
        if isinstance(b, Literal) and b.value == 0.5:
            return apply(f.SQRT, a)
        return apply(f.POW, a, cast(b, a.dtype))

    def visit_Relu(self, op: ops.Relu, x: Formula) -> Formula:
        _require(x, "fi")
        return clamp(x, 0, None)

    def visit_Clip(self, op: ops.Clip, x: Formula) -> Formula:
        _require(x, "fiu")
        for bound in (op.min, op.max):
            if bound is not None and not (bound == bound if x.dtype.kind == "f" else _fits(bound, x.dtype)):
                raise NoKernelError("a bound is not a number of the operand's type")
        return clamp(x, op.min, op.max)

    def visit_Gelu(self, op: ops.Gelu, x: Formula) -> Formula:
        _require(x, "f")
        if op.approximate:
            raise NoKernelError("its decomposition is as quick")
        return apply(f.GELU, x)


def _fits(number: float, dtype: DType) -> bool:
    return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number == int(number)


class ElementwiseLowering(Builder):
    def visit_Elementwise(self, op: ops.Elementwise) -> TensorView:
        operands = [self.views[value] for value in op.inputs]
        if isinstance(op, ops.Div | ops.FloorDiv | ops.Mod) and operands[1].dtype.kind != "f":
            self._check_divisor(operands[1])
        return self.compute(lambda *loads: Formulas().visit(op, *loads), *operands, shape=op.output.dims)

    def _check_divisor(self, divisor: TensorView) -> None:
        known = divisor.array()
        if known is None or not known.all():
            self.refuse_where(f.EQUAL, divisor, 0)
