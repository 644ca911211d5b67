"""pnnx lists only those of a layer's results that the model uses. Their types must tell which."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from mir.importing.attributes import UnsupportedError
from mir.importing.node import Declared

from ...pytorch.ops import TorchBuilder
from .node import OperatorNode

_RECURRENT = ("nn.LSTM", "nn.GRU", "nn.RNN")


def used_results(b: TorchBuilder, node: OperatorNode, call: Callable[..., list[Any]]) -> list[Any]:
    """One of `call()`'s results for each of the node's outputs."""
    count, declared = len(node.outputs), node.declared
    if "MaxPool" in node.op_type and count == 1 and declared[0].dtype == np.int64:
        b.needs_all_results = True
        return call(return_indices=True)[1:]
    if node.op_type == "nn.MultiheadAttention" and count == 1:
        # Its output is as wide as its weights say. Attention weights that are too cannot be told from it.
        width = node.weights["out_proj.weight"].dims[0]
        b.needs_all_results = declared[0].dims is not None and declared[0].dims[-1] != width
        return call()[-1:]
    is_typed = all(each.dims is not None for each in declared)
    if node.op_type in _RECURRENT and is_typed:
        b.needs_all_results = True
    results = call()
    if len(results) < count:
        raise UnsupportedError(f"it has {count} results here, not all of which mir gives")
    if node.op_type not in _RECURRENT or not is_typed:
        return results[:count]
    shapes = _traced_shapes(node)
    choices = [
        choice
        for choice in itertools.combinations(range(len(results)), count)
        if all(shapes[index] == _sizes(each) for index, each in zip(choice, declared))
    ]
    # After one step of one layer, the output is the hidden state.
    is_one_step = count == 1 and shapes[0] == shapes[1] and shapes[1][0] == 1
    if len(choices) > 1 and not is_one_step:
        raise UnsupportedError(
            "pnnx dropped its unused results, and the file does not tell which are left. "
            "Return all of them from the model, or use `torch.export`"
        )
    return [results[index] for index in (choices[0] if choices else range(count))]


def _sizes(declared: Declared) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in declared.dims or ()]


def _traced_shapes(node: OperatorNode) -> list[list[int | None]]:
    """Those of a recurrent layer's output, hidden state and cell, whatever sizes the user has set since."""
    options, stored = node.operator.parameters, node.operator.types.get(node.operator.inputs[0])
    dims = node[0].dims if stored is None else stored.dims
    leading = [dim if isinstance(dim, int) else None for dim in dims[:-1]]
    batch = leading[:-1] if options.get("batch_first") else leading[1:]
    directions, hidden = 1 + bool(options.get("bidirectional")), options["hidden_size"]
    width, layers = options.get("proj_size") or hidden, directions * options.get("num_layers", 1)
    return [[*leading, directions * width], [layers, *batch, width], [layers, *batch, hidden]]
