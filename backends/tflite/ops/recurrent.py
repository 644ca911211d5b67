"""Recurrent layers. Each state tensor is a state of the graph, which starts at zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.graph.lstm import Lstm
from mir.graph.quantized import dequantized
from mir.importing.attributes import UnsupportedError
from mir.integer.fixed_point import scaling_of

from ..file import damaged, numbers
from ..tensors import Stored, quantization_of
from .linear import dense, is_hybrid, require_symmetric
from .node import RULES, Node, add_constant, relabeled

# The inputs of one direction, each list in mir's gate order. TFLite's is input, forget, cell, output.
GATE_INPUTS = {
    "weight": (1, 4, 2, 3),
    "recurrence": (5, 8, 6, 7),
    "bias": (12, 15, 13, 14),
    "peephole": (9, 11, 10),
    "projection": (16,),
    "projection_bias": (17,),
}
NORM_INPUTS = (20, 23, 21, 22)
_FORGET_GATE = 2


def _state(node: Node, position: int, batch: Integer) -> Value:
    if node.entry(position) is not None:
        return node[position]
    index = node.index(position)
    return node.importer.state(index, [batch, *numbers(node.importer.tensor(index).shape)[-1:]])


def _keep(node: Node, position: int, state: Value) -> None:
    if node.importer.tensor(node.index(position)).isVariable:
        node.new_states[node.index(position)] = state


def _activation(node: Node) -> Literal["tanh", "relu"]:
    meanings: dict[int, Literal["tanh", "relu"]] = {1: "relu", 4: "tanh"}
    return node.attributes.choice("fused_activation_function", meanings, 0)


def _stacked(node: Node, positions: Sequence[int]) -> Value:
    """The gates' tensors as one, with a scale a row. A coupled input gate repeats the forget gate."""
    if len(positions) == 1:
        return node[positions[0]]
    positions = [position if node.has(position) else positions[_FORGET_GATE] for position in positions]
    parts = [entry for entry in map(node.entry, positions) if isinstance(entry, Stored)]
    if len(parts) < len(positions) or len({(part.array.dtype, part.is_widened) for part in parts}) > 1:
        values = [node[position] for position in positions]
        if any(value.quantization for value in values):
            raise UnsupportedError("quantized weights must be constants of one type")
        return node.builder.concat(values, 0)
    array, quantization = np.concatenate([part.array for part in parts]), None
    if schemes := [part.quantization for part in parts if part.quantization]:
        rows = len(parts[0].array)
        scales = np.concatenate([np.broadcast_to(scheme.scale, rows) for scheme in schemes])
        zero_points = np.concatenate([np.broadcast_to(scheme.zero_point, rows) for scheme in schemes])
        quantization = Quantization(array.dtype, tuple(scales), tuple(zero_points), axis=0)
    return add_constant(node.builder, Stored(array, quantization, parts[0].is_widened))


def _lstm(node: Node, x: Value, time_major: bool, offset: int = 0, first_state: int = 18) -> Value:
    """One direction, whose weights lie `offset` inputs further on than those of a plain LSTM."""
    inputs = {role: [position + offset for position in each] for role, each in GATE_INPUTS.items()}
    if first_state == 18:
        inputs["norm"] = list(NORM_INPUTS)
    tensors = {role: _stacked(node, each) for role, each in inputs.items() if node.has(each[-1])}
    if not tensors.keys() >= {"weight", "recurrence", "bias"}:
        damaged("the LSTM lacks weights")
    require_symmetric(*tensors.values())
    if x.rank != 3:
        raise UnsupportedError("its input must be a batch of sequences")
    batch = node.builder.size(x, 1 if time_major else 0)
    states = _state(node, first_state, batch), _state(node, first_state + 1, batch)
    attributes: dict[str, Any] = {
        "time_major": time_major,
        "couple_gates": not node.has(1 + offset),
        "cell_clip": max(node.option("cell_clip"), 0) or None,
        "projection_clip": max(node.option("proj_clip"), 0) or None,
    }
    activation, asymmetric = _activation(node), node.option("asymmetric_quantize_inputs")
    if x.quantization is None:
        if is_hybrid(x, tensors["weight"]) and "peephole" in tensors:
            tensors["peephole"] = dequantized(node.builder, tensors["peephole"])
        lstm = Lstm(**attributes, activation=activation, asymmetric=asymmetric)
        history, hidden, cell = lstm.build(node.builder, x, *states, tensors)
    else:
        if x.dtype != np.int8 or activation != "tanh":
            raise UnsupportedError("a quantized LSTM must have int8 inputs and use tanh")
        weights = [tensors.pop(role) for role in ("weight", "recurrence", "bias")]
        attributes |= _inner_scales(node, has_norm="norm" in tensors)
        op = ops.IntegerLSTM(
            x, *weights, *states, *tensors.values(), extra_roles=tuple(tensors), **attributes
        )
        history, hidden, cell = node.builder.add_all(op)
    _keep(node, first_state, hidden)
    _keep(node, first_state + 1, cell)
    return history


