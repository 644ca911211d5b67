"""Reading and writing at computed positions. A negative index counts from the end; none may lie outside."""

from __future__ import annotations

from typing import Literal

from mir.core.attributes import Axis
from mir.core.operands import Operand
from mir.core.operation import Operation


class Gather(Operation):
    """Takes slices along an axis, whose place the dims of `indices` take."""

    moves_elements = True
    takes_any_axis_order = True

    x = Operand()
    indices = Operand("index")

    axis: Axis = 0
    batch_dims: int = 0
    """Leading dims that x and indices share."""


class GatherElements(Operation):
    """One element for each index: its own position, with that along `axis` replaced."""

    moves_elements = True

    x = Operand()
    indices = Operand("index")

    axis: Axis = 0


class GatherND(Operation):
    """Takes the slices whose leading coordinates lie along the last axis of `indices`."""

    moves_elements = True

    x = Operand()
    indices = Operand("index")

    batch_dims: int = 0
    """Leading dims that x and indices share."""


class Scatter(Operation, abstract=True):
    """A copy of x with updates written in."""

    x = Operand()
    indices = Operand("index")
    updates = Operand()

    combine: Literal["replace", "add", "mul", "max", "min"] = "replace"


class ScatterElements(Scatter):
    """Writes where GatherElements would read."""

    axis: Axis = 0


class ScatterND(Scatter):
    """Writes where GatherND would read."""


class UpdateCache(Operation):
    """For each sample of (batch, heads, length, depth): the cache up to its offset, the entries, then zeros.

    `offsets` is an int64 vector. The result is as long as the cache or as `length`, whichever is more, and
    must hold the entries.
    """

    cache = Operand()
    entries = Operand()
    offsets = Operand("index")
    length = Operand("size")


class NonZero(Operation):
    """The int64 coordinates of the nonzero elements, as (rank, count)."""

    is_discontinuous = True

    x = Operand()


class Unique(Operation):
    """The distinct slices along an axis; where each first occurs; which each slice of x is; their counts."""

    is_discontinuous = True

    x = Operand()

    axis: Axis = 0
    sorted: bool = True
    """Whether they ascend, or keep the order of first occurrence."""
