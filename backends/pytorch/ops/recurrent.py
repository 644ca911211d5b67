"""LSTM, GRU and plain recurrent layers, and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mir import ops
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .activation import IN_TRAINING_MODE
from .builder import TorchBuilder, listed
from .layout import chunk, flip
from .linear import linear
from .table import aten


@dataclass(frozen=True)
class _Cell:
    op_class: type[ops.Recurrent]
    gate_order: tuple[int, ...]
    """For each of our gates, its place among PyTorch's."""
    attributes: dict[str, Any] = field(default_factory=dict)
    activation: str | None = None


_CELLS = {
    "lstm": _Cell(ops.LSTM, (0, 3, 1, 2)),
    "gru": _Cell(ops.GRU, (1, 0, 2), {"linear_before_reset": True}),
    "rnn_tanh": _Cell(ops.RNN, (0,)),
    "rnn_relu": _Cell(ops.RNN, (0,), activation="relu"),
}

Weights = Sequence[Value]
"""Of one layer and direction: for the input, for the state, their two biases if any, a projection if any."""


def _layer(
    b: TorchBuilder, cell: _Cell, x: Value, states: Sequence[Value], directions: Sequence[Weights]
) -> tuple[Value, Sequence[Value]]:
    """The outputs as (time, batch, directions * hidden), and the last states."""

    def stacked(slot: int) -> Value:
        per_direction = [chunk(b, weights[slot], len(cell.gate_order)) for weights in directions]
        return b.stack([b.concat([gates[gate] for gate in cell.gate_order], 0) for gates in per_direction], 0)

    weight, recurrence = stacked(0), stacked(1)
    if len(directions[0]) == 4:
        bias = b.concat([stacked(2), stacked(3)], 1)
    else:
        bias = b.full([len(directions), b.compute(ops.Mul, b.size(weight, 1), 2)], 0, x.known_dtype)
    attributes: dict[str, Any] = cell.attributes | {
        "direction": "bidirectional" if len(directions) == 2 else "forward",
        "activations": (cell.activation,) * len(directions) if cell.activation else (),
    }
    outputs, *last = b.add_all(cell.op_class(x, weight, recurrence, bias, *states, **attributes))
    if len(directions) == 1:
        return b.squeeze(outputs, [1]), last
    return b.flatten(b.transpose(outputs, (0, 2, 1, 3)), 2, 3), last


def _projected_layer(
    b: TorchBuilder, x: Value, states: Sequence[Value], directions: Sequence[Weights]
) -> tuple[Value, Sequence[Value]]:
    """An LSTM with `proj_size`, which the LSTM op cannot express, as a Scan."""
    outputs, last = [], []
    for backward, weights in enumerate(directions):
        biases = weights[2:4] if len(weights) == 5 else (None, None)
        driven = linear(b, x, weights[0], biases[0])
        if biases[1] is not None:
            driven = b.plus(driven, biases[1])
        first = [b.gather(state, backward, 0) for state in states]
        operands = [*first, flip(b, driven, 0) if backward else driven, weights[1], weights[-1]]
        body = _projected_step(b, operands)
        *final, steps = b.add_all(ops.Scan(*operands, body=body.graph, carried_count=2, scanned_count=1))
        outputs.append(flip(b, steps, 0) if backward else steps)
        last.append(final)
    return b.concat(outputs, 2), [b.stack(each, 0) for each in zip(*last)]


def _projected_step(outer: TorchBuilder, operands: Sequence[Value]) -> TorchBuilder:
    b = TorchBuilder(outer.graph.subgraph("step"))
    b.origin = outer.origin
    hidden, memory, driven, recurrence, projection = (
        b.graph.input(name, x.known_dtype, x.dims[1:] if name == "driven" else x.dims)
        for name, x in zip(("hidden", "memory", "driven", "recurrence", "projection"), operands)
    )
    admit, forget, candidate, emit = chunk(b, b.plus(driven, linear(b, hidden, recurrence)), 4, 1)
    admit, forget, emit = (b.add(ops.Sigmoid(gate)) for gate in (admit, forget, emit))
    memory = b.plus(b.times(forget, memory), b.times(admit, b.add(ops.Tanh(candidate))))
    hidden = linear(b, b.times(emit, b.add(ops.Tanh(memory))), projection)
    for result in (hidden, memory, b.add(ops.Identity(hidden))):
        b.graph.output(result)
    return b


def _register(name: str, cell: _Cell) -> None:
    @aten(f"{name}.input")
    def network(
        b: TorchBuilder,
        input: Value,
        hx: Value | Sequence[Value],
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        if train and dropout and num_layers > 1:
            raise UnsupportedError(IN_TRAINING_MODE)
        count = 2 if bidirectional else 1
        size = len(params) // (num_layers * count)
        cells = [params[start : start + size] for start in range(0, len(params), size)]
        x = b.transpose(input, (1, 0, 2)) if batch_first else input
        last_states = []
        for layer, states in enumerate(zip(*(chunk(b, state, num_layers) for state in listed(hx)))):
            directions = cells[layer * count : (layer + 1) * count]
            if size % 2:
                x, last = _projected_layer(b, x, states, directions)
            else:
                x, last = _layer(b, cell, x, states, directions)
            last_states.append(last)
        outputs = b.transpose(x, (1, 0, 2)) if batch_first else x
        return (
            [outputs, *(b.concat(each, 0) for each in zip(*last_states))]
            if b.needs_all_results
            else [outputs]
        )

    @aten(f"{name}_cell")
    def step(
        b: TorchBuilder,
        input: Value,
        hx: Value | Sequence[Value],
        w_ih: Value,
        w_hh: Value,
        b_ih: Value | None = None,
        b_hh: Value | None = None,
    ) -> list[Value]:
        weights = [each for each in (w_ih, w_hh, b_ih, b_hh) if each is not None]
        if len(weights) == 3:
            raise UnsupportedError("it has only one of its two biases")
        x, *states = (b.unsqueeze(each, [0]) for each in (input, *listed(hx)))
        return [b.squeeze(state, [0]) for state in _layer(b, cell, x, states, [weights])[1]]


for _name, _cell in _CELLS.items():
    _register(_name, _cell)
