"""Comparisons, logic and Select. A boolean is held as a float, 0 or 1."""

from __future__ import annotations

import numpy as np

from mir import Value, ops
from mir.analysis.signs import may_be_nan
from mir.core.operation import Operation
from mir.core.types import is_float

from ..file import codes
from .arithmetic import HUGE, ArithmeticRules
from .emitter import Written
from .frames import NoLayerError

_LEAST_NORMAL = float(np.finfo(np.float32).tiny)
"""ncnn flushes smaller numbers to zero."""


class BooleanRules(ArithmeticRules):
    def visit_Comparison(self, op: ops.Comparison) -> Written:
        """ncnn has no comparisons, so this tests the sign of the difference."""
        if any(np.isinf(self.arrays[x]).any() for x in op.inputs if x in self.arrays):
            raise NoLayerError("ncnn's kernels do not keep infinities, so none can be compared")
        is_strict = isinstance(op, ops.Greater | ops.Less)
        may_be_infinite = all(is_float(x.known_dtype) and x not in self.arrays for x in op.inputs)
        if may_be_infinite and not is_strict and op not in self.guarded:  # inf - inf would be NaN.
            return self._plainly(op.copy_with_inputs([self.finite_in_order(x) for x in op.inputs]))
        a, b = (op.b, op.a) if isinstance(op, ops.Less | ops.LessEqual) else (op.a, op.b)
        gap = self.binary(a, b, op.output.dims, *codes.BINARY_OPS[ops.Sub])
        for step in (ops.Abs, ops.Neg) if isinstance(op, ops.Equal) else ():
            gap = self.apply("UnaryOp", gap, {0: codes.UNARY_OPS[step]})
        return self.apply("Threshold", gap, {0: 0.0 if is_strict else -_LEAST_NORMAL})

    def visit_Not(self, op: ops.Not) -> Written:
        _check_is_boolean(op)
        return self.b.minus(1, self.b.cast(op.x, np.float32))

    def visit_And(self, op: ops.Binary) -> Written:
        _check_is_boolean(op)
        return self.binary(
            op.a, op.b, op.output.dims, *codes.BINARY_OPS[ops.Min if isinstance(op, ops.And) else ops.Max]
        )

    visit_Or = visit_And

    def visit_Xor(self, op: ops.Xor) -> Written:
        _check_is_boolean(op)
        return self.b.add(ops.Not(self.b.binary(ops.Equal, op.a, op.b)))

    def visit_Select(self, op: ops.Select) -> Written:
        """Each side is capped at an infinity of the right sign. A product would turn an infinity into NaN."""
        b, condition = self.b, self.b.cast(op.condition, np.float32)
        if_true, if_false = (
            b.cast(self._without_nan(side), np.float32) for side in (op.if_true, op.if_false)
        )
        cap = self.infinite_where(condition)
        return b.binary(
            ops.Max, b.binary(ops.Min, if_true, cap), b.binary(ops.Min, if_false, b.add(ops.Neg(cap)))
        )

    def _without_nan(self, side: Value) -> Value:
        """A NaN would show even on the side that is not taken. Softmax makes them of rows of -inf."""
        if isinstance(op := side.producer, ops.Softmax):
            return self.b.add(op.copy_with_inputs([self.b.add(ops.Clip(op.x, min=-HUGE))]))
        if np.isnan(self.arrays[side]).any() if side in self.arrays else may_be_nan(side):
            raise NoLayerError("the side that is not taken may be NaN, which ncnn could not leave out")
        return side


def _check_is_boolean(op: Operation) -> None:
    if op.output.dtype != np.bool_:
        raise NoLayerError("ncnn has no bitwise ops")
