"""State."""

from __future__ import annotations

from mir import ops
from mir.shapes.contents import without_elements
from mir.shapes.rules import ShapeRules, Types


class StateRules(ShapeRules):
    def visit_StateAccess(self, op: ops.StateAccess) -> Types:
        if self.graph.is_subgraph:
            self.refuse("state belongs in the main graph. Pass its value into the subgraph, and out again")
        return [without_elements(op.inputs[0].type)]
