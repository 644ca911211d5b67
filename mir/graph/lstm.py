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
        sums = parts(builder.plus(from_input, product(hidden, "recurrence")))
        peepholes = parts(tensors["peephole"], 3) if "peephole" in tensors else ()
        norms = list(zip(parts(tensors["norm"]), parts(tensors["bias"]))) if "norm" in tensors else []

        def gate(index: int, function: Callable[[Value], ops.Unary], state: Value) -> Value:
            total = sums[index]
            if index < len(peepholes):
                total = builder.plus(total, builder.times(state, peepholes[index]))
            if norms:
                total = builder.add(ops.LayerNorm(total, *norms[index], epsilon=1e-8))
            return builder.add(function(total))

        def clipped(value: Value, limit: float | None) -> Value:
            return value if limit is None else builder.add(ops.Clip(value, min=-limit, max=limit))

        forget = gate(2, ops.Sigmoid, cell)
        admit = builder.minus(1, forget) if self.couple_gates else gate(0, ops.Sigmoid, cell)
        cell = builder.plus(builder.times(forget, cell), builder.times(admit, gate(3, activation, cell)))
        cell = clipped(cell, self.cell_clip)
        hidden = builder.times(gate(1, ops.Sigmoid, cell), builder.add(activation(cell)))
        if "projection" in tensors:
            hidden = clipped(product(hidden, "projection", "projection_bias"), self.projection_clip)
        return hidden, cell
