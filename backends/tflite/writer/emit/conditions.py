"""A Loop's body computes the next condition, whereas WHILE has a subgraph that tests the carried values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.passes.constants import computed


class LoopCondition(NamedTuple):
    """The part of a body that makes its condition from what it passes on."""

    operations: list[Operation]
    leaves: dict[Value, int]
    """The body's values that those read, each with the position of the loop's operand that it follows."""


def separable_condition(op: ops.Loop) -> LoopCondition | None:
    """None unless the same test of the loop's operands gives its first condition."""
    body, count = op.body, op.carried_count
    passed_on = [*body.outputs[1 : 1 + count], *body.inputs[2 + count :]]
    places = {value: place for place, value in enumerate(passed_on, start=2)}
    found, leaves, pending = set(), {}, [body.outputs[0]]
    while pending:
        if (value := pending.pop()) in places:
            leaves[value] = places[value]
        elif value.producer is None or value.producer.subgraphs or value.producer.has_effect:
            return None
        elif value.producer not in found:
            found.add(value.producer)
            pending += value.producer.inputs
    test = LoopCondition([each for each in body.operations if each in found], leaves)
    is_first = _is_alike(body.outputs[0], op.condition, op, leaves) or _folds_to_first(op, test)
    return test if is_first else None


def _is_alike(inner: Value, outer: Value, loop: ops.Loop, leaves: dict[Value, int]) -> bool:
    if inner in leaves:
        inner = loop.inputs[leaves[inner]]
        if inner is outer or inner.constant is None:
            return inner is outer
    if inner.constant is not None:
        return outer.constant is not None and np.array_equal(inner.constant, outer.constant)
    first, second = inner.producer, outer.producer
    if first is None or second is None or len(first.outputs) > 1 or len(first.inputs) != len(second.inputs):
        return False
    is_function = first.is_pure or (isinstance(first, ops.Foreign) and not first.op_type.startswith("RANDOM"))
    return (
        is_function
        and first.structural_key() == second.structural_key()
        and all(_is_alike(*pair, loop, leaves) for pair in zip(first.inputs, second.inputs, strict=True))
    )


def _folds_to_first(op: ops.Loop, test: LoopCondition) -> bool:
    """The optimiser may have computed the first condition from constants."""
    arrays = {value: op.inputs[place].constant for value, place in test.leaves.items()}
    if op.condition.constant is None or any(array is None for array in arrays.values()):
        return False
    builder = Builder(Graph())
    values = {value: builder.constant(array) for value, array in arrays.items() if array is not None}
    try:
        for each in test.operations:
            twin = each.copy_with_inputs(values[x] for x in each.inputs)
            values.update(zip(each.outputs, builder.add_all(twin), strict=True))
        first = computed(values[op.body.outputs[0]])
    except MirError:
        return False
    return first is not None and np.array_equal(first, op.condition.constant)
