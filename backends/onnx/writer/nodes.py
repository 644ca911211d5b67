"""ONNX nodes before they are serialised: names can still change, and unused nodes still go."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mir.core.types import Array, TensorType


@dataclass(eq=False)
class Tensor:
    name: str = ""
    """Only a wish until the model is serialised."""
    array: Array | None = None
    """Set for an initializer."""


@dataclass(eq=False)
class OnnxNode:
    op_type: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    name: str = ""
    domain: str = ""
    captured: dict[str, Tensor] = field(default_factory=dict)
    """What the subgraphs of a Foreign op read from outside, under the names that they use."""

    def bodies(self) -> list[OnnxGraph]:
        return [value for value in self.attributes.values() if isinstance(value, OnnxGraph)]


@dataclass(eq=False)
class OnnxGraph:
    """The main graph, a branch or a loop body."""

    inputs: list[tuple[Tensor, TensorType]] = field(default_factory=list)
    outputs: list[tuple[Tensor, TensorType]] = field(default_factory=list)
    nodes: list[OnnxNode] = field(default_factory=list)
    shared: dict[Hashable, Tensor] = field(default_factory=dict)
    """Helper tensors that several ops need."""

    def prune(self, needed: dict[Tensor, None]) -> None:
        """Drop the nodes that no output depends on; add what the others read to `needed`."""
        needed.update((tensor, None) for tensor, _ in self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if any(output in needed for output in node.outputs):
                kept.append(node)
                needed.update(
                    (tensor, None) for tensor in (*node.inputs, *node.captured.values()) if tensor is not None
                )
                for body in node.bodies():
                    body.prune(needed)
        self.nodes = kept[::-1]
