"""The int8 LSTM, as a loop over time around int8 products and formulas."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.integer.fixed_point import Multiplier, scaling_of
from mir.integer.lstm import LstmScaling, activation_table

from ..ir import functions as f
from ..ir.formula import Formula, Function, apply
from ..ir.views import INT8, INT16, INT32, Array, DType, TensorView
from .builder import NoKernelError
from .control import Jumps
from .elementwise import cast
from .integer import IntegerLowering, integers

_INPUT, _OUTPUT, _FORGET, _CELL = range(4)
_NO_ZERO_POINT = np.zeros(1, np.int64)


class IntegerLstm:
    def __init__(self, b: IntegerLowering, op: ops.IntegerLSTM) -> None:
        self.b, self.op, self.scaling = b, op, LstmScaling(op)
        self.extras = {role: b.constant(value) for role, value in self.scaling.extras.items()}
        if "norm" in self.extras or b.target.exported:
            raise NoKernelError("its C kernel has no layer normalisation")

    def lower(self) -> list[TensorView]:
        b, op, time = self.b, self.op, int(not self.op.time_major)
        x, source = b.views[op.x].moved(time, 0), scaling_of(op.x)
        sums = self._product(x, source.zero_point, b.constant(op.weight), b.constant(op.bias))
        from_input = self._saturated(self._rescaled(sums, Multiplier.of(self.scaling.from_input)))
        hidden, cell = b.views[op.initial_hidden], b.views[op.initial_cell]
        history = TensorView.new(INT8, (x.shape[0], *hidden.shape))
        last = Jumps(b).scan([from_input], [hidden, cell], [history], self._step)
        return [history.moved(0, time), *last]

    def _step(self, carried: Sequence[TensorView], slices: Sequence[TensorView]) -> list[TensorView]:
        (hidden, cell), scaling = carried, self.scaling
        sums = self._product(hidden, scaling.hidden.zero_point, self.b.constant(self.op.recurrence), 0)
        recalled = self._rescaled(sums, Multiplier.of(scaling.from_hidden))
        sums = self._saturated(
            self._apply(
                f.WRAPPING_ADD, slices[0], self._saturated(recalled) if scaling.is_micro else recalled
            )
        )
        forget = self._gate(sums, _FORGET, cell)
        if self.op.couple_gates:
            admit = self._apply(f.WRAPPING_ADD, self._apply(f.INT_MUL, forget, integers(-1)), integers(32767))
        else:
            admit = self._gate(sums, _INPUT, cell)
        kept, update = (
            self._apply(f.INT_MUL, forget, cell),
            self._apply(f.INT_MUL, admit, self._gate(sums, _CELL, cell)),
        )
        cell = self._next_cell(kept, update)
        squashed = self._activated(cell, True, scaling.cell_bits)
        steps = self._rescaled(
            self._apply(f.INT_MUL, self._gate(sums, _OUTPUT, cell), squashed), scaling.to_hidden
        )
        hidden = self._output(steps)
        return [hidden, cell, hidden]

    def _gate(self, sums: TensorView, gate: int, cell: TensorView) -> TensorView:
        cells = len(self.scaling.from_hidden) // 4
        total, rows = sums.sliced(1, gate * cells, cells), slice(gate * cells, (gate + 1) * cells)
        if "peephole" in self.extras and gate != _CELL:
            seen = self._apply(f.INT_MUL, cell, integers(self.extras["peephole"][rows]))
            seen = self._rescaled(seen, Multiplier.of(self.scaling.from_cell[rows]))
            total = self._saturated(self._apply(f.WRAPPING_ADD, total, seen))
        return self._activated(total, gate == _CELL, 3)

    def _next_cell(self, kept: TensorView, update: TensorView) -> TensorView:
        scaling = self.scaling
        if scaling.is_micro:
            terms = [
                self._saturated(self._rescaled(*each))
                for each in ((kept, scaling.kept), (update, scaling.update))
            ]
        else:
            terms = [
                self._apply(f.SHIFT_RIGHT, x, integers(15 + bits))
                for x, bits in ((kept, 0), (update, scaling.cell_bits))
            ]
        return self._saturated(self._apply(f.WRAPPING_ADD, *terms), limit=scaling.cell_limit)

    def _output(self, steps: TensorView) -> TensorView:
        scaling = self.scaling
        shown = self._saturated(self._apply(f.WRAPPING_ADD, steps, integers(scaling.hidden_zero_point)), INT8)
        if "projection" not in self.extras:
            return shown
        sums = self._product(
            shown, scaling.hidden_zero_point, self.extras["projection"], self.extras.get("projection_bias", 0)
        )
        steps = self._rescaled(sums, Multiplier.of(scaling.from_projection))
        stored = self._apply(f.WRAPPING_ADD, steps, integers(scaling.hidden.zero_point))
        return self._saturated(stored, INT8, limit=scaling.output_limit)

    def _product(self, x: TensorView, zero_point: int, weight: Array, bias: Array | int) -> TensorView:
        if x.dtype != INT8 or np.abs(np.int64(bias)).max() + 2**15 * weight.shape[1] >= 2**31:
            raise NoKernelError("its C kernel takes int8 sequences, and sums that fit 32 bits")
        return self.b.int8_matmul(x, integers(zero_point), weight.T, _NO_ZERO_POINT, bias)

    def _apply(self, function: Function, *operands: TensorView) -> TensorView:
        """In int32, which holds every product here."""
        return self.b.compute(lambda *each: apply(function, *(cast(x, INT32) for x in each)), *operands)

    def _rescaled(self, x: TensorView, multiplier: Multiplier) -> TensorView:
        return self._apply(f.WIDE_RESCALE, x, integers(multiplier.mantissa), integers(multiplier.shift))

    def _saturated(self, x: TensorView, dtype: DType = INT16, *, limit: int = 0) -> TensorView:
        low, high = (-limit, limit) if limit > 0 else (np.iinfo(dtype).min, np.iinfo(dtype).max)

        def clamped(each: Formula) -> Formula:
            return apply(f.SAME_NUMBER, apply(f.INT_CLAMP, each, low, high), dtype=dtype)

        return self.b.compute(clamped, x)

    def _activated(self, x: TensorView, is_tanh: bool, integer_bits: int) -> TensorView:
        table = activation_table(is_tanh, integer_bits, self.scaling.is_micro)
        return self.b.looked_up(x, np.roll(table, 1 << 15).astype(INT16))
