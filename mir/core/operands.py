"""Names for an operation's operand slots, declared in slot order in its class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from mir.core.value import Value

if TYPE_CHECKING:
    from mir.core.operation import Operation


Role = Literal["data", "weight", "size", "index", "condition"]
"""What an operand is to its op: the numbers it works on, a learned parameter, a count or a bound on which the
result's shape depends, positions to read or write, or a flag that chooses."""


class Slot:
    name: str
    index: int

    def __init__(self, role: Role = "data") -> None:
        self.role = role

    def __set_name__(self, owner: type[Operation], name: str) -> None:
        self.name = name
        self.index = len(owner.slots)
        owner.slots = (*owner.slots, self)


class Operand(Slot):
    def __get__(self, op: Operation, owner: type) -> Value:
        return op._inputs[self.index]


class OptionalOperand(Slot):
    """May be left out, and then so are all that follow: `inputs` never has a gap."""

    def __get__(self, op: Operation, owner: type) -> Value | None:
        return op._inputs[self.index] if self.index < len(op._inputs) else None


class Operands(Slot):
    """All the remaining operands."""

    def __get__(self, op: Operation, owner: type) -> tuple[Value, ...]:
        return tuple(op._inputs[self.index :])
