"""Which ops a run needs, and when each value can be let go."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.graph import Graph


class Step(NamedTuple):
    op: Operation
    last_uses: list[Value]
    """The operands and results that no later step reads."""


class Plan(NamedTuple):
    steps: list[Step]
    needed: set[Value]
    """The targets, and all that the steps read."""


def plan_run(graph: Graph, targets: Sequence[Value], given: Container[Value] = ()) -> Plan:
    """Walks backward, so the first sight of a value is its last use."""
    needed = set(targets)
    steps = []
    for op in reversed(graph.operations):
        if any(result in needed and result not in given for result in op.outputs):
            last_uses = [value for value in dict.fromkeys(op.inputs + op.outputs) if value not in needed]
            steps.append(Step(op, last_uses))
            needed.update(op.inputs)
    return Plan(steps[::-1], needed)
