"""RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder, present
from mir.importing.attributes import UnsupportedError

from .node import Lowered, Node, lowers

_CELLS: dict[str, type[ops.Recurrent]] = {"RNN": ops.RNN, "GRU": ops.GRU, "LSTM": ops.LSTM}

# Our name, then the defaults of alpha and beta; None where the function takes none.
_ACTIVATIONS: dict[str, tuple[str, float | None, float | None]] = {
    "sigmoid": ("sigmoid", None, None),
    "tanh": ("tanh", None, None),
    "relu": ("relu", None, None),
    "affine": ("affine", 1.0, 0.0),
    "leakyrelu": ("leaky_relu", 0.01, None),
    "thresholdedrelu": ("thresholded_relu", 1.0, None),
    "scaledtanh": ("scaled_tanh", 1.0, 1.0),
    "hardsigmoid": ("hard_sigmoid", 0.2, 0.5),
    "elu": ("elu", 1.0, None),
    "softsign": ("softsign", None, None),
    "softplus": ("softplus", None, None),
}


def _activations(node: Node, count: int) -> dict[str, Any]:
    """The file lists an alpha and a beta only for the functions that take one."""
    given_alphas, given_betas = iter(node.get("activation_alpha", ())), iter(node.get("activation_beta", ()))
    names, alphas, betas = [], [], []
    listed = node.get("activations", ())
    for spelled in listed[:count] if node.op_type == "RNN" else listed:  # RNN's default lists two
        if spelled.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {spelled!r} is not supported")
        name, alpha, beta = _ACTIVATIONS[spelled.lower()]
        names.append(name)
        alphas.append(0.0 if alpha is None else next(given_alphas, alpha))
        betas.append(0.0 if beta is None else next(given_betas, beta))
    return {"activations": names, "alphas": alphas, "betas": betas}


@lowers(*_CELLS)
def recurrent(b: Builder, node: Node) -> Lowered:
    cell, recurrence = _CELLS[node.op_type], node[2]
    batch_first = node.flag("layout")
    direction = node.get("direction", "forward")
    directions = 2 if direction == "bidirectional" else 1
    hidden = b.size(recurrence, 2)
    if isinstance(hidden, int) and node.get("hidden_size", hidden) != hidden:
        raise MirError(f"its hidden_size is not that of its weights, {hidden}. Export the model again.")
    node.attributes.ignore("hidden_size")

    def swapped(x: Value) -> Value:
        return b.transpose(x, (1, 0, 2)) if batch_first else x

    def state(index: int) -> Value:
        given = node.optional(index)
        if given is None:
            return b.full([directions, b.size(x, 1), hidden], 0, x.known_dtype)
        return swapped(given)

    x = swapped(node[0])
    bias, lengths = node.optional(3), node.optional(4)
    if bias is None:
        width = b.calculate(ops.Mul, b.size(recurrence, 1), 2)
        bias = b.full([directions, width], 0, x.known_dtype)
    operands = [x, node[1], recurrence, bias, state(5)]
    keywords = _activations(node, directions) | {"direction": direction, "clip": node.get("clip")}
    peephole = None
    if cell is ops.GRU:
        keywords["linear_before_reset"] = node.flag("linear_before_reset")
    elif cell is ops.LSTM:
        keywords["couple_gates"] = node.flag("input_forget")
        operands.append(state(6))
        peephole = node.optional(7)
    if peephole is not None and lengths is None:
        lengths = b.broadcast(b.cast(b.scalar(b.size(x, 0)), np.int32), [b.size(x, 1)])
    operands += present(lengths, peephole)
    steps, *states = b.add_all(cell(*operands, **keywords))
    if node.optional(4) is not None and (node.optional(5) or node.optional(6)):
        # The spec is silent on a sequence of no steps. ONNX Runtime ends it in zeros, not as it began.
        has_steps = b.unsqueeze(b.binary(ops.Greater, node[4], 0), [1])
        states = [b.select(has_steps, each, 0) for each in states]
    return [b.transpose(steps, (2, 0, 1, 3)) if batch_first else steps, *map(swapped, states)]
