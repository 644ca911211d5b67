"""LSTM and RNN. Their second bottom can restart any stream at any step, so each is a Scan of its steps."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder
from mir.graph.loops import scan
from mir.symbolic.dim import product

from .node import CaffeNode, lowers

Cell = Callable[[Builder, Value, list[Value]], list[Value]]
"""From the sums before the activation and the states but the hidden one, to all the next states."""


def _lstm_cell(b: Builder, sums: Value, states: list[Value]) -> list[Value]:
    *gates, candidate = b.add_all(ops.Split(sums, b.ints([b.size(states[0], 1)] * 4), axis=1))
    admit, forget, emit = (b.add(ops.Sigmoid(gate)) for gate in gates)
    cell = b.plus(b.times(forget, states[0]), b.times(admit, b.add(ops.Tanh(candidate))))
    return [b.times(emit, b.add(ops.Tanh(cell))), cell]


def _rnn_cell(b: Builder, sums: Value, states: list[Value]) -> list[Value]:
    return [b.add(ops.Tanh(sums))]


@lowers("LSTM")
def lstm(b: Builder, node: CaffeNode) -> list[Value]:
    return _recur(b, node, _lstm_cell, gate_count=4, state_count=2)


@lowers("RNN")
def rnn(b: Builder, node: CaffeNode) -> list[Value]:
    history, *states = _recur(b, node, _rnn_cell, gate_count=1, state_count=1)
    units, static_count = node.attributes["num_output"], len(node.inputs) - 2 - len(states)
    weights = node.weight(b, 3 + static_count, (units, units)), node.weight(b, 4 + static_count, [units])
    return [b.add(ops.Tanh(b.add(ops.FullyConnected(history, *weights)))), *states]


def _recur(b: Builder, node: CaffeNode, cell: Cell, *, gate_count: int, state_count: int) -> list[Value]:
    """Every hidden state, then the final states if they are exposed.

    The bottoms are x of (time, streams, ...), the flags, perhaps an input that holds for all steps, and
    the exposed states. The blobs are x's weight and bias, the weight of that input, and the recurrence.
    """
    x, goes_on, units = node.x, node[1], node.attributes["num_output"]
    exposed_count = state_count if node.get("expose_hidden", False) else 0
    static_count, rows = len(node.inputs) - 2 - exposed_count, gate_count * units
    if static_count not in (0, 1) or x.rank < 2 or goes_on.rank != 2:
        raise MirError("it needs a sequence, flags of (time, streams), and a bottom for each exposed state.")

    def projected(value: Value, axis: int, index: int, *bias: Value) -> Value:
        weight = node.weight(b, index, (rows, product(value.dims[axis:])))
        flat = b.reshape(value, [*b.sizes(value)[:axis], -1])
        return b.add(ops.FullyConnected(flat, weight, *bias))

    sums = projected(x, 2, 0, node.weight(b, 1, [rows]))
    if static_count:
        sums = b.plus(sums, projected(node[2], 1, 2))
    # Caffe keeps states that are not exposed from one call to the next.
    top = node.outputs[0]
    names = [] if exposed_count else [f"{top and top.name}.{kind}" for kind in ("h", "c")[:state_count]]
    if exposed_count:
        states = [b.squeeze(state, [0]) for state in node.operands()[-exposed_count:]]
    else:
        zeros = b.full([b.size(x, 1), units], 0, np.float32)
        states = [b.add(ops.ReadState(zeros, state=name)) for name in names]
    recurrence = node.weight(b, 2 + static_count, (rows, units))
    scanned = [sums, b.unsqueeze(goes_on, [2])]
    step = functools.partial(_step, cell)
    *finals, history = scan(b, step, carried=states, scanned=scanned, captured=[recurrence])
    for name, final in zip(names, finals):
        b.add(ops.WriteState(final, state=name))
    return [history, *(b.unsqueeze(state, [0]) for state in finals[:exposed_count])]


def _step(cell: Cell, b: Builder, *operands: Value) -> list[Value]:
    *states, sums, goes_on, recurrence = operands
    hidden, *others = (b.times(state, goes_on) for state in states)
    states = cell(b, b.plus(sums, b.add(ops.FullyConnected(hidden, recurrence))), others)
    return [*states, states[0]]
