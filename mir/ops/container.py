"""Sequences and optionals. At run time a sequence is a list of arrays, and an empty optional is None."""

from __future__ import annotations

from mir.core.attributes import Axis
from mir.core.operands import Operand, Operands, OptionalOperand
from mir.core.operation import Operation
from mir.core.types import DType


class SequenceConstruct(Operation):
    """A sequence of its operands, which may be none."""

    moves_elements = True
    takes_containers = True

    values = Operands()

    dtype: DType


class SequenceInsert(Operation):
    """A longer sequence, with the value at a position, by default the end."""

    moves_elements = True
    takes_containers = True

    sequence = Operand()
    value = Operand()
    position = OptionalOperand("index")


class SequenceErase(Operation):
    """The sequence without the tensor at a position."""

    moves_elements = True
    takes_containers = True

    sequence = Operand()
    position = Operand("index")


class SequenceAt(Operation):
    """The tensor at a position."""

    moves_elements = True
    takes_containers = True

    sequence = Operand()
    position = Operand("index")


class SequenceLength(Operation):
    """The number of tensors, as an int64 scalar."""

    takes_containers = True

    sequence = Operand()


class SplitToSequence(Operation):
    """Cuts an axis into pieces: of a vector's sizes, or of a scalar's with a shorter last one.

    Without `sizes` it takes single slices, and drops the axis.
    """

    moves_elements = True

    x = Operand()
    sizes = OptionalOperand("size")

    axis: Axis


class ConcatSequence(Operation):
    """Joins a sequence's tensors along an axis, which may be negative here."""

    moves_elements = True
    takes_containers = True

    sequence = Operand()

    axis: int
    stack: bool = False
    """Whether the axis is a new one."""


class OptionalConstruct(Operation):
    """An optional that holds its operand, or nothing."""

    moves_elements = True
    takes_containers = True

    value = OptionalOperand()


class OptionalHasValue(Operation):
    """Whether an optional holds something, as a boolean scalar."""

    takes_containers = True

    optional = Operand()


class OptionalValue(Operation):
    """What an optional holds; an error if it is empty."""

    moves_elements = True
    takes_containers = True

    optional = Operand()
