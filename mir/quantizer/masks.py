"""Finds the tensors that hide scores behind huge negative numbers. No integer range holds both."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.quantizer.layers import ATTENTIONS
from mir.quantizer.samples import Samples
from mir.quantizer.tensors import is_real

_MASK_LIMIT = -1e3
"""Models hide a score with -1e4, -1e9, the least float or -inf."""
_GAP = 10
"""A mask's numbers are this many times all others. Data that is merely large has no such gap."""

_CARRIERS = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Min, ops.Max, ops.Select, ops.Cast, ops.LogSoftmax)


def hidden_elements(array: Array) -> Array:
    """True where the array holds a mask's huge negative number."""
    is_low = np.asarray(array <= _MASK_LIMIT)
    if is_low.any() and np.abs(array[~is_low]).max(initial=0) > array[is_low].max() / -_GAP:
        return np.asarray(array == -np.inf)
    return is_low


def masked_tensors(graph: Graph, samples: Samples) -> set[Value]:
    """The masks among the constants and inputs, and the tensors that they are applied to.

    These follow from the graph, so a mask that no sample sets still hides.
    """
    constants = (op.output for op in graph.operations if isinstance(op, ops.Constant) and is_real(op.output))
    masks = [x for x in constants if (array := x.constant) is not None and hidden_elements(array).any()]
    inputs = list(filter(is_real, graph.inputs))
    for feeds in samples:
        masks += (x for x in inputs if x not in masks and hidden_elements(feeds[x.name]).any())
    masks += (x for x in inputs if x.name in samples.always_zero and _reaches_softmax(x))
    found: set[Value] = set()
    for mask in masks:
        reached = _reached_by(mask)
        # What a layer multiplies is data, such as a mean that was subtracted.
        if not any(op.sums_products and not isinstance(op, ATTENTIONS) for op in _readers(reached)):
            found |= reached
    return found


def _reaches_softmax(value: Value) -> bool:
    readers = _readers(_reached_by(value))
    return any(isinstance(op, (ops.Softmax, ops.LogSoftmax, *ATTENTIONS)) for op in readers)


def _reached_by(mask: Value) -> set[Value]:
    """The mask, and the tensors in which its numbers can turn up."""
    reached, pending = {mask}, [mask]
    while pending:
        for op, _ in pending.pop().uses:
            if op.moves_elements or isinstance(op, _CARRIERS):
                pending += (result for result in op.outputs if is_real(result) and result not in reached)
                reached.update(pending)
    return reached


def _readers(values: set[Value]) -> Iterator[Operation]:
    return (op for value in values for op, _ in value.uses)
