"""Recurrent layers. The inputs' share of every step is one product, made before the loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import matmul, widened
from .special import sigmoid

Function = Callable[[Array], Array]
States = tuple[Array, ...]
Cell = Callable[..., States]
"""From the projected input and the states, the next states; the hidden one comes first."""

_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "sigmoid": lambda x, **_: sigmoid(x),
    "tanh": lambda x, **_: np.tanh(x),
    "relu": lambda x, **_: np.maximum(x, 0),
    "affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "leaky_relu": lambda x, alpha=0.01, **_: np.where(x < 0, alpha * x, x),
    "thresholded_relu": lambda x, alpha=1.0, **_: np.where(x <= alpha, 0, x),
    "scaled_tanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
    "hard_sigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha=1.0, **_: np.where(x < 0, alpha * np.expm1(x), x),
    "softsign": lambda x, **_: x / (1 + np.abs(x)),
    "softplus": lambda x, **_: np.logaddexp(x, 0),
}


def _activations(op: ops.Recurrent, direction: int) -> list[Function]:
    names = op.activations or op.default_activations * op.direction_count
    count = len(op.default_activations)
    functions: list[Function] = []
    for index in range(direction * count, (direction + 1) * count):
        given = {key: values[index] for key, values in (("alpha", op.alphas), ("beta", op.betas)) if values}
        functions.append(functools.partial(_ACTIVATIONS[names[index]], **given))
    return functions


def _bounded(x: Array, bound: float | None) -> Array:
    return x if bound is None else np.clip(x, -bound, bound)


def _gates(x: Array, count: int) -> Array:
    """(batch, count * H) as (count, batch, H)."""
    return x.reshape(len(x), count, x.shape[1] // count).swapaxes(0, 1)


def _rnn_cell(op: ops.RNN, direction: int, recurrence: Array, bias: Array) -> Cell:
    (activation,) = _activations(op, direction)
    return lambda x, hidden: (activation(_bounded(x + hidden @ recurrence.T + bias, op.clip)),)


def _gru_cell(op: ops.GRU, direction: int, recurrence: Array, bias: Array) -> Cell:
    gate, activation = _activations(op, direction)
    cut = 2 * recurrence.shape[1]

    def cell(x: Array, hidden: Array) -> States:
        gates = x[:, :cut] + hidden @ recurrence[:cut].T + bias[:cut]
        update, reset = _gates(gate(_bounded(gates, op.clip)), 2)
        if op.linear_before_reset:
            recalled = reset * (hidden @ recurrence[cut:].T + bias[cut:])
        else:
            recalled = (reset * hidden) @ recurrence[cut:].T + bias[cut:]
        candidate = activation(_bounded(x[:, cut:] + recalled, op.clip))
        return ((1 - update) * candidate + update * hidden,)

    return cell


def _lstm_cell(op: ops.LSTM, direction: int, recurrence: Array, bias: Array, peephole: Array | None) -> Cell:
    gate, candidate_activation, output_activation = _activations(op, direction)
    peepholes = None if peephole is None else _gates(peephole[direction][None], 3)

    def open_gate(gates: Array, index: int, memory: Array) -> Array:
        total = gates[index] if peepholes is None else gates[index] + peepholes[index] * memory
        return gate(_bounded(total, op.clip))

    def cell(x: Array, hidden: Array, memory: Array) -> States:
        gates = _gates(x + hidden @ recurrence.T + bias, 4)
        admit = open_gate(gates, 0, memory)
        keep = 1 - admit if op.couple_gates else open_gate(gates, 2, memory)
        candidate = candidate_activation(_bounded(gates[3], op.clip))
        memory = _bounded(keep * memory + admit * candidate, op.cell_clip)
        return open_gate(gates, 1, memory) * output_activation(memory), memory

    return cell


def _unroll(
    op: ops.Recurrent,
    make_cell: Callable[..., Cell],
    x: Array,
    parameters: Sequence[Array],
    initial: States,
    lengths: Array | None,
) -> States:
    weight, recurrence, bias = parameters
    steps, batch, _ = x.shape
    if lengths is not None and ((lengths < 0) | (lengths > steps)).any():
        op.reject(f"was given the lengths {lengths.tolist()}, but has {steps} steps.")
    history = np.zeros((steps, op.direction_count, batch, recurrence.shape[-1]), x.dtype)
    finals = []
    for direction in range(op.direction_count):
        input_bias, recurrence_bias = np.split(bias[direction], 2)
        projected = matmul(x, weight[direction].T) + input_bias
        cell = make_cell(op, direction, recurrence[direction], recurrence_bias)
        states = tuple(state[direction] for state in initial)
        backward = op.direction == "reverse" or direction == 1
        for step in reversed(range(steps)) if backward else range(steps):
            updated = cell(projected[step], *states)
            if lengths is None:
                history[step, direction], states = updated[0], updated
            else:
                active = (step < lengths)[:, None]
                history[step, direction] = np.where(active, updated[0], 0)
                states = tuple(np.where(active, new, old) for new, old in zip(updated, states, strict=True))
        finals.append(states)
    return history, *(np.stack(each) for each in zip(*finals, strict=True))


class RecurrentKernels(Visitor[Any]):
    @widened
    def visit_Recurrent(
        self,
        op: ops.RNN | ops.GRU,
        x: Array,
        weight: Array,
        recurrence: Array,
        bias: Array,
        hidden: Array,
        lengths: Array | None = None,
    ) -> States:
        cell = _gru_cell if isinstance(op, ops.GRU) else _rnn_cell
        return _unroll(op, cell, x, (weight, recurrence, bias), (hidden,), lengths)

    @widened
    def visit_LSTM(
        self,
        op: ops.LSTM,
        x: Array,
        weight: Array,
        recurrence: Array,
        bias: Array,
        hidden: Array,
        memory: Array,
        lengths: Array | None = None,
        peephole: Array | None = None,
    ) -> States:
        cell = functools.partial(_lstm_cell, peephole=peephole)
        return _unroll(op, cell, x, (weight, recurrence, bias), (hidden, memory), lengths)
