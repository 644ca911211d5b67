"""Elementwise ops in fixed point, on 8 or 16 bits."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.integer import fixed_point
from mir.integer.fixed_point import CommonScale, Multiplier, Scaling, scaling_of
from mir.integer.sigmoid import TablePosition, sigmoid_knots
from mir.integer.tables import knots_of, slope_multiplier, unary_table
from mir.ops.activation import bounds_of

from ..ir import functions as f
from ..ir.formula import Formula, Function, apply
from ..ir.views import INT8, INT16, INT32, Array, TensorView
from ..lowering.builder import NoKernelError
from ..lowering.elementwise import Formulas, cast
from ..lowering.litert_arithmetic import LitertArithmetic, span
from .builder import RoutineBuilder, signed_scaling
from .routine import Fields, shape_of

_ROUND_TWICE = Function("round_twice({0}, {1}, {2})", cost=5)
_QUOTIENT = Function("rescaled_quotient({0}, {1}, {2}, {3})", cost=100)
_ABS = Function("{0} < 0 ? -{0} : {0}")


def _single_number(view: TensorView) -> Array | None:
    return view.array() if view.size == 1 else None


class Elementwise(LitertArithmetic):
    """Extends the formulas of `mir.compile` to int16, and rescales with the functions of rescale.h."""

    plain: RoutineBuilder

    def _scaling(self, value: Value) -> Scaling:
        return self.plain.scaling(value)

    def _centred(self, value: Value, factor: int = 1) -> TensorView:
        if (number := _single_number(self.views[value])) is not None:
            return TensorView.constant(np.asarray(self._scaling(value).center(number) * factor, INT32))
        x, scaling = self.plain.signed(value)
        return self.plain.compute(
            lambda each: apply(
                f.INT_MUL, apply(f.WRAPPING_ADD, cast(each, INT32), -scaling.zero_point), factor
            ),
            x,
        )

    def _stored(self, steps: TensorView, output: Value) -> TensorView:
        result = signed_scaling(self._scaling(output))

        def store(x: Formula) -> Formula:
            moved = apply(f.WRAPPING_ADD, x, result.zero_point)
            return apply(
                f.SAME_NUMBER, apply(f.INT_CLAMP, moved, result.lowest, result.highest), dtype=result.dtype
            )

        return self.plain.as_stored(self.plain.compute(store, steps), output.known_dtype)

    def _rescaled(self, x: TensorView, multiplier: Multiplier, bound: int) -> TensorView:
        if (number := _single_number(x)) is not None:
            return TensorView.constant(
                np.asarray(multiplier.apply(number.astype(np.int64)).clip(-(2**30), 2**30), INT32)
            )
        mantissa, shift = int(multiplier.mantissa), int(multiplier.shift)
        if mantissa < 2**30 or bound << max(shift, 0) > 2**30:
            return super()._rescaled(x, multiplier, bound)
        if mantissa == 2**30 and shift > 0:
            return self.plain.compute(lambda each: apply(f.INT_MUL, each, 1 << (shift - 1)), x)
        return self.plain.compute(lambda each: apply(_ROUND_TWICE, each, mantissa, shift), x)

    # Functions of int16, whose whole tables would take 128 KB each

    def visit_Unary(self, op: ops.Unary) -> TensorView:
        if not op.x.dtype == op.output.dtype == INT16 or isinstance(op, ops.Sqrt | ops.Rsqrt):
            return super().visit_Unary(op)
        if isinstance(op, ops.Sigmoid | ops.Tanh) and (place := TablePosition.of(op)).multiplier < 2**15:
            function = "sigmoid_int16" if isinstance(op, ops.Sigmoid) else "tanh_int16"
            return self._curve(op, function, sigmoid_knots().astype(np.uint16), **place._asdict())
        if (knots := knots_of(unary_table(op))) is not None:
            return self._curve(op, "interpolated_int16", knots)
        return super().visit_Unary(op)

    def _curve(self, op: ops.Unary, function: str, knots: Array, **position: int) -> TensorView:
        x = self.views[op.x]
        order = x.memory_order()
        x, y = self.plain.dense(x.transposed(order)), TensorView.new(INT16, x.shape, order)
        fields = {"knots": TensorView.constant(knots), "count": x.size, **position}
        self.plain.routine("tables.h", function, "curve", fields, (x,), y, {}, lead=0)
        return y

    def visit_Clip(self, op: ops.Clip | ops.Relu) -> TensorView:
        if op.x.dtype != INT16 or (op.arithmetic == "tflite_micro" and bounds_of(op) == (0, 6)):
            return super().visit_Clip(op)
        stored = self._stored(self._sloped(op, self._centred(op.x)), op.output)
        low, high = scaling_of(op.output).clip_bounds(*bounds_of(op))
        return self.plain.compute(lambda x: apply(f.INT_CLAMP, x, min(low, high), high), stored)

    visit_Relu = visit_Clip

    def visit_Abs(self, op: ops.Abs) -> TensorView:
        if op.x.dtype != INT16:
            return self.visit_Unary(op)
        sizes = self.plain.compute(lambda x: apply(_ABS, x), self._centred(op.x))
        return self._stored(self._sloped(op, sizes), op.output)

    def visit_LeakyRelu(self, op: ops.LeakyRelu) -> TensorView:
        if op.x.dtype != INT16:
            return self.visit_Unary(op)
        steps, sign = self._centred(op.x), -1 if op.alpha < 0 else 1
        below = self.plain.compute(
            lambda x: apply(f.INT_MUL, x, sign), self._sloped(op, steps, abs(op.alpha))
        )
        chosen = self.plain.compute(
            lambda *x: apply(f.INT_BY_SIGN, *x), steps, below, self._sloped(op, steps)
        )
        return self._stored(chosen, op.output)

    def _sloped(self, op: ops.Unary, steps: TensorView, slope: float = 1) -> TensorView:
        return self._rescaled(steps, slope_multiplier(op, slope), span(op.x))

    # Rarer elementwise ops

    def visit_IntegerSquaredDifference(self, op: ops.IntegerSquaredDifference) -> TensorView:
        if op.a.dtype == INT16:
            raise NoKernelError("its C kernel takes 8-bit activations only")
        common = CommonScale.of(self._scaling(op.a), self._scaling(op.b), 7)
        a, b = (self._rescaled(self._centred(x, 128), m, 255 * 128) for x, m in zip(op.inputs, common[1:3]))

        def square(x: Formula, y: Formula) -> Formula:
            difference = apply(f.SUB, x, y)
            return apply(f.INT_MUL, difference, difference)

        squares = self.plain.compute(square, a, b, shape=op.output.dims)
        multiplier = Multiplier.of(common.scale**2 / float(self._scaling(op.output).scale))
        return self._stored(self._rescaled(squares, multiplier, 2**30), op.output)

    def visit_Comparison(self, op: ops.Comparison) -> TensorView:
        a, b = (
            self._rescaled(self._centred(x, 256), Multiplier.of(self._scaling(x).scale), 256 * span(x))
            for x in op.inputs
        )
        return self.plain.compute(lambda x, y: Formulas().visit(op, x, y), a, b, shape=op.output.dims)

    def visit_Div(self, op: ops.Div) -> TensorView:
        self.plain.refuse_where(f.EQUAL, self.views[op.b], self._scaling(op.b).zero_point)
        mantissa, shift = map(int, fixed_point.div_multiplier(*map(self._scaling, (op.a, op.b, op.output))))
        operands = self._centred(op.a), self._centred(op.b)
        steps = self.plain.compute(
            lambda *x: apply(_QUOTIENT, *x, mantissa, shift), *operands, shape=op.output.dims
        )
        return self._stored(steps, op.output)

    def visit_Requantize(self, op: ops.Requantize) -> TensorView:
        if op.x.dtype != INT32 or (source := scaling_of(op.x)).zero_point:
            return super().visit_Requantize(op)
        multiplier = fixed_point.requantize_multiplier(source, self._scaling(op.output))
        return self._stored(self._rescaled(self.views[op.x], multiplier, 2**31), op.output)

    def visit_Add(self, op: ops.Add | ops.Sub) -> TensorView:
        if isinstance(op, ops.Add) and op.a.dims == op.b.dims:
            coarse, fine = sorted(op.inputs, key=lambda value: -self._scaling(value).scale)
            common = CommonScale.of(self._scaling(coarse), self._scaling(fine))
            multipliers = {"b": common.b, "result": common.to(self._scaling(op.output))}
            if (result := self._with_helium(op, "add_int8", coarse, fine, multipliers)) is not None:
                return result
        return super().visit_Add(op)

    def visit_Mul(self, op: ops.Mul) -> TensorView:
        multiplier = fixed_point.mul_multiplier(*map(self._scaling, (op.a, op.b, op.output)))
        whole, other = (op.a, op.b) if op.a.dims == op.output.dims else (op.b, op.a)
        result = self._with_helium(op, "mul_int8", whole, other, {"result": multiplier})
        return result or super().visit_Mul(op)

    def _with_helium(
        self, op: ops.Binary, function: str, first: Value, second: Value, multipliers: dict[str, Multiplier]
    ) -> TensorView | None:
        """The result of a kernel in binary.h, or None if that does not apply.

        It takes int8 tensors in one memory order, of which the second may repeat along the outer axes.
        """
        if not self.plain.core.helium or first.dims != op.output.dims:
            return None
        (a, a_scaling), (b, b_scaling) = self.plain.signed(first), self.plain.signed(second)
        order, result = a.memory_order(), self.plain.result_of(op)
        spread = b.broadcast(a.shape).transposed(order)
        count, period = math.prod(shape_of(a)), math.prod(shape_of(b))
        repeated = spread.reshaped((count // period, period))
        if not (
            a.dtype == b.dtype == result.dtype == INT8
            and period % 4 == 0
            and a.transposed(order).is_whole
            and repeated is not None
            and repeated.has_dense_rows
            and (repeated.is_whole if count == period else repeated.strides[0] == 0)
            and all(each.mantissa and each.shift <= 0 for each in multipliers.values())
        ):
            return None
        y = TensorView.new(INT8, a.shape, order)
        fields: Fields = {"count": count, "period": period, "low": result.low, "high": result.high}
        for name, zero_point in {
            "a": a_scaling.zero_point,
            "b": b_scaling.zero_point,
            "result": result.zero_point,
        }.items():
            fields[name] = {"zero_point": zero_point}
            if name in multipliers:
                fields[name] |= {"multiplier": multipliers[name].mantissa, "shift": multipliers[name].shift}
        # An operand that repeats is read again, so nothing may overwrite it.
        self.plain.routine(
            "binary.h", function, "binary", fields, (a, b), y, {}, 0 if count == period else None
        )
        return self.plain.delivered(op, y, result)
