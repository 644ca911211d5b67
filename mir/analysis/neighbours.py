"""The surroundings of a tensor, by which it can be recognised in another graph."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator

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


def readers(value: Value) -> set[str | int]:
    """The ops that read the elements. A layer goes by the size of its weight, however it is spelled."""
    return {_weight_size(user) or user.type_name for user, _ in value.uses if not isinstance(user, ops.Shape)}


def _weight_size(op: Operation) -> int:
    shapes = (x.producer.data.shape for x in op.inputs if isinstance(x.producer, ops.Constant))
    return max((math.prod(shape) for shape in shapes if sum(size > 1 for size in shape) > 1), default=0)
