"""Recurrent layers."""

from __future__ import annotations

import math

from mir import ops
from mir.symbolic.dim import ceil_div

from ..ir import functions as f
from ..ir.formula import apply
from ..ir.steps import Field, Kernel
from ..ir.views import FLOAT, TensorView, estimate
from . import tiling
from .builder import NoKernelError
from .linear import LinearLowering


def _is_usual(op: ops.Recurrent) -> bool:
    if op.activations not in ((), op.default_activations * op.direction_count) or op.clip is not None:
        return False
    if isinstance(op, ops.LSTM):
        return op.lengths is None and op.peephole is None and not op.couple_gates
    return isinstance(op, ops.RNN | ops.GRU) and op.lengths is None


class RecurrentLowering(LinearLowering):
    def visit_Recurrent(self, op: ops.Recurrent) -> list[TensorView]:
        if not _is_usual(op):
            raise NoKernelError("its C kernel takes no lengths, peepholes, clipping or other activations")
        x, weight, recurrence, bias = map(self.floats, (op.x, op.weight, op.recurrence, op.bias))
        times, directions, batch, hidden = op.output.dims
        gates = op.gate_count * hidden
        input_bias, state_bias = (self.dense(bias.sliced(1, start, gates)) for start in (0, gates))

        products = self.matmul(x, self.reshape(weight, (directions * gates, x.shape[-1])).transposed((1, 0)))
        inputs = self.compute(
            lambda a, b: apply(f.ADD, a, b), products, self.reshape(input_bias, (directions * gates,))
        )
        samples = min(estimate(batch), self.target.registers // 8)
        width = tiling.choose_width(self.target, samples, hidden)
        by_gate = self.reshape(recurrence, (directions * op.gate_count, hidden, hidden)).transposed((0, 2, 1))
        cell = self.dense(self.floats(op.initial_cell)) if isinstance(op, ops.LSTM) else None
        limit = op.cell_clip if isinstance(op, ops.LSTM) else None
        fields: dict[str, Field] = {
            "gates": op.gate_count,
            "times": times,
            "directions": directions,
            "batch": batch,
            "hidden": hidden,
            "reversed": {"forward": -1, "reverse": 0, "bidirectional": 1}[op.direction],
            "samples": samples,
            "width": width,
            "linear_before_reset": isinstance(op, ops.GRU) and op.linear_before_reset,
            "cell_limit": math.inf if limit is None else float(limit),
        }
        kernel = Kernel(
            "recurrent.h",
            "recurrent",
            "recurrent",
            fields,
            (
                self.dense(inputs),
                self.packed(by_gate, width),
                state_bias,
                self.dense(self.floats(op.initial_hidden)),
                cell,
            ),
            tasks=directions * ceil_div(batch, samples),
            scratch=samples * (op.gate_count + 2) * tiling.round_up(hidden, width),
            flops=2 * times * directions * batch * gates * hidden,
        )
        states = TensorView.new(FLOAT, (times + 2, directions, batch, hidden))
        self.call(kernel, states)
        last = [
            self.reshape(states.sliced(0, times + at, 1), states.shape[1:])
            for at in range(len(op.outputs) - 1)
        ]
        return [states.sliced(0, 0, times), *last]
