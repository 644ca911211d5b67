"""What a Graph checks before an edit, so that one that it refuses changes nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.value import Value

if TYPE_CHECKING:
    from mir.graph.graph import Graph


def check_owned(graph: Graph, value: Value) -> None:
    expect_kind(Value, value)
    if value.graph is not graph or (value.producer is not None and value.producer.graph is not graph):
        raise MirError(
            f"'{value.name}' is not in this graph: it was erased, or belongs to another. "
            "A subgraph takes outer values as inputs."
        )


def check_placement(graph: Graph, op: Operation, before: Operation | None) -> None:
    expect_kind(Operation, op)
    if op.graph is not None or op.outputs:
        op.reject("has been added to a graph already. Add a `copy_with_inputs` of it.")
    if before is not None and before.graph is not graph:
        op.reject(f"cannot go before {before.label}, which is not in this graph.")
    for operand in op._inputs:
        check_owned(graph, operand)
        if before is not None and _is_made_after(operand, before):
            op.reject(f"cannot go before {before.label}: its operand '{operand.name}' is made later.")


def check_replacement(graph: Graph, old: Value, new: Value, users: list[Operation]) -> None:
    check_owned(graph, old)
    check_owned(graph, new)
    if not graph.are_compatible(old.type, new.type):
        note = " Their quantization differs." if old.quantization != new.quantization else ""
        raise MirError(f"'{old.name}' is {old.type}, so '{new.name}' of {new.type} cannot replace it.{note}")
    for user in users:
        if _is_made_after(new, user):
            raise MirError(
                f"'{new.name}' is made after {user.label}, which would read it. "
                "Add its op earlier, with `before=`."
            )


def check_erasable(graph: Graph, op: Operation) -> None:
    expect_kind(Operation, op)
    if op.graph is not graph:
        raise MirError(f"{op.label} is not in this graph, so it cannot be erased from it.")
    for result in op.outputs:
        if result.use_count:
            user = result.uses[0].operation.label if result.uses else "the graph's outputs"
            raise MirError(
                f"{op.label} cannot be erased: '{result.name}' is used by {user}. Replace its uses first."
            )


def _is_made_after(value: Value, user: Operation) -> bool:
    producer = value.producer
    is_movable = isinstance(producer, ops.Constant) and producer is not user
    return producer is not None and not is_movable and not producer.precedes(user)


def expect_kind(kind: type, *arguments: object) -> None:
    """An op and its result are easily mixed up."""
    for argument in arguments:
        if not isinstance(argument, kind):
            raise MirError(
                f"expected {'an op' if kind is Operation else 'a value'}, but got {argument!r}. "
                "`graph.add(op)` gives an op's value, and `value.producer` a value's op."
            )
