"""A recurrent layer as a Scan of its cell, and a Scan as a Loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from mir import ops
from mir.core.types import BOOL, INT64, TensorType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.decompositions.base import Decompositions
from mir.graph.loops import inline, scan

# Each takes alpha and beta where the op gives them.
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "sigmoid": lambda b, x, **_: b.add(ops.Sigmoid(x)),
    "tanh": lambda b, x, **_: b.add(ops.Tanh(x)),
    "relu": lambda b, x, **_: b.add(ops.Relu(x)),
    "affine": lambda b, x, alpha=1.0, beta=0.0: b.plus(b.times(x, alpha), beta),
    "leaky_relu": lambda b, x, alpha=0.01, **_: b.add(ops.LeakyRelu(x, alpha=alpha)),
    "thresholded_relu": lambda b, x, alpha=1.0, **_: b.select(b.binary(ops.LessEqual, x, alpha), 0, x),
    "scaled_tanh": lambda b, x, alpha=1.0, beta=1.0: b.times(b.add(ops.Tanh(b.times(x, beta))), alpha),
    "hard_sigmoid": lambda b, x, alpha=0.2, beta=0.5: b.add(ops.HardSigmoid(x, alpha=alpha, beta=beta)),
    "elu": lambda b, x, alpha=1.0, **_: b.add(ops.Elu(x, alpha=alpha)),
    "softsign": lambda b, x, **_: b.divide(x, b.plus(b.add(ops.Abs(x)), 1)),
    "softplus": lambda b, x, **_: b.add(ops.Softplus(x)),
}


class RecurrentDecompositions(Decompositions):
    def visit_Recurrent(self, op: ops.Recurrent, *operands: Value) -> list[Value]:
        b, given = self.b, {slot.name: x for slot, x in zip(op.slots, operands, strict=False)}
        directions = [self._one_direction(op, given, direction) for direction in range(op.direction_count)]
        history, *finals = zip(*directions, strict=True)
        return [b.stack(history, 1), *(b.stack(each, 0) for each in finals)]

    def _one_direction(self, op: ops.Recurrent, given: dict[str, Value], direction: int) -> list[Value]:
        """Every hidden state, then the final states. The inputs' share of all steps is one product."""
        b, x, lengths = self.b, given["x"], given.get("lengths")
        own = {
            name: b.gather(value, direction, 0)
            for name, value in given.items()
            if name not in ("x", "lengths")
        }
        input_bias, own["bias"] = _parts(b, own["bias"], 2)
        initial = [own.pop(name) for name in ("initial_hidden", "initial_cell") if name in own]
        scanned = [b.add(ops.FullyConnected(x, own.pop("weight"), input_bias))]
        if lengths is not None:
            steps = b.unsqueeze(b.arange(0, b.size(x, 0)), [1, 2])
            scanned.append(b.binary(ops.Less, steps, b.unsqueeze(b.cast(lengths, np.int64), [1])))

        def step(inner: Builder, *inputs: Value) -> list[Value]:
            states, (row, *is_active) = inputs[: len(initial)], inputs[len(initial) : -len(own)]
            weights = dict(zip(own, inputs[-len(own) :], strict=True))
            updated = _Cell(inner, op, direction, weights).step(row, *states)
            if not is_active:
                return [*updated, updated[0]]
            kept = [inner.select(is_active[0], new, old) for new, old in zip(updated, states, strict=True)]
            return [*kept, inner.select(is_active[0], updated[0], 0)]

        def in_order(sequence: Value) -> Value:
            return b.reverse(sequence, 0) if op.direction == "reverse" or direction else sequence

        *finals, history = scan(
            b, step, carried=initial, scanned=[*map(in_order, scanned)], captured=[*own.values()]
        )
        return [in_order(history), *finals]

    def visit_Scan(self, op: ops.Scan, *operands: Value) -> Sequence[Value]:
        b, first = self.b, op.carried_count
        inner = Builder(b.graph.subgraph(op.body.name), origin=b.origin)
        types = [TensorType(INT64, ()), TensorType(BOOL, ()), *(x.type for x in op.body.inputs[:first])]
        iteration, goes_on, *inputs = (inner.graph.typed_input(None, type) for type in types)
        inputs += [inner.graph.typed_input(None, x.type) for x in op.inputs[first:]]
        for place in range(first, first + op.scanned_count):
            inputs[place] = inner.gather(inputs[place], iteration, 0)
        for result in (goes_on, *inline(inner, op.body, inputs)):
            inner.graph.output(result)
        count = b.scalar(b.size(op.inputs[first], 0))
        arguments = [b.cast(x, own.known_dtype) for x, own in zip(operands, op.inputs, strict=True)]
        return b.add_all(ops.Loop(count, b.constant(True), *arguments, body=inner.graph, carried_count=first))


