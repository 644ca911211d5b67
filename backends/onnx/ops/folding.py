"""The values of small tensors that a model computes from its constants and static shapes."""

from __future__ import annotations

import math

import numpy as np

from mir.base import registry
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.symbolic.dim import all_static

MAX_ELEMENTS = 1024


class ConstantFolder:
    """Returns a value's array, or None if it is not constant. It caches, and does not change the graph."""

    def __init__(self) -> None:
        self._arrays: dict[Value, Array | None] = {}

    def __call__(self, value: Value) -> Array | None:
        pending = [value]
        while pending:
            current = pending[-1]
            if current not in self._arrays:
                array, op = _given(current), current.producer
                if array is not None or op is None or not _is_worth_folding(op):
                    self._arrays[current] = array
                elif unseen := [operand for operand in op.inputs if operand not in self._arrays]:
                    pending += unseen
                    continue
                else:
                    self._arrays.update(zip(op.outputs, self._evaluate(op)))
            pending.pop()
        return self._arrays[value]

    def _evaluate(self, op: Operation) -> list[Array | None]:
        operands = [self._arrays[operand] for operand in op.inputs]
        interpreter = registry.find("executors", "interpreter")
        if interpreter is not None and all(operand is not None for operand in operands):
            try:
                return list(interpreter.evaluate(op, operands))
            except MirError:
                pass  # It fails again when the model runs, and is reported then.
        return [None] * len(op.outputs)


def _static_shape(value: Value) -> list[int] | None:
    return None if value.shape is None or value.type.containers else all_static(value.shape)


def _given(value: Value) -> Array | None:
    if (array := value.constant) is not None:
        return array
    contents, shape = value.type.contents, _static_shape(value)
    if contents is None or shape is None or all_static(contents) is None:
        return None
    return np.array(contents, value.dtype).reshape(shape)


def _is_worth_folding(op: Operation) -> bool:
    if not op.is_pure or op.subgraphs or not op.inputs:
        return False
    shapes = [_static_shape(value) for value in op.inputs + op.outputs]
    return all(shape is not None and math.prod(shape) <= MAX_ELEMENTS for shape in shapes)
