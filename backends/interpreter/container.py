"""Sequences, which are lists that never change once made, and optionals, which are their value or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.visitor import Visitor

from .layout import split
from .numerics import integers


def _index(op: Operation, sequence: list[Array], position: Array, *, allow_end: bool = False) -> int:
    index, length = int(position.item()), len(sequence)
    if not -length <= index < length + allow_end:
        op.reject(f"was given position {index} in a sequence of {length}.")
    return index + length if index < 0 else index


class ContainerKernels(Visitor[Any]):
    def visit_SequenceConstruct(self, op: ops.SequenceConstruct, *values: Array) -> list[Array]:
        return list(values)

    def visit_SequenceInsert(
        self, op: ops.SequenceInsert, sequence: list[Array], value: Array, position: Array | None = None
    ) -> list[Array]:
        index = len(sequence) if position is None else _index(op, sequence, position, allow_end=True)
        return [*sequence[:index], value, *sequence[index:]]

    def visit_SequenceErase(
        self, op: ops.SequenceErase, sequence: list[Array], position: Array
    ) -> list[Array]:
        index = _index(op, sequence, position)
        return sequence[:index] + sequence[index + 1 :]

    def visit_SequenceAt(self, op: ops.SequenceAt, sequence: list[Array], position: Array) -> Array:
        return sequence[_index(op, sequence, position)]

    def visit_SequenceLength(self, op: ops.SequenceLength, sequence: list[Array]) -> Array:
        return np.array(len(sequence), np.int64)

    def visit_SplitToSequence(
        self, op: ops.SplitToSequence, x: Array, sizes: Array | None = None
    ) -> list[Array]:
        length = x.shape[op.axis]
        if sizes is None:
            return [piece.squeeze(op.axis) for piece in split(op, x, [1] * length)]
        if sizes.ndim:
            return split(op, x, integers(sizes))
        size = int(sizes)
        if size < 1:
            op.reject(f"cannot cut pieces of size {size}.")
        return split(op, x, [min(size, length - start) for start in range(0, length, size)])

    def visit_ConcatSequence(self, op: ops.ConcatSequence, sequence: list[Array]) -> Array:
        if not sequence:
            op.reject("was given an empty sequence, which has no shape.")
        return np.stack(sequence, op.axis) if op.stack else np.concatenate(sequence, op.axis)

    def visit_OptionalConstruct(self, op: ops.OptionalConstruct, value: Any = None) -> Any:
        return value

    def visit_OptionalHasValue(self, op: ops.OptionalHasValue, optional: Any) -> Array:
        return np.array(optional is not None)

    def visit_OptionalValue(self, op: ops.OptionalValue, optional: Any) -> Any:
        if optional is None:
            op.reject("was given an empty optional.")
        return optional
