"""Finds the graphs in which an error in the last place has a large effect, however early it is made."""

from __future__ import annotations

from mir import ops
from mir.core.operation import Operation
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.passes.matching import QUANTIZERS

_LAYERS = (ops.Convolution, ops.FullyConnected, ops.MatMul, ops.Einsum, ops.Recurrent)
_COMBINES = (ops.Elementwise, ops.Concat)
_READS_ITS_FIRST_OPERAND = (
    *(ops.Reduce, ops.Cumulative, ops.View, ops.Transpose, ops.Broadcast),
    *(ops.Slice, ops.Split, ops.Gather, ops.SplitToSequence, ops.SequenceAt),
)


def is_fragile(graph: Graph) -> bool:
    return any(map(_quantizes_activations, graph.walk())) or _rounds_a_predicted_size(graph)


def _quantizes_activations(op: Operation) -> bool:
    """Quantizing turns the error into a whole step, which later layers amplify."""
    return isinstance(op, QUANTIZERS) and op.inputs[0].producer is not None and op.inputs[0].constant is None


def _rounds_a_predicted_size(graph: Graph) -> bool:
    """As speech synthesis rounds the duration of each sound. There the error changes the output's shape."""
    predicted: set[Value] = set()
    rounded: set[Value] = set()
    for op in graph.walk():
        if op.fresh_symbols and any(value in rounded and _can_be_size(value, op) for value in op.inputs):
            return True
        reads_prediction = not isinstance(op, ops.Shape) and not predicted.isdisjoint(op.inputs)
        if reads_prediction or isinstance(op, _LAYERS):
            predicted.update(op.outputs)
        if (reads_prediction and _rounds(op)) or not rounded.isdisjoint(_numbers_passed_on(op)):
            rounded.update(op.outputs)
    return False


def _is_real(value: Value) -> bool:
    return value.dtype is not None and is_float(value.dtype)


def _can_be_size(operand: Value, op: Operation) -> bool:
    return isinstance(op, ops.Range) or not _is_real(operand)


def _rounds(op: Operation) -> bool:
    truncates = isinstance(op, ops.Cast) and op.dtype.kind in "iu"
    return (truncates or isinstance(op, ops.Floor | ops.Ceil | ops.Round | ops.FloorDiv)) and _is_real(
        op.inputs[0]
    )


def _numbers_passed_on(op: Operation) -> tuple[Value, ...]:
    """A rounded number that only selects, as an index or in a comparison, is no size."""
    if isinstance(op, _COMBINES) and not isinstance(op, ops.Comparison):
        return op.inputs
    return op.inputs[:1] if isinstance(op, _READS_ITS_FIRST_OPERAND) else ()