def _inner_scales(node: Node, has_norm: bool) -> dict[str, Any]:
    """The intermediate tensors hold no data, only the scales of the four gates and of the hidden state."""
    if len(node.intermediates) != 5:
        raise UnsupportedError("a quantized LSTM must have five intermediate tensors")

    def quantization(position: int) -> Quantization:
        tensor = node.importer.tensor(node.intermediates[position])
        found = quantization_of(tensor, np.dtype(np.int16))
        if found is None:
            raise UnsupportedError("an intermediate tensor of the LSTM has no scale")
        return found

    scales = {"gate_scales": [quantization(gate).scale[0] for gate in (0, 3, 1, 2)]} if has_norm else {}
    return {
        "hidden_scale": quantization(4).scale[0],
        "hidden_zero_point": quantization(4).zero_point[0],
    } | scales


@RULES.lowers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(b: Builder, node: Node) -> Value:
    node.attributes.expect("diagonal_recurrent_tensors", False)
    return _lstm(node, node[0], bool(node.option("time_major")))


@RULES.lowers("LSTM")
def _lstm_step(b: Builder, node: Node) -> Value:
    node.attributes.expect("kernel_type", 0)
    if node.rank(0) == 3:
        return _lstm(node, node[0], time_major=True)
    return b.squeeze(_lstm(node, b.unsqueeze(node[0], [0]), time_major=True), [0])


