"""Constants, expressions, tuples and lists."""

from __future__ import annotations

from typing import Any

from mir.importing.attributes import UnsupportedError

from ...pytorch.ops import TorchBuilder
from .expression import evaluate
from .node import RULES, OperatorNode

UNPACKING = ("prim::TupleUnpack", "prim::ListUnpack")


@RULES.lowers("pnnx.Attribute", "prim::Constant")
def constant(b: TorchBuilder, node: OperatorNode) -> list[Any]:
    items = [*node.weights.values(), *node.operator.parameters.values()]
    if len(items) > 1 or node.operator.parameters.keys() - {"value"}:
        raise UnsupportedError("it holds more than one value")
    return items or [None]


@RULES.lowers("pnnx.Expression")
def expression(b: TorchBuilder, node: OperatorNode) -> list[Any]:
    if node.operator.parameters.keys() != {"expr"}:
        raise UnsupportedError("it needs an expr, and nothing else")
    return [evaluate(b, node.operator.parameters["expr"], node.inputs)]


@RULES.lowers("prim::TupleConstruct", "prim::ListConstruct")
def pack(b: TorchBuilder, node: OperatorNode) -> list[Any]:
    return [list(node.inputs)]


@RULES.lowers(*UNPACKING)
def unpack(b: TorchBuilder, node: OperatorNode) -> list[Any]:
    if len(node.inputs) != 1 or not isinstance(node.inputs[0], list):
        raise UnsupportedError("what it unpacks is not known")
    return node.inputs[0]
