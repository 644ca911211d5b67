"""Recurrent layers. One that ncnn lacks decomposes into a Scan, which is written out step by step."""

from __future__ import annotations

import numpy as np

from mir import Value, ops

from ..file.codes import DIRECTIONS, GATE_ORDERS
from .emitter import Emitter, Written, tagged
from .frames import NoLayerError

_MOST_UNROLLED_STEPS = 512
"""A cell takes about twenty layers, so this makes a file of ten thousand."""


class RecurrentRules(Emitter):
    def visit_Recurrent(self, op: ops.Recurrent) -> Written:
        time, batch, inputs = op.x.dims
        states = [op.initial_hidden, *([op.initial_cell] if isinstance(op, ops.LSTM) else [])]
        if batch != 1:
            raise NoLayerError(
                f"ncnn runs one sequence, but its batch is {batch}", is_final=not isinstance(batch, int)
            )
        lengths = op.inputs[4 + len(states) :][:1]
        is_usual = (
            op.activations in ((), op.default_activations * op.direction_count)
            and not any(op.attributes.get(name) for name in ("clip", "cell_clip", "couple_gates"))
            and op.attributes.get("linear_before_reset", True)
            and all(self.sizes(each) == [time] for each in lengths)
            and not any(self.array(each).any() for each in op.inputs[5 + len(states) :])
        )
        if not is_usual:
            raise NoLayerError("ncnn's layer is PyTorch's, without clipping, peepholes or lengths")
        (count, _, units), order = self.fixed(op.recurrence.dims), list(GATE_ORDERS[type(op)])
        weight, recurrence = (
            self.array(each).reshape(count, len(order), units, -1)[:, order]
            for each in (op.weight, op.recurrence)
        )
        biases = self.array(op.bias).astype(np.float32).reshape(count, 2, len(order), units)[:, :, order]
        bias = biases.sum(1)
        if isinstance(op, ops.GRU):  # The reset gate comes between the candidate's two.
            bias = np.concatenate([bias[:, :2], biases[:, :, 2]], 1)
        starts_at_zero = all(each in self.arrays and not self.arrays[each].any() for each in states)
        bottoms = [
            self.blob(op.x, (time, inputs)),
            *(self.blob(each, (count, units)) for each in states if not starts_at_zero),
        ]
        gives_states = any(each.use_count for each in op.outputs[1:])
        finals = [(count, units)] * len(states) if gives_states else []
        parameters = {0: units, 1: weight.size, 2: DIRECTIONS.index(op.direction)}
        weights = list(map(tagged, (weight, bias, recurrence)))
        return self.emit_all(op.type_name, bottoms, [(time, count * units), *finals], parameters, weights)

    def visit_Scan(self, op: ops.Scan) -> Written:
        """ncnn has no loops, so each step is written out."""
        b, count = self.b, op.carried_count
        carried, scanned = list(op.inputs[:count]), op.inputs[count : count + op.scanned_count]
        (steps,) = self.fixed(scanned[0].dims[:1])
        if not 0 < steps <= _MOST_UNROLLED_STEPS:
            raise NoLayerError(
                f"ncnn has no loops, and mir writes out 1 to {_MOST_UNROLLED_STEPS} steps", is_final=True
            )
        collected: list[list[Value]] = []
        for step in range(steps):
            operands = [
                *carried,
                *(b.gather(x, step, 0) for x in scanned),
                *op.inputs[count + op.scanned_count :],
            ]
            values = dict(zip(op.body.inputs, operands, strict=True))
            for inner in op.body.operations:
                twin = inner.copy_with_inputs([values[x] for x in inner.inputs])
                values.update(zip(inner.outputs, b.add_all(twin), strict=True))
            results = [values[output] for output in op.body.outputs]
            carried = results[:count]
            collected.append(results[count:])
        return [*carried, *(b.stack(rows, 0) for rows in zip(*collected, strict=True))]
