"""Tensor arrays, which Python's lists become in an exported loop."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .builder import IntArray, PaddleBuilder
from .node import PaddleNode, lowers

ON_ARRAYS = ("array_length", "array_read", "array_to_tensor", "array_write", "assign", "slice_array_dense")
"""The ops whose first operand may be an array."""


@lowers("create_array")
def create_array(b: PaddleBuilder, node: PaddleNode) -> Value:
    return b.add(ops.SequenceConstruct(dtype=node.dtype()))


@lowers("array_length")
def array_length(b: PaddleBuilder, node: PaddleNode, array: Value) -> Value:
    return b.add(ops.SequenceLength(array))


@lowers("array_read", "slice_array_dense")
def array_read(b: PaddleBuilder, node: PaddleNode, array: Value, index: IntArray) -> Value:
    (position,) = b.items(index)
    return b.add(ops.SequenceAt(array, b.scalar(position)))


@lowers("array_write")
def array_write(b: PaddleBuilder, node: PaddleNode, array: Value, x: Value, index: Value) -> Value:
    """It replaces the tensor at the index, or appends one."""
    if array.dtype != x.dtype:
        raise UnsupportedError(f"it puts {x.type} in {array.type}")
    if _is_length_of(index, array):
        return b.add(ops.SequenceInsert(array, x))
    position = b.typed(index, np.dtype(np.int64))
    operands = b.add(ops.SequenceInsert(array, x, position)), b.plus(position, 1)

    def branch(erases: bool) -> PaddleBuilder:
        inner = PaddleBuilder(b.graph.subgraph(), origin=b.origin)
        longer, old = (inner.graph.typed_input(None, plain_type(each)) for each in operands)
        inner.graph.output(inner.add(ops.SequenceErase(longer, old) if erases else ops.Identity(longer)))
        return inner

    is_taken = b.add(ops.Less(position, b.add(ops.SequenceLength(array))))
    return b.add(ops.If(is_taken, *operands, then_branch=branch(True).graph, else_branch=branch(False).graph))


def plain_type(value: Value) -> TensorType:
    """Without what is known of its elements, or of an array's length."""
    return TensorType(value.dtype, value.shape, containers=value.type.containers)


def _is_length_of(index: Value, array: Value) -> bool:
    while isinstance(index.producer, ops.View):
        index = index.producer.x
    return isinstance(index.producer, ops.SequenceLength) and index.producer.sequence is array


@lowers("array_to_tensor")
def array_to_tensor(b: PaddleBuilder, node: PaddleNode, array: Value) -> Value:
    return b.add(ops.ConcatSequence(array, axis=node.get("axis", 0), stack=node.get("use_stack", False)))
