"""Ops that make tensors from no data."""

from __future__ import annotations

from typing import Literal

import numpy as np

from mir.core.operands import Operand
from mir.core.operation import Operation
from mir.core.types import Array, DType, as_dtype
from mir.core.weights import LazyArray, MissingArray, PackedArray, as_stored, loaded, read_only


class Constant(Operation):
    """A read-only array: weights, or a small table of sizes."""

    ignores_quantization = True

    data: Array | LazyArray
    """Has `dtype` and `shape` without being read. Elements of 4 or 2 bits are kept packed."""

    def validate(self) -> None:
        as_dtype(self.data.dtype)
        self.data = as_stored(self.data)
        if isinstance(self.data, np.ndarray) and self.data.flags.writeable:
            self.data = read_only(self.data)

    @property
    def value(self) -> Array:
        """The array. Raises a MirError where the weights file is absent."""
        return loaded(self.data)

    @property
    def stored_array(self) -> Array | None:
        """The array as it lies in memory: bytes, if it is packed. None where the weights file is absent."""
        return self.data.packed if isinstance(self.data, PackedArray) else self.constant_result()

    def constant_result(self) -> Array | None:
        return None if isinstance(self.data, MissingArray) else self.value


class Shape(Operation):
    """The operand's dims as an int64 vector."""

    ignores_quantization = True

    x = Operand()


class Range(Operation):
    """start, start + step ... up to but without stop, from three scalars of one dtype."""

    is_discontinuous = True

    start = Operand("size")
    stop = Operand("size")
    step = Operand("size")


class Random(Operation):
    """Draws from the standard normal distribution, or uniformly from [0, 1)."""

    is_pure = False

    shape = Operand("size")

    distribution: Literal["normal", "uniform"]
    dtype: DType = np.dtype(np.float32)
    seed: int | None = None
    """Makes each run draw the same numbers, though not those of any other engine."""
