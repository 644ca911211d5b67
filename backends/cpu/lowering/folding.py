"""Ops that need no step: their results are empty, or follow from constants and sizes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.value import Value
from mir.integer.stored import works_on_stored_integers
from mir.symbolic.dim import Size, evaluate, product

from ..ir.plan import interpreter
from ..ir.views import Array, Buffer, TensorView, estimate, symbols_of

_ALWAYS_FOLDED = 1 << 16
"""Elements. A larger result is folded only if it is no larger than its operands."""


class Folding(NamedTuple):
    views: Mapping[Value, TensorView]
    bound: set[str]
    """The symbols that have values by now."""

    def is_plain(self, value: Value) -> bool:
        """Whether it is a tensor whose type and sizes are known by now."""
        if value.dtype is None or value.shape is None or value.type.containers:
            return False
        return symbols_of(value.shape) <= self.bound

    def results_of(self, op: Operation) -> list[TensorView] | None:
        """Views of the op's results, or None if it needs a step."""
        return self._empty(op) or self._from_sizes(op) or self._folded(op)

    def _empty(self, op: Operation) -> list[TensorView] | None:
        """The results of an op that gives or takes no element at any size."""
        if not all(self.is_plain(value) and 0 in value.dims for value in op.outputs):
            return self._from_nothing(op)
        return [
            TensorView.of(Buffer(v.known_dtype, 0, np.empty(0, v.known_dtype)), v.dims) for v in op.outputs
        ]

    def _from_nothing(self, op: Operation) -> list[TensorView] | None:
        """The result of a reduction or a product over no elements, which is one number throughout."""
        if (
            not isinstance(op, ops.Reduce | ops.MatMul)
            or not self.is_plain(op.output)
            or not works_on_stored_integers(op)
        ):
            return None
        if not all(self.is_plain(value) and 0 in value.dims for value in op.inputs):
            return None
        shapes = ([min(estimate(size), 1) for size in value.dims] for value in op.inputs)
        try:
            (result,) = interpreter().evaluate(op, [np.empty(shape, op.inputs[0].dtype) for shape in shapes])
        except MirError:
            return None
        return [TensorView.constant(result).broadcast(op.output.dims)]

    def _from_sizes(self, op: Operation) -> list[TensorView] | None:
        """The result of an op that only computes with sizes, whose contents shape inference knows."""
        contents = op.output.type.contents if len(op.outputs) == 1 else None
        if contents is None or None in contents or not self.is_plain(op.output):
            return None
        if op.output.known_dtype.kind not in "iub" or not symbols_of(contents) <= self.bound:
            return None
        derive = functools.partial(_evaluated, [size for size in contents if size is not None])
        buffer = Buffer(op.output.known_dtype, len(contents), derive=derive)
        if not symbols_of(contents):
            buffer = Buffer(buffer.dtype, buffer.size, derive({}).astype(buffer.dtype))
        return [TensorView.of(buffer, op.output.dims)]

    def _folded(self, op: Operation) -> list[TensorView] | None:
        if not op.is_pure or op.subgraphs or op.is_strided_view:
            return None
        if not all(value in self.views and self.views[value].buffer.data is not None for value in op.inputs):
            return None
        if not all(self.is_plain(value) and not symbols_of(value.dims) for value in op.outputs):
            return None
        operands = [array for value in op.inputs if (array := self.views[value].array()) is not None]
        size = sum(evaluate(product(value.dims), {}) for value in op.outputs)
        if len(operands) < len(op.inputs) or size > max(
            _ALWAYS_FOLDED, sum(array.size for array in operands)
        ):
            return None
        try:
            return [TensorView.constant(array) for array in interpreter().evaluate(op, operands)]
        except MirError:
            return None  # it may lie in a branch that is never taken


def _evaluated(sizes: Sequence[Size], symbols: Mapping[str, int]) -> Array:
    return np.array([evaluate(size, symbols) for size in sizes])
