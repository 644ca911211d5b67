"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.base.limits import MAX_ITERATIONS
from mir.base.progress import progress
from mir.core.types import Array
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.graph import Graph


class ControlKernels(Visitor[Any]):
    _iterations_left = MAX_ITERATIONS

    def run_subgraph(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def empty_stack(self, value: Value) -> Array:
        """What a loop of no iterations collects."""
        raise NotImplementedError

    def visit_If(self, op: ops.If, condition: Array, *captured: Any) -> tuple[Any, ...]:
        return tuple(self.run_subgraph(op.then_branch if condition.item() else op.else_branch, captured))

    def visit_Loop(
        self, op: ops.Loop, trip_count: Array, condition: Array, *arguments: Any
    ) -> tuple[Any, ...]:
        count = op.carried_count
        carried, captured = list(arguments[:count]), arguments[count:]
        counter = op.body.inputs[0]
        collected = []
        if condition.item() and not _can_end_early(op):
            self._check_iterations(op, trip_count.item())
        with progress(f"Iterations of {op.label}") as task:
            while task.done < trip_count.item() and condition.item():
                self._check_iterations(op, 1)
                self._iterations_left -= 1
                number = np.array(task.done, counter.dtype, ndmin=len(counter.shape or ()))
                condition, *results = self.run_subgraph(op.body, [number, condition, *carried, *captured])
                carried = results[:count]
                collected.append(results[count:])
                task.done += 1
        return *carried, *self._stack(collected, op.body.outputs[1 + count :])

    def visit_Scan(self, op: ops.Scan, *arguments: Any) -> tuple[Any, ...]:
        count, end = op.carried_count, op.carried_count + op.scanned_count
        carried, scanned, captured = list(arguments[:count]), arguments[count:end], arguments[end:]
        if len({len(each) for each in scanned}) > 1:
            op.reject(f"scans tensors of different lengths: {[len(each) for each in scanned]}.")
        self._check_iterations(op, len(scanned[0]))
        self._iterations_left -= len(scanned[0])
        collected = []
        for step in range(len(scanned[0])):
            results = self.run_subgraph(
                op.body, [*carried, *(each[step, ...] for each in scanned), *captured]
            )
            carried = results[:count]
            collected.append(results[count:])
        return *carried, *self._stack(collected, op.body.outputs[count:])

    def _check_iterations(self, op: ops.ControlFlow, count: int) -> None:
        if count > self._iterations_left:
            op.reject(
                f"would take this run past {MAX_ITERATIONS:,} iterations, which is the limit. "
                "Check its trip count and its condition."
            )

    def _stack(self, iterations: list[list[Array]], values: Sequence[Value]) -> list[Array]:
        if not iterations:
            return [self.empty_stack(value) for value in values]
        return [np.stack(slices) for slices in zip(*iterations, strict=True)]


def _can_end_early(op: ops.Loop) -> bool:
    """A counted loop's body gives True as its condition, or hands on the one that it got."""
    condition = op.body.outputs[0]
    while isinstance(condition.producer, ops.Identity):
        condition = condition.producer.inputs[0]
    return condition is not op.body.inputs[1] and condition.type.contents != (1,)
