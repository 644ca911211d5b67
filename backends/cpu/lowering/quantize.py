"""Between floats and stored integers: Quantize, Dequantize and DynamicQuantize."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.symbolic.dim import ceil_div

from ..ir import functions as f
from ..ir.formula import Formula, Literal, apply, load, lookup
from ..ir.steps import Kernel
from ..ir.views import FLOAT, INDEX, INT32, UINT8, Array, DType, TensorView
from .builder import NoKernelError
from .elementwise import cast, clamp
from .layout import along
from .reduction import ReductionLowering

_LOOKUP_TASK = 1 << 15
"""Bytes looked up by one task."""


class QuantizeLowering(ReductionLowering):
    def visit_Quantize(self, op: ops.Quantize) -> TensorView:
        x, dtype = self.floats(op.x), op.output.known_dtype
        scale, zero_point = self._parameters(op, x)
        ties_away = op.rounding != "half_even"
        return self.quantize(x, scale, zero_point, dtype, ties_away=ties_away, reciprocal=op.reciprocal)

    def quantize(
        self,
        x: TensorView,
        scale: TensorView,
        zero_point: TensorView,
        dtype: DType,
        *,
        ties_away: bool = False,
        reciprocal: bool = False,
    ) -> TensorView:
        if dtype.itemsize > 2:
            raise NoKernelError(f"its C kernel does not give {dtype}")

        def stored(real: Formula, scale: Formula, zero: Formula) -> Formula:
            ratio = apply(f.MUL, real, apply(f.DIV, 1, scale)) if reciprocal else apply(f.DIV, real, scale)
            return quantized(ratio, zero, dtype, ties_away=ties_away)

        return self.compute(stored, x, scale, zero_point)

    def visit_Dequantize(self, op: ops.Dequantize) -> TensorView:
        x = self.views[op.x]
        if x.dtype.itemsize > 2 or op.output.dtype != FLOAT:
            raise NoKernelError(f"its C kernel does not take {x.dtype}")
        return self.dequantize(x, *self._parameters(op, x))

    def dequantize(self, x: TensorView, scale: TensorView, zero_point: TensorView) -> TensorView:
        return self.compute(lambda steps, by: apply(f.MUL, steps, by), self.centred(x, zero_point), scale)

    def centred(self, x: TensorView, zero_point: TensorView) -> TensorView:
        """Stored integers less their zero point, as float32."""

        def difference(stored: Formula, zero: Formula) -> Formula:
            return cast(apply(f.INT_SUB, cast(stored, INT32), cast(zero, INT32)), FLOAT)

        return self.compute(difference, x, zero_point)

    def looked_up(self, x: TensorView, table: Array) -> TensorView:
        """`table` has an entry for each stored integer, from the lowest up."""
        if x.dtype.itemsize == table.itemsize == 1 and not self.target.exported:
            return self._looked_up_bytes(x, np.roll(table, np.iinfo(x.dtype).min))
        base = TensorView(
            TensorView.constant(table).buffer, x.shape, (0,) * x.rank, -int(np.iinfo(x.dtype).min)
        )
        result = TensorView.new(table.dtype, x.shape, x.memory_order())
        return self.assign(result, lookup(base, (cast(load(x), INDEX), 1)))

    def _looked_up_bytes(self, x: TensorView, table: Array) -> TensorView:
        """A pass of its own: as a formula it has no vector form, and would drag the steps before it along."""
        rows = table.view(UINT8).reshape(2, 8, 16)
        changes = np.concatenate([rows[:, :1], rows[:, 1:] ^ rows[:, :-1]], axis=1)
        order = x.memory_order()
        operands = self.dense(x.transposed(order)), TensorView.constant(np.append(rows, changes))
        fields, result = {"count": x.size, "block": _LOOKUP_TASK}, TensorView.new(table.dtype, x.shape, order)
        self.call(
            Kernel("lookup.h", "lookup", "lookup", fields, operands, ceil_div(x.size, _LOOKUP_TASK)), result
        )
        return result

    def _parameters(self, op: ops.LinearQuantization, x: TensorView) -> list[TensorView]:
        static = op.static_quantization
        if op.block_size or (static and static.block_size):
            raise NoKernelError("its scales come in blocks")
        if static is None:
            axis, views = op.axis, [self.views[operand] for operand in op.inputs[1:]]
        else:
            arrays = static.scales.astype(static.real_dtype), static.zero_points.astype(INT32)
            axis, views = static.axis, [TensorView.constant(array) for array in arrays]
        if views[0].dtype != FLOAT:
            raise NoKernelError("its C kernel takes float32 scales")
        return [
            self.reshape(view, ()) if view.size == 1 else view if axis is None else along(view, axis, x)
            for view in views
        ]

    def visit_DynamicQuantize(self, op: ops.DynamicQuantize) -> list[TensorView]:
        x = self.floats(op.x)
        least, greatest = self._extreme("REDUCE_MIN", x), self._extreme("REDUCE_MAX", x)
        low = self.compute(lambda least: clamp(least, None, 0), least)

        def step(low: Formula, greatest: Formula) -> Formula:
            span = apply(f.SUB, clamp(greatest, 0, None), low)
            return apply(f.SELECT, apply(f.EQUAL, span, 0, dtype=np.dtype(bool)), 1, apply(f.DIV, span, 255))

        scale = self.compute(step, low, greatest)
        zero = self.compute(
            lambda low, s: quantized(apply(f.DIV, apply(f.NEG, low), s), 0, UINT8), low, scale
        )
        return [self.quantize(x, scale, zero, UINT8), scale, zero]

    def _extreme(self, kind: str, x: TensorView) -> TensorView:
        """Of all elements. Rows go first, so that each thread reads those that it has just written."""
        outermost = next((axis for axis in x.memory_order() if x.shape[axis] != 1), None)
        by_row = self.reduce(kind, x, [axis for axis in range(x.rank) if axis != outermost])
        return self.reshape(self.reduce(kind, by_row, range(x.rank)), ())


def quantized(
    steps: Formula,
    zero_point: Formula | int,
    dtype: DType,
    *,
    ties_away: bool = False,
    may_be_nan: bool = True,
) -> Formula:
    """`round(steps) + zero_point`, saturated to an integer type. NaN gives 0, as in the interpreter.

    Clamping first lets the conversion do the rounding, and lets the C compiler cancel the zero point
    against a Dequantize that follows.
    """
    zero = Literal(INT32, (), zero_point) if isinstance(zero_point, int) else cast(zero_point, INT32)

    def steps_to(stored: int) -> Formula:
        return cast(apply(f.INT_SUB, stored, zero), steps.dtype)

    if may_be_nan:
        steps = apply(f.REPLACE_NAN, steps, steps_to(0))
    limits = np.iinfo(dtype)
    steps = apply(f.AT_MOST, apply(f.AT_LEAST, steps, steps_to(limits.min)), steps_to(limits.max))
    whole = apply(f.NEAREST, apply(f.ROUND_AWAY, steps) if ties_away else steps, dtype=INT32)
    return apply(f.SAME_NUMBER, apply(f.WRAPPING_ADD, whole, zero), dtype=dtype)
