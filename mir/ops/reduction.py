"""Ops that combine the elements along axes."""

from __future__ import annotations

from typing import Literal

from mir.core.attributes import Axis
from mir.core.operands import Operand
from mir.core.operation import Operation


class Reduce(Operation, abstract=True):
    """Reduces `axes` and keeps the dtype. With no axes, each element is reduced on its own."""

    takes_any_axis_order = True

    x = Operand()

    axes: tuple[Axis, ...] = ()
    keep_dims: bool = False
    reduce_all: bool = False
    """Reduces every axis, whatever `axes` says."""

    def reduced_axes(self, rank: int) -> tuple[int, ...]:
        return tuple(range(rank)) if self.reduce_all else self.axes


class ReduceSum(Reduce):
    """The sum; 0 over nothing."""


class ReduceMean(Reduce):
    """The mean; NaN over nothing. Integers truncate toward zero."""

    averages = True


class ReduceProd(Reduce):
    """The product; 1 over nothing."""


class ReduceMax(Reduce):
    """The maximum, or "any" on booleans; the dtype's lowest value over nothing. NaN wins."""

    only_compares = True


class ReduceMin(Reduce):
    """The minimum, or "all" on booleans; the dtype's highest value over nothing. NaN wins."""

    only_compares = True


class ReduceLogSumExp(Reduce):
    """log(sum(exp(x))), without overflow."""


class FrobeniusNorm(Reduce):
    """The square root of the sum of squares."""


class ArgReduce(Operation, abstract=True):
    """The int64 position of the extreme along an axis."""

    is_discontinuous = True
    only_compares = True

    x = Operand()

    axis: Axis
    keep_dims: bool = False
    last: bool = False
    """Whether the last of equal extremes wins, not the first."""


class ArgMax(ArgReduce):
    """The position of the maximum."""


class ArgMin(ArgReduce):
    """The position of the minimum."""


class Cumulative(Operation):
    """Running sums or products along an axis."""

    x = Operand()

    axis: Axis
    function: Literal["sum", "prod"] = "sum"
    exclusive: bool = False
    """Whether each element is left out of its own total."""
    reverse: bool = False


class TopK(Operation):
    """The k extremes along an axis in order, and their int64 positions. Equal elements keep their order."""

    is_discontinuous = True
    only_compares = True

    x = Operand()
    k = Operand("size")

    axis: Axis
    largest: bool = True
