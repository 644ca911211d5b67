"""Which of a layer's results a line lists.

pnnx lists only those that the model uses, in the order of their first use. Only their types tell them apart.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mir.importing.attributes import UnsupportedError

from ...pytorch.ops import TorchBuilder
from .node import OperatorNode

_log = logging.getLogger("mir")

TracedShape = list[int | None]
"""As pnnx saw it, whatever sizes the user has set since. None is a dynamic dim."""

_RESULT_NAMES = {
    "nn.LSTM": ("output", "hidden state", "cell"),
    "nn.GRU": ("output", "hidden state"),
    "nn.RNN": ("output", "hidden state"),
    "nn.MultiheadAttention": ("output", "attention weights"),
}


def used_results(b: TorchBuilder, node: OperatorNode, call: Callable[..., list[Any]]) -> list[Any]:
    """One of `call()`'s results for each of the node's outputs."""
    count = len(node.outputs)
    if "MaxPool" in node.op_type and count == 1 and node.declared[0].dtype == np.int64:
        b.needs_all_results = True
        return call(return_indices=True)[1:]
    places = _places(node) if node.op_type in _RESULT_NAMES else range(count)
    b.needs_all_results = any(places)
    results = call()
    if len(results) <= max(places, default=-1):
        raise UnsupportedError(f"it has {count} results here, not all of which mir gives")
    return [results[place] for place in places]


def _places(node: OperatorNode) -> Sequence[int]:
    """For each output, its place among the layer's results."""
    names, count = _RESULT_NAMES[node.op_type], len(node.outputs)
    readings = list(itertools.permutations(range(len(names)), count))
    if (shapes := _result_shapes(node)) is not None:
        listed = [_traced_shape(node, name) for name in node.operator.outputs]
        readings = [
            places
            for places in readings
            if all(shape in (None, shapes[place]) for shape, place in zip(listed, places, strict=True))
        ]
    if readings == [(0,), (1,)] and shapes is not None and _is_one_step(node):
        return readings[0]
    if not readings:  # The importer then reports the type that does not fit.
        return range(count)
    if len({frozenset(places) for places in readings}) > 1:
        candidates = " or the ".join(names[place] for place in sorted({*itertools.chain(*readings)}))
        raise UnsupportedError(
            f"pnnx dropped its unused results, and the file does not tell whether it lists the {candidates}. "
            + "Give pnnx an inputshape. " * (shapes is None)
            + "Return all of them from the model, or use `torch.export`"
        )
    if len(readings) > 1:
        _log.warning(
            "%s: its results are read as the %s. pnnx swaps them if the model uses a later one first. "
            "Check with `mir compare` against the model's .pt2.",
            node.label,
            ", then the ".join(names[place] for place in readings[0]),
        )
    return readings[0]


def _is_one_step(node: OperatorNode) -> bool:
    """Whether it is one step of one recurrent layer, after which the output is the hidden state."""
    options, x = node.operator.parameters, node[0]
    if "hidden_size" not in options or options.get("num_layers", 1) > 1 or options.get("bidirectional"):
        return False
    # With the batch first, the two have one shape only in a batch of 1.
    return set(x.dims[:-1] if options.get("batch_first") else x.dims[:1]) == {1}


def _traced_shape(node: OperatorNode, operand: str) -> TracedShape | None:
    stored = node.operator.types.get(operand)
    return stored and [dim if isinstance(dim, int) else None for dim in stored.dims]


def _result_shapes(node: OperatorNode) -> list[TracedShape] | None:
    """Those of all the layer's results, if the file gives the types of its inputs."""
    options = node.operator.parameters
    masks = [name for key, name in node.operator.keywords.items() if key.endswith("mask")]
    operands = [_traced_shape(node, name) for name in node.operator.inputs if name not in masks]
    if not operands or (x := operands[0]) is None:
        return None
    batch = x[:-2] if options.get("batch_first") else x[1:-1]
    if node.op_type != "nn.MultiheadAttention":
        directions, hidden = 1 + bool(options.get("bidirectional")), options["hidden_size"]
        width, layers = options.get("proj_size") or hidden, directions * options.get("num_layers", 1)
        return [[*x[:-1], directions * width], [layers, *batch, width], [layers, *batch, hidden]]
    if (key := operands[:2][-1]) is None:
        return None
    queries, keys = (shape[-2 if options.get("batch_first") else 0] for shape in (x, key))
    added = bool(options.get("add_bias_kv")) + bool(options.get("add_zero_attn"))
    return [x, [*batch, queries, keys and keys + added]]
