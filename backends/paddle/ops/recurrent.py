"""The `rnn` op, which holds all the layers of an LSTM, a GRU or a SimpleRNN."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .builder import PaddleBuilder
from .node import IN_TRAINING_MODE, PaddleNode, lowers

# The op, and where each of its gates lies among Paddle's.
_CELLS: dict[str, tuple[type[ops.Recurrent], tuple[int, ...]]] = {
    "LSTM": (ops.LSTM, (0, 3, 1, 2)),
    "GRU": (ops.GRU, (1, 0, 2)),
    "RNN_TANH": (ops.RNN, (0,)),
    "RNN_RELU": (ops.RNN, (0,)),
}


@lowers("rnn")
def rnn(
    b: PaddleBuilder,
    node: PaddleNode,
    x: Value,
    states: list[Value],
    weights: list[Value],
    lengths: Value | None = None,
    dropout_state: Value | None = None,
) -> tuple[Value, None, list[Value]]:
    """`weights` has the input and the hidden matrix of each layer and direction, then the biases likewise."""
    node.attributes.ignore("input_size", "seed", "is_test")
    op_class, gate_order = node.attributes.choice("mode", _CELLS)
    layers, directions, hidden = (
        node.attributes["num_layers"],
        2 if node.attributes["is_bidirec"] else 1,
        node.attributes["hidden_size"],
    )
    if node.get("dropout_prob", 0) and layers > 1 and not node.get("is_test", False):
        raise UnsupportedError(IN_TRAINING_MODE)
    if len(weights) != 4 * layers * directions:
        raise MirError(f"it has {len(weights)} weights for {layers} layers. Export the model again.")
    options: dict[str, Any] = {"direction": "bidirectional" if directions == 2 else "forward"}
    if op_class is ops.GRU:
        options["linear_before_reset"] = True
    if node.attributes["mode"] == "RNN_RELU":
        options["activations"] = ("relu",) * directions

    def stacked(first: int) -> Value:
        whole = b.stack(weights[first : first + 2 * directions : 2], 0)
        gates = b.add_all(ops.Split(whole, b.ints([hidden] * len(gate_order)), axis=1))
        return b.concat([gates[position] for position in gate_order], 1)

    finals = []
    for layer in range(layers):
        matrices = 2 * directions * layer
        biases = matrices + len(weights) // 2
        operands = [
            stacked(matrices),
            stacked(matrices + 1),
            b.concat([stacked(biases), stacked(biases + 1)], 1),
        ]
        operands += (b.slice(state, 0, layer * directions, (layer + 1) * directions) for state in states)
        operands += [] if lengths is None else [b.cast(lengths, np.int32)]
        history, *last = b.add_all(op_class(x, *operands, **options))
        x = b.add(ops.Flatten(b.move_axis(history, 1, 2), first=2))
        finals.append(last)
    return x, None, [b.concat(each, 0) for each in zip(*finals)]