@RULES.lowers("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(b: Builder, node: Node) -> list[Value]:
    if any(map(node.has, range(39, 48))):
        raise UnsupportedError("an auxiliary input is not supported")
    time_major = bool(node.option("time_major"))
    forward = _lstm(node, node[0], time_major, first_state=35)
    backward = _lstm(node, _reversed(node, node[0], time_major), time_major, offset=17, first_state=37)
    return _both_directions(node, forward, _reversed(node, backward, time_major))


def _reversed(node: Node, x: Value, time_major: bool) -> Value:
    return node.builder.reverse(x, 0 if time_major else 1)


def _both_directions(node: Node, forward: Value, backward: Value) -> list[Value]:
    return (
        [node.builder.concat([forward, backward], -1)]
        if node.option("merge_outputs")
        else [forward, backward]
    )


def _rnn(node: Node, x: Value, time_major: bool, first: int = 1) -> Value:
    """The inputs from `first` on are the weight, the recurrence, the bias and the state."""
    b, order = node.builder, (0, 1, 2) if time_major else (1, 0, 2)
    node.attributes.ignore("asymmetric_quantize_inputs")
    if node[first].quantization:
        raise UnsupportedError("quantized weights are not supported here")
    x = b.transpose(x, order)
    bias = b.pad(node[first + 2], [0], b.sizes(node[first + 2]))
    stacked = node[first], node[first + 1], bias, _state(node, first + 3, b.size(x, 1))
    operands = [b.unsqueeze(value, [0]) for value in stacked]
    history, hidden = b.add_all(ops.RNN(x, *operands, activations=(_activation(node),)))
    _keep(node, first + 3, b.squeeze(hidden, [0]))
    return b.transpose(b.squeeze(history, [1]), order)


@RULES.lowers("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(b: Builder, node: Node) -> Value:
    return _rnn(node, node[0], bool(node.option("time_major")))


@RULES.lowers("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(b: Builder, node: Node) -> list[Value]:
    if any(map(node.has, range(9, 12))):
        raise UnsupportedError("an auxiliary input is not supported")
    time_major = bool(node.option("time_major"))
    forward = _rnn(node, node[0], time_major)
    backward = _rnn(node, _reversed(node, node[0], time_major), time_major, first=5)
    return _both_directions(node, forward, _reversed(node, backward, time_major))


@RULES.lowers("RNN")
def _rnn_step(b: Builder, node: Node) -> Value:
    recalled = dense(node, _state(node, 4, b.size(node[0], 0)), node[2])
    hidden = node.activate(b.plus(dense(node, node[0], node[1], node[3]), recalled), node.activation())
    _keep(node, 4, hidden)
    return hidden


@RULES.lowers("SVDF")
def _svdf(b: Builder, node: Node) -> Value:
    """Each filter's newest feature joins its memory, which is weighed over time and summed over the rank."""
    x, time_weights = node[0], node[2]
    batch = b.size(x, 0)
    memory = b.reshape(_state(node, 4, batch), [batch, *b.sizes(time_weights)])
    require_symmetric(node[1], time_weights, memory)
    if x.quantization is None:
        newest, time_weights = dense(node, x, node[1]), dequantized(b, time_weights)
    else:
        node.attributes.ignore("asymmetric_quantize_inputs")
        newest = b.add(ops.MatMul(x, node.transposed(1, (1, 0)), quantization=memory.quantization))
    memory = b.concat([b.slice(memory, -1, 1), b.unsqueeze(newest, [-1])], -1)
    _keep(node, 4, b.reshape(memory, [batch, -1]))

    def units(*factors: Value) -> Value:
        products = b.reshape(b.times(*factors), [batch, -1, node.option("rank"), *b.sizes(memory)[2:]])
        sums = b.add(ops.ReduceSum(products, axes=(2, 3)))
        return b.plus(sums, node.raw(3)) if node.has(3) else sums

    activation = node.activation()
    if x.quantization is None:
        return node.activate(units(memory, time_weights), activation)
    # The integer kernel applies no activation: it leaves that to the range of the result.
    scale = float(scaling_of(memory).scale * scaling_of(time_weights).scale)
    sums = units(*(b.cast(relabeled(b, each, None), np.int32) for each in (memory, time_weights)))
    return node.compute(ops.Requantize, relabeled(b, sums, Quantization(np.dtype(np.int32), (scale,), (0,))))


@RULES.lowers("GRU")
def _gru(b: Builder, node: Node) -> Value:
    """Gives the last state. Circle's runtimes take axis 0 as time wherever the shapes allow it."""
    x = node[0]
    node.attributes.choice("fused_activation_function", {0: "tanh", 4: "tanh"}, 0)
    node.attributes.expect("return_sequences", False)
    if len(node.inputs) != 6 or x.quantization or node[1].quantization:
        raise UnsupportedError("only the float form with six inputs is supported")
    biases = [
        node[bias] if node.has(bias) else b.full([b.size(node[1], 0)], 0, node.dtype) for bias in (2, 4)
    ]
    operands = [b.unsqueeze(value, [0]) for value in (node[1], node[3], b.concat(biases, 0))]
    state = b.reshape(node[5], [1, -1, b.size(node[3], 1)])
    if not node.option("time_major") and x.dims[1:2] != state.dims[1:2]:
        x = b.transpose(x, (1, 0, 2))
    hidden = b.add_all(ops.GRU(x, *operands, state, linear_before_reset=True))[1]
    return (
        hidden if len(numbers(node.importer.tensor(node.results[0]).shape)) == 3 else b.squeeze(hidden, [0])
    )
