"""The last edits to a subgraph: unused operators go, and activations join the operators before them."""

from __future__ import annotations

from collections import Counter

from ..schema import ACTIVATIONS
from .model import Operator, Subgraph, Tensor

_FUSED = {name: code for code, name in ACTIVATIONS.items() if name.startswith("RELU")}
_FUSING = (
    *("ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
    *("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"),
)
_MOVING = ("RESHAPE", "SLICE", "STRIDED_SLICE", "TRANSPOSE")
"""An activation gives the same before these as after them."""


def remove_unused(subgraph: Subgraph) -> None:
    needed: set[Tensor | None] = set(subgraph.outputs)
    kept = []
    for operator in reversed(subgraph.operators):
        has_effect = not operator.outputs or any(x and x.is_variable for x in operator.inputs)
        if has_effect or not needed.isdisjoint(operator.outputs):
            kept.append(operator)
            needed.update(operator.inputs)
    subgraph.operators = kept[::-1]


def fuse_activations(subgraph: Subgraph) -> None:
    uses = Counter(x for operator in subgraph.operators for x in operator.inputs)
    uses.update(subgraph.outputs)
    subgraph.operators = [
        operator
        for operator in subgraph.operators
        if operator.name not in _FUSED or not _fuse(operator, uses)
    ]


def _fuse(activation: Operator, uses: Counter[Tensor | None]) -> bool:
    """Moves the activation into the options of the operator before it. False if that takes none."""
    x, result = activation.source, activation.outputs[0]
    while uses[x] == 1 and (layer := x.producer) is not None and x.quantization == result.quantization:
        if layer.name in _MOVING:
            x = layer.source
            continue
        if layer.name not in _FUSING or layer.options.get("fused_activation_function"):
            return False
        if layer.name == "TRANSPOSE_CONV" and layer.kept_version:  # Its version may lack the option.
            return False
        layer.options["fused_activation_function"] = _FUSED[activation.name]
        last = activation.source.producer
        assert last is not None
        last.outputs, result.producer = [result], last
        return True
    return False
