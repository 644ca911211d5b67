"""The surroundings of a tensor, by which it can be recognised in another graph."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Iterator

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value

REARRANGEMENTS = (ops.Transpose, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze)
_NEIGHBOURS_VISITED = 64


def downstream(anchors: list[Value], through: tuple[type[Operation], ...] = (Operation,)) -> Iterator[Value]:
    """The tensors shortly after the anchors, nearest first."""
    found: set[Value] = set()
    queue = deque(anchors)
    while queue and len(found) < _NEIGHBOURS_VISITED:
        for user, _ in queue.popleft().uses:
            if isinstance(user, through) and not isinstance(user, ops.Shape):
                fresh = [result for result in user.outputs if result not in found]
                found.update(fresh)
                queue.extend(fresh)
                yield from fresh


def before_rearranging(value: Value) -> Value:
    while isinstance(value.producer, REARRANGEMENTS):
        value = value.producer.inputs[0]
    return value


def readers(value: Value) -> set[Hashable]:
    """The kinds of op that read the elements, in whatever layout."""
    users = (user for form in (value, *downstream([value], REARRANGEMENTS)) for user, _ in form.uses)
    return {_kind(op) for op in users if not isinstance(op, (ops.Shape, *REARRANGEMENTS))}


def _kind(op: Operation) -> Hashable:
    """A layer goes by the size of its weight, however it is spelled. A bias is told from a residual."""
    shapes = [x.producer.data.shape for x in op.inputs if isinstance(x.producer, ops.Constant)]
    weights = [math.prod(shape) for shape in shapes if sum(size > 1 for size in shape) > 1]
    return max(weights) if weights else (op.type_name, isinstance(op, ops.Binary) and bool(shapes))
