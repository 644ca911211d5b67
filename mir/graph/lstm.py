"""TFLite's LSTM in floats: one LSTM op for the usual cell, else a Scan of its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.loops import scan

Tensors = Mapping[str, Value]


@dataclass(frozen=True)
class Lstm:
    """The tensors and the attributes have the names and the layout that `ops.IntegerLSTM` gives them."""

    time_major: bool
    couple_gates: bool
    cell_clip: float | None
    projection_clip: float | None
    activation: Literal["tanh", "relu"] = "tanh"
    asymmetric: bool = False
    """Of the hybrid products, where the weights are quantized."""
    gate_limits: tuple[float, ...] | None = None
    """Where each gate's sums saturate, if they stand for int16 ones. It matters before a normalisation."""
    unprojected_range: tuple[float, float] | None = None
    hidden_range: tuple[float, float] | None = None
    """Where the hidden state saturates, before a projection and at the end of a step."""

    def build(self, builder: Builder, x: Value, hidden: Value, cell: Value, tensors: Tensors) -> list[Value]:
        """Every hidden state, then the final hidden and cell states."""
        to_time_major = (0, 1, 2) if self.time_major else (1, 0, 2)
        x = builder.transpose(x, to_time_major)
        is_special = self.couple_gates or tensors.keys() & {"norm", "peephole", "projection"}
        add = self._add_scan if is_special or tensors["weight"].quantization else self._add_op
        history, hidden, cell = add(builder, x, hidden, cell, tensors)
        return [builder.transpose(history, to_time_major), hidden, cell]

    def _add_op(
        self, builder: Builder, x: Value, hidden: Value, cell: Value, tensors: Tensors
    ) -> list[Value]:
        zeros = builder.full(builder.sizes(tensors["bias"]), 0, x.known_dtype)
        bias = builder.concat([tensors["bias"], zeros], 0)
        stacked = [tensors["weight"], tensors["recurrence"], bias, hidden, cell]
        operands = [builder.unsqueeze(value, [0]) for value in stacked]
        activations = () if self.activation == "tanh" else ("sigmoid", self.activation, self.activation)
        history, *states = builder.add_all(
            ops.LSTM(x, *operands, activations=activations, cell_clip=self.cell_clip)
        )
        return [builder.squeeze(history, [1]), *(builder.squeeze(state, [0]) for state in states)]

    def _add_scan(
        self, builder: Builder, x: Value, hidden: Value, cell: Value, tensors: Tensors
    ) -> list[Value]:
        def step(inner: Builder, hidden: Value, cell: Value, row: Value, *captured: Value) -> list[Value]:
            hidden, cell = self._step(inner, row, hidden, cell, dict(zip(tensors, captured, strict=True)))
            return [hidden, cell, hidden]

        hidden, cell, history = scan(
            builder, step, carried=[hidden, cell], scanned=[x], captured=list(tensors.values())
        )
        return [history, hidden, cell]

    def _step(
        self, builder: Builder, x: Value, hidden: Value, cell: Value, tensors: Tensors
    ) -> tuple[Value, Value]:
        cells = builder.size(cell, 1)
        activation = ops.Tanh if self.activation == "tanh" else ops.Relu

        def product(value: Value, role: str, bias_role: str = "") -> Value:
            operands = [value, tensors[role], *([tensors[bias_role]] if bias_role in tensors else [])]
            if tensors[role].quantization:
                return builder.add(ops.HybridFullyConnected(*operands, asymmetric=self.asymmetric))
            return builder.add(ops.FullyConnected(*operands))

        def parts(value: Value, count: int = 4) -> tuple[Value, ...]:
            return builder.add_all(ops.Split(value, builder.ints([cells] * count), axis=-1))

        from_input = product(x, "weight", "" if "norm" in tensors else "bias")
        sums = list(zip(parts(from_input), parts(product(hidden, "recurrence")), strict=True))
        peepholes = parts(tensors["peephole"], 3) if "peephole" in tensors else ()
        norms = list(zip(parts(tensors["norm"]), parts(tensors["bias"]))) if "norm" in tensors else []

        def gate(index: int, function: Callable[[Value], ops.Unary], state: Value) -> Value:
            limit = self.gate_limits[index] if self.gate_limits and norms else None
            total = clipped(builder.plus(clipped(sums[index][0], limit), sums[index][1]), limit)
            if index < len(peepholes):
                total = clipped(builder.plus(total, builder.times(state, peepholes[index])), limit)
            if norms:
                total = builder.add(ops.LayerNorm(total, *norms[index], epsilon=1e-8))
            return builder.add(function(total))

        def clipped(value: Value, limit: float | None) -> Value:
            return value if limit is None else builder.add(ops.Clip(value, min=-limit, max=limit))

        def within(value: Value, ends: tuple[float, float] | None) -> Value:
            return value if ends is None else builder.add(ops.Clip(value, min=ends[0], max=ends[1]))

        forget = gate(2, ops.Sigmoid, cell)
        admit = builder.minus(1, forget) if self.couple_gates else gate(0, ops.Sigmoid, cell)
        cell = builder.plus(builder.times(forget, cell), builder.times(admit, gate(3, activation, cell)))
        cell = clipped(cell, self.cell_clip)
        hidden = builder.times(gate(1, ops.Sigmoid, cell), builder.add(activation(cell)))
        if "projection" in tensors:
            hidden = product(within(hidden, self.unprojected_range), "projection", "projection_bias")
            hidden = clipped(hidden, self.projection_clip)
        return within(hidden, self.hidden_range), cell
