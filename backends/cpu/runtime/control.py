"""Branches and loops that could not become jumps, driven from Python around their compiled subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from mir import ops
from mir.base.limits import MAX_ITERATIONS
from mir.core.operation import Operation

from .sizes import FallbackError

Subgraph: TypeAlias = Callable[[Sequence[Any]], list[Any]]


def run_control(
    op: Operation, subgraphs: Sequence[Subgraph], operands: Sequence[Any], iterations: Iterator[int]
) -> Sequence[Any] | None:
    """The op's results. None leaves it to the interpreter: nothing iterates, or an operand is at fault."""

    def iterate(arguments: Sequence[Any]) -> list[Any]:
        if next(iterations) >= MAX_ITERATIONS:
            raise FallbackError("the loops pass the limit on iterations")
        return subgraphs[0](arguments)

    if isinstance(op, ops.Loop):
        return _loop(op, iterate, *operands)
    if isinstance(op, ops.Scan):
        return _scan(op, iterate, operands)
    condition, *captured = operands
    return subgraphs[0 if condition.item() else 1](captured) if np.size(condition) == 1 else None


def _loop(
    op: ops.Loop, body: Subgraph, trip_count: Any, condition: Any, *arguments: Any
) -> Sequence[Any] | None:
    if np.size(trip_count) != 1 or np.size(condition) != 1:
        return None
    counter, proceeds = op.body.inputs[0], op.body.outputs[0]
    is_counted = proceeds is op.body.inputs[1] or proceeds.type.contents == (1,)
    if is_counted and trip_count.item() > MAX_ITERATIONS:
        return None
    carried, captured = arguments[: op.carried_count], arguments[op.carried_count :]
    collected: list[Sequence[Any]] = []
    while len(collected) < trip_count.item() and condition.item():
        number = np.array(len(collected), counter.dtype, ndmin=len(counter.shape or ()))
        condition, *results = body([number, condition, *carried, *captured])
        if np.size(condition) != 1:
            raise FallbackError("a loop's condition is not one boolean")
        carried = tuple(results[: op.carried_count])
        collected.append(results[op.carried_count :])
    return _stacked(carried, collected)


def _scan(op: ops.Scan, body: Subgraph, arguments: Sequence[Any]) -> Sequence[Any] | None:
    count, end = op.carried_count, op.carried_count + op.scanned_count
    carried, scanned = arguments[:count], arguments[count:end]
    if len({len(each) for each in scanned}) > 1 or len(scanned[0]) > MAX_ITERATIONS:
        return None
    collected: list[Sequence[Any]] = []
    for step in range(len(scanned[0])):
        results = body([*carried, *(each[step, ...] for each in scanned), *arguments[end:]])
        carried = results[:count]
        collected.append(results[count:])
    return _stacked(carried, collected)


def _stacked(carried: Sequence[Any], collected: Sequence[Sequence[Any]]) -> Sequence[Any] | None:
    if not collected:
        return None
    try:
        return [*carried, *map(np.stack, zip(*collected))]
    except ValueError:
        raise FallbackError("the slices that a loop collects differ in shape") from None
