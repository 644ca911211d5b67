"""One operator of a pnnx graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mir.core.operation import Origin
from mir.importing.importer import Rules
from mir.importing.node import Declared, Node, Output
from mir.symbolic.dim import symbol

from ...pytorch.ops import TorchBuilder
from ..file import Operator


class OperatorNode(Node):
    """An input is a tensor, a Python constant, or a list of those.

    Inputs, parameters and weights are bound to a function's parameters, which refuses those that it lacks.
    """

    def __init__(self, operator: Operator, inputs: Sequence[Any], packed_count: int | None) -> None:
        scope = tuple(operator.name.split(".")) if operator.type.startswith("nn.") else ()
        outputs = [Output(name, _declared(operator, name), is_needed=False) for name in operator.outputs]
        super().__init__(operator.type, Origin(operator.type, operator.name, scope), inputs, {}, outputs)
        self.unread.clear()
        self.operator = operator
        self.declared = [output.declared for output in outputs]
        self.weights: dict[str, Any] = {}
        self.packed_count = packed_count
        """How many tensors a later operator unpacks from its one output, if one does."""

    @property
    def label(self) -> str:
        return f"line {self.operator.line}, {super().label}"


RULES = Rules[TorchBuilder, OperatorNode]()


def _declared(operator: Operator, name: str) -> Declared:
    if name not in operator.types:
        return Declared()
    dtype, dims = operator.types[name]
    return Declared(dtype, [symbol(dim) if isinstance(dim, str) else dim for dim in dims])
