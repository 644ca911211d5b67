"""Operations in execution order: a linked list that can also say which of two comes first."""

from __future__ import annotations

from mir.core.operation import Operation

# Positions are spread so widely that renumbering almost never happens.
_GAP = 1 << 256
_LEAST_GAP = 1 << 64


class OperationOrder:
    def __init__(self) -> None:
        self._first: Operation | None = None
        self._last: Operation | None = None
        self._snapshot: tuple[Operation, ...] | None = ()

    def snapshot(self) -> tuple[Operation, ...]:
        if self._snapshot is None:
            operations, op = [], self._first
            while op is not None:
                operations.append(op)
                op = op._next
            self._snapshot = tuple(operations)
        return self._snapshot

    def insert(self, op: Operation, before: Operation | None) -> None:
        previous = self._last if before is None else before._previous
        self._link(previous, op)
        self._link(op, before)
        if before is None:
            op._position = 0 if previous is None else previous._position + _GAP
        elif previous is None:
            op._position = before._position - _GAP
        elif step := (before._position - previous._position) >> 6:
            # A small step leaves room for the next op, which usually goes right after this one.
            op._position = previous._position + step
        else:
            _spread(op, previous._position)

    def remove(self, op: Operation) -> None:
        self._link(op._previous, op._next)
        op._previous = op._next = None

    def _link(self, earlier: Operation | None, later: Operation | None) -> None:
        self._snapshot = None
        if earlier is None:
            self._first = later
        else:
            earlier._next = later
        if later is None:
            self._last = earlier
        else:
            later._previous = earlier


def _spread(first: Operation, floor: int) -> None:
    """Renumber from `first` on. A longer stretch must have wider gaps, so long ones are seldom needed."""
    crowd, end = [first], first._next
    while end is not None and end._position - floor < len(crowd) ** 2 * _LEAST_GAP:
        crowd.append(end)
        end = end._next
    gap = _GAP if end is None else (end._position - floor) // (len(crowd) + 1)
    for index, op in enumerate(crowd, 1):
        op._position = floor + index * gap
