"""Reads operands that a file may hold as tensors or as attributes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mir.base.errors import MirError
from mir.base.limits import MAX_RANK
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import UnsupportedError

Scalar = Value | float
"""A number, which a legacy file holds as an attribute and PIR as a tensor of one element."""
IntArray = Value | Sequence[Integer] | int
"""Likewise for sizes and axes, which can also be a list of tensors."""


class PaddleBuilder(Builder):
    @cached_property
    def complex_parts(self) -> dict[Value, tuple[Value, Value]]:
        """The real and the imaginary part of each complex tensor that was made of them."""
        return {}

    def items(self, operand: IntArray) -> list[Integer]:
        """Each entry: an int where it is known now, else an int64 scalar."""
        if isinstance(operand, int):
            return [operand]
        if not isinstance(operand, Value):
            return [item for each in operand for item in self.items(each)]
        if (known := self.known_ints(operand) if _length(operand) <= 1024 else None) is not None:
            return list(known)
        if _length(operand) > MAX_RANK:
            raise UnsupportedError(f"it takes more than {MAX_RANK} sizes from one tensor")
        if operand.rank == 0:
            return [self.cast(operand, np.int64)]
        vector, contents = self.ints(operand), operand.type.contents or (None,) * _length(operand)
        return [
            item if isinstance(item, int) else self.gather(vector, at, 0) for at, item in enumerate(contents)
        ]

    def vector(self, operand: IntArray) -> Value:
        """An int64 vector."""
        if isinstance(operand, Value) and operand.constant is None:
            return self.ints(operand)
        return self.ints(self.items(operand))

    def fixed_ints(self, operand: IntArray | None, meaning: str) -> list[int]:
        items = [] if operand is None else self.items(operand)
        if any(isinstance(item, Value) for item in items):
            raise UnsupportedError(f"its {meaning} is not known until the model runs")
        return [item for item in items if isinstance(item, int)]

    def axis(self, operand: IntArray) -> int:
        (axis,) = self.fixed_ints(operand, "axis")
        return axis

    def number(self, operand: Scalar) -> Scalar:
        """A Python number where it is known now, else a tensor of rank 0."""
        if not isinstance(operand, Value):
            return operand
        if operand.constant is None:
            return self.reshape(operand, []) if operand.rank else operand
        number: float = operand.constant.item()
        return number

    def typed(self, operand: Scalar, dtype: DType) -> Value:
        """A tensor of rank 0."""
        number = self.number(operand)
        return (
            self.cast(number, dtype) if isinstance(number, Value) else self.constant(converted(number, dtype))
        )

    def truth(self, condition: Value) -> Value:
        return self.typed(condition, np.dtype(bool))


def converted(numbers: Any, dtype: DType) -> np.typing.NDArray[Any]:
    """As a cast in C++ would."""
    array = np.asarray(numbers)
    if array.dtype.kind not in "biuf":
        raise MirError(f"it holds {numbers!r} in place of numbers. Export the model again.")
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def _length(operand: Value) -> int:
    length = operand.dims[0] if operand.rank else 1
    if operand.rank > 1 or not isinstance(length, int):
        raise UnsupportedError(f"it takes sizes from a tensor of {operand.type}")
    return length
