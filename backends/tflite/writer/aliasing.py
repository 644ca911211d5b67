"""Keeps LiteRT from overwriting a tensor that is still to be read.

Its memory planner lets an operator work in place if both the operand and the first tensor in that buffer have
one reader. It overlooks the tensors in between: in `b = a + 1; c = reshape(b) * 2; d = f(b, c)`, all of a, b
and c share one buffer, and f reads c in place of b.
"""

from __future__ import annotations

from collections import Counter

from .kernels import has_kernel
from .model import Operator, Subgraph, Tensor

_VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BITCAST")
_IN_PLACE = {"ADD": 2, "SUB": 2, "MUL": 2, "DIV": 2, "SOFTMAX": 1, "DYNAMIC_UPDATE_SLICE": 1}
"""How many of its first operands each may overwrite."""


def copy_shared_operands(subgraph: Subgraph) -> None:
    """Gives an operator a copy of any operand that it might overwrite too early."""
    uses = Counter(x for operator in subgraph.operators for x in operator.inputs)
    uses.update(subgraph.outputs)
    reads = uses - Counter(each.source for each in subgraph.operators if each.name == "SHAPE")

    def reusable_operands(operator: Operator) -> list[Tensor]:
        operands = operator.inputs[: _IN_PLACE.get(operator.name, 0)]
        return [x for x in operands if x and x.producer and uses[x] == 1]

    def is_at_risk(x: Tensor) -> bool:
        has_other_readers = False
        while view := x.made_by(*_VIEWS):
            if has_other_readers and view.source.producer and uses[view.source] == 1:
                return True
            x = view.source
            has_other_readers |= reads[x] > 1
        return has_other_readers and x.producer is not None and bool(reusable_operands(x.producer))

    operators = []
    for operator in subgraph.operators:
        for x in reusable_operands(operator):
            if is_at_risk(x) and has_kernel("MAXIMUM", x.known_dtype):
                # Unlike a slice, this takes any rank, scalars included.
                copy = Tensor(x.dtype, x.shape, x.quantization, has_rank=x.has_rank)
                copy.producer = Operator("MAXIMUM", [x, x], [copy])
                operators.append(copy.producer)
                operator.inputs[operator.inputs.index(x)], uses[copy] = copy, 1
        operators.append(operator)
    subgraph.operators = operators