def _parts(b: Builder, x: Value, count: int) -> tuple[Value, ...]:
    size = b.calculate(ops.FloorDiv, b.size(x, -1), count)
    return b.add_all(ops.Split(x, b.ints([size] * count), axis=-1))


class _Cell:
    def __init__(
        self, builder: Builder, op: ops.Recurrent, direction: int, weights: dict[str, Value]
    ) -> None:
        self.b, self.op, self.weights = builder, op, weights
        names, count = op.activations or op.default_activations * 2, len(op.default_activations)
        self.activations = [
            functools.partial(
                _ACTIVATIONS[names[index]],
                builder,
                **{
                    key: values[index] for key, values in (("alpha", op.alphas), ("beta", op.betas)) if values
                },
            )
            for index in range(direction * count, (direction + 1) * count)
        ]

    def _bounded(self, x: Value, bound: float | None) -> Value:
        return x if bound is None else self.b.add(ops.Clip(x, min=-bound, max=bound))

    def _gate(self, activation: int, x: Value) -> Value:
        return self.activations[activation](self._bounded(x, self.op.clip))

    def step(self, row: Value, hidden: Value, *memory: Value) -> list[Value]:
        """The next states, from the inputs' share of the gates."""
        b = self.b
        recalled = b.add(ops.FullyConnected(hidden, self.weights["recurrence"], self.weights["bias"]))
        if isinstance(self.op, ops.LSTM):
            return self._lstm(self.op, _parts(b, b.plus(row, recalled), 4), *memory)
        if not isinstance(self.op, ops.GRU):
            return [self._gate(0, b.plus(row, recalled))]
        given, recalls = _parts(b, row, 3), _parts(b, recalled, 3)
        update, reset = (self._gate(0, b.plus(given[gate], recalls[gate])) for gate in (0, 1))
        if self.op.linear_before_reset:
            past = b.times(reset, recalls[2])
        else:
            first = b.calculate(ops.Mul, b.size(hidden, 1), 2)
            last_gate = (b.slice(self.weights[name], 0, first) for name in ("recurrence", "bias"))
            past = b.add(ops.FullyConnected(b.times(reset, hidden), *last_gate))
        candidate = self._gate(1, b.plus(given[2], past))
        return [b.plus(b.times(b.minus(1, update), candidate), b.times(update, hidden))]

    def _lstm(self, op: ops.LSTM, sums: Sequence[Value], memory: Value) -> list[Value]:
        b = self.b
        peepholes = _parts(b, self.weights["peephole"], 3) if "peephole" in self.weights else ()

        def opened(gate: int, state: Value) -> Value:
            return self._gate(
                0, b.plus(sums[gate], b.times(peepholes[gate], state)) if peepholes else sums[gate]
            )

        admit = opened(0, memory)
        keep = b.minus(1, admit) if op.couple_gates else opened(2, memory)
        memory = self._bounded(
            b.plus(b.times(keep, memory), b.times(admit, self._gate(1, sums[3]))), op.cell_clip
        )
        return [b.times(opened(1, memory), self.activations[2](memory)), memory]
