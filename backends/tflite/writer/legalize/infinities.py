"""Keeps the infinities that a model relies on.

LiteRT's ADD, SUB, MUL and DIV clamp their results to the finite floats, and its maxima start from the lowest
one. That is harmless before a Softmax, but not where a model tests for an infinity, or returns its own.
"""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph

_LARGEST = float(np.finfo(np.float32).max)
_CLAMPING = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.ReduceMax, ops.ReduceMin)


def keep_infinities(graph: Graph) -> bool:
    """Edits in place, and says whether it did."""
    changed = False
    infinite = {op.output for op in graph.operations if _holds_infinity(op)}
    if not infinite and not any(op.subgraphs for op in graph.operations):
        return False
    tested = {x for op in graph.operations for x in _tested_by(op, infinite)}
    for op in graph.operations:
        if _passes_infinity(op) and not infinite.isdisjoint(op.inputs):
            infinite.update(op.outputs)
    returned = infinite.intersection(graph.outputs)
    for op in reversed(graph.operations):
        for subgraph in op.subgraphs.values():
            changed |= keep_infinities(subgraph)
        if not _passes_infinity(op):
            continue
        is_tested, is_returned = (not each.isdisjoint(op.outputs) for each in (tested, returned))
        tested.update(op.inputs if is_tested else ())
        returned.update(infinite.intersection(op.inputs) if is_returned else ())
        if isinstance(op, _CLAMPING) and (is_tested or is_returned):
            _restore(Builder(graph, before=op, origin=op.origin), op)
            changed = True
    return changed


def _holds_infinity(op: Operation) -> bool:
    if not isinstance(op, ops.Constant) or not is_float(op.data.dtype):
        return False
    array = op.constant_result()
    return array is not None and array.size > 0 and math.inf in (-float(array.min()), float(array.max()))


def _tested_by(op: Operation, infinite_constants: set[Value]) -> tuple[Value, ...]:
    if isinstance(op, ops.Comparison) and not infinite_constants.isdisjoint(op.inputs):
        return op.inputs
    # A Softmax of nothing but -inf is NaN, which `x == x` tests for.
    if isinstance(op, ops.Equal) and op.a is op.b and isinstance(op.a.producer, ops.Softmax):
        return op.a.producer.inputs
    return ()


def _passes_infinity(op: Operation) -> bool:
    passes = op.keeps_scale or isinstance(op, (*_CLAMPING, ops.Cast, ops.Neg, ops.Abs))
    return (
        passes and op.output.shape is not None and op.output.dtype is not None and is_float(op.output.dtype)
    )


def _restore(b: Builder, op: Operation) -> None:
    """A result that sits at the limit is infinite if an operand was, or if the divisor was 0."""
    operands = [b.cast(x, np.float32) for x in op.inputs]
    y = b.add(op.copy_with_inputs(operands))
    if isinstance(op, ops.Reduce):
        limit = -math.inf if isinstance(op, ops.ReduceMax) else math.inf
        is_infinite = b.add(ops.ReduceMin(b.binary(ops.Equal, operands[0], limit), **op.attributes))
        restored = b.select(is_infinite, limit, y)
    else:
        first, second = (b.binary(ops.Equal, b.add(ops.Abs(x)), math.inf) for x in operands)
        cause = b.binary(
            ops.Or, first, b.binary(ops.Equal, operands[1], 0) if isinstance(op, ops.Div) else second
        )
        is_infinite = b.binary(ops.And, cause, b.binary(ops.Equal, b.add(ops.Abs(y)), _LARGEST))
        restored = b.select(
            is_infinite, b.select(b.binary(ops.Less, y, 0), b.like(-math.inf, y), math.inf), y
        )
    b.graph.replace_all_uses(op.output, b.cast(restored, op.output.known_dtype))
    b.graph.erase(op)
