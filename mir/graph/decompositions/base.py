"""What every family of decompositions shares."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.builder import Builder

Results = Value | Sequence[Value]
Method = TypeVar("Method", bound=Callable[..., Results])


class Decompositions(Visitor[Results]):
    """`visit_X(op, *operands)` adds the ops that compute the same from those operands.

    Narrow floats arrive as float32, and the results are cast back afterwards.
    """

    def __init__(self, builder: Builder) -> None:
        self.b = builder


def on_floats(method: Method) -> Method:
    """For a function of real numbers: integer operands are cast to a float type that holds them."""

    @functools.wraps(method)
    def with_floats(self: Decompositions, op: Operation, *operands: Value) -> Any:
        def as_float(x: Value) -> Value:
            dtype = x.known_dtype
            return x if is_float(dtype) else self.b.cast(x, np.float32 if dtype.itemsize < 4 else np.float64)

        return method(self, op, *map(as_float, operands))

    return cast(Method, with_floats)


def only_if(applies: Callable[[Any], bool]) -> Callable[[Method], Method]:
    """For an op that has a decomposition only in some of its forms."""

    def mark(method: Method) -> Method:
        vars(method)["applies"] = applies
        return method

    return mark
