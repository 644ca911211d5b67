"""Control flow. A subgraph sees nothing outside itself: the values it captures are the op's last operands."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from mir.core.operands import Operand, Operands
from mir.core.operation import Operation
from mir.core.region import Region

if TYPE_CHECKING:
    from mir.graph.graph import Graph


class ControlFlow(Operation, abstract=True):
    """An op that holds subgraphs. Adding it to a graph gives it copies of its own, typed by its operands."""

    takes_containers = True
    ignores_quantization = True

    @property
    def subgraphs(self) -> Mapping[str, Graph]:
        return {
            name: cast("Graph", value) for name, value in self.attributes.items() if isinstance(value, Region)
        }

    def adopt(self, name: str, subgraph: Graph) -> None:
        """Swap in an equivalent subgraph, as shape inference does."""
        object.__setattr__(self, name, subgraph)

    def _check_inputs(self, subgraph: Graph, count: int) -> None:
        if len(subgraph.inputs) != count:
            self.reject(f"passes {count} values to a subgraph that has {len(subgraph.inputs)} inputs.")


class If(ControlFlow):
    """Runs one of two branches, each of which takes all the captured values."""

    condition = Operand("condition")
    captured = Operands()

    then_branch: Graph
    else_branch: Graph

    def validate(self) -> None:
        self._check_inputs(self.then_branch, len(self.captured))
        self._check_inputs(self.else_branch, len(self.captured))
        if len(self.then_branch.outputs) != len(self.else_branch.outputs):
            self.reject("has branches with different numbers of outputs.")


class Loop(ControlFlow):
    """Runs the body at most `trip_count` times, while the condition holds.

    The body maps (iteration, condition, *carried, *captured) to (condition, *carried, *collected).
    The results are the last carried values, then each collected one stacked along a new first axis.
    """

    trip_count = Operand("size")
    condition = Operand("condition")
    arguments = Operands()

    body: Graph
    carried_count: int

    def validate(self) -> None:
        self._check_inputs(self.body, len(self.inputs))
        if not 0 <= self.carried_count <= min(len(self.arguments), len(self.body.outputs) - 1):
            self.reject(f"cannot carry {self.carried_count} values through its body.")


class Scan(ControlFlow):
    """Runs the body on each slice along the first axis of the scanned operands.

    The operands are (*carried, *scanned, *captured), and so are the body's inputs. The body gives
    (*carried, *collected), and the results are as in Loop.
    """

    arguments = Operands()

    body: Graph
    carried_count: int
    scanned_count: int

    def validate(self) -> None:
        self._check_inputs(self.body, len(self.inputs))
        most_carried = min(len(self.arguments) - self.scanned_count, len(self.body.outputs))
        if self.scanned_count < 1 or not 0 <= self.carried_count <= most_carried:
            self.reject(f"cannot carry {self.carried_count} and scan {self.scanned_count} of its operands.")
