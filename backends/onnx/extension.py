"""Ops that a user supplies from outside the package."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from mir.core.weights import loaded
from mir.graph.builder import Builder

from .ops.node import Lowered, Node, lowers
from .reader import REGISTERED_OPS

Maker = TypeVar("Maker", bound=Callable[..., Lowered])


def register(op_type: str, domain: str = "") -> Callable[[Maker], Maker]:
    """Decorates an op class, or a function, that stands for an ONNX op in every model loaded afterwards.

    It is called with the node's inputs, and its attributes as keywords. A function returns an op that
    is in no graph yet, or the Values of ops that it added.
    """

    def record(maker: Maker) -> Maker:
        @lowers(op_type, domain="" if domain == "ai.onnx" else domain)
        def rule(b: Builder, node: Node) -> Lowered:
            inputs = [node.optional(index) for index in range(len(node.inputs))]
            while inputs and inputs[-1] is None:
                inputs.pop()
            return maker(*inputs, **{name: loaded(node.get(name)) for name in node.attributes.values})

        REGISTERED_OPS.add(op_type)
        return maker

    return record
