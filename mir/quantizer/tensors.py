"""The arrays that a graph's values hold in one run."""

from __future__ import annotations

from collections.abc import Sequence

from mir import ops
from mir.base import registry
from mir.core.operation import Operation
from mir.core.types import Array, is_float
from mir.core.value import Value

Tensors = dict[Value, Array]
"""It holds no constants: see `array_of`."""


def evaluate(op: Operation, operands: Sequence[Array]) -> list[Array]:
    results: list[Array] = registry.get("executors", "interpreter").evaluate(op, operands)
    return results


def is_real(value: Value) -> bool:
    """Whether it is a tensor of floats."""
    return value.dtype is not None and is_float(value.dtype) and not value.type.containers


def array_of(value: Value, tensors: Tensors) -> Array:
    array = value.constant if isinstance(value.producer, ops.Constant) else tensors[value]
    assert array is not None
    return array
