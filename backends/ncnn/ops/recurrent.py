"""LSTM, GRU and RNN, on a blob of (time, inputs). A state is (directions, units)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder
from mir.graph.loops import scan
from mir.graph.quantized import dequantized

from ..file.codes import DIRECTIONS, GATE_ORDERS
from .node import NcnnNode, lowers, quotient
from .quantization import int8_weight, rounded_by_range, take_steps

_CLASSES: dict[str, type[ops.Recurrent]] = {"LSTM": ops.LSTM, "GRU": ops.GRU, "RNN": ops.RNN}


@lowers(*_CLASSES, rank=2)
def recurrent(b: Builder, node: NcnnNode) -> list[Value]:
    op_class, outputs, direction = _CLASSES[node.op_type], node.integer(0), node.choice(2, DIRECTIONS)
    units = node.integer(3, outputs) if op_class is ops.LSTM else outputs
    count, is_int8 = 1 + (direction == "bidirectional"), bool(node.integer(8))
    rows = op_class.gate_count * units

    def matrices(width: int) -> Any:
        return (
            node.weights.take((count * rows, width), tagged=True)
            if is_int8
            else node.weight(b, count, rows, width)
        )

    weight = matrices(quotient(node.integer(1), count, rows))
    bias = node.weight(b, count, 1 if op_class is ops.RNN else 4, units)
    recurrence = matrices(outputs)
    projection = [node.weight(b, count, outputs, units)] if outputs != units else []
    if is_int8:
        weight, recurrence = (
            b.reshape(dequantized(b, int8_weight(b, data, take_steps(node, count * rows))), [count, rows, -1])
            for data in (weight, recurrence)
        )

    x, widths = b.move_axis(node.blob(0, 2), 0, 1), [outputs, units][: 1 + (op_class is ops.LSTM)]
    if len(node.inputs) == 1 + len(widths):
        given = [b.reshape(state, [b.size(state, 0), count, -1]) for state in node.operands(1)]
        states = [b.move_axis(state, 0, 1) for state in given]
    else:
        states = [b.full([count, b.size(x, 1), width], 0, np.float32) for width in widths]
    if len(node.outputs) not in (1, 1 + len(widths)):
        raise MirError(f"it has {len(node.outputs)} outputs, not 1 or {1 + len(widths)}.")
    if is_int8 or projection:
        sequence, *last = _scanned(b, node, x, [weight, bias, recurrence, *projection], states)
    else:
        sequence, *last = _native(b, op_class, direction, x, (weight, bias, recurrence), states)
    return [b.move_axis(each, 1, 0) for each in (sequence, *last)]


def _native(
    b: Builder,
    op_class: type[ops.Recurrent],
    direction: str,
    x: Value,
    weights: Sequence[Value],
    states: list[Value],
) -> list[Value]:
    (weight, bias, recurrence), order = weights, GATE_ORDERS[op_class]
    count, _, units = b.sizes(bias)

    def reordered(matrices: Value) -> Value:
        gates = b.gather(b.reshape(matrices, [count, len(order), units, -1]), b.ints(order), 1)
        return b.add(ops.Flatten(gates, first=1, last=2))

    # A GRU's fourth row is the bias of its candidate's recurrence. All other such biases are zero.
    attributes: dict[str, Any] = {"linear_before_reset": True} if op_class is ops.GRU else {}
    zero_row = b.size(bias, 1)
    rows = [*order, *[zero_row] * (len(order) - 1), 3 if op_class is ops.GRU else zero_row]
    bias = b.add(ops.Flatten(b.gather(b.pad(bias, [0, 0, 0], [0, 1, 0]), b.ints(rows), 1), first=1))
    op = op_class(
        x, reordered(weight), reordered(recurrence), bias, *states, direction=direction, **attributes
    )
    sequence, *last = b.add_all(op)
    return [b.add(ops.Flatten(b.transpose(sequence, (0, 2, 1, 3)), first=2)), *last]


def _scanned(b: Builder, node: NcnnNode, x: Value, weights: list[Value], states: list[Value]) -> list[Value]:
    """What mir's recurrent ops cannot express: a projection, and operands that are rounded to int8."""
    direction, is_int8 = node.choice(2, DIRECTIONS), bool(node.integer(8))
    x, sequences, finals = rounded_by_range(b, x, [-1]) if is_int8 else x, [], []
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    for index, is_reversed in enumerate(reversals):
        weight, *captured = (b.gather(each, index, 0) for each in weights)
        from_input = b.add(ops.FullyConnected(b.reverse(x, 0) if is_reversed else x, weight))
        carried = [b.gather(state, index, 0) for state in states]
        step = functools.partial(_step, node.op_type, is_int8)
        *last, sequence = scan(b, step, carried=carried, scanned=[from_input], captured=captured)
        sequences.append(b.reverse(sequence, 0) if is_reversed else sequence)
        finals.append(last)
    return [b.concat(sequences, 2), *(b.stack(each, 0) for each in zip(*finals, strict=True))]


def _step(kind: str, is_int8: bool, b: Builder, hidden: Value, *operands: Value) -> list[Value]:
    cell = operands[0] if kind == "LSTM" else None
    from_input, bias, recurrence, *projection = operands[cell is not None :]
    fed_back = b.add(ops.FullyConnected(rounded_by_range(b, hidden, [-1]) if is_int8 else hidden, recurrence))
    sizes = b.ints([b.size(bias, 1)] * _CLASSES[kind].gate_count)
    inputs, recurrent_terms = (b.add_all(ops.Split(each, sizes, axis=1)) for each in (from_input, fed_back))
    inputs = tuple(b.plus(each, b.gather(bias, gate, 0)) for gate, each in enumerate(inputs))
    gates = [b.add(ops.Sigmoid(b.plus(*pair))) for pair in zip(inputs[:-1], recurrent_terms, strict=False)]
    recurrent_term = (
        b.times(gates[0], b.plus(recurrent_terms[2], b.gather(bias, 3, 0)))
        if kind == "GRU"
        else recurrent_terms[-1]
    )
    candidate = b.add(ops.Tanh(b.plus(inputs[-1], recurrent_term)))
    if cell is None:
        hidden = b.plus(candidate, b.times(gates[1], b.minus(hidden, candidate))) if gates else candidate
        return [hidden, b.add(ops.Identity(hidden))]
    cell = b.plus(b.times(gates[1], cell), b.times(gates[0], candidate))
    hidden = b.times(gates[2], b.add(ops.Tanh(cell)))
    hidden = b.add(ops.FullyConnected(hidden, *projection)) if projection else hidden
    return [hidden, cell, b.add(ops.Identity(hidden))]
