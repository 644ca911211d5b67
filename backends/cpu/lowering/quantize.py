"""Between floats and stored integers: Quantize, Dequantize and DynamicQuantize."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.symbolic.dim import ceil_div

from ..ir import functions as f
from ..ir.formula import Formula, Function, apply, load, lookup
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
        rounding = f.ROUND if op.rounding == "half_even" else f.ROUND_AWAY
        scale, zero_point = self._parameters(op, x)
        return self.quantize(x, scale, zero_point, dtype, rounding, reciprocal=op.reciprocal)

    def quantize(
        self,
        x: TensorView,
        scale: TensorView,
        zero_point: TensorView,
        dtype: DType,
        rounding: Function = f.ROUND,
        *,
        reciprocal: bool = False,
    ) -> TensorView:
        if dtype.itemsize > 2:
            raise NoKernelError(f"its C kernel does not give {dtype}")

        def stored(real: Formula, scale: Formula, zero: Formula) -> Formula:
            ratio = apply(f.MUL, real, apply(f.DIV, 1, scale)) if reciprocal else apply(f.DIV, real, scale)
            return saturated(apply(f.ADD, apply(rounding, ratio), cast(zero, FLOAT)), dtype)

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
        return self.compute(lambda a, zero: apply(f.SUB, cast(a, FLOAT), cast(zero, FLOAT)), x, zero_point)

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
        least, greatest = (
            self.reshape(self.reduce(kind, x, range(x.rank)), ()) for kind in ("REDUCE_MIN", "REDUCE_MAX")
        )
        low = self.compute(lambda least: clamp(least, None, 0), least)

        def step(low: Formula, greatest: Formula) -> Formula:
            span = apply(f.SUB, clamp(greatest, 0, None), low)
            return apply(f.SELECT, apply(f.EQUAL, span, 0, dtype=np.dtype(bool)), 1, apply(f.DIV, span, 255))

        scale = self.compute(step, low, greatest)
        zero = self.compute(
            lambda low, s: saturated(apply(f.ROUND, apply(f.DIV, apply(f.NEG, low), s)), UINT8), low, scale
        )
        stored = self.compute(
            lambda real, s, z: saturated(
                apply(f.ADD, apply(f.ROUND, apply(f.DIV, real, s)), cast(z, FLOAT)), UINT8
            ),
            x,
            scale,
            zero,
        )
        return [stored, scale, zero]


def saturated(whole: Formula, dtype: DType, *, may_be_nan: bool = True) -> Formula:
    """A float that holds a whole number, clamped into an integer type. NaN gives 0, as in the interpreter."""
    number = apply(f.NAN_TO_ZERO, whole) if may_be_nan else whole
    bounded = clamp(number, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return apply(f.TRUNCATE, bounded, dtype=dtype)
