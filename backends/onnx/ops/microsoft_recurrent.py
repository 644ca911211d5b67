"""The LSTM that ONNX Runtime's dynamic quantizer writes."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.loops import scan
from mir.importing.attributes import UnsupportedError

from .microsoft_quantization import dynamic_product
from .node import MICROSOFT, Lowered, Node, lowers, static_dim

_GOES_BACK = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]


@lowers("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(b: Builder, node: Node) -> Lowered:
    """A Scan for each direction, because the hidden state is quantized afresh at every step."""
    node.attributes.expect("input_forget", 0)
    node.attributes.ignore("hidden_size", "activation_alpha", "activation_beta")
    activations = [name.lower() for name in node.get("activations", ())]
    if activations not in ([], _USUAL_ACTIVATIONS, 2 * _USUAL_ACTIVATIONS):
        raise UnsupportedError(f"activations={activations} is not supported")
    x, bias, size = node[0], node.optional(3), static_dim(node[2], 1)
    results = []
    for index, goes_back in enumerate(node.attributes.choice("direction", _GOES_BACK, "forward")):
        weight, recurrence = (
            [b.gather(node[place], index, 0) for place in places] for places in ((1, 8, 9), (2, 10, 11))
        )
        sums = dynamic_product(b, x, *weight)
        if bias is not None:
            halves = b.reshape(b.gather(bias, index, 0), [2, 4 * size])
            sums = b.plus(sums, b.add(ops.ReduceSum(halves, axes=(0,))))
        states = [
            b.full([b.size(x, 1), size], 0, np.float32) if given is None else b.gather(given, index, 0)
            for given in (node.optional(5), node.optional(6))
        ]
        if goes_back:
            sums = b.reverse(sums, 0)
        hidden, cell, history = scan(b, _step, carried=states, scanned=[sums], captured=recurrence)
        results.append((b.reverse(history, 0) if goes_back else history, hidden, cell))
    return [b.stack(parts, axis) for parts, axis in zip(zip(*results), (1, 0, 0))]


def _step(b: Builder, hidden: Value, cell: Value, sums: Value, *recurrence: Value) -> list[Value]:
    """`sums` is the input's share of the gates."""
    total = b.plus(sums, dynamic_product(b, hidden, *recurrence))
    *gates, candidate = b.add_all(ops.Split(total, b.ints([b.size(recurrence[0], 0)] * 4), axis=1))
    admit, show, keep = (b.add(ops.Sigmoid(gate)) for gate in gates)
    cell = b.plus(b.times(keep, cell), b.times(admit, b.add(ops.Tanh(candidate))))
    hidden = b.times(show, b.add(ops.Tanh(cell)))
    return [hidden, cell, hidden]
